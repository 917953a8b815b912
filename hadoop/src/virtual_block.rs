//! Virtual blocks: how a file of extents is shown to Hadoop's readers as a row of whole blocks.
//!
//! # The problem
//!
//! A Hadoop reader asks for a file's blocks, and assumes that they follow each other without gaps
//! and that each is read from its byte 0. A KeelFS file is a list of extents. A small file is a
//! slice of a block that it shares with others, a file that was edited through a mount has many
//! short extents and holes, and compaction may move any of them while the reader is at work.
//!
//! # How it works
//!
//! The file is cut at multiples of its block size, whatever its extents are, and each piece is a
//! *virtual block*. With a block size of 1024:
//!
//! ```text
//! virtual block  extents within it                     backing block  served by
//! 0..1024        block 1 from 0                        1              sendfile
//! 1024..2048     parts of blocks 2 and 3, and a hole   none           gathering
//! 2048..3072     a hole                                none           gathering, on any node
//! 3072..4096     block 4 from 100, in mid-chunk        none           gathering
//! 4096..4200     block 5 from 2048                     5              sendfile
//! ```
//!
//! A virtual block has a *backing block* if it lies wholly in one extent and starts on a chunk
//! boundary, so that the stored checksums fit. A DataNode with a replica of that block sends it as
//! it is. Any other DataNode *gathers* the range as a native reader would. So every DataNode can
//! serve every closed virtual block, and the listed nodes are only the cheapest. No node keeps a
//! table of virtual blocks: the reader's block token describes the range (see
//! [`crate::block_token`]).
//!
//! A block that is being written is one more virtual block, which starts where the real one does.
//! Readers ask a DataNode for its length, as they do in HDFS.
//!
//! # Invariants
//!
//! - A reader never mixes two versions of a file. A virtual block names the file's count of
//!   overwrites. Gathering fails once that count has changed, and the bytes of a backing block
//!   never change.
//! - A virtual block's id is a hash of the inode, the count of overwrites and the block's index.
//!   Appends and compaction change none of these, so a reader that fetches the locations again
//!   finds the ids that it knows.
//! - If the blocks start elsewhere, their ids differ. After an append to a file of 100 bytes, the
//!   open block starts at 100. Once that block is closed, the second virtual block starts at 1024.
//!   A reader that found the same ids again would keep the old offsets, and read the wrong bytes.
//!   So while an open block starts off a multiple of the block size, its offset is part of every
//!   id.
//!
//! # Why not a Hadoop block for each extent
//!
//! A file that was written at random would have thousands of tiny blocks, and a job would make a
//! task of each. Holes would still need blocks. Worse, compaction would change the list under a
//! reader, which treats a changed list as a replaced file and fails.

use std::cmp::Reverse;
use std::ops::Range;

use keelfs_client_core::{Extent, Layout, LocatedExtent};
use keelfs_proto::checksum::chunk_start;
use keelfs_proto::{BlockId, InodeId, NodeId};

use crate::schema::{BLOCK_POOL_ID, ExtendedBlock};

/// A range of one version of a file, which Hadoop's readers take for a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct VirtualBlock {
    pub(crate) inode: InodeId,
    /// The file's count of overwrites, which identifies the version.
    pub(crate) overwrites: u64,
    /// Where the range starts in the file.
    pub(crate) offset: u64,
    pub(crate) length: u64,
    /// The real block that holds the whole range, if one does and `origin` starts a chunk.
    pub(crate) backing_block: Option<BlockId>,
    /// Where the range starts in the backing block.
    pub(crate) origin: u64,
    /// The backing block is being written, so its replica knows the length better than `length`.
    pub(crate) is_open: bool,
}

/// A virtual block, and the nodes to read it from.
#[derive(Debug, PartialEq)]
pub(crate) struct LocatedVirtualBlock {
    pub(crate) virtual_block: VirtualBlock,
    /// The best node first. `None` for a hole, which every node serves equally well.
    pub(crate) nodes: Option<Vec<NodeId>>,
}

/// How one version of a file is cut into virtual blocks.
pub(crate) struct VirtualLayout {
    inode: InodeId,
    overwrites: u64,
    block_size: u64,
    /// Where the closed virtual blocks end, and where the open block starts if there is one.
    pub(crate) end: u64,
    /// `end`, if an open block starts there and it is not a multiple of the block size.
    unaligned_end: Option<u64>,
}

impl VirtualLayout {
    pub(crate) fn of(layout: &Layout) -> VirtualLayout {
        let status = &layout.status;
        let committed = layout.tail.as_ref().map_or(0, |tail| tail.extent.block_offset);
        let end = status.length.saturating_sub(committed);
        let block_size = status.block_size;
        let unaligned_end =
            (layout.tail.is_some() && !end.is_multiple_of(block_size)).then_some(end);
        VirtualLayout {
            inode: status.inode,
            overwrites: status.overwrites,
            block_size,
            end,
            unaligned_end,
        }
    }

