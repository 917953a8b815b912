"""Runs the contestants in turns, so that all meet the same conditions, and records samples."""

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from . import disk, machine
from .machine import MIB

T = TypeVar("T")


@dataclass
class Sample:
    work: str
    contestant: str
    # The bytes or calls in the work, or 1 if only its total time matters.
    amount: float
    # Seconds, or bytes of memory.
    cost: float
    p99: float | None = None
    cpu: float | None = None
    peak: int | None = None


@dataclass
class Run:
    """What one group has measured at one scale, and with what."""

    group: str
    scale: float
    commit: str
    machine: str
    samples: list[Sample]


@dataclass
class Contest:
    """One group of benchmarks. The processes that it starts are stopped when `stack` closes."""

    stack: ExitStack
    home: Path
    scale: float
    rounds: int
    # Without peers there is no JVM to warm, and nothing to disturb by watching KeelFS's memory.
    peers: bool
    samples: list[Sample] = field(default_factory=list)
    counts: bool = False

    def sized(self, amount: int, unit: int = 1) -> int:
        return max(round(amount * self.scale / unit), 1) * unit

    @cached_property
    def payload(self) -> Path:
        """A file of the bytes that every test file repeats, too many for a processor's caches."""
        path = self.home / "payload"
        path.write_bytes(random.Random(0).randbytes(64 * MIB))
        return path

    def turns(self, contestants: Sequence[T], warm_up: bool = True) -> Iterator[T]:
        """Yields the contestants round by round, rotating the first. A warm-up is not recorded.

        Each round starts with the disk's own rates, which vary as much as anyone's.
        """
        for number in range(-1 if warm_up and self.peers else 0, self.rounds):
            self.counts = number >= 0
            if self.counts and self.peers:
                os.sync()
                for work, seconds in disk.probe(self.home / "probe").items():
                    self.add(Sample(work, disk.NAME, disk.LENGTH, seconds))
            first = number % len(contestants)
            yield from [*contestants[first:], *contestants[:first]]
        self.counts = False

    def measure(
        self, work: str, contestant: str, amount: float, act: Callable[[], Sequence[float]]
    ) -> None:
        """`act` returns its seconds, and then its calls' 99th percentile if it has one."""
        machine.settle()
        peaks, done = [0], threading.Event()

        def watch() -> None:
            while not self.peers and not done.is_set():
                peaks.append(machine.resident_in_keelfs())
                done.wait(0.1)

        threading.Thread(target=watch).start()
        try:
            before, (seconds, *p99) = machine.ticks()[0], act()
            # What a contestant leaves unsynced still takes CPU time.
            os.sync()
            cpu = machine.ticks()[0] - before
        finally:
            done.set()
        self.add(Sample(work, contestant, amount, seconds, next(iter(p99), None), cpu, max(peaks)))

    def add(self, sample: Sample) -> None:
        note = "" if self.counts else " (warming up)"
        print(f"{sample.work}, {sample.contestant}: {sample.cost:.4g}{note}", file=sys.stderr)
        if self.counts:
            self.samples.append(sample)


def timed(act: Callable[[], object]) -> list[float]:
    started = time.perf_counter()
    act()
    return [time.perf_counter() - started]
