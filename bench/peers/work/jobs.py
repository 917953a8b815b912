"""Batch jobs. The input has three copies, and is out of the page cache at each start."""

import random
import string
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

from ..contest import Contest, timed
from ..machine import CORES, GIB, MIB, REPOSITORY, TOOLS, Word, require, set_cache
from ..stores import (
    HDFS,
    HDFS_CLIENT_SETTINGS,
    JAVA,
    JVM,
    KEELFS,
    LOCAL_READS,
    Driver,
    KeelFs,
    java_client,
    native_client,
    start_hdfs,
    start_keelfs,
)
from .files import CALLERS

HADOOP, SPARK = "Hadoop MapReduce", "Spark on HDFS"
SMALL_FILES = 10_000
# The Java packages that Spark's own launcher opens with `--add-opens`.
SPARK_PACKAGES = """java.lang java.lang.invoke java.lang.reflect java.io java.net java.nio java.util
    java.util.concurrent java.util.concurrent.atomic jdk.internal.ref sun.nio.ch sun.nio.cs
    sun.security.action sun.util.calendar"""


@dataclass
class Engine:
    name: str
    # A client of the engine's store.
    client: Driver
    # Turns the input at this path into /out, and returns its seconds.
    job: Callable[[str], Sequence[float]]


def race(
    contest: Contest, work: str, amount: int, engines: list[Engine], check: Callable[[Driver], None]
) -> None:
    """JVMs warm up on /sample, and then all work on /in."""
    for engine in contest.turns(engines):
        with engine.client.store.space_returned():
            set_cache(engine.client.store.data, warm=False)
            source = "/in" if contest.counts else "/sample"
            contest.measure(work, engine.name, amount, partial(engine.job, source))
            if contest.counts:
                check(engine.client)
            engine.client.ask("remove", "/out")


def on_keelfs(store: KeelFs, *words: Word) -> list[float]:
    return timed(partial(store.run, *words, "--quiet"))


def hdfs_for_jobs(contest: Contest) -> tuple[Driver, str]:
    """HDFS at its fastest: it syncs no data, and tasks read their replicas locally."""
    return start_hdfs(contest, HDFS, synced=False, local=True)


def start_spark(contest: Contest, hdfs: Driver, uri: str) -> Driver:
    settings = {
        "master": f"local[{CORES}]",
        "ui.enabled": "false",
        "local.dir": contest.home / "spark",
        "hadoop.fs.defaultFS": uri,
        **{f"hadoop.{key}": value for key, value in (HDFS_CLIENT_SETTINGS | LOCAL_READS).items()},
        "buffer.size": 128 << 10,
        "shuffle.file.buffer": "1m",
        "sql.warehouse.dir": contest.home / "warehouse",
    }
    words = [*JVM, "-Xmx6g", "-XX:+UseParallelGC", "-cp", f"{TOOLS}/classes:{TOOLS}/spark/*"]
    words += [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in SPARK_PACKAGES.split()]
    words += [f"-Dspark.{key}={value}" for key, value in settings.items()]
    return Driver(contest.stack, SPARK, hdfs.store, [*words, "SparkSort"])


