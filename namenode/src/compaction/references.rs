//! Finding who refers to which bytes of a block.
//!
//! The state maps files to blocks and has no index the other way, so this takes a scan of every
//! extent. The planner first says which ranges it cares about, to keep the result small.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;

use keelfs_meta::State;
use keelfs_proto::checksum::chunk_end;
use keelfs_proto::{BlockId, InodeId, wire};

/// The most references that one search collects, which bounds its memory. A block whose references
/// would exceed it is left out of the search.
const REFERENCES_MAX: usize = 2 << 20;

/// One extent, as seen from its block.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub(super) inode: InodeId,
    /// The old version that has the extent, if the live file does not.
    pub(super) version: Option<NonZeroU64>,
    pub(super) offset: u64,
    pub(super) length: u32,
    pub(super) block_offset: u32,
    /// The replication that the file and its snapshots need.
    pub(super) replication: u32,
    /// A rewrite in the current plan already moves this reference.
    pub(super) is_planned: bool,
}

/// The ranges of blocks whose references are to be found.
#[derive(Default)]
pub(super) struct Wanted(HashMap<BlockId, Vec<Range<u64>>>);

/// By block: every reference that overlaps a wanted range, in order of its start in the block.
pub(super) struct References(HashMap<BlockId, Vec<Reference>>);

impl Wanted {
    pub(super) fn add(&mut self, block: BlockId, range: Range<u64>) {
        self.0.entry(block).or_default().push(range);
    }

    pub(super) fn gather(mut self, state: &State) -> References {
        let mut found = HashMap::<BlockId, Vec<Reference>>::new();
        if self.0.is_empty() {
            return References(found);
        }
        self.0.values_mut().for_each(merge);
        let mut count = 0;
        for file in state.extent_owners() {
            for extent in state.extents_of(&file) {
                let Some(ranges) = self.0.get(&BlockId(extent.block)) else { continue };
                let next = ranges.partition_point(|range| range.end <= extent.block_offset);
                let end = extent.block_offset + extent.length;
                if ranges.get(next).is_none_or(|range| range.start >= end) {
                    continue;
                }
                found.entry(BlockId(extent.block)).or_default().push(Reference {
                    inode: file.inode,
                    version: file.version.and_then(NonZeroU64::new),
                    offset: extent.offset,
                    // A block has at most 2 GiB.
                    length: extent.length as u32,
                    block_offset: extent.block_offset as u32,
                    replication: file.replication,
                    is_planned: false,
                });
                count += 1;
                if count > REFERENCES_MAX {
                    self.0.remove(&BlockId(extent.block));
                    count -=
                        found.remove(&BlockId(extent.block)).map_or(0, |dropped| dropped.len());
                }
            }
        }
        for references in found.values_mut() {
            references.sort_by_key(|one| (one.block_offset, std::cmp::Reverse(one.length)));
        }
        References(found)
    }
}

/// Sorts ranges, and joins those that overlap.
fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
}

impl References {
    /// The references to `block`. Empty if the block was left out of the search.
    pub(super) fn of(&mut self, block: BlockId) -> &mut [Reference] {
        self.0.get_mut(&block).map_or(&mut [], |references| references)
    }
}

impl Reference {
    pub(super) fn range(&self) -> Range<u64> {
        let start = u64::from(self.block_offset);
        start..start + u64::from(self.length)
    }
}

impl From<&Reference> for wire::Reference {
    fn from(reference: &Reference) -> wire::Reference {
        let Reference { inode, version, offset, length, block_offset, .. } = *reference;
        wire::Reference {
            inode: inode.0,
            version: version.map_or(0, NonZeroU64::get),
            offset,
            length: length.into(),
            block_offset: block_offset.into(),
        }
    }
}

/// A range of a block in which each byte is in use, and that no reference reaches out of. So it can
/// be copied once for all its references, and none of them is cut in two.
pub(super) struct Segment {
    pub(super) range: Range<u64>,
    /// The segment's positions among the references of the block.
    pub(super) members: Range<usize>,
    /// The highest replication of the files that share the segment.
    pub(super) replication: u32,
}

/// The segments of a block, in order.
pub(super) fn segments(references: &[Reference]) -> Vec<Segment> {
    let mut segments = Vec::<Segment>::new();
    for (index, reference) in references.iter().enumerate() {
        let (range, replication) = (reference.range(), reference.replication);
        match segments.last_mut().filter(|last| range.start < last.range.end) {
            Some(last) => {
                last.range.end = last.range.end.max(range.end);
                last.members.end = index + 1;
                last.replication = last.replication.max(replication);
            }
            None => segments.push(Segment { range, members: index..index + 1, replication }),
        }
    }
    segments
}

impl Segment {
    /// The bytes that the segment takes in a new block, where it may be padded to a whole chunk.
    pub(super) fn padded_bytes(&self) -> u64 {
        chunk_end(self.range.end - self.range.start)
    }
}
