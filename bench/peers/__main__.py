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

from . import machine, report, rows
from .contest import Contest, Sample
from .work import GROUPS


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
    add("--results", type=Path, metavar="DIR", help="(default: one for each scale, in target/)")
    given = parser.parse_args()
    if unknown := set(given.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    if given.rounds < 1 or not 0.01 <= given.scale <= 100:
        parser.error("--rounds must be 1 or more, and --scale from 0.01 to 100")
    given.results = given.results or machine.TOOLS / "results" / f"scale-{given.scale:g}"
    return given


def measure(group: str, scale: float, rounds: int, peers: bool) -> list[dict[str, object]]:
    print(f"== {group}, at scale {scale:g}", file=sys.stderr)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contest = Contest(stack, home, scale, rounds, peers)
        GROUPS[group].run(contest)
        return [asdict(sample) for sample in contest.samples]


def largest_scale(group: str, wanted: float) -> float:
    room = 0.9 * shutil.disk_usage(tempfile.gettempdir()).free
    if GROUPS[group].cached:
        room = min(room, 0.8 * machine.MEMORY)
    fitting = room / 1e9 / GROUPS[group].gigabytes
    return min(wanted, math.floor(fitting * 2) / 2 or fitting)


def show(results: Path) -> None:
    def load(kind: str) -> list[dict[float, list[Sample]]]:
        paths = filter(Path.exists, (results / f"{group}.{kind}.json" for group in GROUPS))
        runs = (json.loads(path.read_text()).items() for path in paths)
        return [{float(scale): [Sample(**s) for s in found] for scale, found in r} for r in runs]

    runs = load("peers")
    samples = [sample for run in runs for found in run.values() for sample in found]
    print(machine.describe())
    if scales := {scale for run in runs for scale in run} - {1}:
        print(f"Some sizes are not those in the titles, but {min(scales):g} times that.")
    parts = {
        "Peers": rows.PEERS,
        "Without local reads": rows.THROUGH_SOCKETS,
        "The floor": rows.AGAINST_FLOOR,
        "TLS": rows.COST_OF_TLS,
    }
    for title, wanted in parts.items():
        if found := list(report.results(wanted, samples)):
            print(f"\n## {title}\n\n{report.table(found)}")
    if lines := [line for run in load("growth") for line in report.growth(rows.PEERS, run)]:
        head = ["Work", "Scales", "At the smaller", "At the larger", "Cost grows", "Peak, MiB"]
        print(f"\n## Ten times the size\n\n{report.markdown(head, lines)}")
    if found := list(report.results(rows.PEERS, samples)):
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
            found = {given.scale: measure(group, given.scale, given.rounds, peers=True)}
            (given.results / f"{group}.peers.json").write_text(json.dumps(found))
        elif GROUPS[group].gigabytes:
            most = largest_scale(group, 10 * given.scale)
            scales = [most / 10, most]
            found = {scale: measure(group, scale, given.rounds, peers=False) for scale in scales}
            (given.results / f"{group}.growth.json").write_text(json.dumps(found))
    if not given.alone:
        show(given.results)


main()
