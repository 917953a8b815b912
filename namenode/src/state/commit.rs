//! New files, new blocks, and the commits that put written bytes into files.
//!
//! A commit may name only blocks that its session holds.

use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::limits::{
    BLOCK_BYTES_MAX, CHANGE_ITEMS_MAX, FILE_BYTES_MAX, FILE_EXTENTS_MAX, REPLICATION_MAX,
};
use keelfs_proto::wire::{
    Allocate, Allocation, Commit, Create, Extent, Kind, Node, OpenMode, Seal, Status,
};
use keelfs_proto::{BlockId, InodeId, Result, SessionId, fail};

use super::access::check_mode;
use super::acls::NewMode;
use super::inode::{Found, check_ownership};
use super::quotas::Charge;
use super::{Context, Effect, State};
use crate::stored::{Block, Inode, Lease, OpenBlock};

impl State {
    pub(super) fn create(&mut self, context: &Context, op: Create) -> Result<Status> {
        check_mode(op.mode)?;
        check_ownership(&context.who, &op.ownership)?;
        check_replication(op.replication)?;
        let size = op.block_size;
        keelfs_proto::limits::check_block_size(size)?;
        let session = SessionId(op.session);
        if op.open_mode() != OpenMode::None || !op.extents.is_empty() {
            self.own_session(&context.who, op.session)?;
        }
        if op.unnamed && op.open_mode() == OpenMode::None {
            fail!(InvalidInput, "a file without a name must be held open");
        }
        let place = self.check_naming(&context.who, &op.naming.clone().unwrap_or_default())?;
        self.check_extents(session, InodeId(0), &op.extents, &[])?;
        let contents =
            Inode { length: end_of(&op.extents), replication: op.replication, ..Inode::default() };
        self.check_room_at(&place, Charge::space(&contents))?;

        let mode = NewMode { masked: op.mode, unmasked: op.unmasked_mode };
        let mut file = self.new_inode(context, Kind::File, mode, &place.directory, &op.ownership);
        file.replication = op.replication;
        file.block_chunks = (size / CHUNK_BYTES as u64) as u32;
        if self.is_at_level(2) {
            file.block_rounding = op.block_rounding % CHUNK_BYTES as u32;
        }
        self.take_hold(session, &mut file, op.open_mode());
        self.add_extents(&mut file, &op.extents);
        match op.unnamed {
            true => {
                self.note_draft(file.id, &place);
                self.save(&file);
            }
            false => self.name_file(context, &place, &op.naming, file),
        }
        Ok(self.status(&self.inode(file.id)))
    }

    /// The reply names the nodes by id alone. The server adds their addresses and the grant.
    pub(super) fn allocate(
        &mut self,
        context: &Context,
        op: &Allocate,
        pipeline: &[u32],
    ) -> Result<Allocation> {
        let session = self.own_session(&context.who, op.session)?;
        let replication = self.replication_for(op)?;
        let id = BlockId(self.meta.last_block + 1);
        if op.inode != 0 {
            let file = self.held_file(session, InodeId(op.inode), OpenMode::Lease)?;
            if self.leases.get(file.id).is_some_and(|lease| lease.block != 0) {
                fail!(InvalidInput, "the file's last block must be sealed before the next");
            }
            self.check_growth(&file, file.length + 1)?;
            self.leases.insert(file.id, &Lease { session: session.0, block: id.0 });
        }
        self.meta.last_block = id.0;
        let block = Block { replication, session: session.0, open: true, ..Block::default() };
        self.blocks.insert(id, &block);
        self.open_blocks.insert(id, &OpenBlock { pipeline: pipeline.into(), inode: op.inode });
        self.session_blocks.insert((session, id), &());
        let pipeline = pipeline.iter().map(|id| Node { id: *id, ..Node::default() }).collect();
        Ok(Allocation { block: id.0, generation: block.generation, pipeline, ..Default::default() })
    }

    /// How many replicas the block will need. A stream block follows its file.
    pub(crate) fn replication_for(&self, op: &Allocate) -> Result<u32> {
        let replication =
            self.find(InodeId(op.inode)).map_or(op.replication, |file| file.replication);
        check_replication(replication).map(|()| replication)
    }

