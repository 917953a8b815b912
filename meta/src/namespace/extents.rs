//! The extent map, and the counts that it keeps in the blocks.
//!
//! A block's refcount and `live_bytes` always equal the number and the total length of the
//! extents that name it. Clones share bytes, so `live_bytes` is only an upper bound of the bytes
//! that are in use. A block goes when it is sealed, in no session, not referenced, and kept for no
//! backup.
//!
//! # Changes that replace very many extents
//!
//! Truncating a file of a million extents would remove a million rows, and no other edit could be
//! applied meanwhile. So one edit removes at most `CUT_ROWS_MAX` rows. If the range still has rows
//! after that, what should replace them is put into a second table, `overlays`, as an extent or as
//! a hole. An overlay hides the rows of `extents` beneath it, so readers see the whole change at
//! once:
//!
//! ```text
//! overlays                  [ hole ................................. ]
//! extents    [a][b][c]      (removed) [x][y][z]...    <- hidden
//! readers    [a][b][c]
//! ```
//!
//! Later `Reap` edits remove the hidden rows, a bounded number each, and then move the overlay into
//! `extents`. Until then hidden rows and overlays both count as references, and in the file's
//! `extents` and `stored`.

use std::ops::Range;

use keelfs_proto::limits::CHANGE_ITEMS_MAX;
use keelfs_proto::wire::Extent;
use keelfs_proto::{BlockId, InodeId, Result, fail};

use super::inode::LoadedInode;
use crate::blocks::ReleaseCause;
use crate::schema::ExtentRow;
use crate::store::{Key, Sections, Table, table_group};

/// The block of an overlay that stands for a hole. No block has this id.
pub(crate) const HOLE: u64 = 0;

pub(crate) type ExtentTable = Table<(InodeId, u64), ExtentRow>;

/// What the extent map tells of its changes to a file.
pub(crate) trait ExtentLedger {
    /// Counts more or fewer extents of a block, and their bytes. `cause` applies if none is left.
    fn recount(&mut self, block: BlockId, extents: i64, bytes: i64, cause: ReleaseCause);
    /// Called before a part of a row leaves `extents`, while its block is still counted. Overlays
    /// are left out, since snapshots do not see them.
    fn note_replaced(&mut self, old: Extent);
    /// Called before a row enters `extents` at `range`. `hole` gives the range around it that has
    /// no rows.
    fn note_filled(&mut self, range: Range<u64>, hole: impl FnOnce() -> Range<u64>);
}

/// One of the two tables that hold extents.
#[derive(Clone, Copy)]
enum Layer {
    Extents,
    Overlays,
}

table_group! {
    /// A file's `extents` and `stored`, and the refcounts of blocks, agree with these rows.
    pub(crate) struct Extents {
        /// While an edit runs: how many more rows of `extents` it may remove.
        cut_rows_left: usize,
    }
    tables {
        /// By file and offset. A file's extents never overlap.
        3 extents: (InodeId, u64) => ExtentRow,
        /// Extents and holes that hide rows of `extents` which are still to be removed.
        32 overlays: (InodeId, u64) => ExtentRow,
    }
}

impl Extents {
    pub(crate) fn load(sections: &mut Sections) -> Extents {
        Extents::from_sections(sections)
    }

    /// Sets how many rows the edit that starts may remove.
    pub(crate) fn set_cut_budget(&mut self, rows: usize) {
        self.cut_rows_left = rows;
    }

    /// Lets the next cut remove a row, however many the edit has removed already.
    pub(crate) fn allow_one_cut(&mut self) {
        self.cut_rows_left = self.cut_rows_left.max(1);
    }

    pub(crate) fn has_any_overlays(&self) -> bool {
        self.overlays.len() > 0
    }

    pub(crate) fn last_overlaid_file(&self) -> Option<InodeId> {
        self.overlays.last_key().map(|(file, _)| file)
    }

    /// The extents of a file that end after `offset`, in order, as readers see them.
    pub(crate) fn extents_from(&self, file: InodeId, offset: u64) -> impl Iterator<Item = Extent> {
        let mut overlays =
            (self.overlays.len() > 0).then(|| rows_from(&self.overlays, file, offset));
        let mut next_overlay = move || overlays.as_mut()?.next();
        let (mut overlay, mut rows) = (next_overlay(), rows_from(&self.extents, file, offset));
        let mut visible_from = match self.overlays.len() {
            0 => 0,
            _ => {
                let passed = self.overlays.before(file, offset).map(|(at, row)| at + row.length);
                passed.filter(|end| *end <= offset).unwrap_or(0)
            }
        };
        std::iter::from_fn(move || {
            loop {
                let visible = visible_from..overlay.map_or(u64::MAX, |overlay| overlay.offset);
                let row = rows.next().and_then(|row| clip(row, visible));
                if let Some(row) = row.filter(|row| row.offset + row.length > offset) {
                    return Some(row);
                }
                // Seek past the rows that the overlay hides, however many they are.
                let reached = std::mem::replace(&mut overlay, next_overlay())?;
                visible_from = reached.offset + reached.length;
                rows = rows_from(&self.extents, file, visible_from);
                if reached.block != HOLE {
                    return Some(reached);
                }
            }
        })
    }

