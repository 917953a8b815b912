//! Block ids that are not used twice, even by NameNodes that were restored from an old backup.
//!
//! Each leader starts its ids at a number derived from its clock, and the skipped range is noted.
//! So the blocks that a backup lacks fall into such a range, and are not taken for deleted ones.

use keelfs_proto::BlockId;

use crate::effect::{CurrentEdit, Effect};
use crate::schema::Meta;
use crate::store::{Sections, table_group};

/// The start of 2026, in milliseconds.
const EPOCH_MS: i64 = 1_767_225_600_000;
/// How many ids each millisecond of the clock stands for. Ids stay behind the clock unless a
/// cluster makes more than 16,000 blocks a second.
const IDS_PER_MS: u64 = 16;

table_group! {
    /// Knows which ids this log has given out.
    pub struct BlockIds {
        last_id: u64,
    }
    tables {
        /// Ranges of block ids that were never given out: the last of each, and its first.
        21 skipped_blocks: BlockId => u64,
    }
}

impl BlockIds {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> BlockIds {
        BlockIds { last_id: header.last_block, ..BlockIds::from_sections(sections) }
    }

    pub fn last_id(&self) -> BlockId {
        BlockId(self.last_id)
    }

    pub(crate) fn next_id(&self) -> BlockId {
        BlockId(self.last_id + 1)
    }

    pub(crate) fn allocate(&mut self) -> BlockId {
        self.last_id += 1;
        self.last_id()
    }

    /// Moves the next id up to one that is derived from `time`.
    pub(crate) fn skip_blocks(&mut self, time: i64) {
        let last = (time / 1_000_000 - EPOCH_MS).max(0) as u64 * IDS_PER_MS;
        let previous = self.last_id;
        if last > previous {
            // If the last leader made no block, extend its skipped range instead of adding another.
            let first = self.skipped_blocks.get(BlockId(previous)).unwrap_or(previous + 1);
            self.skipped_blocks.remove(BlockId(previous));
            self.skipped_blocks.insert(BlockId(last), &first);
            self.last_id = last;
        }
    }

    /// Takes every id up to `last`, and every skipped one, as given out. The unknown blocks among
    /// them then count as deleted.
    pub(crate) fn claim_up_to(&mut self, last: BlockId, edit: &mut CurrentEdit) {
        self.skipped_blocks = Default::default();
        self.last_id = self.last_id.max(last.0);
        edit.effects.push(Effect::UnknownBlocksDiscarded);
    }

    /// Whether this log has ever given out the id.
    pub fn was_issued(&self, block: BlockId) -> bool {
        let next_range = self.skipped_blocks.keys_from(block).next();
        let first_skipped = next_range.and_then(|last| self.skipped_blocks.get(last));
        block.0 <= self.last_id && first_skipped.is_none_or(|first| block.0 < first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_outside_the_skipped_ranges_were_issued() {
        let mut ids = BlockIds::default();
        let skip = |ids: &mut BlockIds, ms| ids.skip_blocks((EPOCH_MS + ms) * 1_000_000);
        skip(&mut ids, 1);
        ids.last_id += 2;
        [2, 3, -5].into_iter().for_each(|ms| skip(&mut ids, ms));
        ids.last_id += 1;
        let issued: Vec<_> = (1..100).filter(|id| ids.was_issued(BlockId(*id))).collect();
        assert_eq!((issued, ids.skipped_blocks.len()), (vec![17, 18, 49], 2));
    }
}
