//! The tests that `cargo test` runs.

use std::io::BufRead;
use std::ops::Range;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};

use crate::campaign::{self, Seeds, run_seed};

/// About two minutes' worth, in a debug build on two processors.
const FIXED_SEEDS: Range<u64> = 0..60;

/// Bugs that the simulation has found, each with a seed that failed with it. The mutant of the same
/// name puts the bug back, and `tests/sim/mutants.py NAME` prints a seed for today's source.
const FINDS: &[(&str, u64)] = &[("unsynced-directory", 104), ("leaked-duplicate", 384)];

/// The counters that the fixed seeds must reach. A simulation that no longer reached them would
/// pass without showing much.
const RARE_BRANCHES: &[&str] = &[
    "a DataNode counts as dead",
    "a directory's lease is recalled",
    "a drained DataNode is erased",
    "a new NameNode has caught up, and becomes a voter",
    "a pipeline failed",
    "a replica is damaged",
    "a session has expired",
    "a volume has failed, and is out of use until the node restarts",
    "a volume is back",
    "append succeeds",
    "breaking a directory's lease, since its holder is silent",
    "calls under a lease",
    "cannot sync a replica",
    "cannot write a checkpoint; the log is kept, and grows",
    "caught up; now voting",
    "clone succeeds",
    "compacted",
    "delete snapshot succeeds",
    "files restored from a backup",
    "linearizable calls",
    "no longer leading",
    "overwrite succeeds",
    "read snapshot succeeds",
    "recover succeeds",
    "removing a NameNode",
    "sending a checkpoint",
    "sending queries to a follower",
    "setrep succeeds",
    "states compared",
    "sync succeeds",
    "the edit log's disk is full; using the reserve",
    "the lock is taken",
    "the upgrade is finalized",
    "this NameNode's files are damaged",
    "truncate succeeds",
];

pub(crate) fn run() -> ExitCode {
    let mut tests = vec![
        Trial::test("a_seed_gives_the_same_trace_twice", same_trace),
        Trial::test("the_fixed_seeds_pass_and_reach_the_rare_branches", fixed_seeds),
    ];
    tests.extend(FINDS.iter().map(|(bug, seed)| {
        Trial::test(format!("seed_{seed}_finds_no_{}", bug.replace('-', "_")), || passes(*seed))
    }));
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}

fn same_trace() -> Result<(), Failed> {
    let mut last = Vec::new();
    for seed in 1000..1003 {
        let [one, other] = [(); 2].map(|()| run_seed(seed, &[]).stdout);
        let lines = |trace: &[u8]| Vec::from_iter(trace.lines().map(Result::unwrap));
        let differing = lines(&one).into_iter().zip(lines(&other)).find(|(a, b)| a != b);
        if one != other {
            return Err(format!("the runs of seed {seed} part at {differing:#?}").into());
        } else if one.is_empty() || one == last {
            return Err(format!("seed {seed} has no trace of its own").into());
        }
        last = one;
    }
    Ok(())
}

fn fixed_seeds() -> Result<(), Failed> {
    let totals = campaign::run(Seeds(FIXED_SEEDS), None, 3, None);
    let missed = RARE_BRANCHES.iter().filter(|name| !totals.counters.contains_key(**name));
    match Vec::from_iter(missed) {
        _ if totals.failed > 0 => Err("replay a failed seed with tests/sim/run --seed N".into()),
        missed if !missed.is_empty() => Err(format!("no seed has reached {missed:#?}").into()),
        _ => Ok(()),
    }
}

fn passes(seed: u64) -> Result<(), Failed> {
    let output = run_seed(seed, &["--quiet"]);
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stdout).into())
}
