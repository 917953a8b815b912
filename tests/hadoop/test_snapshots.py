"""Snapshots through Hadoop's client, beside those of a real HDFS.

HISTORIES sets how many random histories are compared.
"""

import collections
import itertools
import os
import posixpath
import random
import re
import sys
import unittest

import hdfs
import requests
from histories import ROOT, History, flip, mirrors, parse, without_needless
from world import HOME, MIB, USER, cluster, keelfs, local_file, mount, ours, real_hdfs, theirs

DATA = random.Random(5).randbytes(2 * MIB + 777)
# What KeelFS answers where it is not what HDFS does. docs/reference/hadoop.md has the reasons.
DIFFERENCES = {
    # Any directory may have snapshots, they nest, and they move with their directory.
    "create of plain": "done",
    "create of d/sub": "done",
    "allow of d/sub": "done",
    "rename the root": "true",
    "web: rename the root": "true",
    "diff of d/sub": "SnapshotException",
    "summary with snapshots": "2 3 2000",
    # HDFS says that the user may write.
    "ask to write d/.snapshot/one": "AccessControlException",
    "ask to write d/.snapshot/one/f": "AccessControlException",
    # HDFS takes these names in a rename, though no path can have them.
    "rename to ..": "wrapped HadoopIllegalArgumentException",
    "rename to a:b": "wrapped HadoopIllegalArgumentException",
    "web: rename to ..": "wrapped HadoopIllegalArgumentException",
    "web: rename to a:b": "wrapped HadoopIllegalArgumentException",
    # HDFS has another exception, or for the last a diff that is not that of any directory.
    "ask to write d/.snapshot": "AccessControlException",
    "diff of f": "PathIsNotDirectoryException",
    "diff of f/x": "ParentNotDirectoryException",
    "list of d/.snapshot": "SnapshotException",
    "diff of d/.snapshot": "SnapshotException",
    "diff of d/.snapshot/one": "SnapshotException",
}


def steps(agent, top, *lines):
    """Takes steps as `Snapshots.step` does, with paths from `top`."""
    for verb, path, *more in map(str.split, lines):
        more = [f"{top}/{more[0]}"] if verb == "rename" else more
        agent.ask("step", verb, f"{top}/{path}", *more)


def web(method, path, op):
    url = f"{cluster().status()['webhdfs_url']}/webhdfs/v1{path}?user.name={USER}&op={op}"
    (answer := requests.request(method, url, timeout=60)).raise_for_status()
    return answer


def tearDownModule():
    """The cluster is shared, and other tests delete everything in it."""
    roots = web("GET", "/", "GETSNAPSHOTTABLEDIRECTORYLIST").json()["SnapshottableDirectoryList"]
    for root in roots:
        path = posixpath.join(root["parentFullPath"], root["dirStatus"]["pathSuffix"])
        for snapshot in ours().fs("-ls", "-C", f"{path}/.snapshot").split():
            ours().fs("-deleteSnapshot", path, posixpath.basename(snapshot))
        ours().fs("-rm", "-r", "-skipTrash", path)


