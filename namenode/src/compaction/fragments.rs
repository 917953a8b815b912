//! Files in many small extents, and joining those extents without undoing any sharing.
//!
//! A file is judged in block-sized windows. The extents of a fragmented window are copied into a
//! new block in the order of the file, and every other file that refers to those bytes moves with
//! them.
//!
//! An extent stays where it is if another file refers to it as part of a longer extent. Take a
//! large file and a clone of it with scattered overwrites. To join the clone's extents, we would
//! either cut the original into as many pieces, or store the shared bytes twice. Neither is a gain.

use std::collections::HashMap;
use std::ops::Range;

use keelfs_meta::State;
use keelfs_meta::schema::Inode;
use keelfs_proto::limits::{FILE_EXTENTS_MAX, REWRITE_STEP_BYTES, REWRITE_STEP_EXTENTS};
use keelfs_proto::wire::{Extent, Rewrite};
use keelfs_proto::{BlockId, InodeId};

use super::references::{Reference, References, Segment, segments};
use super::rewrite::{REWRITE_REFERENCES_MAX, add_piece};
use super::scope::SearchScope;

/// An extent below this size counts as small. Reading one more extent costs about as much as
/// reading a tenth of this many bytes.
const SMALL_EXTENT_BYTES: u64 = 256 * 1024;
/// The fewest seams that a rewrite must remove to be worth a new block. A *seam* is where one
/// extent of a file ends and the next begins.
const SEAMS_MIN: u64 = 8;
/// A file that is being written would soon be fragmented again, so it is left alone until a window
/// has this many seams.
const BUSY_SEAMS_MIN: u64 = 8192;
/// A file with more extents than this is nearing the limit at which writes fail, so it is compacted
/// wherever possible. It then even gets its own copy of bytes that other files refer to as part of
/// longer extents.
const CROWDED_EXTENTS: u64 = FILE_EXTENTS_MAX / 4;
/// The most extents in one span, which bounds a compactor's memory.
const SPAN_EXTENTS_MAX: usize = 65_536;

/// The part of a window from its first small extent to its last.
pub(super) struct FragmentedSpan {
    inode: InodeId,
    range: Range<u64>,
    replication: u32,
    pub(super) extents: u64,
    pub(super) is_crowded: bool,
}

/// The fragmented windows of all files, and whether one was left for later.
pub(super) fn find(state: &State, scope: &SearchScope) -> (Vec<FragmentedSpan>, bool) {
    let (mut windows, mut deferred) = (Vec::new(), false);
    let may_be_fragmented = |file: &Inode| file.extents > SEAMS_MIN && file.has_live_extents();
    for (inode, file) in state.inodes().iter().filter(|(_, file)| may_be_fragmented(file)) {
        // A file that chose small blocks is not fragmented for having them.
        let window_bytes = file.block_size().min(scope.block_size);
        let is_crowded = file.extents > CROWDED_EXTENTS;
        let extents: Vec<_> = state.extents_from(inode, 0).collect();
        let together = |a: &Extent, b: &Extent| a.offset / window_bytes == b.offset / window_bytes;
        for span in extents.chunk_by(together).filter_map(small_span) {
            let Some(seams) = seams_worth_joining(span, is_crowded) else { continue };
            let is_busy = file.changed() > scope.busy_since && seams < BUSY_SEAMS_MIN;
            if (is_busy && !is_crowded)
                || span.iter().any(|extent| scope.claimed.contains(&BlockId(extent.block)))
            {
                deferred = true;
                continue;
            }
            let (range, extents) = (span[0].offset..end(&span[span.len() - 1]), span.len() as u64);
            windows.push(FragmentedSpan {
                inode,
                range,
                replication: state.needed_replication(inode).unwrap_or(file.replication),
                extents,
                is_crowded,
            });
        }
    }
    (windows, deferred)
}

fn small_span(window: &[Extent]) -> Option<&[Extent]> {
    let is_small = |extent: &Extent| extent.length < SMALL_EXTENT_BYTES;
    let span = &window[window.iter().position(is_small)?..=window.iter().rposition(is_small)?];
    Some(&span[..span.len().min(SPAN_EXTENTS_MAX)])
}

