"""Clients that work all through an upgrade. None of their calls may fail."""

import os
import random
import subprocess
import threading

from cluster import PATIENCE_SECONDS, expect, wait_for

# File sizes: empty, in a pack, in one block and in several.
SIZES = [0, 10, 5000, 300_000, 2_500_000]
PAUSE_SECONDS = 0.5


class Workload(threading.Thread):
    """Repeats `step` in a directory of its own, through the executable of one release.

    `files` has the bytes that the cluster has acknowledged for each name in that directory.
    """

    def __init__(self, cluster, release):
        super().__init__(daemon=True, name=f"{type(self).__name__.lower()}-{release}")
        self.cluster, self.release, self.dir = cluster, release, f"/{self.name}"
        self.random = random.Random(self.name)
        self.files, self.steps, self.failure = {}, 0, None
        # Held during each step, so that whoever takes it pauses the workload.
        self.turn, self.stopping = threading.Lock(), threading.Event()
        self.fs("mkdir", self.dir)

    def run(self):
        try:
            while not self.stopping.wait(PAUSE_SECONDS):
                with self.turn:
                    self.step()
                    self.steps += 1
        except Exception as failure:  # noqa: BLE001 - the main thread raises it again
            self.failure = failure

    def check(self):
        expect(self.failure is None, f"{self.name}: {self.failure!r}")

    def finish(self):
        self.stopping.set()
        self.join()
        self.check()

    def abort(self):
        """Ends whatever processes it has started, after a success or a failure."""
        self.stopping.set()

    def fs(self, *arguments, stdin=b""):
        return self.cluster.run(self.release, "fs", *arguments, stdin=stdin)

    def payload(self):
        return self.random.randbytes(self.random.choice(SIZES))


class Shell(Workload):
    """Makes, changes and removes files with `keelfs fs`."""

    def step(self):
        fresh = f"f{self.steps}"
        verbs = ["put", "appendToFile", "put", "cp", "truncate", "mv", "put", "setrep", "rm"]
        verb = verbs[self.steps % len(verbs)]
        name = fresh if verb == "put" else self.random.choice(sorted(self.files))
        path = f"{self.dir}/{name}"
        if verb in ("put", "appendToFile"):
            data = self.payload()
            self.fs(verb, "-", path, stdin=data)
            self.files[name] = self.files.get(name, b"") + data
        elif verb in ("cp", "mv"):
            self.fs(verb, path, f"{self.dir}/{fresh}")
            self.files[fresh] = self.files[name] if verb == "cp" else self.files.pop(name)
        elif verb == "truncate":
            self.files[name] = self.files[name][: len(self.files[name]) // 2]
            self.fs(verb, len(self.files[name]), path)
        elif verb == "setrep":
            self.fs(verb, 2, path)
        else:
            self.fs(verb, path)
            del self.files[name]


class Stream(Workload):
    """One `put` whose file stays open from the first step to the last."""

    def __init__(self, cluster, release):
        super().__init__(cluster, release)
        arguments = ["fs", "put", "-", f"{self.dir}/stream"]
        self.process = cluster.spawn(release, self.name, *arguments, stdin=subprocess.PIPE)
        self.sent = bytearray()

    def step(self):
        data = self.random.randbytes(50_000)
        self.process.stdin.write(data)
        self.process.stdin.flush()
        self.sent += data

    def finish(self):
        super().finish()
        self.process.stdin.close()
        expect(self.process.wait(PATIENCE_SECONDS) == 0, f"{self.name} failed; see its log")
        self.files["stream"] = bytes(self.sent)

    def abort(self):
        super().abort()
        self.process.kill()


class Mount(Workload):
    """Overwrites a file that stays open, and writes, clones and renames others, through a mount."""

    def __init__(self, cluster, release):
        super().__init__(cluster, release)
        self.point = cluster.home / self.name
        self.point.mkdir()
        self.process = cluster.spawn(release, self.name, "mount", self.point, "--subtree", self.dir)
        self.held = None

    def step(self):
        if self.held is None:
            wait_for("the mount", lambda: self.point.is_mount() or self.process.poll() is not None)
            expect(self.point.is_mount(), "it cannot mount; see its log")
            self.held = os.open(self.point / "held", os.O_RDWR | os.O_CREAT)
            self.files["held"] = bytearray()
        offset = self.random.randint(0, len(self.files["held"]))
        patch = self.random.randbytes(20_000)
        expect(os.pwrite(self.held, patch, offset) == len(patch), "a write was short")
        os.fsync(self.held)
        self.files["held"][offset : offset + len(patch)] = patch

        # The names come round again, so most renames replace a file.
        name, data = f"f{self.steps % 20}", self.payload()
        (self.point / "draft").write_bytes(data)
        (self.point / "draft").rename(self.point / name)
        self.files[name] = data
        with open(self.point / "clone", "wb") as clone:
            length = os.copy_file_range(self.held, clone.fileno(), 100_000, 0)
        self.files["clone"] = self.files["held"][:length]

        name = self.random.choice(sorted(self.files))
        expect((self.point / name).read_bytes() == self.files[name], f"{name} reads wrong")

    def finish(self):
        super().finish()
        os.close(self.held)
        self.process.terminate()
        expect(self.process.wait(PATIENCE_SECONDS) == 0, f"{self.name} failed; see its log")

    def abort(self):
        super().abort()
        self.process.kill()
        self.process.wait()
        unmount = ["umount", "--lazy"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
        # This fails, harmlessly, if `finish` has unmounted already.
        subprocess.run([*unmount, self.point], capture_output=True, check=False)


class Jobs(Workload):
    """Runs one job after another, each long enough for a node to restart under it."""

    def __init__(self, cluster, release):
        super().__init__(cluster, release)
        self.lines = [f"{self.random.getrandbits(64):016x}".encode() for _ in range(3000)]
        self.files["input"] = b"\n".join(self.lines) + b"\n"
        self.fs("put", "-", f"{self.dir}/input", stdin=self.files["input"])

    def step(self):
        output = f"/jobs/{self.name}-{self.steps}"
        job = [f"--input={self.dir}/input", f"--output={output}", "--split-size=16KiB", "--quiet"]
        stages = ["--mapper=sleep 2; cat", "--reducer=cat", "--reducers=2"]
        self.fs("mkdir", "-p", "/jobs")
        self.cluster.run(self.release, "job", "run", *job, *stages)
        found = self.fs("cat", f"{output}/part-*").split()
        expect(sorted(found) == sorted(self.lines), f"{output} is not the job's input")
