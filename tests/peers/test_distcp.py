"""`keelfs distcp` against real servers. `run`, beside this file, sets up its environment."""

import contextlib
import itertools
import json
import os
import random
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from changes import History, Shell, Web
from servers import HOST, S3, Hdfs, free_ports

MIB = 1 << 20
LENGTHS = [0, 1, MIB - 1, MIB, 3 * MIB // 2 - 1, 3 * MIB // 2, 3 * MIB // 2 + 1, 20 * MIB + 7]
FILES = {f"sizes/{length}": random.Random(length).randbytes(length) for length in LENGTHS}
FILES |= {f"many/{number}": str(number).encode() for number in range(1100)}
FILES |= {"odd/a b+c&d=é#?": b"odd", "odd/deep/er/100%25": b"deep"}
STACK = contextlib.ExitStack()
HOME = Path(STACK.enter_context(tempfile.TemporaryDirectory()))


def keelfs(*args, env=None, check=True):
    own = {
        key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "HADOOP_"))
    }
    own |= {"KEELFS_CONFIG": str(HOME / "cluster/client.toml"), **(env or {})}
    done = subprocess.run(
        [os.environ["KEELFS"], *map(str, args)],
        env=own,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == (0 if check else 1), done.stderr + done.stdout[-3000:]
    return done.stdout if check else done.stdout + done.stderr


def distcp(line, env=None):
    totals = json.loads(keelfs("distcp", "--json", *line.split(), env=env))["totals"]
    return totals["copied"]["files"], totals["skipped"]["files"], totals["deleted"]


def read_tree(top):
    return {
        str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()
    }


def fetch(path):
    local = Path(tempfile.mkdtemp(dir=HOME)) / "copy"
    keelfs("fs", "get", path, local)
    return read_tree(local)


def describe(top):
    """The names, bytes, modes and times beneath a directory of KeelFS."""
    local = Path(tempfile.mkdtemp(dir=HOME)) / "copy"
    keelfs("fs", "get", "-p", top, local)
    return {
        str(path.relative_to(local)): (
            path.read_bytes() if path.is_file() else None,
            oct(path.stat().st_mode),
            path.stat().st_mtime_ns // 1_000_000,
        )
        for path in local.rglob("*")
    }


def setUpModule():
    unittest.addModuleCleanup(STACK.close)
    STACK.callback(keelfs, "local", "stop", "--dir", HOME / "cluster")
    keelfs(
        "local",
        "start",
        "--dir",
        HOME / "cluster",
        "--datanodes",
        2,
        "--set",
        "block_size=1MiB",
        "--set",
        "replication=1",
    )
    for name, data in FILES.items():
        (HOME / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (HOME / "tree" / name).write_bytes(data)
    keelfs("fs", "put", HOME / "tree", "/tree")


class WithHdfs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        web = f"{HOST}:{free_ports(1)[0]}"
        # Closing or truncating a file waits for a heartbeat.
        settings = {"dfs.namenode.http-address": web, "dfs.heartbeat.interval": "100ms"}
        cls.hdfs = Hdfs(cls.enterClassContext(contextlib.ExitStack()), HOME / "hdfs", settings)
        cls.web = Web(web)
        cls.uri = f"hdfs://{cls.hdfs.authority}"

    def test_a_tree_moves_in_with_its_attributes(self):
        self.hdfs.fs("-put", "-d", "-t", 8, HOME / "tree", "/in")
        self.hdfs.fs("-chown", "ada:staff", "/in/sizes/1")
        self.hdfs.fs("-chmod", "640", "/in/sizes/1")
        self.assertEqual(distcp(f"-p -blocksperchunk 4 {self.uri}/in /moved"), (len(FILES), 0, 0))
        self.assertTrue(fetch("/moved") == FILES)
        form = "%a %u %g %o %Y"
        self.assertEqual(
            keelfs("fs", "stat", form, "/moved/sizes/1"), self.hdfs.fs("-stat", form, "/in/sizes/1")
        )

        # Through a name service, as a cluster with two NameNodes is addressed.
        conf = HOME / "client-conf"
        conf.mkdir()
        service = {
            "dfs.nameservices": "old",
            "dfs.ha.namenodes.old": "a",
            "dfs.namenode.rpc-address.old.a": self.hdfs.authority,
        }
        Hdfs.write_site(conf / "hdfs-site.xml", service)
        (HOME / "other").write_bytes(bytes(MIB))
        self.hdfs.fs("-put", "-f", HOME / "other", f"/in/sizes/{MIB}")
        self.hdfs.fs("-rm", "/in/many/7")
        counts = distcp("-update -delete hdfs://old/in /moved", {"HADOOP_CONF_DIR": str(conf)})
        self.assertEqual(counts, (1, len(FILES) - 2, 1))

        self.hdfs.fs("-chmod", "700", "/in/odd")
        message = keelfs(
            "distcp",
            "-update",
            "-delete",
            f"{self.uri}/in",
            "/moved",
            env={"HADOOP_USER_NAME": "eve"},
            check=False,
        )
        self.assertRegex(message, "(?s)/in/odd.*Permission denied.*nothing was deleted")

    def test_files_move_out_and_hadoop_reads_them(self):
        self.assertEqual(distcp(f"-atomic -pt /tree/sizes /tree/odd {self.uri}/out"), (10, 0, 0))
        self.hdfs.fs("-get", "/out", HOME / "out")
        self.assertTrue(
            read_tree(HOME / "out")
            == {name: data for name, data in FILES.items() if "many" not in name}
        )
        self.assertEqual(distcp(f"-update /tree/sizes {self.uri}/out/sizes"), (0, 8, 0))
        self.assertEqual(distcp(f"-overwrite -delete /tree/odd {self.uri}/out/sizes"), (2, 0, 8))

    def test_mirrors_follow_a_random_history_from_hdfs_and_back_to_it(self):
        history = History(self.web, "/history", int(os.environ.get("KEELFS_SEED", "1")))
        history.advance(25, "0")
        self.web.call("PUT", "/guarded", "MKDIRS")
        self.web.call("PUT", "/guarded", "ALLOWSNAPSHOT")
        # Each is the source of the next. Only the last can have no snapshots.
        chain = [f"{self.uri}/history", "/mirror", f"{self.uri}/guarded", f"{self.uri}/plain"]
        for source, target in itertools.pairwise(chain):
            distcp(f"-update -delete -ppt {source}/.snapshot/0 {target}")
        for name in [1, 2]:
            history.advance(30, name)
            for source, target in itertools.pairwise(chain):
                distcp(f"-update -append -ppt -diff {name - 1} {name} {source} {target}")
            distcp(f"-ppt {chain[0]}/.snapshot/{name} /whole-{name}")
            distcp(f"-ppt {chain[-1]} /last-{name}")
            for copy in [f"/mirror/.snapshot/{name}", f"/last-{name}"]:
                self.assertEqual(describe(copy), describe(f"/whole-{name}"), copy)

        self.web.call("PUT", "/guarded/foreign", "MKDIRS")
        keelfs("snapshot", "create", "/mirror", 3)
        said = keelfs("distcp", "-diff", 2, 3, *chain[1:3], check=False)
        self.assertIn('"/guarded/foreign" has been created', said)

    def test_what_the_diff_of_hdfs_misses_is_copied_too(self):
        self.web.call("PUT", "/logs/refilled", "CREATE", b"old")
        self.web.call("PUT", "/logs", "ALLOWSNAPSHOT")
        command = [*self.hdfs.java("fs.FsShell"), "-put", "-d", "-", "/logs/open"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as writer:
            while not self.web.call("GET", "/logs/open", "GETFILESTATUS"):
                self.assertIsNone(writer.poll())
                time.sleep(0.1)
            self.web.call("PUT", "/logs", "CREATESNAPSHOT", snapshotname=1)
            for target in ["/listed", "/trusted", f"{self.uri}/unguarded"]:
                distcp(f"-update -delete {self.uri}/logs/.snapshot/1 {target}")
            writer.communicate(b"late")
        self.web.call("POST", "/logs/refilled", "TRUNCATE", newlength=0)
        self.web.call("POST", "/logs/refilled", "APPEND", b"new")
        self.web.call("PUT", "/logs", "CREATESNAPSHOT", snapshotname=2)
        distcp(f"-diff 1 2 {self.uri}/logs /listed")
        distcp(f"-diff 1 2 {self.uri}/logs {self.uri}/unguarded")
        self.assertEqual(self.web.call("GET", "/unguarded/open", "OPEN"), b"late")
        distcp(f"--trust-diff -diff 1 2 {self.uri}/logs /trusted")
        self.assertEqual(fetch("/listed"), {"open": b"late", "refilled": b"new"})
        self.assertEqual(fetch("/trusted"), {"open": b"", "refilled": b"old"})

    def test_only_the_end_of_a_file_is_copied_in_either_direction(self):
        data = FILES[f"sizes/{LENGTHS[-1]}"][: 4 * MIB]
        self.web.call("PUT", "/grown", "CREATE", data)
        for copy in ["/short", f"{self.uri}/short"]:
            (HOME / "short").write_bytes(data[:-1000])
            distcp(f"--local file://{HOME}/short {copy}")
        for hop in [f"{self.uri}/grown /short", f"/short {self.uri}/short"]:
            report = json.loads(keelfs("distcp", "--json", "-update", "-append", *hop.split()))
            self.assertEqual(report["job"]["counters"]["DistCp"]["bytes written"], 1000)
        self.assertTrue(self.web.call("GET", "/short", "OPEN") == data)


class WithS3(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.s3 = S3(cls.enterClassContext(contextlib.ExitStack()), HOME / "s3")
        cls.env = {
            "AWS_ENDPOINT_URL": cls.s3.endpoint,
            "AWS_ACCESS_KEY_ID": S3.KEY,
            "AWS_SECRET_ACCESS_KEY": S3.SECRET,
        }

    def test_a_tree_goes_there_and_back(self):
        self.assertEqual(distcp("/tree s3://bucket/there", self.env), (len(FILES), 0, 0))
        self.assertEqual(
            [name for name, data in FILES.items() if self.s3.get(f"there/{name}") != data], []
        )
        self.assertEqual(
            distcp("-blocksperchunk 4 s3a://bucket/there /back", self.env), (len(FILES), 0, 0)
        )
        self.assertTrue(fetch("/back") == FILES)

        self.s3.put("there/sizes/1", bytes([FILES["sizes/1"][0] ^ 1]))
        self.s3.put("there/extra/file", b"extra")
        self.s3.put("there-too", b"beside")
        self.assertEqual(
            distcp("-update -delete /tree s3://bucket/there", self.env), (1, len(FILES) - 1, 1)
        )
        self.assertEqual(
            (self.s3.get("there/sizes/1"), self.s3.get("there-too")), (FILES["sizes/1"], b"beside")
        )
        self.assertRaises(OSError, self.s3.get, "there/extra/file")

    def test_a_backup_comes_back_with_its_attributes(self):
        keelfs("fs", "cp", "/tree/odd", "/guarded")
        keelfs("fs", "cp", f"/tree/sizes/{LENGTHS[-1]}", "/guarded/large")
        keelfs("fs", "mkdir", "-p", "/guarded/empty/too")
        keelfs("fs", "setfacl", "-R", "-m", "user:bob:---", "/guarded/deep/er")
        keelfs("fs", "setfattr", "-n", "user.k", "/guarded/deep")

        def attributes(top):
            commands = [["ls", "-R"], ["getfacl", "-R"], ["getfattr", "-R", "-d"]]
            return [keelfs("fs", *words, top).replace(top, "") for words in commands]

        for owner, copied in [("ada:staff", 3), ("bob:staff", 0)]:
            keelfs("fs", "chown", "-R", owner, "/guarded")
            for hop in ["/guarded s3://bucket/guarded", "s3://bucket/guarded /restored"]:
                line = f"--json --strict -update -delete -p -updateRoot {hop}"
                report = json.loads(keelfs("distcp", *line.split(), env=self.env))
                self.assertEqual(report["totals"]["copied"]["files"], copied)
            self.assertEqual(attributes("/restored"), attributes("/guarded"))
        self.assertEqual(report["job"]["counters"]["DistCp"].get("bytes read", 0), 0)

        keelfs("fs", "rm", "-r", "/guarded/empty", "/guarded/large", "/guarded/deep")
        keelfs("fs", "cp", "/tree/odd", "/guarded/large")
        keelfs("fs", "touchz", "/guarded/deep")
        line = "-update -delete -p -updateRoot /guarded s3://bucket/guarded"
        self.assertEqual([distcp(line, self.env) for _ in range(2)], [(3, 1, 3), (0, 4, 0)])

    def test_a_backup_of_snapshots_follows_a_random_history(self):
        history = History(Shell(keelfs, HOME), "/changing", int(os.environ.get("KEELFS_SEED", "1")))
        history.advance(25, "0")
        distcp("-update -delete -p /changing/.snapshot/0 s3://bucket/changing", self.env)
        for name in [1, 2]:
            history.advance(25, name)
            distcp(f"-p -diff {name - 1} {name} /changing s3://bucket/changing", self.env)
            distcp(f"-p s3://bucket/changing /changed-{name}", self.env)
            self.assertEqual(describe(f"/changed-{name}"), describe(f"/changing/.snapshot/{name}"))

    def rclone(self, *args):
        remote = {
            "TYPE": "s3",
            "PROVIDER": "SeaweedFS",
            "ENDPOINT": self.s3.endpoint,
            "ACCESS_KEY_ID": S3.KEY,
            "SECRET_ACCESS_KEY": S3.SECRET,
        }
        env = {f"RCLONE_CONFIG_S3_{key}": value for key, value in remote.items()}
        flags = ["--config=", "--metadata", "--s3-upload-cutoff=5M", "--s3-chunk-size=5M"]
        subprocess.run([os.environ["RCLONE"], *flags, *args], env=env, check=True)

    def test_rclone_and_distcp_read_each_others_attributes(self):
        def attributes(top):
            found = {path.name: path.stat() for path in top.iterdir()}
            return {name: (one.st_mode, one.st_uid, one.st_mtime_ns) for name, one in found.items()}

        source = HOME / "modes"
        source.mkdir()
        for name, mode, length in [("tool", 0o750, 10), ("large", 0o600, 12 * MIB)]:
            (source / name).write_bytes(random.Random(length).randbytes(length))
            (source / name).chmod(mode)
            os.utime(source / name, ns=(0, 1_000_000_000_123_456_789))
        self.rclone("copy", source, "s3:bucket/theirs")
        distcp(f"--local -p s3://bucket/theirs file://{HOME}/from-theirs", self.env)
        distcp(f"--local -p file://{source} s3://bucket/ours", self.env)
        self.rclone("copy", "s3:bucket/ours", HOME / "from-ours")
        for copy in [HOME / "from-theirs", HOME / "from-ours"]:
            self.assertEqual(attributes(copy), attributes(source))
            self.assertTrue(read_tree(copy) == read_tree(source))
        line = f"--local -update file://{source} s3://bucket/theirs"
        self.assertEqual(distcp(line, self.env), (0, 2, 0))

    def test_keys_are_in_no_log_record_or_message(self):
        keys = f"-Dfs.s3a.endpoint={self.s3.endpoint} -Dfs.s3a.access.key={S3.KEY} -Dfs.s3a.secret.key={S3.SECRET}"
        said = keelfs("distcp", "--json", *keys.split(), "s3://bucket/ready", "/ready")
        said += keelfs("distcp", *f"{keys}-wrong /ready s3://bucket/no".split(), check=False)
        self.assertIn("403", said)
        stored = (path for path in (HOME / "cluster").rglob("*") if path.is_file())
        self.assertEqual([path for path in stored if S3.SECRET.encode() in path.read_bytes()], [])
        self.assertNotIn(S3.SECRET, said)


if __name__ == "__main__":
    unittest.main()
