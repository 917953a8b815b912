//! How one job has fared on each runner, and so which runners it avoids and complains of.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// One job's dealings with one runner.
#[derive(Default)]
pub(crate) struct Visit {
    pub(crate) host: String,
    /// Maps and reduces.
    pub(crate) running: [u32; 2],
    /// The maps whose winners ran there.
    pub(crate) outputs: BTreeSet<u32>,
    /// Since when it has had a free slot and no local map.
    pub(crate) passed_over: Option<Instant>,
    /// Of the maps that ran there.
    pub(crate) times: Times,
    successes: u32,
    failures: u32,
}

/// How long some attempts took, and for how much input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    count: u32,
    seconds: f64,
    bytes: f64,
}

impl Times {
    pub(crate) fn add(&mut self, took: Duration, bytes: u64) {
        self.count += 1;
        self.seconds += took.as_secs_f64();
        self.bytes += bytes as f64;
    }

    /// The seconds that one with so much input should take. Less input than usual earns no rebate,
    /// since part of the time is fixed.
    pub(crate) fn expect(&self, bytes: f64) -> Option<f64> {
        let count = Some(f64::from(self.count)).filter(|count| *count > 0.0)?;
        Some(self.seconds / count * (bytes / (self.bytes / count).max(1.0)).max(1.0))
    }

    /// How many times as long as `usual` these took.
    pub(crate) fn against(&self, usual: &Times) -> Option<f64> {
        let expected = usual.expect(self.bytes / f64::from(self.count.max(1)))?;
        Some(self.expect(0.0)? / expected.max(0.001))
    }
}

#[derive(Default)]
pub(crate) struct RunnerHistory {
    by_address: BTreeMap<String, Visit>,
    /// Those with enough failures, and more failures than successes.
    suspects: BTreeSet<String>,
}

impl RunnerHistory {
    pub(crate) fn get(&self, address: &str) -> Option<&Visit> {
        self.by_address.get(address)
    }

    pub(crate) fn at(&mut self, address: &str) -> &mut Visit {
        self.by_address.entry(address.into()).or_default()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &String> {
        self.by_address.keys()
    }

    /// `limit` is the failures that make a runner a suspect.
    pub(crate) fn count(&mut self, address: &str, succeeded: bool, limit: u32) {
        let visit = self.at(address);
        *if succeeded { &mut visit.successes } else { &mut visit.failures } += 1;
        match visit.failures >= limit && visit.failures > visit.successes {
            true => self.suspects.insert(address.into()),
            false => self.suspects.remove(address),
        };
    }

    /// A job that fails on over half of the `runners` has only itself to blame.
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

    /// For a job that has succeeded: the blacklisted runners, if it hardly failed anywhere else.
    pub(crate) fn culprits(&self, runners: usize) -> Vec<String> {
        let others =
            self.by_address.iter().filter(|(address, _)| !self.suspects.contains(*address));
        let (successes, failures) = others
            .fold((0, 0), |(good, bad), (_, visit)| (good + visit.successes, bad + visit.failures));
        let listed = self.blacklist(runners).filter(|_| 10 * failures < successes);
        listed.into_iter().flatten().cloned().collect()
    }
}
