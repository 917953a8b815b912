"""What a cluster costs before it does any work: memory, and the time to start."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ..contest import Contest, Sample, timed
from ..machine import MIB, PROGRAMS, require, resident, run, settle
from ..stores import HDFS, KEELFS, Hdfs, KeelFs, java, java_client

IDLE_SECONDS = 10


def namespace(contest: Contest) -> None:
    """The growth between two counts of files, which leaves out what an empty NameNode takes."""
    counts = [contest.sized(500_000, 1000), contest.sized(2_000_000, 1000)]
    once = replace(contest, rounds=1)
    for name in once.turns([KEELFS, HDFS] if contest.peers else [KEELFS], warm_up=False):
        if name == KEELFS:
            printed = run(PROGRAMS / "keelfs-bench", "resident", *counts)
        else:
            hdfs = Hdfs(contest.stack, contest.home / "hdfs")
            hdfs.format()
            hdfs.start_datanodes()
            printed = run(*java(hdfs.conf, "Heap", *counts))
        before, after = map(int, printed.split())
        once.add(Sample("file memory", name, counts[1] - counts[0], after - before, peak=after))


def start(contest: Contest) -> None:
    piece = contest.home / "piece"
    piece.write_bytes(contest.payload.read_bytes()[: 2 * MIB])
    for name in contest.turns([KEELFS, HDFS] if contest.peers else [KEELFS], warm_up=False):
        with ExitStack() as stack:
            store: KeelFs | Hdfs
            if name == KEELFS:
                settle()
                started = time.perf_counter()
                store = KeelFs(stack, contest.home / "keelfs")
                # As much as `Hdfs.start` does.
                store.run("fs", "rm", "-f", "/ready")
                store.run("fs", "put", piece, "/ready")
                store.run("fs", "get", "/ready", store.home / "ready")
                ls = [*store.program, "fs", "ls", "/"]
            else:
                store = Hdfs(stack, contest.home / "hdfs")
                # The client's own start is not counted.
                client = java_client(replace(contest, stack=stack), HDFS, store)
                time.sleep(2)
                settle()
                started = time.perf_counter()
                store.start(client)
                shell = "org.apache.hadoop.fs.FsShell"
                ls = java(store.conf, "-XX:TieredStopAtLevel=1", shell, "-ls", "/")
            contest.add(Sample("start", name, 1, time.perf_counter() - started))
            time.sleep(IDLE_SECONDS)
            for role in ["namenode", "datanode"]:
                contest.add(Sample(f"idle {role}", name, 1, max(map(resident, store.pids(role)))))
            require("/ready" in run(*ls), "the listing lacks the file")
            for _ in range(3):
                contest.measure("ls", name, 1, partial(timed, partial(run, *ls)))