    /// The first row of `extents` that ends after `offset`, even if an overlay hides it. No
    /// snapshot is taken while there are overlays, so this is what snapshots see.
    pub(crate) fn row_beneath_overlays(&self, file: InodeId, offset: u64) -> Option<Extent> {
        rows_from(&self.extents, file, offset).next()
    }

    /// Puts an extent in a file, in place of whatever was there. The caller saves the file.
    pub(crate) fn splice(
        &mut self,
        ledger: &mut impl ExtentLedger,
        file: &mut LoadedInode,
        extent: Extent,
    ) {
        let end = extent.offset + extent.length;
        // Raise the new block's refcount first. The cut may remove the last other extent of that
        // same block, which would otherwise be dropped.
        Self::recount(
            file,
            ledger,
            BlockId(extent.block),
            (1, extent.length as i64),
            ReleaseCause::Superseded,
        );
        match self.clear(ledger, file, extent.offset..end, ReleaseCause::Superseded) {
            true => self.join_or_put(ledger, file, extent),
            false => self.put_extent(Layer::Overlays, file.id, extent),
        }
        file.length = file.length.max(end);
    }

    /// Makes `range` of a file a hole. The caller saves the file.
    pub(crate) fn cut(
        &mut self,
        ledger: &mut impl ExtentLedger,
        file: &mut LoadedInode,
        range: Range<u64>,
        cause: ReleaseCause,
    ) {
        if !self.clear(ledger, file, range.clone(), cause) {
            let (offset, length) = (range.start, range.end - range.start);
            let hole = Extent { offset, length, block: HOLE, block_offset: 0 };
            self.put_extent(Layer::Overlays, file.id, hole);
        }
    }

    /// Takes one step towards moving a file's first overlay into `extents`. The caller saves the
    /// file.
    pub(crate) fn merge_overlay_step(
        &mut self,
        ledger: &mut impl ExtentLedger,
        file: &mut LoadedInode,
    ) {
        let id = file.id;
        let Some(overlay) = self.overlays.under(id).next().map(to_extent) else { return };

        let is_gone = overlay.offset >= file.length || file.is_unreachable();
        let cause = if is_gone { ReleaseCause::Deleted } else { ReleaseCause::Superseded };
        let hidden = overlay.offset..overlay.offset + overlay.length;
        if self.remove_rows(ledger, Layer::Extents, file, hidden, 1, cause).is_some() {
            self.overlays.remove((id, overlay.offset));
            if overlay.block != HOLE {
                self.join_or_put(ledger, file, overlay);
            }
        }
    }

    /// Fails while the file has so many overlays that removing them would itself be too much work
    /// for one edit. Clients retry, and the leader merges the overlays meanwhile.
    pub(crate) fn require_few_overlays(&self, file: &LoadedInode) -> Result<()> {
        if self.overlays.len() > CHANGE_ITEMS_MAX as u64
            && self.overlays.keys_under(file.id).nth(CHANGE_ITEMS_MAX).is_some()
        {
            fail!(Unavailable, "the file's earlier changes are still being merged");
        }
        Ok(())
    }

    pub(crate) fn has_overlays(&self, file: InodeId) -> bool {
        self.overlays.len() > 0 && self.overlays.keys_under(file).next().is_some()
    }

    /// Removes the overlays in `range`, and as many rows of `extents` as the edit may still remove.
    /// Returns whether the range is now empty.
    fn clear(
        &mut self,
        ledger: &mut impl ExtentLedger,
        file: &mut LoadedInode,
        range: Range<u64>,
        cause: ReleaseCause,
    ) -> bool {
        if self.overlays.len() > 0 {
            self.remove_rows(ledger, Layer::Overlays, file, range.clone(), usize::MAX, cause);
        }
        let most = self.cut_rows_left;
        let removed = self.remove_rows(ledger, Layer::Extents, file, range, most, cause);
        self.cut_rows_left -= removed.unwrap_or(most);
        removed.is_some()
    }