class SameAsHdfs(unittest.TestCase):
    maxDiff = None

    def test_calls_have_the_same_results_and_exceptions(self):
        found, expected = (
            dict(line.split("\t") for line in agent.exchange("snapshot-calls", url)[0].splitlines())
            for agent, url in [
                (ours(), "webhdfs://keelfs"),
                (theirs(), f"webhdfs://{real_hdfs().web_authority}"),
            ]
        )
        self.assertGreater(len(expected), 300)
        different = [name for name in expected if found[name] != expected[name]]
        self.assertEqual(
            {name.split(". ", 1)[1]: re.sub(r"org\.\S+\.", "", found[name]) for name in different},
            DIFFERENCES,
            [(name, expected[name]) for name in different],
        )

    def test_random_histories_have_the_same_diffs(self):
        verdicts = collections.Counter()
        for seed in range(int(os.environ.get("HISTORIES", "3"))):
            history = History(seed, f"/history-{seed}")
            for agent, step in itertools.product([ours(), theirs()], history.steps):
                agent.ask("step", *step)
            root = history.text(ROOT)
            for ends in itertools.combinations(history.snapshots, 2):
                with self.subTest(seed=seed, ends=ends):
                    diffs = []
                    for agent in [ours(), theirs()]:
                        diffs.append(parse(agent.ask("diff", root, *ends)))
                        self.assertEqual(
                            parse(agent.ask("diff", root, *ends[::-1])), flip(diffs[-1])
                        )
                    verdicts[self.judge(*diffs, *map(history.snapshots.get, ends))] += 1
        print(dict(verdicts), end=" ", file=sys.stderr)
        self.assertGreater(verdicts["the same"], 0.8 * verdicts.total())

    def judge(self, found, expected, old, new):
        """Only the model of the history can excuse a difference from HDFS."""
        self.assertTrue(mirrors(found, old, new), found)
        if found == expected:
            return "the same"
        if not mirrors(expected, old, new):
            return "HDFS's is wrong"
        self.assertEqual(*(without_needless(diff, old, new) for diff in [found, expected]))
        # KeelFS does not compare bytes, so a file that was cut and has ended as it was is modified.
        self.assertTrue(all(old[path].data is not None for _, path, _ in found - expected), found)
        return "the same but for needless entries"

    def test_the_commands_print_the_same(self):
        def both(line, status="0"):
            printed = [
                agent.fs(*line.split(), status=status)
                if line.startswith("-")
                else agent.admin(line, status)
                for agent in [ours(), theirs()]
            ]
            printed = [re.sub(r"hdfs://[^/]+", "", text) for text in printed]
            return [re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", text) for text in printed]

        for line in [
            "-mkdir -p /commands/sub",
            "-chgrp -R staff /commands",
            f"-Ddfs.replication=1 -put {local_file(b'kept')} /commands/sub/file",
            "dfsadmin -allowSnapshot /commands",
            "-createSnapshot /commands first",
            "-renameSnapshot /commands first one",
            "-rm -skipTrash /commands/sub/file",
            "-ls -R /commands/.snapshot",
            "-cat /commands/.snapshot/one/sub/file",
            "-du /commands/.snapshot/one",
            "-count -q /commands/.snapshot/one",
            "-du -s -x /commands",
            "-Ddfs.replication=1 -cp -p /commands/.snapshot/one/sub/file /commands/back",
        ]:
            self.assertEqual(*both(line), line)
        listed = both("snapshotDiff /commands .snapshot/one .")
        self.assertEqual(*(sorted(text.splitlines()) for text in listed))
        for text in both("lsSnapshot /commands"):
            self.assertRegex(text, r"^drwxr-xr-x .* staff .* ACTIVE /commands/.snapshot/one\n$")
        for text in both("lsSnapshottableDir"):
            self.assertRegex(text, r"drwxr-xr-x .* staff .* TIME +1 +\d+ /commands\n")
        for line in [
            "-rm -r -skipTrash /commands",
            "-Dfs.trash.interval=10 -rm -r /commands",
            "-rm -skipTrash /commands/.snapshot/one/sub/file",
            "-touchz /commands/.snapshot/one/new",
            "-createSnapshot /commands one",
            "-deleteSnapshot /commands none",
        ]:
            for text in both(line, status="1"):
                self.assertRegex(text.lower(), r"^[^\n]* snapshot", line)
        both("-Dfs.trash.interval=10 -rm /commands/.snapshot/one/sub/file", status="1")
        for line in [
            "-cat /commands/back /commands/.snapshot/one/sub/file",
            "-deleteSnapshot /commands one",
            "dfsadmin -disallowSnapshot /commands",
            "-rm -r -skipTrash /commands",
        ]:
            self.assertEqual(*both(line), line)


class Reading(unittest.TestCase):
    def test_a_snapshot_keeps_its_bytes_whatever_becomes_of_the_files(self):
        client = hdfs.InsecureClient(cluster().status()["webhdfs_url"], user=USER)
        top, place = "/reading", mount() / "reading"
        files = {name: DATA for name in ["overwritten", "truncated", "deleted"]}
        files["small"] = DATA[:700]
        ours().fs("-mkdir", top)
        for name, data in files.items():
            keelfs("fs", "put", local_file(data), f"{top}/{name}")
        # Of an open file, a snapshot has what was synced, and not what was only flushed.
        ours().ask("create", f"{top}/open", MIB)
        ours().ask("write", MIB + 1000)
        ours().ask("sync")
        ours().ask("write", 500)
        files["open"] = bytes(offset % 251 for offset in range(MIB + 1000))
        ours().fs("-createSnapshot", top, "one")

        with (place / "overwritten").open("r+b") as file:
            file.seek(MIB - 100)
            file.write(bytes(5000))
        os.truncate(place / "truncated", 1234)
        keelfs("fs", "rm", "-skipTrash", f"{top}/deleted", f"{top}/small")
        for name, data in files.items():
            path = f"{top}/.snapshot/one/{name}"
            self.assertEqual(ours().get(path), data, name)
            start = max(len(data) - MIB - 2000, 13)
            found = ours().ask("read-at", path, start, len(data) - start - 1)
            self.assertEqual(bytes.fromhex(found), data[start:-1], name)
            with client.read(path, offset=start) as reader:
                self.assertEqual(reader.read(), data[start:], name)
            by_number = f"/.reserved/.inodes/{client.status(path)['fileId']}"
            self.assertEqual(ours().get(by_number), data, name)

            keelfs("fs", "put", local_file(data), f"{top}/{name}.copy")
            for mode in ["MD5MD5CRC", "COMPOSITE_CRC"]:
                line = [f"-Ddfs.checksum.combine.mode={mode}", "-checksum"]
                sums = ours().fs(*line, path, f"{top}/{name}.copy").splitlines()
                self.assertEqual(*(line.split()[1:] for line in sums), name)
            self.assertEqual(client.checksum(path), client.checksum(f"{top}/{name}.copy"), name)
        ours().ask("close")
        self.assertEqual(ours().get(f"{top}/.snapshot/one/open"), files["open"])
        self.assertIn("is HEALTHY", ours().admin(f"fsck {top}/.snapshot/one -files -blocks"))

    def test_a_diff_of_several_pages_is_whole(self):
        # Each change has two paths of 3,500 bytes, so these take more than a page's 8 MiB.
        deep, names = "/".join(["x" * 250] * 14), [f"{number:04}" for number in range(1300)]
        (HOME / "pages").mkdir()
        for name in names:
            (HOME / "pages" / name).touch()
        steps(ours(), "/pages", f"mkdir a/{deep}")
        keelfs("fs", "put", HOME / "pages", f"/pages/a/{deep}/d")
        old, new = f"a/{deep}/d", f"b/{deep}/d"
        steps(ours(), "/pages", "snapshot . one", "rename a b", f"delete {new}/1299")
        steps(ours(), "/pages", f"rename {new}/1298 moved", f"write {new}/new")
        keelfs("fs", "chmod", "-R", "700", f"/pages/{new}")
        steps(ours(), "/pages", "snapshot . two")
        lines = [f"M ./{old}/{name}" for name in names[:-2]] + ["M .", "R ./a -> ./b", f"M ./{old}"]
        lines += [f"R ./{old}/1298 -> ./moved", f"- ./{old}/1299", f"+ ./{old}/new"]
        expected = parse(",".join(lines))
        for root in ["/pages", "webhdfs://keelfs/pages"]:
            for ends in [("one", "two"), ("one", "")]:
                self.assertTrue(parse(ours().ask("diff", root, *ends)) == expected, (root, ends))
        self.assertTrue(parse(ours().ask("diff", "/pages", "two", "one")) == flip(expected))
        page = web("GET", "/pages", "GETSNAPSHOTDIFFLISTING&oldsnapshotname=one&snapshotname=two")
        self.assertNotEqual(page.json()["SnapshotDiffReportListing"]["lastIndex"], -1)


class DistCp(unittest.TestCase):
    def test_diff_and_rdiff_with_keelfs_at_either_end(self):
        def tree(agent, top):
            listed = [line.split() for line in agent.fs("-ls", "-R", top).splitlines()]
            return {
                words[-1].removeprefix(top): words[0][0] == "d" or agent.fs("-cat", words[-1])
                for words in listed
            }

        def distcp(line):
            # Only this client's site files name both clusters.
            return ours().admin(f"distcp -Dmapreduce.client.completion.pollinterval=50 {line}")

        ends = [(ours(), "hdfs://keelfs"), (theirs(), f"hdfs://{real_hdfs().authority}")]
        for (source, source_url), (target, target_url) in itertools.permutations(ends):
            with self.subTest(source=source_url):
                urls = f"{source_url}/source {target_url}/target"
                for agent, top in [(source, "/source"), (target, "/target")]:
                    steps(agent, top, "write d/kept 1", "write d/grown 2", "write d/gone 3")
                    steps(agent, top, "write e/replaced 4", "write moved 5")
                    steps(agent, top, "allow .", "snapshot . one")
                before = tree(target, "/target")
                steps(source, "/source", "rename d renamed", "append renamed/grown 22")
                steps(source, "/source", "delete renamed/gone", "write renamed/new 6")
                steps(source, "/source", "write e/replaced 7", "write fresh/file 8")
                steps(source, "/source", "rename moved fresh/moved", "snapshot . two")
                steps(source, "/source", "write later 9")

                distcp(f"-update -diff one two {urls}")
                self.assertEqual(tree(target, "/target"), tree(source, "/source/.snapshot/two"))
                steps(target, "/target", "snapshot . two")
                self.assertIn("R ./d -> ./renamed", target.ask("diff", "/target", "one", "two"))
                distcp(f"-update -rdiff two one {urls}")
                self.assertEqual(tree(target, "/target"), before)
