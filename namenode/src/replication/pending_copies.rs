//! The copies that the leader has decided on, and that no DataNode has reported yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use keelfs_proto::{BlockId, NodeId};

use super::replicas::pairs_of;

/// The most copies that one node is given at a time. That is enough to keep the node busy between
/// two heartbeats, and few enough that a more urgent block waits only seconds.
const COPIES_MAX: usize = 32;
const COPY_BYTES_MAX: u64 = 512 << 20;

/// The copies that have been decided on, and are not reported yet.
#[derive(Default)]
pub(super) struct PendingCopies {
    pub(super) by_node: BTreeMap<NodeId, BTreeMap<BlockId, PendingCopy>>,
    by_block: BTreeSet<(BlockId, NodeId)>,
    /// The block at which the next round of planning resumes, so that blocks which wait for one
    /// busy rack do not hold up the others.
    pub(super) cursor: BlockId,
}

pub(super) struct PendingCopy {
    pub(super) length: u64,
    pub(super) urgency: usize,
    pub(super) since: Instant,
    /// When the order is next sent.
    pub(super) due: Instant,
}

impl PendingCopies {
    pub(super) fn start(
        &mut self,
        block: BlockId,
        node: NodeId,
        length: u64,
        urgency: usize,
        now: Instant,
    ) {
        let copy = PendingCopy { length, urgency, since: now, due: now };
        self.by_node.entry(node).or_default().insert(block, copy);
        self.by_block.insert((block, node));
    }

    /// Ends the copy of `block` to `node`, and returns whether there was such a copy.
    pub(super) fn end(&mut self, block: BlockId, node: NodeId) -> bool {
        self.by_block.remove(&(block, node))
            && self.by_node.get_mut(&node).and_then(|copies| copies.remove(&block)).is_some()
    }

    /// Ends all the copies to a node, and returns their blocks.
    pub(super) fn end_all(&mut self, node: NodeId) -> impl Iterator<Item = u64> {
        let blocks = self.by_node.remove(&node).unwrap_or_default().into_keys();
        blocks.inspect(move |block| _ = self.by_block.remove(&(*block, node))).map(|block| block.0)
    }

    pub(super) fn targets(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        self.by_block.range(pairs_of(block)).map(|(_, node)| *node)
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = BlockId> {
        self.by_block.iter().map(|(block, _)| *block)
    }

    pub(super) fn is_busy(&self, node: NodeId) -> bool {
        self.by_node.get(&node).is_some_and(|copies| {
            copies.len() >= COPIES_MAX
                || copies.values().map(|copy| copy.length).sum::<u64>() >= COPY_BYTES_MAX
        })
    }
}
