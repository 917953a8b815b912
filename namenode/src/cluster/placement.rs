//! Where a block's replicas go, and which is nearest to a reader.
//!
//! The first replica goes on the writer's machine, the second in another rack, and the third in
//! another data centre or else beside the second. So a rack can be lost, and a write crosses between
//! racks once. Among equal nodes, more room and less load make one likelier.

use std::time::Instant;

use keelfs_proto::topology::Location;
use keelfs_proto::{NodeId, Result, fail};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Cluster, DataNode};
use crate::state::State;

/// Where a client runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Whereabouts {
    pub(crate) host: String,
    pub(crate) location: Location,
}

impl Whereabouts {
    /// 0 for the same machine, then the same rack, the same data centre, and elsewhere.
    pub(super) fn distance(&self, node: &DataNode) -> usize {
        match self.location.distance(&node.location) {
            _ if node.row.host.eq_ignore_ascii_case(&self.host) => 0,
            0 => 1,
            _ if self.location.data_centre() == node.location.data_centre() => 2,
            _ => 3,
        }
    }
}

impl Cluster {
    /// The pipeline of a new block. It is shorter than `replication` if there are too few nodes, and
    /// uses the nodes that the writer would `avoid` only if it must.
    pub(crate) fn allocate(
        &mut self,
        state: &State,
        (writer, avoid): (&Whereabouts, &[u32]),
        replication: u32,
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Vec<NodeId>> {
        let chosen = self.choose(state, (writer, avoid), replication, now, random)?;
        chosen.iter().for_each(|id| self.node_mut(*id).new_blocks += 1);
        Ok(chosen)
    }

    /// The same, without counting the block as given out.
    pub(crate) fn choose(
        &mut self,
        state: &State,
        (writer, avoid): (&Whereabouts, &[u32]),
        replication: u32,
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Vec<NodeId>> {
        self.check_log_is_whole(state)?;
        let (wanted, least) =
            (replication as usize, self.policy.replication_min.min(replication) as usize);
        let live: Vec<NodeId> =
            self.nodes.keys().copied().filter(|id| self.is_live(*id, now)).collect();
        let roomy =
            live.iter().filter(|id| self.nodes[id].space().available >= self.policy.block_size);
        let (welcome, avoided) = roomy.partition(|id| !avoid.contains(&id.0));
        let mut chosen = Vec::new();
        self.place(welcome, &mut chosen, wanted, writer, random);
        self.place(avoided, &mut chosen, least, writer, random);
        if chosen.len() < wanted && self.is_warming_up(now) {
            fail!(Unavailable, "the NameNode has just started, and waits for DataNodes to report");
        }
        match (chosen.len() < least, live.len()) {
            (true, live) if live >= least => {
                fail!(
                    NoSpace,
                    "No space left: {} of {live} live DataNodes have room for a block",
                    chosen.len()
                )
            }
            (true, live) => {
                fail!(Unavailable, "{live} DataNodes are live, and a write needs {least}")
            }
            _ => Ok(chosen),
        }
    }

    /// Adds `candidates` to the nodes that are `chosen`, until there are `count`.
    pub(super) fn place(
        &self,
        mut candidates: Vec<NodeId>,
        chosen: &mut Vec<NodeId>,
        count: usize,
        writer: &Whereabouts,
        random: &mut impl Rng,
    ) {
        while chosen.len() < count {
            let held: Vec<&DataNode> = chosen.iter().map(|id| &self.nodes[id]).collect();
            let rank = |id: &NodeId| rank(&self.nodes[id], &held, writer);
            let best = candidates.iter().map(rank).min();
            let equals: Vec<NodeId> =
                candidates.iter().copied().filter(|id| Some(rank(id)) == best).collect();
            let Ok(&next) = equals.choose_weighted(random, |id| self.nodes[id].weight()) else {
                return;
            };
            candidates.retain(|id| *id != next);
            chosen.push(next);
        }
    }

    /// The replica to give up: one whose rack, and then data centre, keeps the most others.
    pub(super) fn least_useful(&self, holders: &[NodeId]) -> Option<NodeId> {
        holders.iter().copied().max_by_key(|id| {
            let (node, all) =
                (&self.nodes[id], holders.iter().map(|other| &self.nodes[other].location));
            let in_rack = all.clone().filter(|other| **other == node.location).count();
            let in_centre =
                all.filter(|other| other.data_centre() == node.location.data_centre()).count();
            (in_rack, in_centre, std::cmp::Reverse(node.space().available))
        })
    }
}

/// How well a node suits the next replica. Less is better.
fn rank(node: &DataNode, held: &[&DataNode], writer: &Whereabouts) -> (usize, usize) {
    let in_rack = held.iter().filter(|other| other.location == node.location).count();
    let in_centre =
        held.iter().any(|other| other.location.data_centre() == node.location.data_centre());
    // Two nodes on one machine fail together.
    let on_host = held.iter().filter(|other| other.row.host == node.row.host).count();
    let class = match held {
        [] => writer.distance(node),
        [_] if in_rack == 0 => usize::from(!in_centre),
        [_] => 2,
        [first, second]
            if !in_centre && first.location.data_centre() == second.location.data_centre() =>
        {
            0
        }
        [first, second]
            if first.location != second.location && node.location == second.location =>
        {
            1
        }
        _ => 2 + in_rack,
    };
    (class, on_host)
}

impl DataNode {
    fn weight(&self) -> f64 {
        let load = self.last.as_ref().map_or(0, |beat| beat.load) + self.new_blocks;
        (self.space().available as f64 + 1.0) / f64::from(load + 1)
    }
}
