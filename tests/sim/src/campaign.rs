//! Many seeds. Each runs in a process of its own, since Tokio and `rand` keep state in statics that
//! would carry over from one run to the next.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::{Command, Output};
use std::str::FromStr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::run::SIMULATED_SECONDS;

#[derive(Clone)]
pub(crate) struct Seeds(pub(crate) Range<u64>);

impl FromStr for Seeds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Seeds, Self::Err> {
        let parse = |(first, end): (&str, &str)| {
            Some(first.parse().ok()?..if end.is_empty() { u64::MAX } else { end.parse().ok()? })
        };
        let seeds = text.split_once("..").and_then(parse).filter(|seeds| !seeds.is_empty());
        seeds.map(Seeds).ok_or("give a range that holds a seed, such as 0..100 or 5000..")
    }
}

/// A line of progress comes once in this many seeds, so that a run that is stopped can be resumed.
const PROGRESS_SEEDS: u64 = 100;

#[derive(Default)]
pub(crate) struct Totals {
    passed: u64,
    pub(crate) failed: usize,
    faults: u64,
    /// For each counter: its sum, and in how many runs it was above zero.
    pub(crate) counters: BTreeMap<String, (u64, u64)>,
    elapsed: Duration,
}

/// Runs one seed in a new process, with further `options`.
pub(crate) fn run_seed(seed: u64, options: &[&str]) -> Output {
    let own = std::env::current_exe().expect("the executable has a path");
    let output = Command::new(own).args(["--seed", &seed.to_string()]).args(options).output();
    output.expect("the executable can be run")
}

/// Runs the seeds until one of the limits is reached, and prints each failure as it comes.
pub(crate) fn run(
    Seeds(seeds): Seeds,
    faults_max: Option<u64>,
    failures_max: usize,
    jobs: Option<NonZeroUsize>,
) -> Totals {
    let (seeds, totals, began) = (Mutex::new(seeds), Mutex::new(Totals::default()), Instant::now());
    let next = || {
        let Totals { failed, faults, .. } = *totals.lock();
        let goes_on = failed < failures_max.max(1) && faults_max.is_none_or(|most| faults < most);
        goes_on.then(|| seeds.lock().next()).flatten()
    };
    let work = || {
        while let Some(seed) = next() {
            let output = run_seed(seed, &["--quiet"]);
            let mut totals = totals.lock();
            totals.add(seed, &output);
            if seed % PROGRESS_SEEDS == PROGRESS_SEEDS - 1 {
                eprintln!("at seed {seed}: {} faults, {} failures", totals.faults, totals.failed);
            }
        }
    };
    let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));
    Totals { elapsed: began.elapsed(), ..totals.into_inner() }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals { passed, failed, faults, counters, elapsed } = self;
        writeln!(out, "{:>12} {:>7}  counter", "total", "runs")?;
        for (name, (sum, runs)) in counters {
            writeln!(out, "{sum:>12} {runs:>7}  {name}")?;
        }
        let simulated = counters.get(SIMULATED_SECONDS).map_or(0, |(sum, _)| *sum);
        let seconds = elapsed.as_secs_f64();
        writeln!(
            out,
            "{passed} seeds passed and {failed} failed. Those that passed had {faults} faults in \
             {simulated} simulated seconds. It took {seconds:.0} s, or {:.0} faults a second.",
            *faults as f64 / seconds
        )
    }
}

impl Totals {
    fn add(&mut self, seed: u64, output: &Output) {
        let text = String::from_utf8_lossy(&output.stdout);
        if !output.status.success() {
            self.failed += 1;
            match text.lines().find(|line| line.contains(" FAILED: ")) {
                Some(cause) => println!("seed {seed}: {}", cause.trim_start()),
                None => println!("seed {seed}: FAILED: it hung or crashed ({})", output.status),
            }
            return;
        }
        self.passed += 1;
        for line in text.lines().filter_map(|line| line.strip_prefix("count ")) {
            let (count, name) = line.split_once(' ').expect("a counter has a name");
            let count: u64 = count.parse().expect("a count is a number");
            self.faults += if name.starts_with("fault: ") { count } else { 0 };
            let (sum, runs) = self.counters.entry(name.into()).or_default();
            (*sum, *runs) = (*sum + count, *runs + 1);
        }
    }
}
