//! A whole KeelFS cluster on one thread, with every choice drawn from one seed.
//! `docs/architecture/simulation.md` is the manual.
//!
//! | Module | Job |
//! | --- | --- |
//! | `suite` | The seeds that `cargo test` runs |
//! | `campaign` | Running many seeds, each in a process of its own |
//! | `run` | One run, from the first fault to the last check |
//! | `nemesis` | Injecting faults |
//! | `healing` | The last phase, without faults |
//! | `workloads` | What clients and the operator do, and what each may expect |
//! | `checks` | What must hold of the cluster as a whole |
//! | `model`, `name_history` | What each file may hold, and which histories of names are linearizable |
//! | `cluster` | The machines, and the product's nodes on them |
//! | `platform` | Stand-ins for threads, sockets, disks and clocks |
//! | `settings`, `dice`, `trace` | What a seed draws, and the record of a run |

mod campaign;
mod checks;
mod cluster;
mod dice;
mod healing;
mod model;
mod name_history;
mod nemesis;
mod platform;
mod run;
mod settings;
#[cfg(test)]
mod suite;
mod trace;
mod workloads;

use std::process::ExitCode;

use clap::{ArgGroup, Parser};

use crate::campaign::Seeds;
use crate::trace::Detail;

/// Simulates a KeelFS cluster under faults.
#[derive(Parser)]
#[command(name = "tests/sim/run", group = ArgGroup::new("mode").required(true))]
struct Arguments {
    /// Run one seed, and print its trace. The last line is the digest of the trace.
    #[arg(long, group = "mode", value_name = "N")]
    seed: Option<u64>,
    /// With --seed: print only the counters, or the end of a trace that has failed.
    #[arg(long, conflicts_with_all = ["seeds", "verbose"])]
    quiet: bool,
    /// With --seed: also print Raft's log, the audit log, and the files that come and go.
    #[arg(long, conflicts_with = "seeds")]
    verbose: bool,
    /// Run the seeds from FIRST up to and without END, and print the failures and the counters.
    #[arg(long, group = "mode", value_name = "FIRST..END")]
    seeds: Option<Seeds>,
    /// With --seeds: stop once this many faults have been injected.
    #[arg(long, conflicts_with = "seed", value_name = "COUNT")]
    faults: Option<u64>,
    /// With --seeds: stop after this many failures.
    #[arg(long, conflicts_with = "seed", value_name = "COUNT", default_value_t = 20)]
    failures: usize,
    /// With --seeds: how many run at once. The default is one for each processor.
    #[arg(long, conflicts_with = "seed", value_name = "COUNT")]
    jobs: Option<std::num::NonZeroUsize>,
}

fn main() -> ExitCode {
    // The tests run each seed by starting this same executable again.
    #[cfg(test)]
    if !std::env::args().any(|argument| argument == "--seed") {
        return suite::run();
    }
    let Arguments { seed, quiet, verbose, seeds, faults, failures, jobs } = Arguments::parse();
    if let Some(seeds) = seeds {
        let totals = campaign::run(seeds, faults, failures, jobs);
        print!("{totals}");
        return if totals.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let detail = match (quiet, verbose) {
        (true, _) => Detail::Summary,
        (_, true) => Detail::Everything,
        _ => Detail::Trace,
    };
    run::run(seed.expect("one of the modes is required"), detail)
}
