"""Samples as Markdown tables and as a chart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from .contest import Sample
from .machine import GIB, MIB
from .rows import Row, Unit

# How a sample is shown, and what follows the number.
FORMS: dict[Unit, tuple[Callable[[Sample], float], str]] = {
    Unit.BYTES_A_SECOND: (lambda sample: sample.amount / sample.cost / 1e6, " MB/s"),
    Unit.CALLS_A_SECOND: (lambda sample: sample.amount / sample.cost, "/s"),
    Unit.JOB_SECONDS: (lambda sample: sample.cost, " s"),
    Unit.SECONDS: (lambda sample: sample.cost, " s"),
    Unit.BYTES_EACH: (lambda sample: sample.cost / sample.amount, " bytes"),
    Unit.MEMORY: (lambda sample: sample.cost / MIB, " MiB"),
}


@dataclass
class Result:
    row: Row
    ours: list[Sample]
    theirs: list[Sample]

    @property
    def ratio(self) -> float:
        return price(self.theirs) / price(self.ours)

    @property
    def missed(self) -> bool:
        return self.ratio < (self.row.goal or 0)


def price(samples: list[Sample]) -> float:
    return median(sample.cost / sample.amount for sample in samples)


def of(samples: Iterable[Sample], work: str, contestant: str) -> list[Sample]:
    return [one for one in samples if (one.work, one.contestant) == (work, contestant)]


def results(rows: list[Row], samples: list[Sample]) -> Iterator[Result]:
    for row in rows:
        peers = [found for peer in row.peers if (found := of(samples, row.work, peer))]
        if peers and (ours := of(samples, row.work, row.ours)):
            yield Result(row, ours, min(peers, key=price))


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


def table(found: list[Result]) -> str:
    def line(result: Result) -> list[str]:
        row = result.row
        moves_bytes = row.unit in (Unit.BYTES_A_SECOND, Unit.JOB_SECONDS)
        return [
            row.title,
            figure(row.unit, result.ours),
            result.theirs[0].contestant,
            figure(row.unit, result.theirs),
            f"**{number(result.ratio, 3 if result.ratio >= 1 else 2)}x**",
            f"{row.goal}x{', missed' if result.missed else ''}" if row.goal else "",
            pair(result, lambda one: one.p99 and one.p99 * 1000),
            pair(result, lambda one: moves_bytes and one.cpu and one.cpu / one.amount * GIB),
        ]

    head = ["Work", "KeelFS", "Against", "Its result", "Ratio", "Goal", "p99, ms", "CPU, s/GiB"]
    return markdown(head, map(line, found))


def growth(rows: list[Row], sizes: dict[float, list[Sample]]) -> Iterator[list[str]]:
    """Lines for the samples of one group at two scales."""
    (_, small), (scale, large) = sorted(sizes.items())
    for row in {(row.work, row.ours): row for row in rows}.values():
        before, after = sides = [of(samples, row.work, row.ours) for samples in [small, large]]
        if before and after:
            yield [
                row.title,
                f"{scale / 10:g} and {scale:g}",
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
    axes.set_yticks(places, [f"{r.row.title} ({r.theirs[0].contestant})" for r in found])
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Times better than the peer. Marks are goals; orange is short of one.")
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keelfs"}):
        drawing.savefig(path, metadata={"Date": None, "Creator": None})
