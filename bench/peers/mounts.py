"""KeelFS, MooseFS and SeaweedFS as mounts, each with three storage servers and three copies."""

import os
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .machine import HOST, OTHER_HOST, TOOLS, Word, require, run, start, until
from .stores import KeelFs

ASYNC, MOOSEFS, SEAWEEDFS = "KeelFS with --close=async", "MooseFS, unsynced", "SeaweedFS, unsynced"
MOOSEFS_SYNCED, LOCAL_DISK = "MooseFS, synced", "The local disk"


@dataclass
class Mountable:
    name: str
    # Where its servers keep the copies.
    data: Path
    point: Path
    # Stays in the foreground.
    command: Sequence[Word]

    @contextmanager
    def mounted(self) -> Iterator[Path]:
        """A new mount has nothing in its own caches or in the kernel's."""
        self.point.mkdir(exist_ok=True)
        with ExitStack() as stack:
            process = start(stack, self.point.with_suffix(".log"), self.command)
            until(f"the mount of {self.name}", self.point.is_mount)
            try:
                yield self.point
            finally:
                run("umount", self.point)
                status = process.wait(120)
        # Only the exit status of this mount says that its last writes were stored.
        require(self.name != ASYNC or status == 0, f"the mount has exited with {status}")

    def await_writes(self) -> None:
        def write() -> bool:
            with (self.point / "ready").open("wb", buffering=0) as file:
                file.write(b"ready")
                os.fsync(file.fileno())
            return True

        until(f"a write to {self.name}", write)


def keelfs(store: KeelFs, name: str, *flags: str) -> Mountable:
    point = store.home / f"mount{len(flags)}"
    return Mountable(name, store.data, point, [*store.program, "mount", point, *flags])


def await_port(host: str, port: int) -> None:
    def connect() -> bool:
        with socket.create_connection((host, port)):
            return True

    until(f"port {port}", connect)


def moosefs(stack: ExitStack, home: Path, synced: bool) -> Mountable:
    port = 9420 + 100 * synced
    programs, data, point = TOOLS / "moosefs/usr", home / "data", home / "mount"

    def serve(program: str, name: str, **settings: Word) -> None:
        settings |= {"DATA_PATH": home / name, "WORKING_USER": "root", "WORKING_GROUP": "root"}
        # No contestant gets a higher priority than the others.
        settings |= {"NICE_LEVEL": 0, "DISABLE_OOM_KILLER": 0}
        (home / name).mkdir(exist_ok=True)
        file = home / name / "cfg"
        file.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        start(stack, home / f"{name}.log", [programs / "sbin" / program, "-f", "-c", file])

    (home / "master").mkdir(parents=True)
    shutil.copy(TOOLS / "moosefs/var/lib/mfs/metadata.mfs.empty", home / "master/metadata.mfs")
    (home / "exports").write_text("* / rw,alldirs,admin,maproot=0:0\n")
    serve(
        "mfsmaster",
        "master",
        EXPORTS_FILENAME=home / "exports",
        MATOML_LISTEN_PORT=port - 1,
        MATOCS_LISTEN_PORT=port,
        MATOCL_LISTEN_PORT=port + 1,
    )
    await_port(OTHER_HOST, port)
    for number in range(3):
        (data / str(number)).mkdir(parents=True)
        (home / f"disks{number}").write_text(f"{data / str(number)}\n")
        serve(
            "mfschunkserver",
            f"chunks{number}",
            HDD_CONF_FILENAME=home / f"disks{number}",
            HDD_TEST_SPEED=0,
            HDD_FSYNC_BEFORE_CLOSE=int(synced),
            MASTER_HOST=OTHER_HOST,
            MASTER_PORT=port,
            CSSERV_LISTEN_PORT=port + 10 + number,
        )
        await_port(OTHER_HOST, port + 10 + number)
    command: list[Word] = [programs / "bin/mfsmount", point, "-f", "-H", OTHER_HOST]
    command += ["-P", port + 1, "-o", "mfsnice=0"]
    store = Mountable(MOOSEFS_SYNCED if synced else MOOSEFS, data, point, command)
    with store.mounted():
        run(programs / "bin/mfssetgoal", "-r", "3", point)
        run(programs / "bin/mfssettrashtime", "-r", "0", point)
        store.await_writes()
    return store


def seaweedfs(stack: ExitStack, home: Path) -> Mountable:
    weed, data, point = TOOLS / "seaweedfs/bin/weed", home / "data", home / "mount"
    program: list[Word] = [weed, "-logtostderr"]
    master = f"-master={HOST}:9333"

    def serve(role: str, port: int, *flags: str) -> None:
        place = [f"-ip={HOST}", f"-port={port}"]
        start(stack, home / f"{role}.log", [*program, role, *place, *flags])
        await_port(HOST, port)

    copies = "-defaultReplication=002"
    serve("master", 9333, "-mdir=.", "-peers=none", "-telemetry=false", copies)
    for number in range(3):
        (data / str(number)).mkdir(parents=True)
        serve("volume", 8080 + number, master, f"-dir={data / str(number)}", "-max=100")
    serve("filer", 8888, master, f"-localSocket={home / 'filer.sock'}")
    flags = [f"-filer={HOST}:8888", f"-dir={point}", f"-cacheDir={home}", "-replication=002"]
    flags += [f"-localSocket={home / 'mount.sock'}"]
    store = Mountable(SEAWEEDFS, data, point, [*program, "mount", *flags])
    with store.mounted():
        store.await_writes()
    return store
