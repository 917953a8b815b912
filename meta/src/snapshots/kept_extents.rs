//! The extents and holes that versions keep, and reading a file through them.

use std::ops::Range;

use keelfs_proto::wire::Extent;
use keelfs_proto::{BlockId, InodeId};

use super::range_set::RangeSet;
use super::versions::VersionId;
use crate::blocks::{Refcounts, ReleaseCause};
use crate::namespace::{ExtentLedger, HOLE, clip, is_continued_by, rows_from};
use crate::schema::ExtentRow;
use crate::store::{Sections, table_group};

/// The most pieces that a reader gets as one extent, which bounds the work of a page of extents.
const PIECES_JOINED_MAX: usize = 16;

table_group! {
    /// The refcounts of blocks include these rows. A version's `kept_bytes` agrees with its rows,
    /// which callers see to.
    pub(crate) struct KeptExtents {}
    tables {
        /// By version and offset. A version's rows never overlap. A *gap* is a range without one.
        53 kept_extents: ((InodeId, u64), u64) => ExtentRow,
    }
}

impl KeptExtents {
    pub(crate) fn load(sections: &mut Sections) -> KeptExtents {
        KeptExtents::from_sections(sections)
    }

    /// The extents and holes of a version that end after `offset`, in order.
    pub(crate) fn rows_from(
        &self,
        version: VersionId,
        offset: u64,
    ) -> impl Iterator<Item = Extent> {
        rows_from(&self.kept_extents, version, offset)
    }

    /// The parts of `range` for which a version keeps nothing.
    pub(crate) fn gaps(&self, version: VersionId, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut start) = (Vec::new(), range.start);
        for row in self.rows_from(version, range.start).take_while(|row| row.offset < range.end) {
            gaps.extend((start < row.offset).then_some(start..row.offset));
            start = row.offset + row.length;
        }
        gaps.extend((start < range.end).then_some(start..range.end));
        gaps
    }

    /// The extents that a reader sees in `range` through `layers`, in order. `live` gives the first
    /// live row that ends after an offset.
    pub(crate) fn merge<'a>(
        &'a self,
        layers: Vec<VersionId>,
        range: Range<u64>,
        live: impl Fn(u64) -> Option<Extent> + 'a,
    ) -> impl Iterator<Item = Extent> + 'a {
        let sources = layers.len() + 1;
        let seek = move |source: usize, offset| match layers.get(source) {
            Some(layer) => self.rows_from(*layer, offset).next(),
            None => live(offset),
        };
        let mut next_rows = Vec::from_iter((0..sources).map(|source| seek(source, range.start)));
        let mut position = range.start;
        let mut pieces = std::iter::from_fn(move || {
            while position < range.end {
                // The first source with a row here decides, until an earlier source has a row.
                let (mut end, mut found) = (range.end, None);
                for (source, next) in next_rows.iter_mut().enumerate() {
                    if next.is_some_and(|row| row.offset + row.length <= position) {
                        *next = seek(source, position);
                    }
                    let Some(row) = *next else { continue };
                    if row.offset <= position {
                        end = end.min(row.offset + row.length);
                        found = clip(row, position..end).filter(|row| row.block != HOLE);
                        break;
                    }
                    end = end.min(row.offset);
                }
                position = end;
                if found.is_some() {
                    return found;
                }
            }
            None
        })
        .peekable();
        // Pieces of an extent that later writes have cut up are joined again.
        std::iter::from_fn(move || {
            let mut extent = pieces.next()?;
            for _ in 1..PIECES_JOINED_MAX {
                let Some(next) = pieces.next_if(|next| is_continued_by(&extent, next)) else {
                    break;
                };
                extent.length += next.length;
            }
            Some(extent)
        })
    }

    /// Keeps the parts of an extent or a hole that fall into a version's gaps below `length_max`.
    /// Returns how many more bytes the version keeps.
    fn fill_gaps(
        &mut self,
        refcounts: &mut Refcounts,
        (version, length_max): (VersionId, u64),
        old: Extent,
    ) -> u64 {
        let Some(old) = clip(old, 0..length_max) else { return 0 };
        let mut bytes = 0;
        for gap in self.gaps(version, old.offset..old.offset + old.length) {
            let piece = clip(old, gap).expect("the gap is within the extent");
            count(refcounts, &piece, 1, ReleaseCause::Superseded);
            self.join_or_put(refcounts, version, piece);
            bytes += if piece.block == HOLE { 0 } else { piece.length };
        }
        bytes
    }

    /// Takes one row from a version, and gives the `heir`, which comes with its `length_max`, the
    /// parts that it lacks. Returns how many bytes the version has lost and the heir has gained, or
    /// `None` if there was no row.
    pub(crate) fn hand_down(
        &mut self,
        refcounts: &mut Refcounts,
        version: VersionId,
        heir: Option<(VersionId, u64)>,
    ) -> Option<[u64; 2]> {
        let row = self.rows_from(version, 0).next()?;
        let gained = heir.map_or(0, |heir| self.fill_gaps(refcounts, heir, row));
        self.kept_extents.remove((version, row.offset));
        count(refcounts, &row, -1, ReleaseCause::Deleted);
        Some([if row.block == HOLE { 0 } else { row.length }, gained])
    }

    /// Points a range that a version keeps at a copy of its bytes.
    pub(crate) fn relocate(&mut self, refcounts: &mut Refcounts, version: VersionId, copy: Extent) {
        let (cause, end) = (ReleaseCause::Superseded, copy.offset + copy.length);
        count(refcounts, &copy, 1, cause);
        let rows = self.rows_from(version, copy.offset).take_while(|row| row.offset < end);
        for old in Vec::from_iter(rows) {
            self.kept_extents.remove((version, old.offset));
            for side in [0..copy.offset, end..u64::MAX].into_iter().filter_map(|at| clip(old, at)) {
                count(refcounts, &side, 1, cause);
                self.put(version, side);
            }
            count(refcounts, &old, -1, cause);
        }
        self.join_or_put(refcounts, version, copy);
    }

    /// Stores a row that is counted already, joined to the previous row if it continues that one.
    fn join_or_put(&mut self, refcounts: &mut Refcounts, version: VersionId, row: Extent) {
        let previous = row.offset.checked_sub(1).and_then(|at| self.rows_from(version, at).next());
        match previous.filter(|previous| is_continued_by(previous, &row)) {
            Some(previous) => {
                self.put(version, Extent { length: previous.length + row.length, ..previous });
                count(refcounts, &Extent { length: 0, ..row }, -1, ReleaseCause::Superseded);
            }
            None => self.put(version, row),
        }
    }

    fn put(&mut self, version: VersionId, Extent { offset, length, block, block_offset }: Extent) {
        self.kept_extents.insert((version, offset), &ExtentRow { length, block, block_offset });
    }
}

