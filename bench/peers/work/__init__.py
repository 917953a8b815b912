"""The groups of work. Each starts its own clusters, and checks every contestant's results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..contest import Contest
from . import duck, files, footprint, jobs, mount, trees


@dataclass
class Group:
    run: Callable[[Contest], None]
    # What KeelFS alone takes on the disk at scale 1. With 0 the work has no size.
    gigabytes: float
    # Whether the group's warm reads need all that data to fit in memory.
    cached: bool = False


GROUPS = {
    "large": Group(files.large, 6.6, cached=True),
    "names": Group(files.names, 0.1),
    "small": Group(files.small, 0.2),
    "mount": Group(mount.calls, 3.6, cached=True),
    "untar": Group(trees.unpack, 0.3),
    "sort-small": Group(partial(duck.sort, "small sort", 5_000_000), 3.6),
    "sort-large": Group(partial(duck.sort, "large sort", 50_000_000), 36),
    "words": Group(duck.count_words, 4.2),
    "terasort": Group(jobs.terasort, 26),
    "wordcount": Group(jobs.wordcount, 4.2),
    "distcp": Group(jobs.distcp, 13.5),
    "namespace": Group(footprint.namespace, 0.5),
    "start": Group(footprint.start, 0),
}
