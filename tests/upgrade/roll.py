"""The upgrade, step by step. `tests/upgrade/run` starts it as `roll.py OLD NEW LOGS`."""

import contextlib
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from cluster import DATANODES, NAMENODES, PATIENCE_SECONDS, Cluster, Failure, expect, wait_for
from workloads import Jobs, Mount, Shell, Stream

STARTED = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - STARTED:4.0f}s] {text}", flush=True)


class Upgrade:
    def __init__(self, cluster):
        self.cluster, self.workloads = cluster, []

    def run(self):
        say("Starting a cluster of the old release")
        self.cluster.found()
        self.begin("old", Shell, Stream, Mount, Jobs)
        self.begin("new", Shell)
        self.await_work()
        self.expect_refusal("does not know")

        self.roll("new")
        self.verify(checkpoints_read_by="old")
        self.roll("old")
        self.verify(checkpoints_read_by="old")
        self.roll("new")

        say("Finalizing")
        expect("upgrade_unfinished" in self.findings(), "the report hides the unfinished upgrade")
        expect(self.cluster.admin("upgrade", "finalize")["finalized"], "it is not finalized")
        expect("upgrade_unfinished" not in self.findings(), "the report calls it unfinished")
        self.begin("new", Stream, Mount, Jobs)
        self.await_work(steps=10)
        self.expect_no_way_back()

        say("Stopping the clients, and restarting every node")
        for workload in self.workloads:
            workload.finish()
        for name in DATANODES + NAMENODES:
            self.cluster.stop(name)
        self.cluster.start_all("new")
        self.verify(checkpoints_read_by="new")
        for log in self.cluster.home.glob("*.log"):
            expect(b"panicked" not in log.read_bytes(), f"{log.name} has a panic")
        steps = ", ".join(f"{workload.name} {workload.steps}" for workload in self.workloads)
        say(f"Nothing was lost, and no call failed. Steps taken: {steps}")

    def begin(self, release, *kinds):
        for kind in kinds:
            self.workloads.append(kind(self.cluster, release))
            self.workloads[-1].start()

    def roll(self, release):
        """Moves every node to `release`, with the clients at work on each mixture."""
        cluster = self.cluster
        first, second, last = sorted(NAMENODES, key=cluster.leader().__eq__)
        self.replace(first, release)
        # One DataNode goes early, so that each release's leader has DataNodes of both.
        self.replace(DATANODES[0], release)
        for leader in (first, last):
            say(f"{leader}, of the {cluster.releases[leader]} release, leads")
            # The old release can hang when it gives up the lead during a job; see CHANGELOG.md.
            with self.paused(self.jobs() if cluster.releases[cluster.leader()] == "old" else []):
                cluster.hand_over(leader)
            self.await_work()
            self.expect_refusal("older release")
        with self.paused(self.workloads):
            cluster.expect_namenodes_agree("old")
        self.replace(second, release)
        self.replace(last, release)
        for name in DATANODES[1:-1]:
            self.replace(name, release)
        self.expect_refusal(f"DataNode {DATANODES[-1]}" if release == "new" else "older release")
        # A job stays on the release that ran its first task. So, as the manual says, it must end
        # before the last DataNode of that release goes.
        with self.paused(self.jobs()):
            cluster.replace(DATANODES[-1], release)
        say(f"Every node runs the {release} release")
        self.await_work()

    def jobs(self):
        return [workload for workload in self.workloads if isinstance(workload, Jobs)]

    def replace(self, name, release):
        say(f"{name} goes to the {release} release")
        self.cluster.replace(name, release)
        self.await_work(jobs=0)

    def await_work(self, steps=3, jobs=1):
        """Waits until each workload has taken some more steps, of which a job is a long one."""
        goals = {
            workload: workload.steps + (jobs if isinstance(workload, Jobs) else steps)
            for workload in self.workloads
        }

        def all_have_worked():
            for workload in goals:
                workload.check()
            return all(workload.steps >= goal for workload, goal in goals.items())

        wait_for("the clients to get on", all_have_worked)

    @contextlib.contextmanager
    def paused(self, workloads):
        with contextlib.ExitStack() as turns:
            for workload in workloads:
                turns.enter_context(workload.turn)
                workload.check()
            yield

    def findings(self):
        return [finding["kind"] for finding in self.cluster.admin("report")["health"]["findings"]]

    def expect_refusal(self, words):
        result = self.cluster.attempt("new", "admin", "upgrade", "finalize")
        refusal = result.stderr.decode()
        expect(result.returncode == 1, "`finalize` succeeded while a node runs the old release")
        expect(words in refusal, f"`finalize` should have said {words!r}: {refusal}")

    def expect_no_way_back(self):
        """An old NameNode must stop rather than misread the log, and leave its directory usable."""
        cluster = self.cluster
        name = next(name for name in NAMENODES if name != cluster.leader())
        say(f"{name} tries to go back")
        cluster.stop(name)
        cluster.start(name, "old")
        expect(cluster.processes[name].wait(PATIENCE_SECONDS) != 0, f"{name} gave no error")
        since = time.monotonic()
        cluster.start(name, "new")
        cluster.await_all(since)
        cluster.hand_over(name)
        self.await_work()

    def verify(self, checkpoints_read_by):
        """Reads every acknowledged byte with both clients, and checks the replicas and NameNodes."""
        say("Verifying")
        cluster = self.cluster
        with self.paused(self.workloads):
            for workload in self.workloads:
                # A stream has acknowledged nothing until it is closed.
                for release in ("old", "new") if workload.files else ():
                    self.expect_files(workload, release)
            cluster.expect_namenodes_agree(checkpoints_read_by)
        # With the writers at work again, since only they can end a block that is short of nodes.
        wait_for("a clean fsck", lambda: cluster.attempt("new", "admin", "fsck").returncode == 0)

    def expect_files(self, workload, release):
        copy = self.cluster.home / "copy"
        self.cluster.run(release, "fs", "get", workload.dir, copy)
        found = {file.name: file.read_bytes() for file in copy.iterdir()}
        shutil.rmtree(copy)
        names = found.keys() | workload.files.keys()
        wrong = sorted(name for name in names if found.get(name) != workload.files.get(name))
        expect(not wrong, f"the {release} client finds these wrong in {workload.dir}: {wrong}")


def main(old, new, logs):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    with tempfile.TemporaryDirectory(prefix="keelfs-upgrade-") as home:
        # Copies, so that a build which ends meanwhile does not bring in a third executable.
        executables = {
            "old": shutil.copy(old, f"{home}/old"),
            "new": shutil.copy(new, f"{home}/new"),
        }
        upgrade = Upgrade(Cluster(Path(home), executables))
        try:
            upgrade.run()
        except Failure as failure:
            sys.exit(f"FAILED: {failure}\nThe logs are in {logs}")
        finally:
            for workload in upgrade.workloads:
                workload.abort()
            upgrade.cluster.close(Path(logs))


if __name__ == "__main__":
    main(*sys.argv[1:])
