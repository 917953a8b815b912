"""The comparisons that are reported, and the ratio that each aims for."""

from dataclasses import dataclass, replace
from enum import Enum

from . import disk
from .mounts import ASYNC, LOCAL_DISK, MOOSEFS, MOOSEFS_SYNCED, SEAWEEDFS
from .stores import HDFS, HDFS_SYNCED, JAVA, KEELFS, SOCKETS, TLS
from .work.duck import DUCKDB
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
FLOOR, MOUNTS, DUCK = tuple(FLOORS), (MOOSEFS, SEAWEEDFS), (DUCKDB,)
# One HDFS cluster has the default, unsynced close and socket reads. The other has neither.
UNSYNCED = BY_SOCKET = (HDFS,)
SYNCED = LOCAL = (HDFS_SYNCED,)
ON_HDFS = (HDFS, HDFS_SYNCED)
# For work that waits for the disk: the disk's own rate to compare with, and the copies it moves.
ON_DISK = {"write": (disk.WRITE, 3), "mount write": (disk.WRITE, 3), "cold read": (disk.READ, 1)}

PEERS = [
    Row("Write {size}", "write", BYTES, SYNCED, None),
    Row("Write {size}", "write", BYTES, UNSYNCED, None),
    Row("Write {size}", "write", BYTES, FLOOR, 0.9),
    Row("Local read, warm", "warm read", BYTES, ON_HDFS, 1.5),
    Row("Local read, cold", "cold read", BYTES, ON_HDFS, 1.1),
    Row("Local 4 KiB reads, 1 caller", "random read 1", CALLS, ON_HDFS, None),
    Row("Local 4 KiB reads, 32 callers", "random read 32", CALLS, ON_HDFS, None),
    Row("Socket read, warm", "warm read", BYTES, BY_SOCKET, None, SOCKETS),
    Row("Socket read, warm", "warm read", BYTES, FLOOR, 0.9, SOCKETS),
    Row("Socket read, cold", "cold read", BYTES, BY_SOCKET, None, SOCKETS),
    Row("Socket read, cold", "cold read", BYTES, FLOOR, 0.9, SOCKETS),
    Row("Socket 4 KiB reads, 1 caller", "random read 1", CALLS, BY_SOCKET, None, SOCKETS),
    Row("Socket 4 KiB reads, 32 callers", "random read 32", CALLS, BY_SOCKET, None, SOCKETS),
    Row("Create, 32 callers", "create", CALLS, ON_HDFS, 5),
    Row("Stat, 32 callers", "stat", CALLS, ON_HDFS, 10),
    Row("Rename, 32 callers", "rename", CALLS, ON_HDFS, 6),
    Row("Delete, 32 callers", "delete", CALLS, ON_HDFS, 6),
    Row("Write 4 KiB files, 32 callers", "put", CALLS, SYNCED, 10),
    Row("Write 4 KiB files, 32 callers", "put", CALLS, UNSYNCED, 10),
    Row("Read 4 KiB files, 32 callers", "get", CALLS, ON_HDFS, 5, SOCKETS),
    Row("Java client: write {size}", "write", BYTES, SYNCED, None, JAVA),
    Row("Java client: write {size}", "write", BYTES, UNSYNCED, None, JAVA),
    Row("Java client: socket read, warm", "warm read", BYTES, BY_SOCKET, None, JAVA),
    # Hadoop's client has no local reads from KeelFS, so this is what a job beside its data loses.
    Row("Java client: socket read, warm", "warm read", BYTES, LOCAL, None, JAVA),
    Row("Java client: stat, 32 callers", "stat", CALLS, ON_HDFS, 1.5, JAVA),
    Row("Java client: create, 32 callers", "create", CALLS, ON_HDFS, 2, JAVA),
    Row("Java client: write 4 KiB files", "put", CALLS, SYNCED, 5, JAVA),
    Row("Java client: write 4 KiB files", "put", CALLS, UNSYNCED, 5, JAVA),
    Row("Mount: write {size}", "mount write", BYTES, (MOOSEFS_SYNCED,), None),
    Row("Mount: write {size}", "mount write", BYTES, MOUNTS, 2),
    Row("Mount: socket read", "mount read", BYTES, MOUNTS, 3, SOCKETS),
    Row("Mount: socket 4 KiB reads", "mount random read", CALLS, MOUNTS, 2, SOCKETS),
    Row("Mount: local read, which the peers lack", "mount read", BYTES, MOUNTS, None),
    Row("Mount: local 4 KiB reads, which the peers lack", "mount random read", CALLS, MOUNTS, None),
    Row("Mount: 4 KiB random writes", "mount random write", CALLS, (MOOSEFS_SYNCED,), None),
    Row("Mount: 4 KiB random writes", "mount random write", CALLS, MOUNTS, 2),
    *(
        row
        for work in ["untar", "git clone"]
        for row in [
            Row(f"Mount: {work}, files", work, CALLS, (MOOSEFS_SYNCED,), None),
            Row(f"Mount: {work}, files", work, CALLS, MOUNTS, 1.5),
            Row(f"Mount: {work}, --close=async", work, CALLS, (LOCAL_DISK,), 0.33, ASYNC),
        ]
    ),
    Row("Sort {size}", "small sort", JOB, DUCK, 2),
    Row("Sort {size}", "large sort", JOB, DUCK, 2),
    Row("Sort {size}", "terasort", JOB, (SPARK,), 3),
    Row("Sort {size}", "terasort", JOB, (HADOOP,), 5),
    Row("Word count, {size}, built in", "words", JOB, DUCK, 1.5),
    Row("Word count, {size}, built in", "wordcount", JOB, (HADOOP,), 10),
    Row("Word count, {size}, Python scripts", "streaming", JOB, (HADOOP,), 1.5),
    Row("distcp of {size}, and small files", "distcp", JOB, (HADOOP,), 5),
    Row("NameNode memory for a file", "file memory", Unit.BYTES_EACH, ON_HDFS, 2),
    Row("Start to first write", "start", Unit.SECONDS, ON_HDFS, 10),
    Row("One ls command", "ls", Unit.SECONDS, ON_HDFS, 50),
    Row("Idle NameNode", "idle namenode", Unit.MEMORY, ON_HDFS, 5),
    Row("Idle DataNode", "idle datanode", Unit.MEMORY, ON_HDFS, 5),
]
COST_OF_TLS = [
    replace(row, peers=(row.ours,), goal=0.8 if row.work == "get" else None, ours=TLS)
    for row in PEERS
    if HDFS in row.peers and row.unit in (BYTES, CALLS)
    if row.ours == (SOCKETS if "read" in row.work or row.work == "get" else KEELFS)
]