def terasort(contest: Contest) -> None:
    rows, keelfs = contest.sized(50_000_000), start_keelfs(contest)
    parts, judge = max(rows // 2_500_000, CORES), java_client(contest, JAVA, keelfs)
    for count, path in [(rows, "/in"), (rows // 10, "/sample")]:
        keelfs.run("job", "teragen", count, path)
    records, checksum, *_ = judge.ask("job", "summarize", "/in")
    require(records == rows, "the input has another size")

    def ours(source: str) -> list[float]:
        return on_keelfs(keelfs, "job", "terasort", source, "/out", f"--reducers={parts}")

    def check(client: Driver) -> None:
        found = client.ask("job", "summarize", "/out")
        require(found == [rows, checksum, 0, 1], f"the sorted records give {found}")

    engines = [Engine(KEELFS, judge, ours)]
    if contest.peers:
        hdfs, uri = hdfs_for_jobs(contest)
        judge.ask("job", "fs", "-cp", "/in", "/sample", f"{uri}/")
        spark = start_spark(contest, hdfs, uri)
        # In one JVM the tasks would share the driver's client, and with it its replication.
        flags = [f"-Dmapreduce.job.reduces={parts}", "-Dfs.hdfs.impl.disable.cache=true"]
        # A whole split fits into this. Word count is faster with the default.
        flags += ["-Dmapreduce.task.io.sort.mb=400"]
        job = partial(hdfs.ask, "job", "terasort", *flags)
        engines += [
            Engine(SPARK, hdfs, lambda source: spark.ask(source, "/out", parts)),
            Engine(HADOOP, hdfs, lambda source: job(source, "/out")),
        ]
    race(contest, "terasort", rows * 100, engines, check)


@cache
def make_text(size: int) -> bytes:
    """Lines of 12 words out of 100,000, which are as frequent as Zipf's law says."""
    dice, ranks = random.Random(0), range(1, 100_001)
    lengths = (dice.randint(2, 3 + rank.bit_length() // 2) for rank in ranks)
    words = ["".join(dice.choices(string.ascii_lowercase, k=length)) for length in lengths]
    weights, text = list(accumulate(1 / rank for rank in ranks)), bytearray()
    while len(text) < size:
        text += f"{' '.join(dice.choices(words, cum_weights=weights, k=12))}\n".encode()
    return bytes(text)


def write_text(path: Path, repeats: int) -> list[bytes]:
    """Writes 50 MB of text so many times, and returns the sorted lines of its word count."""
    text = make_text(50_000_000)
    with path.open("wb") as file:
        file.writelines([text] * repeats)
    return sorted(b"%s\t%d" % (word, n * repeats) for word, n in Counter(text.split()).items())


def wordcount(contest: Contest) -> None:
    files, keelfs = [contest.home / "in", contest.home / "sample"], start_keelfs(contest)
    expected = write_text(files[0], contest.sized(20))
    write_text(files[1], 1)
    scripts = REPOSITORY / "examples/streaming"
    mapper, reducer = (
        f"{Path(sys.executable).resolve()} {scripts}/{n}er.py" for n in ["mapp", "reduc"]
    )

    def streaming(source: str) -> list[Word]:
        commands = ["-mapper", mapper, "-combiner", reducer, "-reducer", reducer]
        return [
            "streaming",
            "-input",
            source,
            "-output",
            "/out",
            *commands,
            "-numReduceTasks",
            CORES,
        ]

    def count(source: str) -> list[float]:
        return on_keelfs(keelfs, "job", "wordcount", source, "/out", f"--reducers={CORES}")

    def check(client: Driver) -> None:
        client.ask("job", "fs", "-getmerge", "/out", contest.home / "counts")
        require(
            sorted((contest.home / "counts").read_bytes().splitlines()) == expected, "other counts"
        )

    judge = java_client(contest, JAVA, keelfs)
    keelfs.run("fs", "put", *files, "/")
    built_in = [Engine(KEELFS, judge, count)]
    scripted = [Engine(KEELFS, judge, lambda source: on_keelfs(keelfs, "job", *streaming(source)))]
    if contest.peers:
        hdfs, _ = hdfs_for_jobs(contest)
        hdfs.ask("job", "fs", "-put", *files, "/")
        job = partial(hdfs.ask, "job")
        built_in += [Engine(HADOOP, hdfs, lambda source: job("wordcount", source, "/out", CORES))]
        scripted += [Engine(HADOOP, hdfs, lambda source: job(*streaming(source)))]
    race(contest, "wordcount", files[0].stat().st_size, built_in, check)
    race(contest, "streaming", files[0].stat().st_size, scripted, check)


def distcp(contest: Contest) -> None:
    """Times each distcp on a copy from one directory of its own store to another."""
    count, length = contest.sized(SMALL_FILES), contest.sized(2 * GIB, 64 * MIB)
    keelfs = start_keelfs(contest)
    client = native_client(contest, KEELFS, keelfs)
    engines = [Engine(KEELFS, client, lambda source: on_keelfs(keelfs, "distcp", source, "/out"))]
    if contest.peers:
        hdfs, _ = hdfs_for_jobs(contest)
        # Copying mostly waits, so it gets more tasks at once than there are cores.
        flags = ["-Dmapreduce.local.map.tasks.maximum=20", "-strategy", "dynamic", "-direct"]
        job = partial(hdfs.ask, "job", "distcp", *flags)
        engines += [Engine(HADOOP, hdfs, lambda source: job(source, "/out"))]
    for engine in engines:
        for path, files, size in [("/in", count, length), ("/sample", count // 5, 64 * MIB)]:
            engine.client.ask("folders", path)
            engine.client.ask("put", path, CALLERS, files)
            engine.client.ask("write", f"{path}/large", size)

    def check(client: Driver) -> None:
        require(client.ask("summary", "/out") == client.ask("summary", "/in"), "other files")
        client.ask("get", "/out", CALLERS, count)
        client.ask("verify", "/out/large", length)

    race(contest, "distcp", length + count * 4096, engines, check)
