"""Hadoop's own contract tests: every suite that it runs against HDFS."""

import collections
import subprocess
import unittest

from world import ENV, HOME, cluster, java

# How many tests of each suite pass. They skip silently, so fewer is a failure.
PASSES = {
    "Append": 8,
    "BulkDelete": 16,
    "Concat": 5,
    "Create": 16,
    "Delete": 8,
    "GetFileStatus": 20,
    "LeaseRecovery": 3,
    "Mkdir": 8,
    "MultipartUploader": 17,
    "Open": 27,
    "PathHandle": 56,
    "Rename": 10,
    "RootDirectory": 9,
    "SafeMode": 1,
    "Seek": 18,
    "SetTimes": 1,
    "Unbuffer": 6,
    "VectoredRead": 46,
    "WrappedIO": 9,
    "DistCp": 13,
}
# These need a client that deletes several paths in one call, which that of HDFS never does.
SKIPS = {
    "BulkDelete.testChildPaths()",
    "BulkDelete.testDeletePathsDirectory()",
    "BulkDelete.testDeleteSamePathsMoreThanOnce()",
}


class Contract(unittest.TestCase):
    maxDiff = None

    def test_every_suite_passes(self):
        command = [*java(cluster().conf, "Contracts"), *PASSES]
        printed = subprocess.check_output(command, env=ENV, text=True, cwd=HOME)
        lines = [line.split("\t") for line in printed.splitlines() if line.count("\t") == 3]
        others = [line for line in lines if line[0] != "SUCCESSFUL"]
        self.assertEqual([line for line in others if line[0] == "FAILED"], [])
        self.assertEqual({f"{suite}.{name}" for _, suite, name, _ in others}, SKIPS, others)
        passes = collections.Counter(line[1] for line in lines if line[0] == "SUCCESSFUL")
        self.assertEqual(dict(passes), PASSES)
