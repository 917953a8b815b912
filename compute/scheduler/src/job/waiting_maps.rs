//! The maps that wait to run, by where their input lies.

use std::collections::{BTreeSet, HashMap};

use keelfs_job_protocol::wire::NodeLocation;

use crate::step_count::count_step;

/// How many of a host's maps are compared in choosing one.
const CHOICES_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct WaitingMaps {
    all: BTreeSet<u32>,
    by_host: HashMap<String, BTreeSet<u32>>,
    by_rack: HashMap<String, BTreeSet<u32>>,
}

impl WaitingMaps {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn add(&mut self, map: u32, places: &[NodeLocation]) {
        self.all.insert(map);
        for NodeLocation { host, rack } in places {
            self.by_host.entry(host.clone()).or_default().insert(map);
            self.by_rack.entry(rack.clone()).or_default().insert(map);
        }
    }

    pub(crate) fn remove(&mut self, map: u32, places: &[NodeLocation]) {
        self.all.remove(&map);
        for NodeLocation { host, rack } in places {
            self.by_host.get_mut(host).map(|maps| maps.remove(&map));
            self.by_rack.get_mut(rack).map(|maps| maps.remove(&map));
        }
    }

    /// A waiting map with input on `host`. The map whose other hosts have the longest backlogs is
    /// preferred, so that all hosts run out of local work at about the same time.
    pub(crate) fn on_host<'a>(
        &self,
        host: &str,
        places: impl Fn(u32) -> &'a [NodeLocation],
    ) -> Option<u32> {
        let backlog_elsewhere = |map: &u32| {
            count_step();
            let others = places(*map).iter().filter(|place| place.host != host);
            std::cmp::Reverse(
                others.map(|place| self.by_host[&place.host].len()).min().unwrap_or(usize::MAX),
            )
        };
        self.by_host.get(host)?.iter().take(CHOICES_MAX).copied().min_by_key(backlog_elsewhere)
    }

    pub(crate) fn in_rack(&self, rack: &str) -> Option<u32> {
        self.by_rack.get(rack)?.first().copied()
    }

    pub(crate) fn first(&self) -> Option<u32> {
        self.all.first().copied()
    }
}
