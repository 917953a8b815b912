//! Dividing a rewrite into steps that fit in memory, and working out which extents move after each.

use std::collections::BTreeMap;
use std::ops::Range;

use keelfs_client_core::{Extent, ExtentMove, ExtentOwner, PieceReference, Rewrite};
use keelfs_proto::BlockId;
use keelfs_proto::checksum::chunk_start;
use keelfs_proto::limits::{REWRITE_STEP_BYTES, REWRITE_STEP_EXTENTS};

/// The part of a piece that one step copies.
pub(super) struct StepPart<'a> {
    pub(super) block: BlockId,
    /// The offsets in the old block.
    pub(super) range: Range<u64>,
    /// The part goes right after the step's last part, without padding.
    pub(super) continues: bool,
    /// The references of the whole piece.
    references: &'a [PieceReference],
}

/// Pieces of blocks that are not `readable` are passed over.
pub(super) fn steps(
    rewrite: &Rewrite,
    readable: impl Fn(BlockId) -> bool,
) -> Vec<Vec<StepPart<'_>>> {
    let (mut steps, mut room) = (Vec::<Vec<StepPart>>::new(), 0);
    let (mut later_references, mut last_was_copied) = (&rewrite.references[..], false);
    for piece in &rewrite.pieces {
        let count = later_references.len().min(piece.references as usize);
        let references;
        (references, later_references) = later_references.split_at(count);
        let continues = piece.continues && last_was_copied;
        last_was_copied = readable(piece.block);
        if !continues {
            // A full step then ends on a chunk, so the next continues the same extent.
            room = chunk_start(room);
        }
        let mut rest = piece.block_offset..piece.block_offset + piece.length;
        while last_was_copied && !rest.is_empty() {
            if room == 0 || steps.last().is_some_and(|step| step.len() == REWRITE_STEP_EXTENTS) {
                steps.push(Vec::new());
                room = REWRITE_STEP_BYTES;
            }
            let range = rest.start..rest.end.min(rest.start + room);
            (room, rest.start) = (room - (range.end - range.start), range.end);
            let step = steps.last_mut().expect("one was pushed");
            let continues = continues && !step.is_empty();
            step.push(StepPart { block: piece.block, range, continues, references });
        }
    }
    steps
}

/// The moves of each file. `stored` says where the step's bytes are now, by their offsets in the
/// step.
pub(super) fn moves(
    step: &[StepPart],
    stored: &[Extent],
) -> BTreeMap<ExtentOwner, Vec<ExtentMove>> {
    let (mut moves, mut start) = (BTreeMap::<ExtentOwner, Vec<ExtentMove>>::new(), 0);
    for part in step {
        let in_step = start..start + (part.range.end - part.range.start);
        start = in_step.end;
        let first = stored.partition_point(|new| new.offset + new.length <= in_step.start);
        for new in stored[first..].iter().take_while(|new| new.offset < in_step.end) {
            // The bytes of the old block that went into this extent.
            let shared = overlap(&in_step, new.offset, new.length);
            let old_start = part.range.start + (shared.start - in_step.start);
            let old = old_start..old_start + (shared.end - shared.start);
            let new_start = new.block_offset + (shared.start - new.offset);
            for reference in part.references {
                let used = overlap(&old, reference.block_offset, reference.length);
                if !used.is_empty() {
                    let from = Extent {
                        offset: reference.offset + (used.start - reference.block_offset),
                        length: used.end - used.start,
                        block: part.block,
                        block_offset: used.start,
                    };
                    let block_offset = new_start + (used.start - old.start);
                    let one = ExtentMove { from, block: new.block, block_offset };
                    moves.entry(reference.owner).or_default().push(one);
                }
            }
        }
    }
    moves
}

fn overlap(range: &Range<u64>, start: u64, length: u64) -> Range<u64> {
    range.start.max(start)..range.end.min(start + length)
}

#[cfg(test)]
mod tests {
    use keelfs_client_core::RewritePiece;
    use keelfs_proto::InodeId;

    use super::*;

    #[test]
    fn a_long_piece_is_copied_once_and_each_of_its_references_follows_its_bytes() {
        let piece = |block, block_offset, length, references| RewritePiece {
            block: BlockId(block),
            block_offset,
            length,
            continues: false,
            references,
        };
        let file = |inode| ExtentOwner { inode: InodeId(inode), version: None };
        let reference = |inode, offset, length, block_offset| PieceReference {
            owner: file(inode),
            offset,
            length,
            block_offset,
        };
        let long = REWRITE_STEP_BYTES + 1000;
        let rewrite = Rewrite {
            pieces: vec![piece(5, 0, 9, 1), piece(7, 100, long, 2)],
            references: vec![
                reference(1, 0, 9, 0),
                reference(2, 0, long, 100),
                reference(3, 50, 20, 90 + REWRITE_STEP_BYTES),
            ],
            ..Rewrite::default()
        };
        let steps = steps(&rewrite, |block| block == BlockId(7));
        let ranges = Vec::from_iter(steps.iter().flatten().map(|part| part.range.clone()));
        assert_eq!(ranges, [100..100 + REWRITE_STEP_BYTES, 100 + REWRITE_STEP_BYTES..100 + long]);

        let stored = [
            Extent { offset: 0, length: 4, block: BlockId(8), block_offset: 512 },
            Extent { offset: 4, length: 996, block: BlockId(9), block_offset: 0 },
        ];
        let moves = moves(&steps[1], &stored);
        let describe = |one: &ExtentMove| {
            let from = one.from;
            (from.offset, from.length, one.block.0, one.block_offset)
        };
        assert_eq!(Vec::from_iter(moves.keys().copied()), [2, 3].map(file));
        assert_eq!(
            Vec::from_iter(moves[&file(3)].iter().map(describe)),
            [(60, 4, 8, 512), (64, 6, 9, 0)]
        );
    }
}
