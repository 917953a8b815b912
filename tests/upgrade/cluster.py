"""A cluster on loopback in which each node can run either of two executables."""

import json
import os
import shutil
import subprocess
import time

NAMENODES = ["nn1", "nn2", "nn3"]
DATANODES = ["dn1", "dn2", "dn3", "dn4"]
# Small blocks and frequent compaction, so that both releases rewrite what the other has stored.
SETTINGS = ["block_size=1MiB", "heartbeat=200ms", "compaction_interval=2s", "task_slots=1"]
PATIENCE_SECONDS = 120


class Failure(Exception):
    """The cluster broke a promise."""


def expect(condition, message):
    if not condition:
        raise Failure(message)


def wait_for(what, probe):
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        expect(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.3)
    return found


class Cluster:
    """A release is "old" or "new", and `executables` has the path of each."""

    def __init__(self, home, executables):
        self.home, self.dir, self.executables = home, home / "cluster", executables
        self.environment = {**os.environ, "KEELFS_CONFIG": str(self.dir / "client.toml")}
        self.processes, self.releases = {}, {}

    def found(self):
        """Has the old release make the cluster, and takes its nodes over from `local start`."""
        shape = [f"--namenodes={len(NAMENODES)}", f"--datanodes={len(DATANODES)}"]
        settings = [f"--set={setting}" for setting in SETTINGS]
        try:
            self.run("old", "local", "start", "--dir", self.dir, *shape, *settings)
        finally:
            self.attempt("old", "local", "stop", "--dir", self.dir)
        self.start_all("old")

    def close(self, logs):
        """Kills the nodes, and keeps their logs and those of the clients in the folder `logs`."""
        for process in self.processes.values():
            process.kill()
            process.wait()
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        for log in self.home.glob("*.log"):
            shutil.copy(log, logs)

    def spawn(self, release, log_name, *arguments, **options):
        """Starts `keelfs ARGUMENTS`, with its output added to a log."""
        with open(self.home / f"{log_name}.log", "a") as log:
            print(f"=== starting the {release} release", file=log, flush=True)
            command = [self.executables[release], *map(str, arguments)]
            return subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, **options
            )

    def attempt(self, release, *arguments, stdin=b""):
        command = [self.executables[release], *map(str, arguments)]
        return subprocess.run(
            command,
            env=self.environment,
            input=stdin,
            capture_output=True,
            timeout=3 * PATIENCE_SECONDS,
            check=False,
        )

    def run(self, release, *arguments, stdin=b""):
        """Runs a command that must succeed, and returns its output."""
        result = self.attempt(release, *arguments, stdin=stdin)
        words = " ".join(map(str, arguments))
        output = (result.stdout[-2000:] + result.stderr[-2000:]).decode(errors="replace")
        expect(result.returncode == 0, f"the {release} client failed at `{words}`: {output}")
        return result.stdout

    def admin(self, *arguments):
        return json.loads(self.run("new", "admin", *arguments, "--json"))

    def start(self, name, release):
        role, folder = "namenode" if name in NAMENODES else "datanode", self.dir / name
        arguments = [role, "--config", folder / "node.toml"]
        self.processes[name] = self.spawn(release, name, *arguments, cwd=folder)
        self.releases[name] = release

    def start_all(self, release):
        since = time.monotonic()
        for name in NAMENODES + DATANODES:
            self.start(name, release)
        self.await_all(since)

    def stop(self, name):
        process = self.processes.pop(name)
        expect(process.poll() is None, f"{name} has stopped by itself")
        process.terminate()
        expect(process.wait(PATIENCE_SECONDS) == 0, f"{name} did not stop cleanly")

    def await_all(self, since):
        """Waits until every NameNode votes, and every DataNode has been heard from `since`."""

        def all_answer():
            for name, process in self.processes.items():
                expect(process.poll() is None, f"{name} has stopped by itself")
            elapsed_ms = 1000 * (time.monotonic() - since)
            result = self.attempt("new", "admin", "report", "--json")
            if result.returncode != 0:
                return False
            report = json.loads(result.stdout)
            votes = [node["state"] in ("leader", "follower") for node in report["namenodes"]]
            heard = [
                node["state"] == "live" and node["silent_ms"] < elapsed_ms
                for node in report["datanodes"]
            ]
            return all(votes) and heard == [True] * len(DATANODES)

        wait_for("every node to answer", all_answer)

    def replace(self, name, release):
        """Restarts one node on another release, as docs/guides/upgrading.md says to."""
        if name in DATANODES:
            self.admin("maintenance", name, "--wait", "--timeout", f"{PATIENCE_SECONDS}s")
        if self.releases[name] == "old" and name == self.leader():
            # The old release can hang if it is asked to stop during a job; see CHANGELOG.md.
            process = self.processes.pop(name)
            process.kill()
            process.wait()
        else:
            self.stop(name)
        since = time.monotonic()
        self.start(name, release)
        self.await_all(since)
        if name in DATANODES:
            self.admin("recommission", name)

    def leader(self):
        return next(
            f"nn{node['id']}" for node in self.admin("report")["namenodes"] if node["leader"]
        )

    def hand_over(self, name):
        self.admin("namenode", "lead", name.removeprefix("nn"))

    def expect_namenodes_agree(self, reader):
        """Compares their checkpoints at one log entry, as the release `reader` reads them.

        A release that applied an edit differently from the other would show here and nowhere else,
        until the wrong NameNode came to lead. No client may be at work meanwhile.
        """

        def common_checkpoint():
            # An edit of the cluster's own may come between one NameNode's checkpoint and another's.
            index = self.admin("checkpoint")["namenodes"][0]["applied_index"]
            images = [self.dir / name / "meta/images" / f"{index:020}.image" for name in NAMENODES]
            return all(image.exists() for image in images) and (index, images)

        index, images = wait_for("checkpoints at one log entry", common_checkpoint)
        dumps = [set(self.run(reader, "admin", "dump", image).splitlines()) for image in images]
        differences = sorted(set.union(*dumps) - set.intersection(*dumps))
        expect(not differences, f"the NameNodes differ at log entry {index}: {differences[:6]}")
