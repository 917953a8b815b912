"""Known differences between KeelFS and the reference ("judge") that it is compared with.

avoids(step, judge)               the step is left out, since the two trees could part
excuses(step, expected, found)    both refused the step, in other words
settle(step, judge)               waits until a change that was made has its full effect
"""

import os
import time
from pathlib import PurePath

# A little more than a mount caches names and attributes for.
CACHE_SECONDS = 1.2


def allows(judge, step, path, rights):
    return judge.do(step._replace(verb="access", path=str(path), arguments=(rights,))) == "ok"


class Exact:
    def avoids(self, step, judge):
        return False

    def excuses(self, step, expected, found):
        return False

    def settle(self, step, judge):
        pass


class PrivateMount:
    """The cluster checks rights here, and not the kernel."""

    def avoids(self, step, judge):
        # Linux skips an ACL whose mask is empty, which gives those it names the rights of others.
        # The cluster gives them none, as POSIX and HDFS do.
        if any(self.has_empty_mask(judge.top / path) for path in step.paths()):
            return True
        # As on HDFS, a listing takes the rights to read and to search, both from one entry.
        if step.verb == "list":
            return [allows(judge, step, step.path, one) for one in ["r--", "r-x"]] == [True, False]
        if step.verb not in ["create", "mkdir", "delete", "rename"]:
            return False
        parents = {PurePath(path).parent for path in step.named()}
        # As on HDFS, the rights to write to a parent and to search it may come from two groups.
        return any(
            [allows(judge, step, parent, one) for one in ["-w-", "--x", "-wx"]]
            == [True, True, False]
            for parent in parents
        )

    @staticmethod
    def has_empty_mask(path):
        is_closed = path.exists() and not path.stat().st_mode & 0o070
        return is_closed and "system.posix_acl_access" in os.listxattr(path)

    def excuses(self, step, expected, found):
        # A sticky directory refuses.
        if step.verb in ["delete", "rename"] and (expected, found) == ("EPERM", "EACCES"):
            return True
        # The kernel finds a fault of kind before it asks the cluster about rights.
        lacks_rights = expected in ["EACCES", "EPERM"]
        return step.verb == "rename" and lacks_rights and found in ["EISDIR", "ENOTDIR"]

    def settle(self, step, judge):
        # The kernel still passes through a directory's cached names when it cannot be searched.
        path = judge.top / step.path
        if path.is_dir() and any(path.iterdir()) and not allows(judge, step, step.path, "--x"):
            time.sleep(CACHE_SECONDS)


class Hadoop(Exact):
    def avoids(self, step, judge):
        # HDFS refuses a group that the owner is not in, even if the file has it already.
        if step.verb == "chgrp":
            return f"# group: {step.arguments[0]}\n" in judge.do(step._replace(verb="getfacl"))
        return False


class WebHdfs(Hadoop):
    def avoids(self, step, judge):
        # HDFS picks a DataNode for an append by looking up the blocks, which only a reader may.
        if step.verb == "write":
            return [allows(judge, step, step.path, one) for one in ["r--", "-w-"]] == [False, True]
        return super().avoids(step, judge)

    def excuses(self, step, expected, found):
        # Only here does HDFS check the right to create before it finds a directory in the way.
        return (step.verb, expected, found) == (
            "create",
            "org.apache.hadoop.security.AccessControlException",
            "org.apache.hadoop.fs.FileAlreadyExistsException",
        )
