"""The comparisons that are reported, and the ratio that each aims for."""

from dataclasses import dataclass, replace
from enum import Enum

from .mounts import ASYNC, MOOSEFS, SEAWEEDFS
from .stores import HDFS, JAVA, KEELFS, SOCKETS, TLS
from .work.files import FLOORS
from .work.jobs import HADOOP, SPARK


class Unit(Enum):
    BYTES_A_SECOND = "MB/s"
    CALLS_A_SECOND = "/s"
    # For jobs, whose amount is their input.
    JOB_SECONDS = "job"
    SECONDS = "s"
    BYTES_EACH = "bytes"
    MEMORY = "MiB"


@dataclass
class Row:
    title: str
    work: str
    unit: Unit
    # The best of these is the one to beat.
    peers: tuple[str, ...]
    goal: float | None
    ours: str = KEELFS


BYTES, CALLS, JOB = Unit.BYTES_A_SECOND, Unit.CALLS_A_SECOND, Unit.JOB_SECONDS
ON_HDFS, FLOOR, MOUNTS = (HDFS,), tuple(FLOORS), (MOOSEFS, SEAWEEDFS)

PEERS = [
    Row("Write 2 GiB", "write", BYTES, ON_HDFS, 2.5),
    Row("Read it, warm", "warm read", BYTES, ON_HDFS, 2),
    Row("Read it, cold", "cold read", BYTES, ON_HDFS, 1.2),
    Row("4 KiB random reads, 1 caller", "random read 1", CALLS, ON_HDFS, 3),
    Row("4 KiB random reads, 32 callers", "random read 32", CALLS, ON_HDFS, 3),
    Row("Create, 32 callers", "create", CALLS, ON_HDFS, 5),
    Row("Stat, 32 callers", "stat", CALLS, ON_HDFS, 5),
    Row("Rename, 32 callers", "rename", CALLS, ON_HDFS, 5),
    Row("Delete, 32 callers", "delete", CALLS, ON_HDFS, 5),
    Row("Write 4 KiB files, 32 callers", "put", CALLS, ON_HDFS, 10),
    Row("Read 4 KiB files, 32 callers", "get", CALLS, ON_HDFS, 5),
    Row("Java client: write 2 GiB", "write", BYTES, ON_HDFS, 1.5, JAVA),
    Row("Java client: read it, warm", "warm read", BYTES, ON_HDFS, 1.5, JAVA),
    Row("Java client: stat, 32 callers", "stat", CALLS, ON_HDFS, 1.5, JAVA),
    Row("Java client: create, 32 callers", "create", CALLS, ON_HDFS, None, JAVA),
    Row("Java client: write 4 KiB files", "put", CALLS, ON_HDFS, None, JAVA),
    Row("Mount: write 1 GiB", "mount write", BYTES, MOUNTS, 2),
    Row("Mount: read it", "mount read", BYTES, MOUNTS, 2),
    Row("Mount: 4 KiB random reads", "mount random read", CALLS, MOUNTS, 2),
    Row("Mount: 4 KiB random writes", "mount random write", CALLS, MOUNTS, 2),
    Row("Mount: untar, files", "untar", CALLS, MOUNTS, 1),
    Row("Mount: untar with --close=async", "untar", CALLS, MOUNTS, 3, ASYNC),
    Row("TeraSort, 5 GB", "terasort", JOB, (SPARK,), 3),
    Row("TeraSort, 5 GB", "terasort", JOB, (HADOOP,), 5),
    Row("Word count, 1 GB, built in", "wordcount", JOB, (HADOOP,), 10),
    Row("Word count, 1 GB, Python scripts", "streaming", JOB, (HADOOP,), 1.5),
    Row("distcp, 10,000 files and 2 GiB", "distcp", JOB, (HADOOP,), 5),
    Row("NameNode memory for a file", "file memory", Unit.BYTES_EACH, ON_HDFS, 2),
    Row("Start to first write", "start", Unit.SECONDS, ON_HDFS, 10),
    Row("One ls command", "ls", Unit.SECONDS, ON_HDFS, 50),
    Row("Idle NameNode", "idle namenode", Unit.MEMORY, ON_HDFS, 5),
    Row("Idle DataNode", "idle datanode", Unit.MEMORY, ON_HDFS, 5),
]
SHORT_CIRCUIT = [row for row in PEERS if "read" in row.work and row.ours == KEELFS]
THROUGH_SOCKETS = [replace(row, ours=SOCKETS) for row in SHORT_CIRCUIT]


def by_socket(row: Row) -> str:
    return SOCKETS if row in SHORT_CIRCUIT else KEELFS


AGAINST_FLOOR = [replace(row, peers=FLOOR, goal=0.8, ours=by_socket(row)) for row in PEERS[:3]]
COST_OF_TLS = [replace(row, peers=(by_socket(row),), goal=None, ours=TLS) for row in PEERS[:11]]
