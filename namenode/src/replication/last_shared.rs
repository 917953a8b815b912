//! When a clone or a concat last came to share each block, as far as a fixed table can tell.

use keelfs_proto::BlockId;

/// Block ids are hashed into this many slots. A collision only delays a rewrite until the next
/// search.
const SLOTS: usize = 4096;

/// For each block, the number of the last edit in which a clone or a concat shared its bytes. After
/// a collision the number may be too high, which is safe.
pub(super) struct LastShared(Vec<u64>);

impl Default for LastShared {
    fn default() -> LastShared {
        LastShared(vec![0; SLOTS])
    }
}

impl LastShared {
    pub(super) fn is_after(&self, block: BlockId, edit: u64) -> bool {
        self.0[block.0 as usize % SLOTS] > edit
    }

    pub(super) fn note(&mut self, block: BlockId, edit: u64) {
        self.0[block.0 as usize % SLOTS] = edit;
    }
}
