"""The disk's own rates, by which a report tells whether the disk was the limit of some work."""

import mmap
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .machine import GIB, MIB, require

NAME, WRITE, READ = "The disk", "disk write", "disk read"
LENGTH, STEP, DEPTH = GIB, 4 * MIB, 4


def probe(path: Path) -> dict[str, float]:
    """The seconds to write and sync a new file, and to read it, both by direct I/O."""
    # Direct I/O needs aligned memory, which a mapping is.
    with mmap.mmap(-1, STEP) as buffer, ThreadPoolExecutor(DEPTH) as threads:
        buffer.write(random.Random(0).randbytes(STEP))
        file, seconds = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT), {}
        os.posix_fallocate(file, 0, LENGTH)
        for work, call in [(WRITE, os.pwritev), (READ, os.preadv)]:
            started = time.perf_counter()
            calls = [threads.submit(call, file, [buffer], at) for at in range(0, LENGTH, STEP)]
            require(sum(done.result() for done in calls) == LENGTH, "a call was short")
            os.fsync(file)
            seconds[work] = time.perf_counter() - started
        os.close(file)
    path.unlink()
    return seconds
