"""System calls on mounts. Each step has a new mount, so its reads reach the servers."""

import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from .. import mounts
from ..contest import Contest
from ..machine import GIB, MIB, kept_warm, require, set_cache, three_copies
from ..mounts import Mountable
from ..stores import KEELFS, SOCKETS, start_keelfs, start_without_short_circuit

STEP, PAGE = 2 * MIB, 4096
NEW_PAGE = b"\7" * PAGE
# A system call on a file at an offset, which returns whether its result was right.
Call = Callable[[int, int], bool]


def contestants(contest: Contest, with_async: bool) -> list[Mountable]:
    store = start_keelfs(contest)
    found = [mounts.keelfs(store, KEELFS)]
    if with_async:
        found += [mounts.keelfs(store, mounts.ASYNC, "--close=async")]
    if contest.peers:
        found += [mounts.moosefs(contest.stack, contest.home / "moosefs", synced=False)]
        found += [mounts.moosefs(contest.stack, contest.home / "moosefs-synced", synced=True)]
        found += [mounts.seaweedfs(contest.stack, contest.home / "seaweedfs")]
    return found


def on_file(path: Path, flags: int, offsets: Iterable[int], call: Call) -> list[float]:
    """Times a call at each offset, with the opening, a writer's `fsync` and the closing."""
    started, laps = time.perf_counter(), []
    file = os.open(path, flags)
    for offset in offsets:
        before = time.perf_counter()
        require(call(file, offset), "a call was short, or returned other bytes")
        laps.append(time.perf_counter() - before)
    if flags != os.O_RDONLY:
        os.fsync(file)
    os.close(file)
    return [time.perf_counter() - started, sorted(laps)[len(laps) * 99 // 100]]


class LargeFile:
    def __init__(self, contest: Contest) -> None:
        self.contest, self.period = contest, memoryview(contest.payload.read_bytes())
        self.length, self.buffer = contest.sized(GIB, 64 * MIB), bytearray(STEP)
        self.steps = range(0, self.length, STEP)
        calls, pages = range(contest.sized(10_000)), self.length // PAGE
        self.pages = [call * 2_654_435_761 % pages * PAGE for call in calls]
        self.overwritten = set(self.pages)

    def original(self, offset: int, size: int) -> memoryview:
        return self.period[offset % len(self.period) :][:size]

    def write(self, file: int, offset: int) -> bool:
        return os.write(file, self.original(offset, STEP)) == STEP

    def read(self, file: int, _: int) -> bool:
        return os.readv(file, [self.buffer]) == STEP

    def read_page(self, file: int, offset: int) -> bool:
        return os.pread(file, PAGE, offset) == self.original(offset, PAGE).tobytes()

    def write_page(self, file: int, offset: int) -> bool:
        return os.pwrite(file, NEW_PAGE, offset) == PAGE

    def verify(self, file: int, offset: int) -> bool:
        expected = bytearray(self.original(offset, STEP))
        for page in self.overwritten.intersection(range(offset, offset + STEP, PAGE)):
            expected[page - offset : page - offset + PAGE] = NEW_PAGE
        return self.read(file, offset) and self.buffer == expected

    def turn(self, store: Mountable) -> None:
        path, calls = store.point / "file", len(self.pages)

        def step(work: str, amount: int, flags: int, offsets: Iterable[int], call: Call) -> None:
            with store.mounted():
                act = partial(on_file, path, flags, offsets, call)
                self.contest.measure(work, store.name, amount, act)

        with three_copies(store.data, self.length):
            step("mount write", self.length, os.O_WRONLY | os.O_CREAT, self.steps, self.write)
        with kept_warm(store.data):
            step("mount read", self.length, os.O_RDONLY, self.steps, self.read)
            step("mount random read", calls, os.O_RDONLY, self.pages, self.read_page)
        step("mount random write", calls, os.O_WRONLY, self.pages, self.write_page)
        with store.mounted():
            on_file(path, os.O_RDONLY, self.steps, self.verify)
            path.unlink()
        set_cache(store.data, warm=False)


def calls(contest: Contest) -> None:
    file, stores = LargeFile(contest), contestants(contest, with_async=False)
    if contest.peers:
        stores += [mounts.keelfs(start_without_short_circuit(contest), SOCKETS)]
    for store in contest.turns(stores, warm_up=False):
        file.turn(store)
