//! How one job has fared on each runner: what runs there, how fast, and which runners the job has
//! blacklisted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// One job's statistics for one runner.
#[derive(Default)]
pub(crate) struct RunnerStats {
    pub(crate) host: String,
    /// How many of the job's maps and reduces are running there.
    pub(crate) running: [u32; 2],
    /// The maps whose winners ran there.
    pub(crate) outputs: BTreeSet<u32>,
    /// Since when the runner has had a free slot, but no waiting map with input on its host.
    pub(crate) passed_over: Option<Instant>,
    /// The durations of the maps that ran there.
    pub(crate) times: Durations,
    successes: u32,
    failures: u32,
}

/// How long some attempts took, and for how much input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Durations {
    count: u32,
    seconds: f64,
    bytes: f64,
}

impl Durations {
    pub(crate) fn add(&mut self, took: Duration, bytes: u64) {
        self.count += 1;
        self.seconds += took.as_secs_f64();
        self.bytes += bytes as f64;
    }

    /// The seconds that an attempt with `bytes` of input should take, or `None` without data. A
    /// smaller input than average does not lower the estimate, since part of the time is fixed.
    pub(crate) fn expect(&self, bytes: f64) -> Option<f64> {
        let count = Some(f64::from(self.count)).filter(|count| *count > 0.0)?;
        Some(self.seconds / count * (bytes / (self.bytes / count).max(1.0)).max(1.0))
    }

    /// How many times as long these attempts took as `usual` predicts for their input.
    pub(crate) fn against(&self, usual: &Durations) -> Option<f64> {
        let expected = usual.expect(self.bytes / f64::from(self.count.max(1)))?;
        Some(self.expect(0.0)? / expected.max(0.001))
    }
}

#[derive(Default)]
pub(crate) struct RunnerHistory {
    by_address: BTreeMap<String, RunnerStats>,
    /// The runners on which the job has reached its limit of failures, and has failed more often
    /// than it has succeeded.
    suspects: BTreeSet<String>,
}

impl RunnerHistory {
    pub(crate) fn get(&self, address: &str) -> Option<&RunnerStats> {
        self.by_address.get(address)
    }

    pub(crate) fn at(&mut self, address: &str) -> &mut RunnerStats {
        self.by_address.entry(address.into()).or_default()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &String> {
        self.by_address.keys()
    }

    /// Counts an attempt's outcome. It takes `limit` failures to make a runner a suspect.
    pub(crate) fn count(&mut self, address: &str, succeeded: bool, limit: u32) {
        let stats = self.at(address);
        *if succeeded { &mut stats.successes } else { &mut stats.failures } += 1;
        match stats.failures >= limit && stats.failures > stats.successes {
            true => self.suspects.insert(address.into()),
            false => self.suspects.remove(address),
        };
    }

    /// The suspects, unless they are over half of all `runners`: then the job itself is at fault.
    fn blacklist(&self, runners: usize) -> Option<&BTreeSet<String>> {
        Some(&self.suspects).filter(|suspects| 2 * suspects.len() <= runners)
    }

    pub(crate) fn is_blacklisted(&self, address: &str, runners: usize) -> bool {
        self.blacklist(runners).is_some_and(|list| list.contains(address))
    }

    pub(crate) fn blacklisted_hosts(&self, runners: usize) -> Vec<String> {
        let listed = self.blacklist(runners).into_iter().flatten();
        listed.map(|address| self.by_address[address].host.clone()).collect()
    }

    /// The blacklisted runners, if the job hardly failed anywhere else. Once the job has succeeded,
    /// these count towards the cluster's graylist.
    pub(crate) fn culprits(&self, runners: usize) -> Vec<String> {
        let others =
            self.by_address.iter().filter(|(address, _)| !self.suspects.contains(*address));
        let (successes, failures) = others
            .fold((0, 0), |(good, bad), (_, stats)| (good + stats.successes, bad + stats.failures));
        let listed = self.blacklist(runners).filter(|_| 10 * failures < successes);
        listed.into_iter().flatten().cloned().collect()
    }
}
