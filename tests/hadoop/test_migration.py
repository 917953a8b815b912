"""The migration that `docs/guides/migrate-from-hdfs.md` describes, from a real HDFS."""

import contextlib
import json
import random
import re
import subprocess
import unittest
from pathlib import Path

from servers import Hdfs
from world import ENV, HOME, MIB, QUIET, Agent, cluster, java, keelfs, local_file, ours, wait_for

GUIDE = (Path(__file__).parents[2] / "docs/guides/migrate-from-hdfs.md").read_text()
# The way with snapshots, which follows these steps, is tested in `tests/peers`.
STEPS = GUIDE.split("## A shorter last run")[0]
FIRST_RUN, LAST_RUN = re.findall(
    r"^ *keelfs distcp (.*hdfs://OLD:8020/data /data)$", STEPS, re.MULTILINE
)
GROUPS = {"ann": ["sales"], "bob": ["sales", "audit"], "cat": ["audit"], "dan": ["temps"]}
DATA = random.Random(2).randbytes(4 * MIB + 321)
# Each path's owner and group, and its ACL. A directory's ends in a slash.
TREE = {
    "/data/": ("ann:sales", "user::rwx,group::r-x,group:audit:r-x,user:dan:--x,other::---"),
    "/data/ledger": ("ann:sales", "user::rw-,user:cat:rw-,group::---,other::---"),
    "/data/notice": ("bob:sales", "user::rw-,user:dan:---,group::r--,other::r--"),
    "/data/masked": ("ann:sales", "user::rw-,group::rw-,group:audit:rw-,mask::r--,other::---"),
    "/data/plain": ("cat:audit", "user::rw-,group::r--,other::---"),
    "/data/team/": (
        "bob:sales",
        "user::rwx,group::rwx,user:cat:r-x,other::---,default:group:audit:r-x,default:user:dan:rwx",
    ),
    "/data/team/bare": ("ann:sales", "user::rw-,group::r--,other::---"),
    "/data/drop/": ("ann:sales", "user::rwx,group::rwx,group:temps:-wx,other::r-x"),
    "/data/drop/bobs": ("bob:sales", "user::rw-,group::rw-,other::r--"),
    "/data/full/": ("dan:temps", "user::rwx,group::rwx,other::rwx"),
    "/data/full/one": ("dan:temps", "user::rw-,group::r--,other::r--"),
    "/data/logs/": ("ann:sales", "user::rwx,group::r-x,other::---,default:user:cat:r--"),
}
# Files whose checksums are not over Hadoop's usual chunks.
ODD_CHUNKS = {"crc32": "-Ddfs.checksum.type=CRC32", "wide": "-Ddfs.bytes-per-checksum=4096"}
# How much each open file has flushed. A block has 1 MiB.
OPEN = {"unflushed": 0, "idle": 700, "boundary": MIB, "long": 2 * MIB + 13}


def run(conf, *words):
    return subprocess.check_output([*java(conf, "Migration"), *map(str, words)], env=ENV, text=True)