    pub(super) fn commit(&mut self, context: &Context, op: Commit) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        check_count(op.seals.len() + op.releases.len() + op.closes.len())?;
        op.seals.iter().try_for_each(|seal| self.check_seal(session, seal))?;
        if op.inode != 0 {
            self.commit_to_file(context, session, &op)?;
        } else if !op.extents.is_empty() || op.close || op.publish.is_some() || op.attrs.is_some() {
            fail!(InvalidInput, "the commit names no file");
        }
        for seal in &op.seals {
            self.seal(BlockId(seal.block), seal.length, seal.holders.clone());
        }
        for block in &op.releases {
            self.release_block(session, BlockId(*block));
        }
        if op.close {
            self.drop_hold(session, InodeId(op.inode), op.open_mode());
        }
        for unhold in &op.closes {
            if self.has_hold(session, InodeId(unhold.inode), unhold.open_mode()) {
                self.drop_hold(session, InodeId(unhold.inode), unhold.open_mode());
            }
        }
        Ok(())
    }

    fn commit_to_file(&mut self, context: &Context, session: SessionId, op: &Commit) -> Result<()> {
        let mut file = self.held_file(session, InodeId(op.inode), op.open_mode())?;
        if op.open_mode() != OpenMode::Lease && !op.extents.is_empty() {
            self.require_unleased(&file)?;
        }
        let base = if op.append { file.length } else { 0 };
        let place =
            |extent: &Extent| Extent { offset: extent.offset.saturating_add(base), ..*extent };
        let extents: Vec<_> = op.extents.iter().map(place).collect();
        if op.open_mode() == OpenMode::Lease
            && self.session_names.contains(session)
            && extents.iter().any(|extent| extent.offset < file.length)
        {
            // Two of its calls have raced, and repeating bytes would count as an overwrite.
            fail!(SessionExpired, "the file has grown since the commit was drawn up");
        }
        self.check_extents(session, file.id, &extents, &op.seals)?;
        op.attrs.iter().try_for_each(|attrs| self.check_attrs(&context.who, &file, attrs))?;
        self.check_extent_room(&file, op.extents.len() as u64)?;
        let naming = op.publish.as_ref().map(|naming| self.check_naming(&context.who, naming));
        let place = naming.transpose()?;
        if place.is_some() && file.links > 0 {
            fail!(InvalidInput, "the file has a name already");
        }
        let after = Inode { length: file.length.max(end_of(&extents)), ..*file };
        match &place {
            Some(place) => self.check_room_at(place, Charge::space(&after))?,
            None => self.check_change(&file, &after)?,
        }
        if !extents.is_empty() {
            file.overwrites += u64::from(extents.iter().any(|extent| extent.offset < file.length));
            self.add_extents(&mut file, &extents);
            file.touch_written(context);
        }
        if let Some(attrs) = op.attrs.clone() {
            self.apply_attrs(context, &mut file, attrs);
        }
        match place {
            Some(place) => self.name_file(context, &place, &op.publish, file),
            None => self.save(&file),
        }
        Ok(())
    }

    /// Splices in extents that passed [`State::check_extents`]. The caller saves the file.
    pub(super) fn add_extents(&mut self, file: &mut Found, extents: &[Extent]) {
        for extent in extents {
            let (id, end) = (BlockId(extent.block), extent.block_offset + extent.length);
            let block = self.block(id);
            // The file's replication may have been raised since its writer chose the block.
            let (length, replication) =
                (end.max(block.length), file.replication.max(block.replication));
            if replication > block.replication {
                self.effects.push(Effect::Retargeted(id));
            }
            if (length, replication) != (block.length, block.replication) {
                self.blocks.insert(id, &Block { length, replication, ..block });
            }
            self.splice(file, *extent);
        }
    }

    pub(super) fn check_extents(
        &self,
        session: SessionId,
        file: InodeId,
        extents: &[Extent],
        seals: &[Seal],
    ) -> Result<()> {
        check_count(extents.len())?;
        for extent in extents {
            check_extent(extent)?;
            let block = self.held_block(session, extent.block)?;
            let open = self.open_blocks.get(BlockId(extent.block));
            if open.is_some_and(|open| open.inode != 0 && open.inode != file.0) {
                fail!(InvalidInput, "block {} is the stream of another file", extent.block);
            }
            let sealing = seals.iter().filter(|seal| seal.block == extent.block);
            let sealed = (!block.open).then_some(block.length);
            let length = sealing.map(|seal| seal.length).chain(sealed).min();
            if length.is_some_and(|length| extent.block_offset + extent.length > length) {
                fail!(InvalidInput, "an extent runs past the end of block {}", extent.block);
            }
        }
        Ok(())
    }

    /// Checks that a file can take `more` extents now. Each of them can also split an old one.
    pub(super) fn check_extent_room(&self, file: &Found, more: u64) -> Result<()> {
        if more > 0 && file.extents + 2 * more > FILE_EXTENTS_MAX {
            if self.has_overlays(file.id) {
                fail!(Unavailable, "the extents that the file has lost are still being freed");
            }
            fail!(
                LimitExceeded,
                "the file has reached the limit of {FILE_EXTENTS_MAX} extents; copy it"
            );
        }
        self.require_few_overlays(file)
    }

    fn check_seal(&self, session: SessionId, seal: &Seal) -> Result<()> {
        let block = self.held_block(session, seal.block)?;
        if block.open && !(block.length..=BLOCK_BYTES_MAX).contains(&seal.length) {
            fail!(InvalidInput, "block {} cannot be sealed at {} bytes", seal.block, seal.length);
        }
        Ok(())
    }

    pub(super) fn held_block(&self, session: SessionId, id: u64) -> Result<Block> {
        match self.blocks.get(BlockId(id)).filter(|block| block.session == session.0) {
            Some(block) => Ok(block),
            None => fail!(SessionExpired, "the session does not hold block {id}"),
        }
    }
}

/// For extents that have been checked.
fn end_of(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.offset + extent.length).max().unwrap_or(0)
}

pub(super) fn check_extent(extent: &Extent) -> Result<()> {
    if extent.length == 0 || extent.block_offset.saturating_add(extent.length) > BLOCK_BYTES_MAX {
        fail!(InvalidInput, "an extent must be within a block, and not empty");
    }
    check_length(extent.offset.saturating_add(extent.length))
}

pub(super) fn check_length(length: u64) -> Result<()> {
    if length > FILE_BYTES_MAX {
        fail!(LimitExceeded, "a file holds at most {FILE_BYTES_MAX} bytes");
    }
    Ok(())
}

pub(super) fn check_count(items: usize) -> Result<()> {
    if items > CHANGE_ITEMS_MAX {
        fail!(
            LimitExceeded,
            "one change names at most {CHANGE_ITEMS_MAX} extents, blocks or files"
        );
    }
    Ok(())
}

pub(super) fn check_replication(replication: u32) -> Result<()> {
    if !(1..=REPLICATION_MAX).contains(&replication) {
        fail!(InvalidInput, "replication is from 1 to {REPLICATION_MAX}, not {replication}");
    }
    Ok(())
}