/// Adds a row to the counts of its block, or with a `sign` of -1 takes it away.
fn count(refcounts: &mut Refcounts, row: &Extent, sign: i64, cause: ReleaseCause) {
    if row.block != HOLE {
        refcounts.add(BlockId(row.block), sign, sign * row.length as i64, cause);
    }
}

/// The ledger through which the extent map changes a file. If the file has a version, what the file
/// loses is kept there.
pub(crate) struct ExtentKeeper<'a> {
    pub(crate) refcounts: Refcounts<'a>,
    pub(crate) kept: &'a mut KeptExtents,
    /// The file's latest version, and its `length_max`.
    pub(crate) version: Option<(VersionId, u64)>,
    /// How many more bytes the version keeps so far.
    pub(crate) bytes: u64,
    /// Where the version is known to have no gaps.
    pub(crate) filled: RangeSet,
}

impl ExtentLedger for ExtentKeeper<'_> {
    fn recount(&mut self, block: BlockId, extents: i64, bytes: i64, cause: ReleaseCause) {
        self.refcounts.add(block, extents, bytes, cause);
    }

    fn note_replaced(&mut self, old: Extent) {
        let Some(version) = self.version else { return };
        for range in self.filled.insert(old.offset..old.offset + old.length) {
            let part = clip(old, range).expect("the range is within the extent");
            self.bytes += self.kept.fill_gaps(&mut self.refcounts, version, part);
        }
    }

    /// Keeps the whole of a hole at the first write into it. A million scattered writes into a
    /// sparse file then leave one row, and not a million that each reader would have to step over.
    fn note_filled(&mut self, range: Range<u64>, hole: impl FnOnce() -> Range<u64>) {
        let Some((version, _)) = self.version.filter(|(_, length_max)| range.start < *length_max)
        else {
            return;
        };
        let (hole, before) = (hole(), self.kept.kept_extents.before(version, range.start));
        let start =
            before.map_or(0, |(offset, row)| offset + row.length).clamp(hole.start, range.start);
        let after = self.kept.rows_from(version, range.end).next();
        let end = after.map_or(u64::MAX, |row| row.offset).clamp(range.end, hole.end);
        self.note_replaced(Extent {
            offset: start,
            length: end - start,
            block: HOLE,
            block_offset: 0,
        });
    }
}
