//! Which ranges are worth rewriting: those that are fragmented, and those that keep a block with
//! dead space alive. Neither holds of a range that has just been rewritten, so the work ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use keelfs_proto::InodeId;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::limits::{
    FILE_EXTENTS_MAX, PAGE_ITEMS_MAX, REWRITE_STEP_BYTES, REWRITE_STEP_EXTENTS,
};
use keelfs_proto::wire::{Extent, FileRange, Rewrite};

use crate::state::State;
use crate::stored::{Block, Inode};

/// Reading one more extent costs about as much as reading a tenth of this.
const SMALL_EXTENT_BYTES: u64 = 256 * 1024;
/// A seam is where one extent of a file ends and the next begins. Fewer are not worth a new block.
const SEAMS_MIN: u64 = 8;
/// A file that is being written would soon be fragmented again, so it waits until it has this many
/// in a window.
const BUSY_SEAMS_MIN: u64 = 8192;
/// A file with more extents is compacted wherever it can be, to keep it from the limit.
const CROWDED_EXTENTS: u64 = FILE_EXTENTS_MAX / 4;
/// A block is rewritten when that frees a fifth of it, so blocks hold at most 1.25 times their need.
const DEAD_SHARE: u64 = 5;
const DEAD_BYTES_MIN: u64 = 4096;
/// These two bound a plan's memory. The worst cases come first, and the next search finds the rest.
const WINDOWS_MAX: usize = 4096;
const REFERENCES_MAX: u64 = 250_000;
/// This bounds a compactor's memory.
const SPAN_EXTENTS_MAX: usize = 65_536;

pub(super) struct Scope {
    /// The size of the blocks that rewrites fill.
    pub(super) block_size: u64,
    /// A file that has changed since this time is being written.
    pub(super) busy_since: i64,
    /// Files that are being rewritten already.
    pub(super) claimed: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) rewrites: Vec<Rewrite>,
    /// Something was left for later, so a search is worthwhile even if nothing changes.
    pub(super) deferred: bool,
}

/// The part of a window from its first small extent to its last.
struct Fragments {
    range: Range<u64>,
    seams: u64,
    bytes: u64,
}

/// Survivors of wasteful blocks, gathered into rewrites of about one block each.
#[derive(Default)]
struct Survivors {
    full: Vec<Rewrite>,
    /// By replication: the ranges so far, and their bytes.
    filling: BTreeMap<u32, (Vec<FileRange>, u64)>,
}

pub(super) fn plan(state: &State, scope: &Scope) -> Plan {
    let wasteful = wasteful_blocks(state);
    let (mut windows, mut survivors) = (Vec::new(), Survivors::default());
    let mut deferred = !scope.claimed.is_empty();
    let extents_min = if wasteful.is_empty() { SEAMS_MIN + 1 } else { 1 };
    for (id, file) in state.inodes.iter().filter(|(_, file)| file.extents >= extents_min) {
        if scope.claimed.contains(&id.0) || (file.links == 0 && file.holds == 0) {
            continue;
        }
        // A file that chose small blocks is not fragmented for having them.
        let window_bytes = file.block_size().min(scope.block_size);
        let extents: Vec<_> = state.extents_from(id, 0).collect();
        let together = |a: &Extent, b: &Extent| a.offset / window_bytes == b.offset / window_bytes;
        for window in extents.chunk_by(together) {
            let mut rewritten = 0..0;
            match Fragments::of(window).filter(|found| found.are_many(&file)) {
                Some(found) if found.may_wait(&file, scope) => deferred = true,
                Some(found) => {
                    rewritten = found.range.clone();
                    let ranges = vec![file_range(id, found.range)];
                    windows.push((found.seams, Rewrite { replication: file.replication, ranges }));
                }
                None => {}
            }
            for extent in window.iter().filter(|extent| !rewritten.contains(&extent.offset)) {
                if wasteful.contains(&extent.block) {
                    let range = file_range(id, extent.offset..end(extent));
                    survivors.add(file.replication, range, scope.block_size);
                }
            }
        }
        if windows.len() > 2 * WINDOWS_MAX {
            keep_worst(&mut windows);
        }
    }
    keep_worst(&mut windows);
    let rewrites = windows.into_iter().map(|(_, rewrite)| rewrite).chain(survivors.finish());
    Plan { rewrites: rewrites.collect(), deferred }
}

