//! Which nodes hold each block, and which blocks each node holds.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Instant;

use keelfs_proto::wire::{Replica, ReplicaState};
use keelfs_proto::{BlockId, NodeId};
use rand::Rng;
use roaring::RoaringTreemap;

use super::locations::ReplicaLocations;

/// Where each block's replicas are. A pair of block and node is in at most one of `good` and
/// `unsound`.
#[derive(Default)]
pub(crate) struct ReplicaMap {
    /// Whole replicas of sealed blocks. Nearly all replicas are here, so they are stored compactly.
    good: ReplicaLocations,
    good_by_node: HashMap<NodeId, RoaringTreemap>,
    /// Replicas that are short or damaged, or whose block is not sealed, as they were reported.
    unsound: BTreeMap<(BlockId, NodeId), Replica>,
    /// Replicas that a seal named and their node has not reported yet, each with the deadline for
    /// that report. Readers are sent to them and repair counts them, but they never justify
    /// deleting another replica.
    expected: BTreeMap<(BlockId, NodeId), Instant>,
    /// The blocks that have gained or lost a believed replica since `take_changed`.
    changed: RoaringTreemap,
}

pub(super) fn pairs_of(block: BlockId) -> RangeInclusive<(BlockId, NodeId)> {
    (block, NodeId(0))..=(block, NodeId(u32::MAX))
}

impl From<ReplicaLocations> for ReplicaMap {
    fn from(good: ReplicaLocations) -> ReplicaMap {
        // Appending in runs is several times as fast as inserting one by one.
        let mut runs = Vec::<(RoaringTreemap, Vec<u64>)>::new();
        for (block, NodeId(node)) in good.iter() {
            runs.resize_with(runs.len().max(node as usize + 1), Default::default);
            let (blocks, run) = &mut runs[node as usize];
            run.push(block.0);
            if run.len() == 1024 {
                append(blocks, run);
            }
        }
        runs.iter_mut().for_each(|(blocks, run)| append(blocks, run));
        let good_by_node =
            (0..).map(NodeId).zip(runs.into_iter().map(|(blocks, _)| blocks)).collect();
        ReplicaMap { good, good_by_node, ..ReplicaMap::default() }
    }
}

fn append(blocks: &mut RoaringTreemap, run: &mut Vec<u64>) {
    blocks.append(run.drain(..)).expect("holders are in order of block");
}

impl ReplicaMap {
    /// The locations to save with a checkpoint. They include the expected replicas, since a start
    /// from the checkpoint does not replay the seals that named them.
    pub(super) fn locations(&self) -> ReplicaLocations {
        let mut holders = self.good.clone();
        self.expected.keys().for_each(|(block, node)| _ = holders.insert(*block, *node));
        holders
    }

