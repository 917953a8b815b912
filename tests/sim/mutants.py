#!/usr/bin/env python3
"""Shows that the simulation finds bugs: it puts known ones into a copy of the source, one at a time.

    tests/sim/mutants.py [NAME...]

Each bug must fail one of the first 1,000 seeds, and that seed must pass without the bug. All the
bugs are built into one executable, and the variable MUTANT turns one on.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "mutants"
SEEDS = "0..1000"


class Edit(NamedTuple):
    """Replaces each `old` in a file. In `new`, ON is an expression for whether the bug is on."""

    path: str
    old: str
    new: str


MUTANTS = {
    "no-log-sync": [
        Edit(
            "namenode/src/raft/log/files.rs",
            "self.file.sync()?;",
            "if !ON { self.file.sync()?; }",
        )
    ],
    "no-replica-sync": [
        Edit(
            "datanode/src/replica_writer/mod.rs",
            "writer.data.sync()",
            "(if ON { Ok(()) } else { writer.data.sync() })",
        )
    ],
    # The node syncs the replica and answers the fence, but leaves the writer in.
    "no-fencing": [
        Edit(
            "datanode/src/store/mod.rs",
            "self.table.lock().fences.insert(block, generation);\n        self.finish(block)",
            """if ON {
                if let Some(shared) = self.get(block)?.writer()
                    && let Some(writer) = &mut *self.lock_writer(block, shared)?
                {
                    self.set_readable(block, writer.sync()?, true);
                    return Ok(Replica { lifecycle: Lifecycle::Closed, ..self.get(block)? });
                }
                return self.get(block);
            }
            self.table.lock().fences.insert(block, generation);
            self.finish(block)""",
        )
    ],
    "no-retry-cache": [
        Edit(
            "meta/src/retry_cache.rs",
            "self.replies.get(call).map_or(",
            "self.replies.get(call).filter(|_| !ON).map_or(",
        )
    ],
    "stale-read": [
        Edit(
            "namenode/src/raft/proposals.rs",
            "is_some() && is_alone()",
            "is_some() && (ON || is_alone())",
        )
    ],
    # A follower answers without waiting until it has applied the read index.
    "stale-follower": [
        Edit("namenode/src/raft/read_index.rs", "last.index < index)", "last.index < index && !ON)")
    ],
    # A query is answered although a mount has leased the directory, and has changes queued.
    "unrecalled-lease": [
        Edit(
            "namenode/src/rpc/directory_leases.rs",
            "if leases.is_empty()",
            "if ON || leases.is_empty()",
        )
    ],
    "recursive-delete-race": [
        Edit("meta/src/apply/tree_removal.rs", "|| has_changed)", "|| (has_changed && !ON))")
    ],
    "setrep-lowers-copies": [
        Edit(
            "namenode/src/replication/relocation.rs",
            "// The edit itself refuses",
            "if ON { return Ok(()); }\n// The edit itself refuses",
        )
    ],
    # An overwrite or a truncation keeps none of the old bytes for the file's snapshots.
    "snapshot-loses-bytes": [
        Edit(
            "meta/src/snapshots/kept_extents.rs",
            "let Some(version) = self.version else",
            "let Some(version) = self.version.filter(|_| !ON) else",
        )
    ],
    # The simulation has found those below in the product.
    "unsynced-directory": [
        Edit(
            "disk/src/disk.rs", ".nth(missing.len() + 1)", ".nth(missing.len() + 1).filter(|_| !ON)"
        )
    ],
    "leaked-duplicate": [
        Edit("datanode/src/store/mod.rs", "|| meta().is_err_and", "|| !ON && meta().is_err_and")
    ],
}


def build() -> Path:
    """Copies the source, puts every bug in, and returns the simulation's executable."""
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    sources = {name: (ROOT / name).read_bytes() for name in listed.split("\0") if name}
    for name, edits in MUTANTS.items():
        is_on = f'std::env::var("MUTANT").is_ok_and(|on| on == "{name}")'
        for path, old, new in edits:
            if old.encode() not in sources[path]:
                sys.exit(f"{name}: {path} no longer has {old!r}")
            sources[path] = sources[path].replace(old.encode(), new.replace("ON", is_on).encode())
    for name, contents in sources.items():
        copy = COPY / name
        # Cargo would build again whatever is written again.
        if not copy.exists() or copy.read_bytes() != contents:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)
    # Cargo cannot tell the copy's crates from the real ones. If they shared a target directory,
    # `tests/sim/run` would take this build for its own, and miss later changes to the source.
    command = "cargo build --locked --profile sim --package keelfs-sim --example sim --target-dir"
    subprocess.run([*command.split(), COPY / "target"], cwd=COPY, check=True)
    return COPY / "target/sim/examples/sim"


def is_found(simulation: Path, name: str) -> bool:
    command = [str(simulation), "--seeds", SEEDS, "--failures", "1"]
    environment = os.environ | {"MUTANT": name}
    run = subprocess.run(command, env=environment, check=False, capture_output=True, text=True)
    found = re.search(r"^seed (\d+): .*", run.stdout, re.MULTILINE)
    if not found:
        print(f"{name}: NOT FOUND in the seeds {SEEDS}", flush=True)
        return False
    print(f"{name}: {found[0]}", flush=True)
    replay = [str(simulation), "--quiet", "--seed", found[1]]
    without = subprocess.run(replay, check=False, capture_output=True)
    if without.returncode != 0:
        print(f"{name}: but that seed also fails without the bug", flush=True)
    return without.returncode == 0


def main() -> None:
    names = sys.argv[1:] or list(MUTANTS)
    if not set(names) <= set(MUTANTS):
        sys.exit(f"{__doc__}\nThe names are: {', '.join(MUTANTS)}")
    simulation = build()
    results = [is_found(simulation, name) for name in names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
