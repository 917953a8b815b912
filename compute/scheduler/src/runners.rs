//! The runners that are in touch, and the graylist: those on which one job after another has failed.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{AttemptId, Beat, Load, Machine, Place, RunnerView};

use crate::step_count::look;

/// So many jobs must complain of a runner within the window.
const GRAYLIST_COMPLAINTS: usize = 3;

pub(crate) struct Runner {
    pub(crate) address: String,
    pub(crate) place: Place,
    pub(crate) boot: u64,
    pub(crate) sequence: u64,
    pub(crate) heard: Instant,
    pub(crate) machine: Machine,
    pub(crate) load: Load,
    /// Launched, and not known to have ended.
    pub(crate) attempts: BTreeSet<AttemptId>,
}

#[derive(Default)]
pub(crate) struct Runners {
    by_address: BTreeMap<String, Runner>,
    /// How many each host has.
    hosts: HashMap<String, usize>,
    /// By address, oldest first. They outlast a runner's restart.
    complaints: BTreeMap<String, VecDeque<Instant>>,
    graylist: BTreeSet<String>,
}

impl Runners {
    pub(crate) fn len(&self) -> usize {
        self.by_address.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Runner> {
        self.by_address.values().inspect(|_| look())
    }

    pub(crate) fn get(&self, address: &str) -> Option<&Runner> {
        self.by_address.get(address)
    }

    pub(crate) fn get_mut(&mut self, address: &str) -> Option<&mut Runner> {
        self.by_address.get_mut(address)
    }

    /// The sender of `beat`, unless that is of another boot.
    pub(crate) fn of(&self, beat: &Beat) -> Option<&Runner> {
        self.get(&beat.address).filter(|runner| runner.boot == beat.boot)
    }

    pub(crate) fn has_host(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|count| *count > 0)
    }

    /// No runner has the address.
    pub(crate) fn add(&mut self, beat: &Beat, place: Place, now: Instant) {
        *self.hosts.entry(place.host.clone()).or_default() += 1;
        let (address, boot, (machine, load, attempts)) =
            (beat.address.clone(), beat.boot, Default::default());
        let runner =
            Runner { address, place, boot, sequence: 0, heard: now, machine, load, attempts };
        self.by_address.insert(beat.address.clone(), runner);
    }

    pub(crate) fn remove(&mut self, address: &str) -> Option<Runner> {
        let runner = self.by_address.remove(address)?;
        self.hosts.entry(runner.place.host.clone()).and_modify(|count| *count -= 1);
        Some(runner)
    }

    pub(crate) fn excuse(&mut self, now: Instant) {
        self.by_address.values_mut().for_each(|runner| runner.heard = now);
    }

    pub(crate) fn complain(&mut self, address: String, now: Instant) {
        self.complaints.entry(address).or_default().push_back(now);
    }

    /// Forgets old complaints. If over half of the runners have enough, the fault is not theirs.
    pub(crate) fn review(&mut self, window: Duration, now: Instant) {
        self.complaints.retain(|_, times| {
            times.retain(|time| now - *time < window);
            !times.is_empty()
        });
        let listed = self.complaints.iter().filter(|(address, times)| {
            times.len() >= GRAYLIST_COMPLAINTS && self.by_address.contains_key(*address)
        });
        self.graylist = listed.map(|(address, _)| address.clone()).collect();
        if 2 * self.graylist.len() > self.len() {
            self.graylist.clear();
        }
    }

    pub(crate) fn is_graylisted(&self, runner: &Runner) -> bool {
        self.graylist.contains(&runner.address)
    }

    pub(crate) fn views(&self) -> Vec<RunnerView> {
        let view = |runner: &Runner| RunnerView {
            address: runner.address.clone(),
            place: Some(runner.place.clone()),
            machine: Some(runner.machine.clone()),
            load: Some(runner.load),
            graylisted: self.is_graylisted(runner),
        };
        self.iter().map(view).collect()
    }
}
