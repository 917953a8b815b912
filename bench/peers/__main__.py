"""The command line. Each group's samples are kept in a file, and the report shows all there are."""

import argparse
import json
import math
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import machine, report, rows
from .contest import Contest, Run, Sample
from .work import GROUPS

COMMIT = machine.commit()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Runs KeelFS and its peers in turns. TMPDIR chooses the disk; it needs 55 GB.",
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)} (default: all)")
    add("--rounds", type=int, default=3, help="the turns that count for each (default: 3)")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--alone", action="store_true", help="run only KeelFS and keep nothing, as for a profile")
    add("--growth", action="store_true", help="run KeelFS at one size and at ten times that")
    add("--report", action="store_true", help="run nothing, and show what earlier runs found")
    results = machine.TOOLS / "results"
    add("--results", type=Path, default=results, metavar="DIR", help="(default: in target/)")
    given = parser.parse_args()
    if unknown := set(given.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    if given.rounds < 1 or not 0.01 <= given.scale <= 100:
        parser.error("--rounds must be 1 or more, and --scale from 0.01 to 100")
    return given


def measure(group: str, scale: float, rounds: int, peers: bool) -> Run:
    print(f"== {group}, at scale {scale:g}", file=sys.stderr)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contest = Contest(stack, home, scale, rounds, peers)
        GROUPS[group].run(contest)
        return Run(group, scale, COMMIT, machine.describe(), contest.samples)


def largest_scale(group: str, wanted: float) -> float:
    room = 0.9 * shutil.disk_usage(tempfile.gettempdir()).free
    if GROUPS[group].cached:
        room = min(room, 0.8 * machine.MEMORY)
    fitting = room / 1e9 / GROUPS[group].gigabytes
    return min(wanted, math.floor(fitting * 2) / 2 or fitting)


def save(runs: list[Run], path: Path) -> None:
    path.write_text(json.dumps([asdict(run) for run in runs]))


def load(results: Path, kind: str) -> list[list[Run]]:
    """The runs of each group that has any."""

    def parse(run: dict[str, Any]) -> Run:
        run["samples"] = [Sample(**sample) for sample in run["samples"]]
        return Run(**run)

    paths = filter(Path.exists, (results / f"{group}.{kind}.json" for group in GROUPS))
    return [list(map(parse, json.loads(path.read_text()))) for path in paths]


def show(results: Path) -> None:
    runs, pairs = [run for (run,) in load(results, "peers")], load(results, "growth")
    print(f"## Runs\n\n{report.conditions([*runs, *(large for _, large in pairs)])}")
    for title, wanted in {"Peers": rows.PEERS, "TLS": rows.COST_OF_TLS}.items():
        if found := list(report.results(wanted, runs)):
            print(f"\n## {title}\n\n{report.table(found)}")
    if lines := [line for pair in pairs for line in report.growth(rows.PEERS, *pair)]:
        head = ["Work", "Scales", "At the smaller", "At the larger", "Cost grows", "Peak, MiB"]
        print(f"\n## Ten times the size\n\n{report.markdown(head, lines)}")
    if found := list(report.results(rows.PEERS, runs)):
        report.chart(found, results / "chart.svg")
        print(f"\nThe chart is {results / 'chart.svg'}.")


def main() -> None:
    given = arguments()
    machine.prepare_namespaces()
    given.results.mkdir(parents=True, exist_ok=True)
    for group in [] if given.report else given.groups or GROUPS:
        if given.alone:
            measure(group, given.scale, given.rounds, peers=False)
        elif not given.growth:
            run = measure(group, given.scale, given.rounds, peers=True)
            save([run], given.results / f"{group}.peers.json")
        elif GROUPS[group].gigabytes:
            most = largest_scale(group, 10 * given.scale)
            runs = [measure(group, scale, given.rounds, peers=False) for scale in [most / 10, most]]
            save(runs, given.results / f"{group}.growth.json")
    if not given.alone:
        show(given.results)


main()