    pub(super) fn take_changed(&mut self) -> RoaringTreemap {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn good(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        self.good.of(block)
    }

    /// Up to `most` of a node's good replicas, in order of block from a random starting point.
    pub(super) fn draw(&self, node: NodeId, most: usize, random: &mut impl Rng) -> Vec<BlockId> {
        let Some(all) = self.good_by_node.get(&node).filter(|all| !all.is_empty()) else {
            return Vec::new();
        };
        let first = all.select(random.random_range(0..all.len())).expect("it has that many");
        let mut later = all.iter();
        later.advance_to(first);
        later.chain(all.iter().take_while(|block| *block < first)).take(most).map(BlockId).collect()
    }

    /// The nodes that have a good or an expected replica of the block.
    pub(super) fn believed(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        self.good(block).chain(self.expected.range(pairs_of(block)).map(|((_, node), _)| *node))
    }

    pub(super) fn unsound(&self, block: BlockId) -> impl Iterator<Item = (NodeId, Replica)> {
        self.unsound.range(pairs_of(block)).map(|((_, node), replica)| (*node, *replica))
    }

    /// How many blocks have a damaged replica.
    pub(super) fn corrupt_blocks(&self) -> u64 {
        let corrupt =
            self.unsound.values().filter(|replica| replica.state() == ReplicaState::Corrupt);
        RoaringTreemap::from_iter(corrupt.map(|replica| replica.block)).len()
    }

    pub(super) fn good_count(&self, node: NodeId) -> u64 {
        self.good_by_node.get(&node).map_or(0, RoaringTreemap::len)
    }

    pub(super) fn blocks_on(&self, node: NodeId) -> RoaringTreemap {
        let mut blocks = self.good_by_node.get(&node).cloned().unwrap_or_default();
        blocks.extend(self.unsound.keys().filter(|(_, on)| *on == node).map(|(block, _)| block.0));
        blocks.extend(self.expected.keys().filter(|(_, on)| *on == node).map(|(block, _)| block.0));
        blocks
    }

    /// Records a good replica. Returns whether it was not already known as good.
    pub(super) fn add_good(&mut self, block: BlockId, node: NodeId) -> bool {
        self.unsound.remove(&(block, node));
        self.expected.remove(&(block, node));
        let is_new = self.good.insert(block, node);
        if is_new {
            self.good_by_node.entry(node).or_default().insert(block.0);
            self.changed.insert(block.0);
        }
        is_new
    }

    pub(super) fn add_unsound(&mut self, node: NodeId, replica: Replica) {
        self.remove_good(BlockId(replica.block), node);
        if replica.state() == ReplicaState::Corrupt {
            self.expected.remove(&(BlockId(replica.block), node));
        }
        self.unsound.insert((BlockId(replica.block), node), replica);
    }

    pub(super) fn expect(&mut self, block: BlockId, node: NodeId, until: Instant) {
        if self.good(block).all(|holder| holder != node) {
            self.expected.insert((block, node), until);
            self.changed.insert(block.0);
        }
    }

    /// Gives up on the expected replicas that are overdue, and returns their blocks.
    pub(super) fn expire(&mut self, is_overdue: impl Fn(NodeId, Instant) -> bool) -> Vec<BlockId> {
        let mut lost = Vec::new();
        self.expected.retain(|(block, node), until| {
            let is_lost = is_overdue(*node, *until);
            lost.extend(is_lost.then_some(*block));
            !is_lost
        });
        self.changed.extend(lost.iter().map(|block| block.0));
        lost
    }

    pub(super) fn remove(&mut self, block: BlockId, node: NodeId) {
        self.unsound.remove(&(block, node));
        self.expected.remove(&(block, node));
        self.remove_good(block, node);
    }

    /// Forgets every replica of `block`, and returns the nodes that had one.
    pub(super) fn remove_block(&mut self, block: BlockId) -> Vec<NodeId> {
        let nodes: Vec<_> =
            self.believed(block).chain(self.unsound(block).map(|(node, _)| node)).collect();
        nodes.iter().for_each(|node| self.remove(block, *node));
        self.changed.remove(block.0);
        nodes
    }

    pub(super) fn remove_some(&mut self, node: NodeId, most: usize) {
        if self.good_count(node) > 0 {
            self.blocks_on(node)
                .iter()
                .take(most)
                .for_each(|block| self.remove(BlockId(block), node));
        }
    }

    pub(super) fn retain_nodes(&mut self, keep: impl Fn(NodeId) -> bool) {
        let others: Vec<_> = self.good_by_node.keys().copied().filter(|id| !keep(*id)).collect();
        others.into_iter().for_each(|node| self.remove_some(node, usize::MAX));
    }

    fn remove_good(&mut self, block: BlockId, node: NodeId) {
        self.changed.insert(block.0);
        if self.good_by_node.get_mut(&node).is_some_and(|blocks| blocks.remove(block.0)) {
            self.good.remove(block, node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_was_not_yet_reported_is_known_after_a_restart() {
        let mut replicas = ReplicaMap::default();
        replicas.add_good(BlockId(7), NodeId(1));
        replicas.expect(BlockId(7), NodeId(2), Instant::now());
        let restarted = ReplicaMap::from(replicas.locations());
        assert!(restarted.believed(BlockId(7)).eq([NodeId(1), NodeId(2)]));
    }
}
