//! The blocks that need the leader's attention, and what each waits for.

use std::collections::BTreeMap;

use keelfs_proto::BlockId;
use roaring::RoaringTreemap;

/// The most blocks that one round of repair looks at, which takes a few milliseconds.
pub(super) const BLOCKS_PER_ROUND: usize = 1000;
/// The urgency of a block that has enough replicas, but in too few racks.
pub(super) const LEAST_URGENT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WaitReason {
    /// The block waits for its turn to be copied. The number is its urgency, which is mostly its
    /// count of good replicas. Lower numbers go first.
    Turn(usize),
    /// The block has excess replicas, which go once the others are confirmed.
    Trim,
    /// A node that is leaving has the block, and the replicas elsewhere are not confirmed.
    Confirmation,
    /// No live node has a replica to copy from.
    Source,
    /// No node can take another replica.
    Room,
    /// No node in another rack or data centre can take a replica.
    Rack,
    /// The last copy failed.
    Retry,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Blocks that may have changed and must be checked again. Until then, each keeps any place
    /// that it has in `waiting`.
    pub(super) unchecked: RoaringTreemap,
    /// The next block of the sweep that checks every block, while such a sweep is under way.
    pub(super) sweep: Option<BlockId>,
    /// The blocks that wait, by reason. No set is empty, and a block is in at most one set.
    waiting: BTreeMap<WaitReason, RoaringTreemap>,
}

impl Backlog {
    pub(super) fn set(&mut self, block: BlockId, wait: Option<WaitReason>) {
        self.waiting.retain(|_, blocks| !(blocks.remove(block.0) && blocks.is_empty()));
        if let Some(wait) = wait {
            self.waiting.entry(wait).or_default().insert(block.0);
        }
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = (WaitReason, &RoaringTreemap)> {
        self.waiting.iter().map(|(wait, blocks)| (*wait, blocks))
    }

    pub(super) fn has(&self, block: BlockId) -> bool {
        self.waiting.values().chain([&self.unchecked]).any(|blocks| blocks.contains(block.0))
    }

    /// The first block at or after `from` that waits for this reason, wrapping round to the start.
    pub(super) fn next(&self, wait: WaitReason, from: BlockId) -> Option<BlockId> {
        let blocks = self.waiting.get(&wait)?;
        let mut later = blocks.iter();
        later.advance_to(from.0);
        later.next().or(blocks.min()).map(BlockId)
    }

    /// Marks every block that waits for something other than its turn to be checked again.
    pub(super) fn retry(&mut self) {
        for (_, blocks) in self.waiting.range(WaitReason::Trim..) {
            self.unchecked |= blocks;
        }
    }
}
