//! Putting the ranges that are to move into rewrites of about one block each.

use std::collections::BTreeMap;
use std::ops::Range;

use keelfs_proto::checksum::chunk_end;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::wire::{self, Piece, Rewrite};
use keelfs_proto::{BlockId, InodeId};

use super::references::Reference;

/// The most references in one rewrite, which keeps its message within the size limit. A range with
/// more references than this is not moved.
pub(super) const REWRITE_REFERENCES_MAX: usize = 1 << 17;

/// A segment that is to move out of its block.
pub(super) struct LiveSegment {
    pub(super) block: BlockId,
    pub(super) range: Range<u64>,
    pub(super) replication: u32,
    pub(super) references: Vec<Reference>,
}

pub(super) fn add_piece<'a>(
    rewrite: &mut Rewrite,
    block: BlockId,
    range: Range<u64>,
    continues: bool,
    references: impl ExactSizeIterator<Item = &'a Reference>,
) {
    let (block_offset, length) = (range.start, range.end - range.start);
    let count = references.len() as u32;
    rewrite.pieces.push(Piece {
        block: block.0,
        block_offset,
        length,
        continues,
        references: count,
    });
    rewrite.references.extend(references.map(wire::Reference::from));
}

/// The bytes that a rewrite's new block takes, at most.
pub(super) fn padded_bytes(rewrite: &Rewrite) -> u64 {
    rewrite.pieces.iter().map(|piece| chunk_end(piece.length)).sum()
}

/// Packs live segments into rewrites of up to one block each. The segments are sorted by file and
/// offset, so bytes that adjoin in a file also adjoin in the new block.
pub(super) fn pack(mut live_segments: Vec<LiveSegment>, block_size: u64) -> Vec<Rewrite> {
    live_segments.retain(|live_segment| live_segment.references.len() <= REWRITE_REFERENCES_MAX);
    live_segments.sort_by_key(LiveSegment::place);
    let mut full = Vec::new();
    // By replication: the rewrite so far, its bytes, and where in which file its last piece ends.
    let mut filling = BTreeMap::<u32, (Rewrite, u64, (InodeId, u64))>::new();
    for live_segment in live_segments {
        let (rewrite, bytes, last_end) = filling.entry(live_segment.replication).or_default();
        let (length, (inode, offset)) =
            (live_segment.range.end - live_segment.range.start, live_segment.place());
        let is_full = *bytes + chunk_end(length) > block_size
            || rewrite.pieces.len() == PAGE_ITEMS_MAX
            || rewrite.references.len() + live_segment.references.len() > REWRITE_REFERENCES_MAX;
        if is_full && !rewrite.pieces.is_empty() {
            full.push(std::mem::take(rewrite));
            *bytes = 0;
        }
        let continues = std::mem::replace(last_end, (inode, offset + length)) == (inode, offset);
        (rewrite.replication, *bytes) = (live_segment.replication, *bytes + chunk_end(length));
        add_piece(
            rewrite,
            live_segment.block,
            live_segment.range,
            continues,
            live_segment.references.iter(),
        );
    }
    full.into_iter().chain(filling.into_values().map(|(rewrite, ..)| rewrite)).collect()
}

impl LiveSegment {
    /// The inode of the segment's first reference, and that reference's offset in the file.
    fn place(&self) -> (InodeId, u64) {
        (self.references[0].inode, self.references[0].offset)
    }
}