def flushed(length):
    """The bytes that `Agent` has written to an open file of this length."""
    return (bytes(range(251)) * (length // 251 + 1))[:length]


class Migration(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        members = ";".join(f"{user}={','.join(groups)}" for user, groups in GROUPS.items())
        settings = {"hadoop.user.group.static.mapping.overrides": members}
        cls.hdfs = Hdfs(cls.enterClassContext(contextlib.ExitStack()), HOME / "old", settings)
        (cls.hdfs.conf / "log4j.properties").write_text(QUIET)
        cls.old = Agent(cls.hdfs.conf)
        cluster()
        cls.addClassCleanup(keelfs, "fs", "rm", "-r", "-f", "-skipTrash", "/data")

    def copy(self, line):
        words = line.replace("OLD:8020", self.hdfs.authority).split()
        return json.loads(keelfs("distcp", "--json", *words))

    def plant(self):
        old = self.old
        for path in TREE:
            if path.endswith("/"):
                old.fs("-mkdir", path)
            else:
                old.fs("-put", local_file(DATA if "ledger" in path else path.encode()), path)
        for name, setting in ODD_CHUNKS.items():
            old.fs(setting, "-put", local_file(DATA), f"/data/{name}")
        # Its second block starts in the middle of a chunk.
        for name, piece in {"joined": DATA[:777], "2": DATA[777:MIB], "3": DATA[MIB:]}.items():
            old.fs("-put", local_file(piece), f"/data/{name}")
        old.fs("-concat", "/data/joined", "/data/2", "/data/3")
        for path, (owner, acl) in TREE.items():
            old.fs("-chown", owner, path)
            old.fs("-setfacl", "--set", acl, path)
            old.fs("-setfattr", "-n", "user.origin", "-v", "0xff00", path)
        old.fs("-chmod", "+t", "/data/drop")
        quotas = {"/data": (100, 1 << 40), "/data/full": (2, -1), "/data/team": (-1, 1 << 30)}
        run(self.hdfs.conf, "quotas", *(word for at in quotas for word in [at, *quotas[at]]))
        for name, length in OPEN.items():
            old.ask("create", f"/data/logs/{name}", MIB)
            if length:
                old.ask("write", length)

    def test_each_user_can_do_just_what_they_could(self):
        self.plant()
        report = self.copy(FIRST_RUN)
        self.assertEqual(
            {entry["target"]: entry["bytes"] for entry in report["entries"] if entry["open"]},
            {f"/data/logs/{name}": length for name, length in OPEN.items()},
        )
        for name, length in OPEN.items():
            path = f"/data/logs/{name}"
            self.assertTrue(
                keelfs("fs", "cat", path) == self.old.get(path) == flushed(length), name
            )

        # HDFS stays in use, and then its writers stop or die.
        self.old.ask("write", 100)
        self.old.ask("close")
        for name in OPEN:
            wait_for(
                name, lambda name=name: self.old.ask("recover", f"/data/logs/{name}") == "true"
            )
        self.old.fs("-setfacl", "-m", "user:dan:r--", "/data/plain")
        self.old.fs("-setfacl", "-x", "user:cat", "/data/team")
        self.old.fs("-setfattr", "-x", "user.origin", "/data/masked")
        # Only the checksums tell that this copy is wrong.
        keelfs("fs", "put", "-f", local_file(DATA[:-1] + b"?"), "/data/wide")

        report = self.copy(LAST_RUN)
        copied = {entry["target"] for entry in report["entries"] if entry["action"] == "copied"}
        self.assertEqual(copied, {"/data/logs/long", "/data/wide"})
        self.assertEqual((report["totals"]["open"], report["totals"]["warned"]), (0, 0))
        # Closing a file makes it newer than its copy, so those that were open are read.
        read = report["job"]["counters"]["DistCp"]["bytes read"]
        self.assertLessEqual(read, len(DATA) + sum(OPEN.values()) + 100)
        for name in ["ledger", "joined", *ODD_CHUNKS]:
            self.assertTrue(keelfs("fs", "cat", f"/data/{name}") == DATA, name)

        directories = [path for path in TREE if path.endswith("/")]
        for words in [
            ["-getfacl", "-R", "/data"],
            ["-getfattr", "-R", "-d", "-e", "hex", "/data"],
            ["-count", "-u", *directories],
            ["-stat", "%n %b %r %o %Y", "/data/*"],
        ]:
            self.assertEqual(ours().fs(*words), self.old.fs(*words), words)

        (tokens := HOME / "tokens").mkdir()
        for user, groups in GROUPS.items():
            own = tokens / f"{user}.toml"
            flags = (f"--group={group}" for group in groups)
            keelfs("admin", "token", "issue", user, *flags, "--client-file", own)
            keelfs("--config", own, "admin", "token", "hadoop", tokens / f"{user}.token")
        paths = [*TREE, "/data/logs/idle"]
        before, after = (
            run(conf, "try", folder, ",".join(GROUPS), *paths).splitlines()
            for conf, folder in [(self.hdfs.conf, HOME), (cluster().conf, tokens)]
        )
        self.assertEqual(after, before)
        for line in [
            "bob /data/ledger read\tdenied",
            "cat /data/ledger WRITE\tyes",
            "dan /data/notice read\tdenied",
            "dan /data/drop/bobs rename\tdenied",
            "dan /data/full/ create\tNSQuotaExceededException",
        ]:
            self.assertIn(line, after)
