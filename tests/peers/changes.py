"""Seeded random changes to a tree, in HDFS or in KeelFS."""

import getpass
import random
import urllib.error
import urllib.parse
import urllib.request

from servers import HTTP


class History:
    """Keeps its own list of the paths, so that it makes only changes that are possible."""

    def __init__(self, system, top, seed):
        self.system, self.top, self.random = system, top, random.Random(seed)
        self.dirs, self.files = {top}, set()
        system.mkdir(top)

    def advance(self, count, snapshot):
        for _ in range(count):
            self.change()
        self.write(f"{self.top}/new-in-{snapshot}", b"new")
        self.system.snapshot(self.top, snapshot)

    def change(self):
        pick = self.random.choice
        paths = sorted((self.dirs | self.files) - {self.top})
        new = f"{pick(sorted(self.dirs))}/{pick('abcd')}"
        data = self.random.randbytes(pick([0, 5, 5, 700]))
        kind = pick(["write", "mkdir", "move"] * 3 + ["swap", "wrap", "remove", "append", "chmod"])
        one, other = (pick(paths) if paths else None for _ in range(2))
        aside = f"{self.top}/aside"
        if kind == "write" and new not in self.dirs:
            self.write(new, data)
        elif kind == "mkdir" and new not in paths:
            self.mkdir(new)
        elif not paths:
            return
        elif kind == "move" and are_apart(one, new):
            if new in paths:
                self.remove(new)
            self.move(one, new)
        elif kind == "swap" and are_apart(one, other):
            for start, end in [(one, aside), (other, one), (aside, other)]:
                self.move(start, end)
        elif kind == "wrap":
            self.move(one, aside)
            self.mkdir(one)
            self.move(aside, f"{one}/a")
        elif kind == "remove":
            self.remove(one)
        elif kind == "append" and one in self.files:
            self.system.append(one, data)
        elif kind == "chmod":
            self.system.chmod(one, pick(["700", "750", "755"]))

    def write(self, path, data):
        self.system.write(path, data)
        self.files.add(path)

    def mkdir(self, path):
        self.system.mkdir(path)
        self.dirs.add(path)

    def move(self, start, end):
        self.system.move(start, end)
        self.dirs, self.files = (
            {end + path.removeprefix(start) if is_within(path, start) else path for path in paths}
            for paths in [self.dirs, self.files]
        )

    def remove(self, top):
        self.system.remove(top)
        self.dirs, self.files = (
            {path for path in paths if not is_within(path, top)}
            for paths in [self.dirs, self.files]
        )


def is_within(path, top):
    return f"{path}/".startswith(f"{top}/")


def are_apart(one, other):
    return not is_within(one, other) and not is_within(other, one)


class Web:
    """HDFS through WebHDFS, which spares each change the start of a JVM."""

    def __init__(self, authority):
        self.authority = authority

    def call(self, method, path, operation, data=None, **more):
        """The body of the answer, or None if the path does not exist."""
        query = urllib.parse.urlencode({"op": operation, "user.name": getpass.getuser(), **more})
        url = f"http://{self.authority}/webhdfs/v1{path}?{query}"
        try:
            return self.send(method, url, None)
        except urllib.error.HTTPError as answer:
            with answer:
                if answer.code == 307:
                    return self.send(method, answer.headers["Location"], data)
                if answer.code == 404 and method == "GET":
                    return None
                raise RuntimeError(answer.read()) from answer

    @staticmethod
    def send(method, url, data):
        with HTTP.open(urllib.request.Request(url, data, method=method), timeout=60) as answer:
            return answer.read()

    def write(self, path, data):
        self.call("PUT", path, "CREATE", data, overwrite="true")

    def append(self, path, data):
        self.call("POST", path, "APPEND", data)

    def mkdir(self, path):
        self.call("PUT", path, "MKDIRS")

    def move(self, start, end):
        assert b"true" in self.call("PUT", start, "RENAME", destination=end)

    def remove(self, path):
        self.call("DELETE", path, "DELETE", recursive="true")

    def chmod(self, path, mode):
        self.call("PUT", path, "SETPERMISSION", permission=mode)

    def snapshot(self, path, name):
        self.call("PUT", path, "ALLOWSNAPSHOT")
        self.call("PUT", path, "CREATESNAPSHOT", snapshotname=name)


class Shell:
    """KeelFS through its command line."""

    def __init__(self, keelfs, home):
        self.keelfs, self.local = keelfs, home / "written"

    def write(self, path, data):
        self.local.write_bytes(data)
        self.keelfs("fs", "put", "-f", self.local, path)

    def append(self, path, data):
        self.local.write_bytes(data)
        self.keelfs("fs", "appendToFile", self.local, path)

    def mkdir(self, path):
        self.keelfs("fs", "mkdir", path)

    def move(self, start, end):
        self.keelfs("fs", "mv", start, end)

    def remove(self, path):
        self.keelfs("fs", "rm", "-r", "-skipTrash", path)

    def chmod(self, path, mode):
        self.keelfs("fs", "chmod", mode, path)

    def snapshot(self, path, name):
        self.keelfs("snapshot", "create", path, name)
