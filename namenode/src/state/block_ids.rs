//! Block ids that are not used twice, even by NameNodes that were restored from an old backup.
//!
//! Each leader starts its ids at a number derived from its clock, and the skipped range is noted. So
//! the blocks that a backup lacks fall into such a range, and are not taken for deleted ones.

use keelfs_proto::BlockId;

use super::{Effect, State};

/// The start of 2026, in milliseconds.
const EPOCH_MS: i64 = 1_767_225_600_000;
/// Ids stay behind the clock unless a cluster makes more than 16,000 blocks a second.
const IDS_PER_MS: u64 = 16;

impl State {
    pub(super) fn skip_blocks(&mut self, time: i64) {
        let last = (time / 1_000_000 - EPOCH_MS).max(0) as u64 * IDS_PER_MS;
        let previous = self.meta.last_block;
        if last > previous {
            // A leader that made no block leaves no range of its own.
            let first = self.skipped_blocks.get(BlockId(previous)).unwrap_or(previous + 1);
            self.skipped_blocks.remove(BlockId(previous));
            self.skipped_blocks.insert(BlockId(last), &first);
            self.meta.last_block = last;
        }
    }

    pub(super) fn disown_blocks(&mut self, last: u64) {
        self.skipped_blocks = Default::default();
        self.meta.last_block = self.meta.last_block.max(last);
        self.effects.push(Effect::Disowned);
    }

    /// Whether this log has ever given out the id.
    pub(crate) fn was_issued(&self, block: BlockId) -> bool {
        let next_range = self.skipped_blocks.keys_from(block).next();
        let first_skipped = next_range.and_then(|last| self.skipped_blocks.get(last));
        block.0 <= self.meta.last_block && first_skipped.is_none_or(|first| block.0 < first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_outside_the_skipped_ranges_were_issued() {
        let mut state = State::default();
        let skip = |state: &mut State, ms| state.skip_blocks((EPOCH_MS + ms) * 1_000_000);
        skip(&mut state, 1);
        state.meta.last_block += 2;
        [2, 3, -5].into_iter().for_each(|ms| skip(&mut state, ms));
        state.meta.last_block += 1;
        let issued: Vec<_> = (1..100).filter(|id| state.was_issued(BlockId(*id))).collect();
        assert_eq!((issued, state.skipped_blocks.len()), (vec![17, 18, 49], 2));
    }
}
