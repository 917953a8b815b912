"""Sorting and counting words beside DuckDB, which a person with one machine would pick.

DuckDB has the same cores, and its default of 80% of the memory. It reads one copy from the local
disk, which is out of the page cache at each start, and does not sync its output.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy
import pyarrow
from pyarrow import parquet

from ..contest import Contest, timed
from ..machine import CORES, Word, require, set_cache
from ..stores import KEELFS, KeelFs, start_keelfs
from .jobs import on_keelfs, write_text

DUCKDB = "DuckDB"
KEY, VALUE = 10, 90
RECORD = numpy.dtype([("key", f"S{KEY}"), ("value", f"V{VALUE}")])
SCHEMA = pyarrow.schema([("key", pyarrow.binary(KEY)), ("value", pyarrow.binary(VALUE))])
COUNT_WORDS = """
    SET preserve_insertion_order = false;
    COPY (
        SELECT word, count(*) FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv('{folder}/in', columns = {{line: 'VARCHAR'}}, auto_detect = false)
        ) GROUP BY word
    ) TO '{folder}/out/counts' (DELIMITER '\t', HEADER false)"""
SORT = """
    COPY (FROM read_parquet('{folder}/in') ORDER BY key)
    TO '{folder}/out/sorted' (FORMAT parquet, COMPRESSION uncompressed)"""


def query(folder: Path, sql: str) -> None:
    with duckdb.connect(config={"threads": CORES, "temp_directory": str(folder / "spill")}) as db:
        db.execute(sql.format(folder=folder))


def race(
    contest: Contest,
    work: str,
    keelfs: KeelFs,
    jobs: tuple[list[Word], str],
    check: Callable[[str, list[Path]], None],
) -> None:
    """Has KeelFS's job work on /in, and DuckDB's query on the file `in`, of the same size."""
    folder, amount = contest.home / "local", int(keelfs.run("fs", "du", "-s", "/in").split()[0])
    for name in contest.turns([KEELFS, DUCKDB] if contest.peers else [KEELFS], warm_up=False):
        set_cache(contest.home, warm=False)
        if name == KEELFS:
            with keelfs.space_returned():
                contest.measure(work, name, amount, partial(on_keelfs, keelfs, "job", *jobs[0]))
                keelfs.run("fs", "get", "/out", folder / "out")
                keelfs.run("fs", "rm", "-r", "-skipTrash", "/out")
        else:
            (folder / "out").mkdir()
            contest.measure(work, name, amount, partial(timed, partial(query, folder, jobs[1])))
        check(name, sorted((folder / "out").glob("[!_.]*")))
        shutil.rmtree(folder / "out")


def batches(name: str, parts: list[Path]) -> Iterator[bytes]:
    """The records of an engine's files, some hundred thousand at a time."""
    for part in parts:
        if name == KEELFS:
            with part.open("rb") as file:
                yield from iter(partial(file.read, 200_000 * RECORD.itemsize), b"")
        else:
            for batch in parquet.ParquetFile(part).iter_batches():
                records = numpy.empty(len(batch), RECORD)
                for field in SCHEMA:
                    column = batch[field.name].cast(field.type).buffers()[1]
                    records[field.name] = numpy.frombuffer(column, RECORD[field.name], len(batch))
                yield records.tobytes()


def summarize(chunks: Iterable[bytes]) -> tuple[int, int, bool]:
    """How many records there are, a sum that tells them from others, and whether they ascend."""
    count, total, ascends, last = 0, 0, True, b""
    for chunk in chunks:
        words = numpy.frombuffer(chunk, "<u4").reshape(-1, RECORD.itemsize // 4)
        # Squaring ties each record's key to its value.
        total += int((words.sum(axis=1, dtype="u8") ** 2).sum())
        keys = numpy.frombuffer(chunk, RECORD)["key"]
        ascends = ascends and last <= keys[0] and bool((keys[:-1] <= keys[1:]).all())
        count, last = count + len(keys), keys[-1]
    return count, total % (1 << 64), ascends


def to_parquet(chunks: Iterable[bytes], path: Path) -> None:
    with parquet.ParquetWriter(path, SCHEMA, compression="none", use_dictionary=False) as writer:
        for chunk in chunks:
            records = numpy.frombuffer(chunk, RECORD)
            buffers = ([None, pyarrow.py_buffer(records[name].tobytes())] for name in SCHEMA.names)
            columns = map(pyarrow.Array.from_buffers, SCHEMA.types, [len(records)] * 2, buffers)
            writer.write_batch(pyarrow.record_batch(list(columns), SCHEMA))


def sort(work: str, rows: int, contest: Contest) -> None:
    rows, keelfs, folder = contest.sized(rows), start_keelfs(contest), contest.home / "local"
    keelfs.run("job", "teragen", rows, "/in")
    folder.mkdir()
    keelfs.run("fs", "get", "/in", folder / "raw")
    parts = sorted((folder / "raw").glob("part-*"))
    to_parquet(batches(KEELFS, parts), folder / "in")
    expected = (rows, summarize(batches(KEELFS, parts))[1], True)
    shutil.rmtree(folder / "raw")

    def check(name: str, parts: list[Path]) -> None:
        found = summarize(batches(name, parts))
        require(found == expected, f"the sorted records give {found}, and not {expected}")

    job: list[Word] = ["terasort", "/in", "/out", f"--reducers={max(rows // 2_500_000, CORES)}"]
    race(contest, work, keelfs, (job, SORT), check)


def count_words(contest: Contest) -> None:
    keelfs, folder = start_keelfs(contest), contest.home / "local"
    folder.mkdir()
    expected = write_text(folder / "in", contest.sized(20))
    keelfs.run("fs", "put", folder / "in", "/")

    def check(_: str, parts: list[Path]) -> None:
        lines = [line for part in parts for line in part.read_bytes().splitlines()]
        require(sorted(lines) == expected, "other counts")

    job: list[Word] = ["wordcount", "/in", "/out", f"--reducers={CORES}"]
    race(contest, "words", keelfs, (job, COUNT_WORDS), check)
