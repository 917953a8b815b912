//! The nodes by host, rack and data centre, so that placing a replica looks at a few of them
//! however large the cluster is.

use std::collections::{BTreeMap, HashMap};

use keelfs_proto::NodeId;
use keelfs_proto::topology::Location;
use rand::Rng;
use rand::seq::IndexedRandom;

/// How many nodes are drawn from each group. A smaller group is taken whole.
const DRAWN: usize = 8;

#[derive(Default)]
pub(super) struct TopologyIndex {
    all: Vec<NodeId>,
    hosts: HashMap<String, Vec<NodeId>>,
    racks: HashMap<Location, Vec<NodeId>>,
    centres: BTreeMap<String, Vec<NodeId>>,
}

impl TopologyIndex {
    pub(super) fn add(&mut self, id: NodeId, host: &str, rack: &Location) {
        self.groups(host, rack).into_iter().for_each(|group| group.push(id));
    }

    pub(super) fn remove(&mut self, id: NodeId, host: &str, rack: &Location) {
        self.groups(host, rack).into_iter().for_each(|group| group.retain(|other| *other != id));
    }

    pub(super) fn all(&self) -> &[NodeId] {
        &self.all
    }

    pub(super) fn on_host(&self, host: &str) -> &[NodeId] {
        self.hosts.get(&host.to_ascii_lowercase()).map_or(&[], |nodes| nodes)
    }

    /// Some nodes of `host`, of each of the `racks`, and of each data centre.
    pub(super) fn draw<'a>(
        &self,
        host: &str,
        racks: impl Iterator<Item = &'a Location>,
        random: &mut impl Rng,
    ) -> Vec<NodeId> {
        if self.all.len() <= 4 * DRAWN {
            return self.all.clone();
        }
        let groups = racks.filter_map(|rack| self.racks.get(rack)).chain(self.centres.values());
        let mut drawn = Vec::new();
        for group in groups.map(Vec::as_slice).chain([self.on_host(host), &self.all]) {
            drawn.extend(group.choose_multiple(random, DRAWN));
        }
        drawn.sort_unstable();
        drawn.dedup();
        drawn
    }

    fn groups(&mut self, host: &str, rack: &Location) -> [&mut Vec<NodeId>; 4] {
        [
            &mut self.all,
            self.hosts.entry(host.to_ascii_lowercase()).or_default(),
            self.racks.entry(rack.clone()).or_default(),
            self.centres.entry(rack.data_centre().into()).or_default(),
        ]
    }
}