fn keep_worst(windows: &mut Vec<(u64, Rewrite)>) {
    windows.sort_by_key(|(seams, _)| Reverse(*seams));
    windows.truncate(WINDOWS_MAX);
}

fn wasteful_blocks(state: &State) -> HashSet<u64> {
    let judge = |(id, block): (keelfs_proto::BlockId, Block)| {
        // Each extent may need padding to a whole chunk in its new block.
        let needed = block.live_bytes + block.references * (CHUNK_BYTES as u64 - 1);
        let dead = block.length.saturating_sub(needed);
        let settled = !block.open && block.session == 0 && block.references > 0;
        (settled && dead >= DEAD_BYTES_MIN && dead * DEAD_SHARE > block.length)
            .then(|| (needed * 1000 / block.length, id.0, block.references))
    };
    let mut blocks: Vec<_> = state.blocks.iter().filter_map(judge).collect();
    blocks.sort_unstable();
    let mut references = 0;
    let fits = |(_, _, more): &(u64, u64, u64)| {
        references += more;
        references - more < REFERENCES_MAX
    };
    blocks.into_iter().take_while(fits).map(|(_, id, _)| id).collect()
}

impl Fragments {
    fn of(window: &[Extent]) -> Option<Fragments> {
        let is_small = |extent: &Extent| extent.length < SMALL_EXTENT_BYTES;
        let span =
            &window[window.iter().position(is_small)?..=window.iter().rposition(is_small)?];
        let span = &span[..span.len().min(SPAN_EXTENTS_MAX)];
        let seams = span.windows(2).filter(|pair| end(&pair[0]) == pair[1].offset).count() as u64;
        let bytes = span.iter().map(|extent| extent.length).sum();
        // A rewrite goes in steps, and may leave a seam after each.
        let steps = bytes / REWRITE_STEP_BYTES + (span.len() / REWRITE_STEP_EXTENTS) as u64;
        let seams = seams.saturating_sub(steps);
        Some(Fragments { range: span[0].offset..end(&span[span.len() - 1]), seams, bytes })
    }

    fn are_many(&self, file: &Inode) -> bool {
        let dense = self.seams * SMALL_EXTENT_BYTES > self.bytes;
        self.seams >= SEAMS_MIN && (dense || file.extents > CROWDED_EXTENTS)
    }

    fn may_wait(&self, file: &Inode, scope: &Scope) -> bool {
        file.changed() > scope.busy_since
            && self.seams < BUSY_SEAMS_MIN
            && file.extents <= CROWDED_EXTENTS
    }
}

impl Survivors {
    fn add(&mut self, replication: u32, range: FileRange, block_size: u64) {
        let (ranges, bytes) = self.filling.entry(replication).or_default();
        if !ranges.is_empty()
            && (*bytes + range.length > block_size || ranges.len() == PAGE_ITEMS_MAX)
        {
            self.full.push(Rewrite { replication, ranges: std::mem::take(ranges) });
            *bytes = 0;
        }
        *bytes += range.length;
        match ranges.last_mut() {
            Some(last)
                if (last.inode, last.offset + last.length) == (range.inode, range.offset) =>
            {
                last.length += range.length;
            }
            _ => ranges.push(range),
        }
    }

    fn finish(self) -> impl Iterator<Item = Rewrite> {
        let rest = self.filling.into_iter();
        self.full
            .into_iter()
            .chain(rest.map(|(replication, (ranges, _))| Rewrite { replication, ranges }))
    }
}

fn file_range(file: InodeId, range: Range<u64>) -> FileRange {
    FileRange { inode: file.0, offset: range.start, length: range.end - range.start }
}

fn end(extent: &Extent) -> u64 {
    extent.offset + extent.length
}
