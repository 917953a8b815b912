"""Processes, the page cache and the CPUs of the machine that all contestants share."""

import mmap
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

TOOLS = Path(os.environ["BENCH_TOOLS"])
PROGRAMS = Path(os.environ["BENCH_PROGRAMS"])
REPOSITORY = Path(__file__).parents[2]
HOST = "127.0.0.1"
# MooseFS refuses 127.0.0.1 for its master. This is on the same private loopback device.
OTHER_HOST = "192.0.2.1"
MIB, GIB = 1 << 20, 1 << 30
CORES = len(os.sched_getaffinity(0))
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

# From Linux's <sys/mman.h>; Python has no name for it.
MAP_LOCKED = 0x2000

Word = str | int | Path


def prepare_namespaces() -> None:
    if os.getpid() != 1:
        raise SystemExit("Run this through bench/compare, which gives it namespaces of its own.")
    # Hadoop's tasks would inherit these and KeelFS's would not. PYTHONUNBUFFERED slows a script.
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        del os.environ[name]
    socket.sethostname("localhost")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{OTHER_HOST}/32", "dev", "lo")


def run(*words: Word) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{words[0]} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def start(
    stack: ExitStack, log: Path, words: Sequence[Word], piped: bool = False
) -> subprocess.Popen[str]:
    """Starts a process in its log's folder. It is stopped when the stack closes."""
    log.parent.mkdir(parents=True, exist_ok=True)
    file = stack.enter_context(log.open("a"))
    process = subprocess.Popen(
        list(map(str, words)),
        stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
        stdout=subprocess.PIPE if piped else file,
        stderr=file,
        cwd=log.parent,
        text=True,
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def until(what: str, probe: Callable[[], object], patience: float = 180) -> None:
    """Waits until `probe` returns something true without raising."""
    deadline, failure = time.monotonic() + patience, None
    while time.monotonic() < deadline:
        try:
            if probe():
                return
        except (OSError, RuntimeError) as error:
            failure = error
        time.sleep(0.1)
    raise RuntimeError(f"gave up waiting for {what}") from failure


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(f"a wrong result: {otherwise}")


def ticks() -> tuple[float, float]:
    """The seconds that all CPUs have spent working, and waiting for disks."""
    fields = Path("/proc/stat").read_text().split()[1:8]
    user, nice, system, _, waiting, hard, soft = (int(f) / os.sysconf("SC_CLK_TCK") for f in fields)
    return user + nice + system + hard + soft, waiting


def loopback_bytes() -> int:
    """The bytes that have gone through sockets, all of which use this namespace's own loopback."""
    devices = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(counts.split()[0]) for name, _, counts in devices if name.strip() == "lo")


def settle() -> None:
    """Waits for the last contestant's unsynced writes to end, so that nobody is timed for them."""
    os.sync()
    for _ in range(40):
        before = sum(ticks())
        time.sleep(0.5)
        if sum(ticks()) - before < 0.1:
            return
    print("The machine stays busy, which spoils the next figure.", file=sys.stderr)


def files_in(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def states(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in files_in(folder):
        with suppress(FileNotFoundError):
            yield path, path.stat()


def lengths(folder: Path) -> dict[Path, int]:
    return {path: found.st_size for path, found in states(folder)}


def bytes_in(folder: Path) -> int:
    return sum(found.st_blocks * 512 for _, found in states(folder))


@contextmanager
def three_copies(folder: Path, length: int) -> Iterator[None]:
    """Checks that `folder` grows by three copies of `length` bytes during the `with` block."""
    before = lengths(folder)
    yield
    written = sum(max(size - before.get(path, 0), 0) for path, size in lengths(folder).items())
    require(written >= 3 * length, f"{folder} has {written / length:.3f} copies, not three")


def set_cache(folder: Path, warm: bool) -> None:
    """Evicts the files from the page cache. With `warm`, reads them back, alike for every store."""
    os.sync()
    buffer = bytearray(MIB)
    for path in filter(Path.is_file, files_in(folder)):
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while warm and file.readinto(buffer):
                pass


@contextmanager
def kept_warm(folder: Path) -> Iterator[None]:
    """Keeps the files cached, since some virtual machines evict pages even with memory free."""
    set_cache(folder, warm=True)
    with ExitStack() as maps:
        for path in [path for path, length in lengths(folder).items() if length >= MIB]:
            with suppress(FileNotFoundError), path.open("rb") as file:
                flags = mmap.MAP_SHARED | MAP_LOCKED
                maps.enter_context(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ))
        yield


def resident(pid: Word) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def resident_in_keelfs() -> int:
    """The resident memory of all KeelFS processes: nodes, tasks, mounts and commands."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").readlink() == PROGRAMS / "keelfs":
                total += resident(process.name)
    return total


def describe() -> str:
    facts = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((f.split(":")[1].strip() for f in facts if f.startswith("model name")), "unknown")
    return (
        f"{CORES} cores ({model}), {MEMORY / GIB:.0f} GiB, Linux {os.uname().release.split('-')[0]}"
    )


def commit() -> str:
    """The commit that was built, with `-dirty` if the source differs from it."""
    return run("git", "-C", REPOSITORY, "describe", "--always", "--dirty", "--exclude=*").strip()
