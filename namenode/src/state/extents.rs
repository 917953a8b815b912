//! The extent map, and the counts that it keeps in the blocks.
//!
//! A block's `references` and `live_bytes` always equal the number and the total length of the
//! extents that name it. A block goes when it is sealed, in no session, and not referenced.

use std::ops::Range;

use keelfs_proto::wire::Extent;
use keelfs_proto::{BlockId, InodeId};

use super::inode::Found;
use super::{Effect, State};
use crate::stored::{Block, ExtentRow};

/// Why bytes leave a file, which decides how soon a block that nothing uses is dropped.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Deleted,
    /// The file lives on, and its readers may still be using the old bytes.
    Superseded,
}

impl State {
    /// The extents of a file that end after `offset`, in order.
    pub(crate) fn extents_from(&self, file: InodeId, offset: u64) -> impl Iterator<Item = Extent> {
        let straddling =
            self.extents.before(file, offset).filter(|(at, row)| at + row.length > offset);
        straddling.into_iter().chain(self.extents.under_from(file, offset)).map(to_extent)
    }

    pub(super) fn extents_in(&self, file: InodeId, range: Range<u64>) -> Vec<Extent> {
        self.extents_from(file, range.start)
            .take_while(|extent| extent.offset < range.end)
            .collect()
    }

    /// Puts an extent in a file, in place of whatever was there. The caller saves the file.
    pub(super) fn splice(&mut self, file: &mut Found, extent: Extent) {
        let end = extent.offset + extent.length;
        // Counted first, so that the cut cannot drop the very block that is being put in.
        self.recount(extent.block, 1, extent.length as i64, Fate::Superseded);
        self.cut(file, extent.offset..end, Fate::Superseded);
        let continued = self.extents.before(file.id, extent.offset).map(to_extent).filter(|last| {
            last.block == extent.block
                && last.offset + last.length == extent.offset
                && last.block_offset + last.length == extent.block_offset
        });
        match continued {
            Some(last) => {
                self.put_extent(file.id, Extent { length: last.length + extent.length, ..last });
                self.recount(extent.block, -1, 0, Fate::Superseded);
            }
            None => {
                self.put_extent(file.id, extent);
                file.extents += 1;
            }
        }
        file.stored += extent.length;
        file.length = file.length.max(end);
    }

    /// Makes `range` of a file a hole. The caller saves the file.
    pub(super) fn cut(&mut self, file: &mut Found, range: Range<u64>, fate: Fate) {
        for old in self.extents_in(file.id, range.clone()) {
            self.extents.remove((file.id, old.offset));
            let (mut references, mut bytes) = (-1, -(old.length as i64));
            for kept in
                [0..range.start, range.end..u64::MAX].into_iter().filter_map(|r| clip(old, r))
            {
                self.put_extent(file.id, kept);
                references += 1;
                bytes += kept.length as i64;
            }
            file.extents = file.extents.wrapping_add_signed(references);
            file.stored = file.stored.saturating_add_signed(bytes);
            self.recount(old.block, references, bytes, fate);
        }
    }

    pub(crate) fn block(&self, id: BlockId) -> Block {
        self.blocks.get(id).expect("a block outlives every reference to it")
    }

    /// Saves a block, or sees to its end if nothing needs it any more.
    pub(super) fn save_block(&mut self, id: BlockId, block: &Block, fate: Fate) {
        self.blocks.insert(id, block);
        if !block.is_needed() {
            match fate {
                Fate::Deleted => self.drop_block(id),
                Fate::Superseded => self.superseded.insert((self.meta.edits, id), &()),
            }
        }
    }

    pub(super) fn drop_block(&mut self, id: BlockId) {
        self.blocks.remove(id);
        self.effects.push(Effect::Dropped(id));
    }

    fn put_extent(&mut self, file: InodeId, extent: Extent) {
        let Extent { offset, length, block, block_offset } = extent;
        self.extents.insert((file, offset), &ExtentRow { length, block, block_offset });
    }

    fn recount(&mut self, id: u64, references: i64, bytes: i64, fate: Fate) {
        let mut block = self.block(BlockId(id));
        block.references = block.references.wrapping_add_signed(references);
        block.live_bytes = block.live_bytes.wrapping_add_signed(bytes);
        self.save_block(BlockId(id), &block, fate);
    }
}

impl Block {
    pub(crate) fn is_needed(&self) -> bool {
        self.open || self.session != 0 || self.references > 0
    }

    /// Open, and its writer has gone.
    pub(crate) fn is_recovering(&self) -> bool {
        self.open && self.session == 0
    }
}

/// The part of an extent that lies in `range` of its file.
pub(super) fn clip(extent: Extent, range: Range<u64>) -> Option<Extent> {
    let offset = extent.offset.max(range.start);
    let length = (extent.offset + extent.length).min(range.end).saturating_sub(offset);
    let block_offset =
        extent.block_offset + offset.checked_sub(extent.offset).filter(|_| length > 0)?;
    Some(Extent { offset, length, block_offset, ..extent })
}

fn to_extent((offset, ExtentRow { length, block, block_offset }): (u64, ExtentRow)) -> Extent {
    Extent { offset, length, block, block_offset }
}
