//! What one search for compaction work is told of the cluster.

use std::collections::HashSet;

use keelfs_proto::BlockId;

pub(crate) struct SearchScope {
    /// The size of the blocks that rewrites fill.
    pub(crate) block_size: u64,
    /// A file that has changed since this time counts as being written.
    pub(crate) busy_since: i64,
    /// Blocks that are being rewritten already.
    pub(crate) claimed: HashSet<BlockId>,
    /// The number of this search. If one search cannot examine every candidate, this number selects
    /// which group of candidates it examines.
    pub(crate) search: u64,
    /// Too few DataNodes have room for a block. Then only rewrites that free space are planned, one
    /// for each block and the cheapest first, so that each frees its block with little room.
    pub(crate) is_full: bool,
    /// The free bytes of all DataNodes.
    pub(crate) available: u64,
}
