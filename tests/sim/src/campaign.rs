//! Many seeds. Each runs in a process of its own, since Tokio and `rand` keep state in statics that
//! would carry over from one run to the next.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::{Command, ExitCode, Output};
use std::str::FromStr;
use std::time::Instant;

use parking_lot::Mutex;

use crate::run::SIMULATED_SECONDS;

#[derive(Clone)]
pub(crate) struct Seeds(Range<u64>);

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

#[derive(Default)]
struct Totals {
    passed: u64,
    failed: usize,
    faults: u64,
    /// For each counter: its sum, and in how many runs it was above zero.
    counters: BTreeMap<String, (u64, u64)>,
}

pub(crate) fn run(
    Seeds(seeds): Seeds,
    faults_max: Option<u64>,
    failures_max: usize,
    jobs: Option<NonZeroUsize>,
) -> ExitCode {
    let (seeds, totals, began) = (Mutex::new(seeds), Mutex::new(Totals::default()), Instant::now());
    let next = || {
        let Totals { failed, faults, .. } = *totals.lock();
        let goes_on = failed < failures_max.max(1) && faults_max.is_none_or(|most| faults < most);
        goes_on.then(|| seeds.lock().next()).flatten()
    };
    let own = std::env::current_exe().expect("the executable has a path");
    let work = || {
        while let Some(seed) = next() {
            let output = Command::new(&own).args(["--quiet", "--seed", &seed.to_string()]).output();
            totals.lock().add(seed, &output.expect("the executable can be run"));
        }
    };
    let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));

    let Totals { passed, failed, faults, counters } = totals.into_inner();
    println!("{:>12} {:>7}  counter", "total", "runs");
    counters.iter().for_each(|(name, (sum, runs))| println!("{sum:>12} {runs:>7}  {name}"));
    let simulated = counters.get(SIMULATED_SECONDS).map_or(0, |(sum, _)| *sum);
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "{passed} seeds passed and {failed} failed. Those that passed had {faults} faults in \
         {simulated} simulated seconds. It took {seconds:.0} s, or {:.0} faults a second.",
        faults as f64 / seconds
    );
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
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