    /// Removes `range` from up to `most` rows. Returns how many it changed, or `None` if more
    /// remain.
    fn remove_rows(
        &mut self,
        ledger: &mut impl ExtentLedger,
        layer: Layer,
        file: &mut LoadedInode,
        range: Range<u64>,
        most: usize,
        cause: ReleaseCause,
    ) -> Option<usize> {
        let rows = rows_from(self.layer(layer), file.id, range.start);
        let mut rows: Vec<_> =
            rows.take_while(|row| row.offset < range.end).take(most.saturating_add(1)).collect();
        let is_all = rows.len() <= most;
        rows.truncate(most);
        for old in &rows {
            if let (Layer::Extents, Some(lost)) = (layer, clip(*old, range.clone())) {
                ledger.note_replaced(lost);
            }
            self.layer(layer).remove((file.id, old.offset));
            let (mut references, mut bytes) = (-1, 0);
            for side in [0..range.start, range.end..u64::MAX] {
                if let Some(kept) = clip(*old, side) {
                    self.put_extent(layer, file.id, kept);
                    (references, bytes) = (references + 1, bytes + kept.length);
                }
            }
            if old.block != HOLE {
                Self::recount(
                    file,
                    ledger,
                    BlockId(old.block),
                    (references, -((old.length - bytes) as i64)),
                    cause,
                );
            }
        }
        is_all.then_some(rows.len())
    }

    /// Stores an extent in `extents`, joined to the previous extent if it continues that one. The
    /// extent must be counted already, and its range must have no rows in `extents`.
    fn join_or_put(
        &mut self,
        ledger: &mut impl ExtentLedger,
        file: &mut LoadedInode,
        extent: Extent,
    ) {
        let last = self.extents.before(file.id, extent.offset).map(to_extent);
        ledger.note_filled(extent.offset..extent.offset + extent.length, || {
            let next = self.extents.keys_under_from(file.id, extent.offset).next();
            last.map_or(0, |last| last.offset + last.length)..next.unwrap_or(u64::MAX)
        });
        let continued = last.filter(|last| is_continued_by(last, &extent));
        match continued {
            Some(last) => {
                let joined = Extent { length: last.length + extent.length, ..last };
                self.put_extent(Layer::Extents, file.id, joined);
                Self::recount(
                    file,
                    ledger,
                    BlockId(extent.block),
                    (-1, 0),
                    ReleaseCause::Superseded,
                );
            }
            None => self.put_extent(Layer::Extents, file.id, extent),
        }
    }

    fn layer(&mut self, layer: Layer) -> &mut ExtentTable {
        match layer {
            Layer::Extents => &mut self.extents,
            Layer::Overlays => &mut self.overlays,
        }
    }

    fn put_extent(&mut self, layer: Layer, file: InodeId, extent: Extent) {
        let Extent { offset, length, block, block_offset } = extent;
        self.layer(layer).insert((file, offset), &ExtentRow { length, block, block_offset });
    }

    /// Adds to the counts of extents and of their bytes, in the file and in the block.
    fn recount(
        file: &mut LoadedInode,
        ledger: &mut impl ExtentLedger,
        block: BlockId,
        (extents, bytes): (i64, i64),
        cause: ReleaseCause,
    ) {
        ledger.recount(block, extents, bytes, cause);
        file.extents = file.extents.checked_add_signed(extents).expect("every extent is counted");
        file.stored = file.stored.checked_add_signed(bytes).expect("every extent is counted");
    }
}

/// The rows of one table that end after `offset` of a file, in order.
pub(crate) fn rows_from<'a, F: Key>(
    table: &'a Table<(F, u64), ExtentRow>,
    file: F::Value<'_>,
    offset: u64,
) -> impl Iterator<Item = Extent> + use<'a, F> {
    let straddling = table.before(file, offset).filter(|(at, row)| at + row.length > offset);
    straddling.into_iter().chain(table.under_from(file, offset)).map(to_extent)
}

/// Whether two extents, or two holes, could be one.
pub(crate) fn is_continued_by(first: &Extent, next: &Extent) -> bool {
    first.block == next.block
        && first.offset + first.length == next.offset
        && (first.block == HOLE || first.block_offset + first.length == next.block_offset)
}

/// The part of an extent that lies in `range` of its file.
pub(crate) fn clip(extent: Extent, range: Range<u64>) -> Option<Extent> {
    let offset = extent.offset.max(range.start);
    let length = (extent.offset + extent.length).min(range.end).saturating_sub(offset);
    let skipped = offset.checked_sub(extent.offset).filter(|_| length > 0)?;
    let block_offset = if extent.block == HOLE { 0 } else { extent.block_offset + skipped };
    Some(Extent { offset, length, block_offset, ..extent })
}

fn to_extent((offset, ExtentRow { length, block, block_offset }): (u64, ExtentRow)) -> Extent {
    Extent { offset, length, block, block_offset }
}
