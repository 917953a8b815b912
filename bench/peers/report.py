"""Samples as Markdown tables and as a chart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from . import disk
from .contest import Run, Sample
from .machine import GIB, MIB
from .rows import ON_DISK, Row, Unit

# How a sample is shown, and what follows the number.
FORMS: dict[Unit, tuple[Callable[[Sample], float], str]] = {
    Unit.BYTES_A_SECOND: (lambda sample: sample.amount / sample.cost / 1e6, " MB/s"),
    Unit.CALLS_A_SECOND: (lambda sample: sample.amount / sample.cost, "/s"),
    Unit.JOB_SECONDS: (lambda sample: sample.cost, " s"),
    Unit.SECONDS: (lambda sample: sample.cost, " s"),
    Unit.BYTES_EACH: (lambda sample: sample.cost / sample.amount, " bytes"),
    Unit.MEMORY: (lambda sample: sample.cost / MIB, " MiB"),
}
# Work that moves bytes at this share of the disk's own rate is limited by the disk.
DISK_LIMIT = 0.75


@dataclass
class Result:
    row: Row
    ours: list[Sample]
    theirs: list[Sample]
    run: Run

    @property
    def ratio(self) -> float:
        return price(self.theirs) / price(self.ours)

    @property
    def missed(self) -> bool:
        return self.ratio < (self.row.goal or 0)

    @property
    def disk_use(self) -> str:
        """How much of the disk's own rate KeelFS has used, for work that waits for the disk."""
        if self.row.work not in ON_DISK:
            return ""
        work, copies = ON_DISK[self.row.work]
        share = copies * price(of(self.run.samples, work, disk.NAME)) / price(self.ours)
        return f"{share:.0%}{', the limit' if share >= DISK_LIMIT else ''}"


def price(samples: list[Sample]) -> float:
    return median(sample.cost / sample.amount for sample in samples)


def of(samples: Iterable[Sample], work: str, contestant: str) -> list[Sample]:
    return [one for one in samples if (one.work, one.contestant) == (work, contestant)]


def results(rows: list[Row], runs: list[Run]) -> Iterator[Result]:
    """Both sides of a result are from the same run."""
    for row in rows:
        for run in runs:
            peers = [found for peer in row.peers if (found := of(run.samples, row.work, peer))]
            if peers and (ours := of(run.samples, row.work, row.ours)):
                yield Result(row, ours, min(peers, key=price), run)


def number(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def figure(unit: Unit, samples: list[Sample]) -> str:
    form, suffix = FORMS[unit]
    values = sorted(map(form, samples))
    spread = f" ({number(values[0])} to {number(values[-1])})" if len(values) > 1 else ""
    return f"{number(median(values))}{suffix}{spread}"


def pair(result: Result, detail: Callable[[Sample], float | None]) -> str:
    sides = [[d for d in map(detail, side) if d] for side in [result.ours, result.theirs]]
    return " / ".join(number(median(side), 2) for side in sides) if all(sides) else ""


def markdown(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *lines])


def title(row: Row, samples: list[Sample]) -> str:
    """Puts the size of the work in place of the row's `{size}`."""
    return row.title.format(size=f"{number(samples[0].amount / 1e9, 2)} GB")


def conditions(runs: list[Run]) -> str:
    def line(run: Run) -> list[str]:
        probes = (of(run.samples, work, disk.NAME) for work in [disk.WRITE, disk.READ])
        rates = (figure(Unit.BYTES_A_SECOND, found) if found else "" for found in probes)
        return [run.group, f"{run.scale:g}", run.commit, run.machine, *rates]

    head = ["Group", "Scale", "Commit", "Machine", "The disk writes", "The disk reads"]
    return markdown(head, map(line, runs))


def table(found: list[Result]) -> str:
    def line(result: Result) -> list[str]:
        row = result.row
        moves_bytes = row.unit in (Unit.BYTES_A_SECOND, Unit.JOB_SECONDS)
        return [
            title(row, result.ours),
            figure(row.unit, result.ours),
            result.theirs[0].contestant,
            figure(row.unit, result.theirs),
            f"**{number(result.ratio, 3 if result.ratio >= 1 else 2)}x**",
            f"{row.goal}x{', missed' if result.missed else ''}" if row.goal else "",
            pair(result, lambda one: one.p99 and one.p99 * 1000),
            pair(result, lambda one: moves_bytes and one.cpu and one.cpu / one.amount * GIB),
            result.disk_use,
        ]

    head = ["Work", "KeelFS", "Against", "Its result", "Ratio", "Goal", "p99, ms", "CPU, s/GiB"]
    return markdown([*head, "Disk"], map(line, found))


def growth(rows: list[Row], small: Run, large: Run) -> Iterator[list[str]]:
    """Lines for the runs of one group at two scales."""
    for row in {(row.work, row.ours): row for row in rows}.values():
        before, after = sides = [of(run.samples, row.work, row.ours) for run in [small, large]]
        if before and after:
            yield [
                title(row, after),
                f"{small.scale:g} and {large.scale:g}",
                *(figure(row.unit, side) for side in sides),
                f"{number(10 * price(after) / price(before))}x",
                " to ".join(number(max(one.peak or 0 for one in side) / MIB) for side in sides),
            ]


def chart(found: list[Result], path: Path) -> None:
    drawing = Figure(figsize=(9, 0.9 + 0.26 * len(found)), layout="constrained")
    axes, places = drawing.add_subplot(), range(len(found))
    colours = ["#d98e32" if result.missed else "#2b6cb0" for result in found]
    axes.barh(places, [result.ratio - 1 for result in found], left=1, color=colours)
    for place, result in enumerate(found):
        axes.annotate(
            f"{number(result.ratio, 2)}x",
            (1, place),
            xycoords=axes.get_yaxis_transform(),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
        )
        if result.row.goal:
            axes.plot(result.row.goal, place, "k|", markersize=11)
    labels = [f"{title(one.row, one.ours)} ({one.theirs[0].contestant})" for one in found]
    axes.set_yticks(places, labels)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Times better than the peer. Marks are goals; orange is short of one.")
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keelfs"}):
        drawing.savefig(path, metadata={"Date": None, "Creator": None})
