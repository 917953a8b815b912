"""Calls of a client library: on one large file, on names, and on small files."""

import shutil
from functools import partial
from pathlib import Path

from ..contest import Contest
from ..machine import GIB, MIB, kept_warm, loopback_bytes, require, set_cache, three_copies
from ..stores import HDFS_SYNCED, KEELFS, Driver, clients

CALLERS = 32
PAGE = 4096
# The floor runs with each size of packet, and its better result counts.
FLOORS = {"Floor, 256 KiB packets": 256 << 10, "Floor, 1 MiB packets": MIB}


def large(contest: Contest) -> None:
    length, drivers = contest.sized(2 * GIB, 64 * MIB), clients(contest, reads=True)
    contestants: list[Driver | str] = [*drivers, *FLOORS] if contest.peers else [*drivers]
    for contestant in contest.turns(contestants):
        if isinstance(contestant, Driver):
            with contestant.store.space_returned():
                write_and_read(contest, contestant, length)
        elif contest.counts:
            floor(contest, contestant, drivers[0], length)


def write_and_read(contest: Contest, driver: Driver, length: int) -> None:
    def measure(work: str, amount: int, verb: str, *numbers: int) -> None:
        contest.measure(work, driver.name, amount, partial(driver.ask, verb, "/file", *numbers))

    measure("write", length, "write", length)
    with kept_warm(driver.store.data):
        driver.ask("verify", "/file", length)
        before = loopback_bytes()
        measure("warm read", length, "read", length)
        share = (loopback_bytes() - before) / length
        is_local = driver.name in (KEELFS, HDFS_SYNCED)
        require(share < 0.02 if is_local else share >= 1, f"{share:.0%} came through sockets")
        for callers, calls in [(1, contest.sized(10_000)), (CALLERS, contest.sized(30_000))]:
            measure(f"random read {callers}", calls, "pread", callers, calls)
    # Last, so that everyone's read fills memory that has just been in use. On a virtual machine
    # other memory is much slower, and only those who write through the cache would be spared that.
    set_cache(driver.store.data, warm=False)
    measure("cold read", length, "read", length)
    driver.ask("remove", "/file")


def floor(contest: Contest, name: str, driver: Driver, length: int) -> None:
    def measure(work: str, verb: str, path: Path) -> None:
        contest.measure(work, name, length, partial(driver.ask, verb, path, length, FLOORS[name]))

    folder, period = contest.home / "floor", contest.payload.read_bytes()
    folder.mkdir()
    measure("write", "floor-write", folder)
    with (folder / "source").open("wb") as file:
        file.writelines([period] * (length // len(period)))
    with kept_warm(folder):
        measure("warm read", "floor-read", folder / "source")
    set_cache(folder, warm=False)
    measure("cold read", "floor-read", folder / "source")
    shutil.rmtree(folder)


def names(contest: Contest) -> None:
    count = contest.sized(20_000)
    for driver in contest.turns(clients(contest, reads=False)):
        driver.ask("folders", "/names")
        for verb in ["create", "stat", "rename", "delete"]:
            act = partial(driver.ask, verb, "/names", CALLERS, count)
            contest.measure(verb, driver.name, count, act)
            left = 0 if verb == "delete" else count
            require(driver.ask("summary", "/names") == [left, 0], f"other files after {verb}")
        driver.ask("remove", "/names")


def small(contest: Contest) -> None:
    count = contest.sized(3_000)
    for driver in contest.turns(clients(contest, reads=True)):
        driver.ask("folders", "/small")
        put, get = (partial(driver.ask, verb, "/small", CALLERS, count) for verb in ["put", "get"])
        with three_copies(driver.store.data, count * PAGE):
            contest.measure("put", driver.name, count, put)
        set_cache(driver.store.data, warm=True)
        contest.measure("get", driver.name, count, get)
        require(driver.ask("summary", "/small") == [count, 3 * count * PAGE], "other files")
        driver.ask("remove", "/small")