    /// Widens `range` to the boundaries of the closed virtual blocks that it touches.
    pub(crate) fn cover(&self, range: Range<u64>) -> Range<u64> {
        if range.start >= self.end {
            return self.end..self.end;
        }
        let end = range.end.clamp(range.start + 1, self.end).next_multiple_of(self.block_size);
        range.start - range.start % self.block_size..end.min(self.end)
    }

    /// How many virtual blocks a result of [`VirtualLayout::cover`] has.
    pub(crate) fn count(&self, cover: &Range<u64>) -> u64 {
        (cover.end - cover.start).div_ceil(self.block_size)
    }

    /// Locates the first virtual blocks of `cover`, from one page of the file's extents.
    ///
    /// The result has the virtual blocks that end within the page, and always the first, so that a
    /// caller who fetches page after page makes progress. If the file was overwritten after this
    /// layout was taken, the page's blocks hold the new version, and are not used as backing
    /// blocks.
    pub(crate) fn locate(&self, cover: Range<u64>, page: &Layout) -> Vec<LocatedVirtualBlock> {
        let is_same_version = page.status.overwrites == self.overwrites;
        let ranges = cover
            .clone()
            .step_by(self.block_size as usize)
            .map(|at| at..cover.end.min(at + self.block_size));
        let known = ranges.take_while(|range| range.start == cover.start || range.end <= page.end);
        let locate = |range: Range<u64>| {
            let first = page.extents.partition_point(|located| span(located).end <= range.start);
            let later = &page.extents[first..];
            let inside = &later[..later.partition_point(|located| span(located).start < range.end)];
            let mut virtual_block = self.unbacked(range.clone());
            if let ([only], true) = (inside, is_same_version)
                && span(only).start <= range.start
                && span(only).end >= range.end
            {
                let origin = only.extent.block_offset + (range.start - span(only).start);
                if chunk_start(origin) == origin {
                    (virtual_block.backing_block, virtual_block.origin) =
                        (Some(only.extent.block), origin);
                }
            }
            LocatedVirtualBlock { virtual_block, nodes: rank_nodes(inside, &range) }
        };
        known.map(locate).collect()
    }

    /// The virtual block for the file's open block. Its length is what has been committed.
    pub(crate) fn locate_open_block(&self, tail: &LocatedExtent) -> LocatedVirtualBlock {
        let Extent { block, block_offset, .. } = tail.extent;
        let virtual_block = VirtualBlock {
            backing_block: Some(block),
            is_open: true,
            ..self.unbacked(self.end..self.end + block_offset)
        };
        LocatedVirtualBlock {
            virtual_block,
            nodes: Some([&tail.nodes[..], &tail.fallback_nodes].concat()),
        }
    }

    /// The block as Hadoop's messages name it. The module's invariants explain the id.
    ///
    /// The generation stamp holds the id of the backing block, or 0. `getReplicaVisibleLength` and
    /// `reportBadBlocks` need the real block, and may come without a token to name it.
    pub(crate) fn to_hadoop(&self, virtual_block: &VirtualBlock) -> ExtendedBlock {
        let index = virtual_block.offset.div_ceil(self.block_size);
        let digest = blake3::hash(
            [self.inode.0, self.overwrites, self.unaligned_end.unwrap_or(0), index]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        let bits =
            u64::from_le_bytes(*digest.as_bytes().first_chunk().expect("a hash has 32 bytes"));
        // Bit 62 keeps the id far above the real ids, which writers see. Bit 63 stays clear, since
        // clients take a negative id for an erasure-coded block.
        ExtendedBlock {
            pool_id: BLOCK_POOL_ID.into(),
            id: bits >> 2 | 1 << 62,
            generation_stamp: virtual_block.backing_block.map_or(0, |block| block.0),
            length: virtual_block.length,
        }
    }

    fn unbacked(&self, range: Range<u64>) -> VirtualBlock {
        let (offset, length) = (range.start, range.end - range.start);
        VirtualBlock {
            inode: self.inode,
            overwrites: self.overwrites,
            offset,
            length,
            backing_block: None,
            origin: 0,
            is_open: false,
        }
    }
}

impl ExtendedBlock {
    /// The real block that the stamp of a reader's block names. See [`VirtualLayout::to_hadoop`].
    pub(crate) fn backing_block(&self) -> Option<BlockId> {
        (self.generation_stamp != 0).then_some(BlockId(self.generation_stamp))
    }
}

/// The range of the file that an extent holds.
fn span(located: &LocatedExtent) -> Range<u64> {
    located.extent.offset..located.extent.offset + located.extent.length
}

/// The nodes that hold the most bytes of `range`, best first, or `None` if it has no extents.
///
/// The list is as long as that of the extent with the fewest replicas, so that a client which
/// counts the nodes sees that the block is under-replicated.
fn rank_nodes(extents: &[LocatedExtent], range: &Range<u64>) -> Option<Vec<NodeId>> {
    let holders = |located: &'_ LocatedExtent| -> Vec<NodeId> {
        if located.nodes.is_empty() {
            located.fallback_nodes.clone()
        } else {
            located.nodes.clone()
        }
    };
    let mut shares = Vec::<(NodeId, u64)>::new();
    for located in extents {
        let bytes = span(located).end.min(range.end) - span(located).start.max(range.start);
        for node in holders(located) {
            match shares.iter_mut().find(|(known, _)| *known == node) {
                Some((_, share)) => *share += bytes,
                None => shares.push((node, bytes)),
            }
        }
    }
    shares.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let count = extents.iter().map(|located| holders(located).len()).min()?;
    // If an extent has no replica, one node is still listed, to serve the parts that are not lost.
    Some(shares.into_iter().map(|(node, _)| node).take(count.max(1)).collect())
}

