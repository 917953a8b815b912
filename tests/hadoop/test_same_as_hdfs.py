"""The same Java client on KeelFS and on a real HDFS."""

import random
import re
import unittest

from world import MIB, keelfs, local_file, ours, theirs

DATA = random.Random(1).randbytes(2 * MIB + 1234)


def form(text):
    """The text without its times, which differ between the two clusters."""
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", text)


class SameAsHdfs(unittest.TestCase):
    maxDiff = None

    def both(self, line, *more, status="0"):
        words = ["-Ddfs.blocksize=1m", "-Ddfs.replication=1", *line.split(), *more]
        printed, expected = (form(agent.fs(*words, status=status)) for agent in [ours(), theirs()])
        self.assertEqual(printed, expected, line)
        return printed

    def three(self, line):
        self.assertEqual(form(keelfs("fs", *line.split()).decode()), self.both(line), line)

    def test_calls_have_the_same_results_and_exceptions(self):
        found, expected = (
            dict(line.split("\t") for line in agent.exchange("calls")[0].splitlines())
            for agent in [ours(), theirs()]
        )
        self.assertGreater(len(expected), 250)
        self.assertEqual(found, expected)

    def test_the_shell_works_and_prints_what_ours_does(self):
        self.both("-mkdir -p /shell/sub")
        self.both("-chgrp -R staff /shell")
        for name, length in {"empty": 0, "small": 700, "block": MIB, "large": len(DATA)}.items():
            self.both("-put", local_file(DATA[:length]), f"/shell/{name}")
            self.three(f"-checksum /shell/{name}")
            self.both(f"-Ddfs.checksum.combine.mode=COMPOSITE_CRC -checksum /shell/{name}")
            self.assertEqual(ours().get(f"/shell/{name}"), DATA[:length])
        self.both("-mv /shell/large /shell/sub")
        self.both("-appendToFile", local_file(DATA[700:]), "/shell/small")
        self.assertEqual(ours().get("/shell/small"), DATA)
        self.three("-checksum /shell/small")
        self.both(f"-truncate {MIB} /shell/small")
        self.three("-checksum /shell/small")
        for line in [
            "-ls /shell",
            "-ls -R -h /shell",
            "-du /shell",
            "-du -s -h /shell",
            "-count /shell",
            "-count -q -v /shell",
            "-count -u -h /shell",
        ]:
            self.three(line)
        self.both("-rm -skipTrash /shell/sub", status="1")
        self.both("-cat /shell/none", status="1")
        self.both("-rm -r -skipTrash /shell/sub")
        self.both("-ls /shell/sub", status="1")

        ours().fs("-truncate", "100", "/shell/small")
        self.assertEqual(ours().get("/shell/small"), DATA[:100])
        self.assertIn("Replication 2 set", ours().fs("-setrep", "2", "/shell/block"))
        self.assertEqual(keelfs("fs", "stat", "%r", "/shell/block"), b"2\n")
        ours().fs("-rm", "/shell/block")
        self.assertIn("/.Trash/Current/shell/block", ours().fs("-ls", "-R", "/user"))
        ours().fs("-expunge", "-immediate")
        self.assertNotIn("/shell/block", ours().fs("-ls", "-R", "/user"))
