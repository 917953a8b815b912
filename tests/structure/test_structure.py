"""The rules of the layout that the compiler does not enforce. Run this file with Python."""

import json
import subprocess
import unittest
from pathlib import Path

from imports import Crate

ROOT = Path(__file__).resolve().parents[2]


def cargo(*words):
    return subprocess.check_output(["cargo", *words, "--locked"], cwd=ROOT, text=True)


def packages():
    return json.loads(cargo("metadata", "--no-deps", "--format-version=1"))["packages"]


def dependencies(package, *flags):
    """The names of all that Cargo compiles in order to build `package` alone."""
    tree = cargo("tree", "--package", package, "--edges=normal,build,dev", "--prefix=none", *flags)
    return {line.split()[0] for line in tree.splitlines() if line}


def cycles(crate):
    return sorted(sorted("::".join(module) or "crate" for module in c) for c in crate.cycles())


class Layout(unittest.TestCase):
    def test_no_modules_import_each_other(self):
        self.assertIn("keelfs-meta", [package["name"] for package in packages()])
        for package in packages():
            with self.subTest(package["name"]):
                source = Path(package["manifest_path"]).parent / "src"
                self.assertEqual(cycles(Crate.read(source)), [])

    def test_the_container_image_is_built_from_every_member_of_the_workspace(self):
        lines = (ROOT / ".dockerignore").read_text().splitlines()
        kept = [ROOT / line[1:] for line in lines if line.startswith("!")]
        for package in packages():
            manifest = Path(package["manifest_path"])
            self.assertTrue(any(map(manifest.is_relative_to, kept)), manifest)

    def test_the_state_machine_needs_no_runtime_and_no_consensus(self):
        found = dependencies("keelfs-meta")
        self.assertIn("keelfs-proto", found)
        self.assertEqual(found & {"tokio", "tonic", "openraft", "keelfs-net"}, set())

    def test_a_users_job_compiles_no_server(self):
        found = dependencies("keelfs-examples")
        self.assertIn("keelfs-compute", found)
        servers = {"keelfs-scheduler", "keelfs-runner", "keelfs-distcp", "keelfs-maintenance"}
        self.assertLessEqual(servers, dependencies("keelfs"))
        self.assertEqual(found & (servers | {"keelfs-namenode", "tar", "zip"}), set())


class CycleFinder(unittest.TestCase):
    def test_a_cycle_is_found_through_a_reexport(self):
        sources = {
            (): "mod a;\nmod b;\npub use a::A;",
            ("a",): "use crate::{b::{self, B}};",
            ("b",): "fn f(_: crate::A) {}",
        }
        self.assertEqual(cycles(Crate(sources)), [["a", "b"]])

    def test_a_cycle_of_folders_is_found_where_no_files_form_one(self):
        sources = {(): "", ("a",): "", ("b",): "", ("a", "x"): "", ("b", "x"): ""}
        sources |= {("a", "y"): "use crate::b::x::X;", ("b", "y"): "use crate::a::x::X;"}
        self.assertEqual(cycles(Crate(sources)), [["a", "b"]])

    def test_comments_strings_and_tests_import_nothing(self):
        mention = '// crate::a::A\nconst S: &str = "crate::a::A";\n'
        tests = "#[cfg(test)]\nmod tests {\n    use crate::a::A;\n}"
        sources = {(): "", ("a",): "use crate::b::S;", ("b",): mention + tests}
        self.assertEqual(cycles(Crate(sources)), [])


if __name__ == "__main__":
    unittest.main()
