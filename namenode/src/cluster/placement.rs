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
use crate::stored::Block;

/// A node whose copy failed comes last for this many retries.
const SHUNNED_PAUSES: u32 = 4;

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
        self.check_writable(state)?;
        let (wanted, least) =
            (replication as usize, self.policy.replication_min.min(replication) as usize);
        let mut chosen = Vec::new();
        for (count, avoid) in [(wanted, avoid), (least, &[])] {
            while chosen.len() < count {
                let held = self.rows(&chosen);
                let suitability = |id: NodeId| {
                    let suits = !avoid.contains(&id.0)
                        && self.may_take(id, &chosen, self.policy.block_size, now);
                    suits.then(|| rank(&self.nodes[&id], &held, writer))
                };
                let Some(next) = self.pick(&held, writer, suitability, |_| true, random) else {
                    break;
                };
                chosen.push(next);
            }
        }
        if chosen.len() < wanted && self.is_warming_up(now) {
            fail!(Unavailable, "the NameNode has just started, and waits for DataNodes to report");
        }
        if chosen.len() >= least {
            return Ok(chosen);
        }
        let live = self.nodes.keys().filter(|id| self.is_usable(**id, now)).count();
        if live >= least {
            let roomy = chosen.len();
            fail!(NoSpace, "No space left: {roomy} of {live} live DataNodes have room for a block");
        }
        fail!(Unavailable, "{live} DataNodes are live and in service, and a write needs {least}")
    }

    /// Where another replica of a block should go. A busy node is chosen only if it spreads the block
    /// further than any other would, since that is worth waiting for. While the block is short of
    /// replicas, a node whose copies fail comes last.
    pub(super) fn place_copy(
        &self,
        holders: &[NodeId],
        block: &Block,
        is_short: bool,
        now: Instant,
        random: &mut impl Rng,
    ) -> Option<NodeId> {
        let (held, nowhere) = (self.rows(holders), Whereabouts::default());
        let shortfall = |more: Option<NodeId>| {
            self.shortfall(holders.iter().copied().chain(more), block.replication)
        };
        let suitability = |id: NodeId| {
            let key = || {
                (
                    is_short
                        && self.nodes[&id]
                            .failed_copy
                            .is_some_and(|at| now < at + SHUNNED_PAUSES * self.policy.stale_after),
                    shortfall(Some(id)),
                    self.copies.is_busy(id),
                    rank(&self.nodes[&id], &held, &nowhere),
                )
            };
            self.may_take(id, holders, block.length, now).then(key)
        };
        let before = shortfall(None);
        let will_do = |(failed, after, ..): &(bool, usize, _, _)| {
            !failed && (*after < before.max(1) || holders.is_empty())
        };
        self.pick(&held, &nowhere, suitability, will_do, random)
    }

    /// In how many respects `nodes` are less spread than the cluster allows: two replicas should be
    /// in two racks, and three in two data centres.
    pub(super) fn shortfall(&self, nodes: impl Iterator<Item = NodeId>, replication: u32) -> usize {
        let has = spread(nodes.map(|id| &self.nodes[&id].location));
        (0..2)
            .filter(|level| replication > 1 + *level as u32 && self.spread[*level] && !has[*level])
            .count()
    }

    fn may_take(&self, id: NodeId, holders: &[NodeId], bytes: u64, now: Instant) -> bool {
        self.is_usable(id, now)
            && !holders.contains(&id)
            && self.nodes[&id].space().available >= bytes
    }

    /// One of the most suitable nodes, where less is better. It looks at every node only if no drawn
    /// one will do.
    fn pick<K: Ord + Copy>(
        &self,
        held: &[&DataNode],
        writer: &Whereabouts,
        suitability: impl Fn(NodeId) -> Option<K>,
        will_do: impl Fn(&K) -> bool,
        random: &mut impl Rng,
    ) -> Option<NodeId> {
        let judge = |nodes: &[NodeId]| -> Vec<(K, NodeId)> {
            nodes.iter().filter_map(|id| Some((suitability(*id)?, *id))).collect()
        };
        let racks = held.iter().take(2).map(|node| &node.location).chain([&writer.location]);
        let drawn = self.sites.draw(&writer.host, racks, random);
        let mut judged = judge(&drawn);
        if drawn.len() < self.sites.all().len() && !judged.iter().any(|(key, _)| will_do(key)) {
            judged = judge(self.sites.all());
        }
        let best = judged.iter().map(|(key, _)| *key).min()?;
        judged.retain(|(key, _)| *key == best);
        judged.choose_weighted(random, |(_, id)| self.nodes[id].weight()).ok().map(|(_, id)| *id)
    }

    fn rows(&self, nodes: &[NodeId]) -> Vec<&DataNode> {
        nodes.iter().map(|id| &self.nodes[id]).collect()
    }
}

/// Whether the places lie in several racks, and whether in several data centres.
pub(super) fn spread<'a>(mut places: impl Iterator<Item = &'a Location>) -> [bool; 2] {
    let Some(first) = places.next() else { return [false; 2] };
    places.fold([false; 2], |[racks, centres], other| {
        [racks || other != first, centres || other.data_centre() != first.data_centre()]
    })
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