#[cfg(test)]
mod tests {
    use keelfs_client_core::InodeStatus;

    use super::*;

    fn located(range: Range<u64>, block: u64, block_offset: u64, nodes: &[u32]) -> LocatedExtent {
        let extent = Extent {
            offset: range.start,
            length: range.end - range.start,
            block: BlockId(block),
            block_offset,
        };
        LocatedExtent {
            extent,
            nodes: nodes.iter().copied().map(NodeId).collect(),
            ..LocatedExtent::default()
        }
    }

    fn layout(length: u64, extents: Vec<LocatedExtent>) -> Layout {
        let status =
            InodeStatus { inode: InodeId(9), length, block_size: 1024, ..InodeStatus::default() };
        Layout { status, extents, end: length, tail: None, nodes: Vec::new() }
    }

    fn summary(located: &LocatedVirtualBlock) -> (u64, u64, Option<u64>, Option<Vec<u32>>) {
        let nodes = located.nodes.as_ref().map(|nodes| nodes.iter().map(|node| node.0).collect());
        (
            located.virtual_block.offset,
            located.virtual_block.length,
            located.virtual_block.backing_block.map(|block| block.0),
            nodes,
        )
    }

    #[test]
    fn virtual_blocks_cover_whole_blocks_pieces_holes_and_shifted_extents() {
        let page = layout(
            4200,
            vec![
                located(0..1024, 1, 0, &[1, 2]),
                located(1024..1100, 2, 0, &[1, 2, 3]),
                located(1100..2000, 3, 512, &[4, 3]),
                located(3072..4096, 4, 100, &[5]),
                located(4096..4200, 5, 2048, &[6]),
            ],
        );
        let virtual_layout = VirtualLayout::of(&page);
        let blocks = virtual_layout.locate(virtual_layout.cover(0..u64::MAX), &page);
        assert_eq!(
            Vec::from_iter(blocks.iter().map(summary)),
            [
                (0, 1024, Some(1), Some(vec![1, 2])),
                (1024, 1024, None, Some(vec![3, 4])),
                (2048, 1024, None, None),
                (3072, 1024, None, Some(vec![5])),
                (4096, 104, Some(5), Some(vec![6])),
            ]
        );
        assert_eq!(blocks[4].virtual_block.origin, 2048);
        assert_eq!(
            [1500..1500, 1500..2049, 4200..5000].map(|range| virtual_layout.cover(range)),
            [1024..2048, 1024..3072, 4200..4200]
        );
    }

    #[test]
    fn a_page_of_a_later_version_never_puts_its_blocks_under_the_old_ids() {
        let mut page = layout(1024, vec![located(0..1024, 1, 0, &[1])]);
        let virtual_layout = VirtualLayout::of(&page);
        page.status.overwrites = 1;
        let virtual_block = virtual_layout.locate(0..1024, &page)[0].virtual_block;
        assert_eq!((virtual_block.backing_block, virtual_block.overwrites), (None, 0));
        assert_ne!(
            virtual_layout.to_hadoop(&virtual_block).id,
            VirtualLayout::of(&page).to_hadoop(&virtual_block).id
        );
    }

    #[test]
    fn ids_survive_the_closing_of_a_block_only_if_no_virtual_block_moves() {
        let ids = |page: &Layout| {
            let virtual_layout = VirtualLayout::of(page);
            let tail = page.tail.iter().map(|tail| virtual_layout.locate_open_block(tail));
            let all = virtual_layout
                .locate(virtual_layout.cover(0..u64::MAX), page)
                .into_iter()
                .chain(tail);
            Vec::from_iter(all.map(|located| virtual_layout.to_hadoop(&located.virtual_block).id))
        };
        for (start, survives) in [(1024, true), (100, false)] {
            let file = |more| {
                layout(
                    start + more,
                    vec![located(0..start, 1, 0, &[1]), located(start..start + more, 2, 0, &[1])],
                )
            };
            let open =
                Layout { tail: Some(located(start + 30..start + 30, 2, 30, &[1])), ..file(30) };
            assert_eq!(VirtualLayout::of(&open).end, start);
            assert!(
                ids(&open)
                    .into_iter()
                    .zip(ids(&file(1024)))
                    .all(|(old, new)| (old == new) == survives)
            );
        }
    }
}
