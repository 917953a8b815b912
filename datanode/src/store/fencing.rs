//! Fencing: the DataNode's half of lease recovery.
//!
//! A client is writing block 7 to nodes A, B and C, and stops renewing its lease. The leader must
//! seal the block so that the file can be closed, but only the nodes know how much was written. The
//! client may also be frozen rather than dead, and wake up at any moment. If it could then append
//! and get an acknowledgement, it would believe in bytes that lie beyond the sealed length.
//!
//! So the leader raises the block's generation in the edit log, say from 1 to 2, and orders each
//! node to *fence* block 7 at generation 2. Holding the block's lock, the node does this:
//!
//! 1. It records the fence here. From then on, a grant of generation 1 can neither create nor
//!    resume a replica of the block. That stops a client which froze before it had connected.
//! 2. It takes the replica's writer away from the pipeline, and closes it, which syncs it. That
//!    stops a client which is connected: its next packet finds no writer, and fails.
//! 3. It answers in its next heartbeat, with the replica's synced length, its visible length, and
//!    whether it is interrupted. A node without a replica says so.
//!
//! The leader chooses the sealed length from the answers. For example:
//!
//! | Node | Synced | Interrupted | Why |
//! | --- | --- | --- | --- |
//! | A | 5,000 | no | It had one more packet, which was never acknowledged |
//! | B | 4,000 | no | |
//! | C | 1,000 | yes | It lost power, and with that what it had not synced |
//!
//! A packet is acknowledged only once every node has it, so B's 4,000 bytes include all that were
//! acknowledged, and the block is sealed there. C's answer proves nothing, since C may have lost
//! acknowledged bytes.
//!
//! Unlike in HDFS, no replica is truncated or given a new generation stamp, so there is no second
//! round. Byte `n` of a block has one value for ever. A's extra bytes are never referred to, and
//! C's replica is just too short, and is replaced.
//!
//! # Invariants
//!
//! - Once a node has answered a fence, it acknowledges no more bytes from the fenced writer, for as
//!   long as it remembers the fence.
//! - The length in an answer is durable.
//! - A fence can be repeated, and the leader repeats it until it has an answer.
//!
//! Fences are kept only in memory, and only [`FENCES_MAX`] of them. A client that wakes up after
//! its fence was forgotten cannot reopen a replica by creating it, but may start one on a node that
//! had none. Its commit is then refused by the NameNode, since its lease has ended.

use std::collections::BTreeMap;

use keelfs_proto::{BlockId, Generation};

/// Beyond this many, the fences of the oldest blocks are forgotten.
const FENCES_MAX: usize = 65_536;

/// For each fenced block, the lowest generation that may still write to it.
#[derive(Default)]
pub(super) struct Fences(BTreeMap<BlockId, Generation>);

impl Fences {
    pub(super) fn insert(&mut self, block: BlockId, generation: Generation) {
        if self.0.len() == FENCES_MAX {
            self.0.pop_first();
        }
        self.0.insert(block, generation);
    }

    /// Whether a writer whose grant has this generation may start or resume a replica of `block`.
    pub(super) fn allows(&self, block: BlockId, generation: Generation) -> bool {
        self.0.get(&block).is_none_or(|lowest| generation >= *lowest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_stops_earlier_generations_until_many_later_blocks_are_fenced() {
        let mut fences = Fences::default();
        fences.insert(BlockId(1), Generation(2));
        let allows = |fences: &Fences, block, at| fences.allows(BlockId(block), Generation(at));
        assert!(!allows(&fences, 1, 1) && allows(&fences, 1, 2) && allows(&fences, 2, 1));
        (0..FENCES_MAX as u64).for_each(|later| fences.insert(BlockId(2 + later), Generation(2)));
        assert!(allows(&fences, 1, 1) && !allows(&fences, 2, 1));
    }
}
