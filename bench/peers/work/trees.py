"""Unpacking KeelFS's own source onto mounts, by `tar` and by `git clone`."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..contest import Contest, timed
from ..machine import REPOSITORY, run
from ..mounts import ASYNC, LOCAL_DISK, Mountable
from .mount import contestants

# One fixed version of the source, so that the work is the same in every run. It has 720 files.
REVISION = "9ac2d42"


def unpack(contest: Contest) -> None:
    """The tree is several copies of the source, and the repository has it as its one commit."""
    tree, archive, origin = (contest.home / name for name in ["tree", "tree.tar", "origin"])
    run("git", "-C", REPOSITORY, "archive", "--output", archive, REVISION)
    for copy in range(contest.sized(2)):
        shutil.unpack_archive(archive, tree / str(copy))
    run("tar", "-cf", archive, "-C", tree, ".")
    run("git", "init", "--bare", origin)
    git = ["git", f"--git-dir={origin}", f"--work-tree={tree}", "-c", "user.name=bench"]
    run(*git, "add", "--all", "--force")
    run(*git, "-c", "user.email=bench@localhost", "commit", "--message=The tree")
    works: dict[str, Callable[[Path], object]] = {
        "untar": partial(run, "tar", "-xf", archive, "-C"),
        # With a URL, git sends a pack as it does over a network, and does not copy each object.
        "git clone": partial(run, "git", "clone", origin.as_uri()),
    }
    stores: list[Mountable | None] = [*contestants(contest, with_async=True)]
    for store in contest.turns([*stores, None] if contest.peers else stores, warm_up=False):
        for work, act in works.items():
            turn(contest, work, store, act)


def turn(
    contest: Contest, work: str, store: Mountable | None, act: Callable[[Path], object]
) -> None:
    """Times `act` on a mount, or without one on the local disk, and checks the tree.

    The time ends when the program does. For the two contestants that promise to be durable only
    later, it ends then: after a sync of the local disk, or when the mount has exited.
    """
    name, tree = store.name if store else LOCAL_DISK, contest.home / "tree"
    files = sum(path.is_file() for path in tree.rglob("*"))
    with ExitStack() as mount:
        copy = (mount.enter_context(store.mounted()) if store else contest.home) / "copy"
        copy.mkdir()
        endings: dict[str, Callable[[], object]] = {LOCAL_DISK: os.sync, ASYNC: mount.close}
        end = endings.get(name, lambda: None)
        contest.measure(work, name, files, partial(timed, lambda: (act(copy), end())))
    with ExitStack() as mount:
        if store:
            mount.enter_context(store.mounted())
        run("diff", "--recursive", "--brief", "--exclude=.git", tree, copy)
        if work == "git clone":
            run("git", "-C", copy, "fsck")
        shutil.rmtree(copy)