/// How many seams a rewrite of these extents would remove, if that is worth their bytes.
fn seams_worth_joining(extents: &[Extent], is_crowded: bool) -> Option<u64> {
    let seams = extents.windows(2).filter(|pair| end(&pair[0]) == pair[1].offset).count() as u64;
    let bytes: u64 = extents.iter().map(|extent| extent.length).sum();
    // A rewrite goes in steps, and may leave a seam after each.
    let steps = bytes / REWRITE_STEP_BYTES + (extents.len() / REWRITE_STEP_EXTENTS) as u64;
    let seams = seams.saturating_sub(steps);
    let is_dense = seams * SMALL_EXTENT_BYTES > bytes;
    (seams >= SEAMS_MIN && (is_dense || is_crowded)).then_some(seams)
}

/// Plans the rewrites that join fragmented windows. It caches the segments of each block that it
/// has seen.
#[derive(Default)]
pub(super) struct SpanJoiner(HashMap<BlockId, Vec<Segment>>);

impl FragmentedSpan {
    pub(super) fn extents(&self, state: &State) -> impl Iterator<Item = Extent> {
        state.extents_in(self.inode, self.range.clone())
    }
}

impl SpanJoiner {
    /// The rewrite that joins a window's extents, if enough of them can move.
    pub(super) fn plan(
        &mut self,
        state: &State,
        window: &FragmentedSpan,
        references: &mut References,
    ) -> Option<Rewrite> {
        // Collect each extent that can move, with the indexes of the references that move with it.
        let (mut extents, mut movers, mut count) = (Vec::new(), Vec::new(), 0);
        for extent in window.extents(state) {
            let all = references.of(BlockId(extent.block));
            let Some(places) = self.movers_of(&extent, window, all) else { continue };
            count += places.len();
            if count > REWRITE_REFERENCES_MAX {
                break;
            }
            places.iter().for_each(|place| all[*place].is_planned = true);
            extents.push(extent);
            movers.push(places);
        }
        // Build the rewrite. If too few extents can move to be worth it, unmark their references,
        // so that other rewrites may move them.
        let is_worthwhile = seams_worth_joining(&extents, window.is_crowded).is_some();
        let mut rewrite = Rewrite { replication: window.replication, ..Rewrite::default() };
        let mut last_end = None;
        for (extent, places) in extents.iter().zip(movers) {
            let all = references.of(BlockId(extent.block));
            places.iter().for_each(|place| all[*place].is_planned = is_worthwhile);
            let continues = last_end.replace(end(extent)) == Some(extent.offset);
            let moving = places.iter().map(|place| &all[*place]);
            add_piece(&mut rewrite, BlockId(extent.block), in_block(extent), continues, moving);
        }
        is_worthwhile.then_some(rewrite)
    }

    /// The indexes in `all` of the references that must move together with an extent, or `None` if
    /// the extent must stay where it is.
    fn movers_of(
        &mut self,
        extent: &Extent,
        window: &FragmentedSpan,
        all: &[Reference],
    ) -> Option<Vec<usize>> {
        let range = in_block(extent);
        let segments = self.0.entry(BlockId(extent.block)).or_insert_with(|| segments(all));
        let segment = segments.get(segments.partition_point(|one| one.range.end <= range.start))?;
        if !window.is_crowded
            && (segment.range != range || segment.replication > window.replication)
        {
            return None;
        }
        let first = all.partition_point(|one| one.range().start < range.start);
        let starting_inside =
            (first..all.len()).take_while(|at| all[*at].range().start < range.end);
        let moves = |at: &usize| {
            all[*at].range().end <= range.end && all[*at].replication <= window.replication
        };
        let places: Vec<_> = starting_inside.filter(moves).collect();
        (!places.is_empty() && places.iter().all(|at| !all[*at].is_planned)).then_some(places)
    }
}

pub(super) fn in_block(extent: &Extent) -> Range<u64> {
    extent.block_offset..extent.block_offset + extent.length
}

fn end(extent: &Extent) -> u64 {
    extent.offset + extent.length
}
