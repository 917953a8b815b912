//! A file as Hadoop sees it: whole blocks without a gap, wherever the bytes really lie.
//!
//! Each is a *window* of the file's block size. A block that is being written is one more, which
//! starts where that block does.

use std::cmp::Reverse;
use std::ops::Range;

use keelfs_client_core::{Extent, Layout, LocatedExtent, NodeId};
use keelfs_proto::checksum::chunk_start;

use crate::schema::{Block, Window};

/// Hadoop's name for the blocks of one namespace. Clients only hand it back.
pub(crate) const POOL: &str = "keelfs";

/// A window, and the nodes to read it from, best first. A hole has no preference.
#[derive(Debug, PartialEq)]
pub(crate) struct Placed {
    pub(crate) window: Window,
    pub(crate) nodes: Option<Vec<NodeId>>,
}

/// One version of a file, cut into windows.
pub(crate) struct Grid {
    inode: u64,
    overwrites: u64,
    size: u64,
    /// Where the windows end, and any open block starts.
    pub(crate) end: u64,
    /// The same if that block starts in mid-window, and otherwise 0.
    seam: u64,
}

impl Grid {
    pub(crate) fn of(layout: &Layout) -> Grid {
        let status = &layout.status;
        let committed = layout.tail.as_ref().map_or(0, |tail| tail.extent.block_offset);
        let end = status.length.saturating_sub(committed);
        let size = status.block_size;
        let seam = if layout.tail.is_some() && !end.is_multiple_of(size) { end } else { 0 };
        Grid { inode: status.inode.0, overwrites: status.overwrites, size, end, seam }
    }

    /// The whole windows that hold some of `range`.
    pub(crate) fn cover(&self, range: Range<u64>) -> Range<u64> {
        if range.start >= self.end {
            return self.end..self.end;
        }
        let end = range.end.clamp(range.start + 1, self.end).next_multiple_of(self.size);
        range.start - range.start % self.size..end.min(self.end)
    }

    pub(crate) fn count(&self, cover: &Range<u64>) -> u64 {
        (cover.end - cover.start).div_ceil(self.size)
    }

    /// The first windows of `cover`, from a page that starts no later than the first of them ends:
    /// those that the page tells all about, and at least one.
    pub(crate) fn place(&self, cover: Range<u64>, page: &Layout) -> Vec<Placed> {
        let is_same = page.status.overwrites == self.overwrites;
        let ranges =
            cover.clone().step_by(self.size as usize).map(|at| at..cover.end.min(at + self.size));
        let known = ranges.take_while(|range| range.start == cover.start || range.end <= page.end);
        let place = |range: Range<u64>| {
            let first = page.extents.partition_point(|located| span(located).end <= range.start);
            let later = &page.extents[first..];
            let inside = &later[..later.partition_point(|located| span(located).start < range.end)];
            let mut window = self.window(range.clone());
            if let ([only], true) = (inside, is_same)
                && span(only).start <= range.start
                && span(only).end >= range.end
            {
                let origin = only.extent.block_offset + (range.start - span(only).start);
                if chunk_start(origin) == origin {
                    (window.block, window.origin) = (only.extent.block.0, origin);
                }
            }
            Placed { window, nodes: rank(inside, &range) }
        };
        known.map(place).collect()
    }

    /// The open block, as long as its committed part.
    pub(crate) fn place_tail(&self, tail: &LocatedExtent) -> Placed {
        let Extent { block, block_offset, .. } = tail.extent;
        let window =
            Window { block: block.0, open: true, ..self.window(self.end..self.end + block_offset) };
        Placed { window, nodes: Some([&tail.nodes[..], &tail.fallback_nodes].concat()) }
    }

    /// The id stays through appends and compaction, and changes with any overwrite. It also changes with
    /// a seam, since a reader that finds the same ids again assumes that the blocks start where they
    /// did. The stamp names the real block, for the calls that come without a token.
    pub(crate) fn name(&self, window: &Window) -> Block {
        let index = window.offset.div_ceil(self.size);
        let digest = blake3::hash(
            [self.inode, self.overwrites, self.seam, index].map(u64::to_le_bytes).as_flattened(),
        );
        let bits = u64::from_le_bytes(*digest.as_bytes().first_chunk().expect("it has 32 bytes"));
        // Far above the real ids, and not negative, which would mean erasure coding.
        Block {
            pool: POOL.into(),
            id: bits >> 2 | 1 << 62,
            stamp: window.block,
            length: window.length,
        }
    }

    fn window(&self, range: Range<u64>) -> Window {
        let (offset, length) = (range.start, range.end - range.start);
        Window {
            inode: self.inode,
            overwrites: self.overwrites,
            offset,
            length,
            ..Window::default()
        }
    }
}

fn span(located: &LocatedExtent) -> Range<u64> {
    located.extent.offset..located.extent.offset + located.extent.length
}

/// The nodes that hold most of `range`: as many as its worst extent has, so that a client which counts
/// them sees what is missing.
fn rank(extents: &[LocatedExtent], range: &Range<u64>) -> Option<Vec<NodeId>> {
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
    // Even so, any node can serve the parts that are not lost.
    Some(shares.into_iter().map(|(node, _)| node).take(count.max(1)).collect())
}

#[cfg(test)]
mod tests {
    use keelfs_client_core::{BlockId, InodeId, InodeStatus};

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

    fn summary(placed: &Placed) -> (u64, u64, u64, Option<Vec<u32>>) {
        let nodes = placed.nodes.as_ref().map(|nodes| nodes.iter().map(|node| node.0).collect());
        (placed.window.offset, placed.window.length, placed.window.block, nodes)
    }

    #[test]
    fn windows_cover_whole_blocks_pieces_holes_and_shifted_extents() {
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
        let grid = Grid::of(&page);
        let placed = grid.place(grid.cover(0..u64::MAX), &page);
        assert_eq!(
            Vec::from_iter(placed.iter().map(summary)),
            [
                (0, 1024, 1, Some(vec![1, 2])),
                (1024, 1024, 0, Some(vec![3, 4])),
                (2048, 1024, 0, None),
                (3072, 1024, 0, Some(vec![5])),
                (4096, 104, 5, Some(vec![6])),
            ]
        );
        assert_eq!(placed[4].window.origin, 2048);
        assert_eq!(
            [1500..1500, 1500..2049, 4200..5000].map(|range| grid.cover(range)),
            [1024..2048, 1024..3072, 4200..4200]
        );
    }

    #[test]
    fn a_page_of_a_later_version_never_puts_its_blocks_under_the_old_ids() {
        let mut page = layout(1024, vec![located(0..1024, 1, 0, &[1])]);
        let grid = Grid::of(&page);
        page.status.overwrites = 1;
        let window = grid.place(0..1024, &page)[0].window;
        assert_eq!((window.block, window.overwrites), (0, 0));
        assert_ne!(grid.name(&window).id, Grid::of(&page).name(&window).id);
    }

    #[test]
    fn ids_survive_the_closing_of_a_block_only_if_no_window_moves() {
        let ids = |page: &Layout| {
            let grid = Grid::of(page);
            let tail = page.tail.iter().map(|tail| grid.place_tail(tail));
            let all = grid.place(grid.cover(0..u64::MAX), page).into_iter().chain(tail);
            Vec::from_iter(all.map(|placed| grid.name(&placed.window).id))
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
            assert_eq!(Grid::of(&open).end, start);
            assert!(
                ids(&open)
                    .into_iter()
                    .zip(ids(&file(1024)))
                    .all(|(old, new)| (old == new) == survives)
            );
        }
    }
}
