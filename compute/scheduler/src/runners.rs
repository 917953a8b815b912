//! The live runners, and the graylist.
//!
//! A job that succeeds complains of each runner that it had to blacklist. A runner with enough
//! recent complaints is graylisted, and all jobs then avoid it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{
    AttemptId, Load, NodeLocation, RunnerHeartbeat, RunnerResources, RunnerView,
};

use crate::step_count::count_step;

/// How many jobs must complain of a runner within the window to graylist it.
const GRAYLIST_COMPLAINTS: usize = 3;

/// A runner as of its last heartbeat.
pub(crate) struct RunnerState {
    pub(crate) address: String,
    pub(crate) place: NodeLocation,
    pub(crate) boot: u64,
    pub(crate) sequence: u64,
    /// When the last heartbeat arrived.
    pub(crate) heard: Instant,
    pub(crate) machine: RunnerResources,
    pub(crate) load: Load,
    /// The attempts that were launched there, and are not known to have ended.
    pub(crate) attempts: BTreeSet<AttemptId>,
}

#[derive(Default)]
pub(crate) struct RunnerTable {
    by_address: BTreeMap<String, RunnerState>,
    /// How many runners each host has.
    hosts: HashMap<String, usize>,
    /// The times of the complaints about each address, oldest first. They outlast a runner's
    /// restart.
    complaints: BTreeMap<String, VecDeque<Instant>>,
    graylist: BTreeSet<String>,
}

impl RunnerTable {
    pub(crate) fn len(&self) -> usize {
        self.by_address.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &RunnerState> {
        self.by_address.values().inspect(|_| count_step())
    }

    pub(crate) fn get(&self, address: &str) -> Option<&RunnerState> {
        self.by_address.get(address)
    }

    pub(crate) fn get_mut(&mut self, address: &str) -> Option<&mut RunnerState> {
        self.by_address.get_mut(address)
    }

    /// The sender of `heartbeat`, unless it is unknown or has restarted.
    pub(crate) fn of(&self, heartbeat: &RunnerHeartbeat) -> Option<&RunnerState> {
        self.get(&heartbeat.address).filter(|runner| runner.boot == heartbeat.boot)
    }

    pub(crate) fn has_host(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|count| *count > 0)
    }

    /// Registers the sender of `heartbeat`. No runner may be registered under its address.
    pub(crate) fn add(&mut self, heartbeat: &RunnerHeartbeat, place: NodeLocation, now: Instant) {
        *self.hosts.entry(place.host.clone()).or_default() += 1;
        let (address, boot, (machine, load, attempts)) =
            (heartbeat.address.clone(), heartbeat.boot, Default::default());
        let runner =
            RunnerState { address, place, boot, sequence: 0, heard: now, machine, load, attempts };
        self.by_address.insert(heartbeat.address.clone(), runner);
    }

    pub(crate) fn remove(&mut self, address: &str) -> Option<RunnerState> {
        let runner = self.by_address.remove(address)?;
        self.hosts.entry(runner.place.host.clone()).and_modify(|count| *count -= 1);
        Some(runner)
    }

    /// Treats every runner as if it had just sent a heartbeat.
    pub(crate) fn reset_timeouts(&mut self, now: Instant) {
        self.by_address.values_mut().for_each(|runner| runner.heard = now);
    }

    pub(crate) fn complain(&mut self, address: String, now: Instant) {
        self.complaints.entry(address).or_default().push_back(now);
    }

    /// Forgets old complaints and rebuilds the graylist. If over half of the runners would be on
    /// it, the fault is unlikely to be theirs, and none is listed.
    pub(crate) fn update_graylist(&mut self, window: Duration, now: Instant) {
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

    pub(crate) fn is_graylisted(&self, runner: &RunnerState) -> bool {
        self.graylist.contains(&runner.address)
    }

    pub(crate) fn views(&self) -> Vec<RunnerView> {
        let view = |runner: &RunnerState| RunnerView {
            address: runner.address.clone(),
            place: Some(runner.place.clone()),
            machine: Some(runner.machine.clone()),
            load: Some(runner.load),
            graylisted: self.is_graylisted(runner),
        };
        self.iter().map(view).collect()
    }
}
