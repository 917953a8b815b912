"""The directory trees in which the ACL test runs its steps, behind one interface.

do(step)   the answer, which starts with "ok" unless the step failed
inodes()   all that is below the top, by path, as root sees it
departures where it may differ from its judge, as `acl_departures` describes
"""

import errno
import grp
import os
import pwd
import stat
import subprocess
import traceback
from pathlib import Path

from acl_departures import Exact, Hadoop, WebHdfs
from acl_steps import Inode, Step


def become(user):
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def as_user(user, work):
    """What `work` returns in a process of that user, or the name of its errno."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        answer = None
        try:
            become(user)
            answer = work()
        except OSError as error:
            answer = errno.errorcode[error.errno]
        finally:
            os.write(writer, (answer or traceback.format_exc()).encode())
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    assert not answer.startswith("Traceback"), answer
    return answer


def program(*words):
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return f"{'ok' if done.returncode == 0 else done.returncode}\n{done.stdout}"


class LocalTree:
    """A directory on a disk or in a mount."""

    def __init__(self, top, departures=None):
        self.top, self.departures = top, departures or Exact()

    def inodes(self):
        paths = sorted(self.top.rglob("*"))
        return {f"./{one.relative_to(self.top)}": Inode(one.is_dir(), one.owner()) for one in paths}

    def do(self, step):
        def work():
            os.chdir(self.top)
            os.umask(int(step.umask, 8))
            return self.call(step.verb, step.path, *step.arguments) or "ok"

        return as_user(step.user, work)

    @staticmethod
    def call(verb, path, *words):
        match verb:
            case "setfacl":
                return program("setfacl", *words, path)
            case "getfacl":
                mode = stat.filemode(os.stat(path).st_mode)
                return program("getfacl", path) + mode
            case "chmod":
                os.chmod(path, int(words[0], 8))
            case "chown":
                os.chown(path, pwd.getpwnam(words[0]).pw_uid, -1)
            case "chgrp":
                os.chown(path, -1, grp.getgrnam(words[0]).gr_gid)
            case "create":
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, int(words[0], 8)))
            case "mkdir":
                os.mkdir(path, int(words[0], 8))
            case "rename":
                # As `mv` does. A rename that is first to meet a directory which another mount has
                # moved fails with ESTALE.
                for one in [path, words[0]]:
                    os.path.lexists(one)
                os.rename(path, words[0])
            case "delete":
                (os.rmdir if os.path.isdir(path) else os.unlink)(path)
            case "write":
                with open(path, "a") as file:
                    file.write("x")
            case "read":
                return f"ok\n{Path(path).read_text()}"
            case "list":
                return f"ok\n{sorted(os.listdir(path))}"
            case "access":
                rights = sum(bit for bit, letter in zip([4, 2, 1], words[0]) if letter != "-")
                return "ok" if os.access(path, rights) else "no"
        return None


class HadoopTree:
    """A directory at a URI, by way of `client`, a process that runs `acls/Users.java`."""

    def __init__(self, client, top):
        self.client, self.top = client, top
        self.departures = WebHdfs() if top.startswith("webhdfs:") else Hadoop()

    def inodes(self):
        lines = self.do(Step("root", "000", "tree", ".")).splitlines()
        assert lines[0] == "ok", lines
        rows = map(str.split, lines[1:])
        return {path: Inode(mode[0] == "d", owner) for path, mode, owner, _ in rows}

    def do(self, step):
        print(self.top, step, file=self.client.stdin, flush=True)
        answer = self.client.stdout.readline()
        assert answer, f"`{step}` ended the client"
        return answer.rstrip().replace("\t", "\n")
