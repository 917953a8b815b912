//! New files, new blocks, and the commits that put written bytes into files.
//!
//! # The problem
//!
//! Bytes go straight from a writer to DataNodes, and the NameNode never sees them. Yet a reader
//! must see a write whole or not at all, a writer that has lost its session must not add to a file,
//! and nobody may gain another user's bytes by guessing a block's id.
//!
//! # How a write works
//!
//! A write has three steps, and only the last changes what the file's extents say.
//!
//! 1. `Allocate` makes an open block, which the writer's session holds. A *stream block* continues
//!    one leased file. A *pack* belongs to no file, and takes small writes to any number of them.
//! 2. The writer sends bytes down the block's pipeline, and has them synced.
//! 3. `Commit` names extents: "bytes 0 to 100 of block 7 are bytes 4096 to 4196 of the file".
//!
//! So that a small file takes few edits, one commit can do all of the following, in this order:
//! splice extents into one file, set its attributes, give it its first name, seal blocks at their
//! final lengths, release blocks from the session, and close files.
//!
//! ```text
//! edit                              block 7               file
//! Create with a lease                                     0 bytes, leased
//! Allocate                          open, length 0
//! Commit 0..100                     open, length 100      100 bytes, 1 extent
//! Commit 100..250, seal at 250,     settled, length 250,  250 bytes, 1 extent,
//!   release, close                    refcount 1            not leased
//! ```
//!
//! The second extent continues the first in both the file and the block, so the two are joined.
//!
//! # Invariants
//!
//! - A commit names only blocks that its session holds, and a stream block only for its own file.
//!   That check guards other users' bytes, and it fences a writer whose session has ended.
//! - A block's `length` covers every extent of it. While the block is open, commits raise the
//!   length. A seal may not lower it, and no extent may pass the length at which its block is
//!   sealed.
//! - A sealed block can gain extents until its session releases it, so the small files in one pack
//!   can be committed one by one.
//! - Extents come before releases, because a released block that no extent names is dropped at
//!   once.
//! - Everything is checked before anything changes, so a commit that is refused leaves no trace.
//!
//! # Why not overwrite in place
//!
//! Were a block's bytes overwritten, its replicas could differ after a crash, and nothing would say
//! which is right. Instead byte `n` of a block has one value for ever, and an overwrite is a new
//! extent that hides an old one. Any replica that is long enough is then a good one. The price is
//! dead bytes in old blocks, which compaction wins back.
//!
//! `apply` cannot know whether the bytes are on enough disks. The leader judges that, and holds
//! back its reply to a commit until they are.

use std::collections::BTreeSet;

use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::limits::{BLOCK_BYTES_MAX, FILE_EXTENTS_MAX, REPLICATION_MAX};
use keelfs_proto::wire::{
    Allocate, Allocation, Commit, Create, DataNodeInfo, Extent, Kind, OpenMode, Reroute, Seal,
    Status,
};
use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId, fail};

use super::context::EditContext;
use crate::checks::{check_count, check_extent, check_replication};
use crate::namespace::{Charge, LoadedInode, NewMode, check_mode, check_ownership};
use crate::optional::non_zero;
use crate::schema::{Inode, OpenBlock};
use crate::state::State;

impl State {
    pub(crate) fn create(&mut self, context: &EditContext, op: Create) -> Result<Status> {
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
        self.check_extents(session, None, &op.extents, &[])?;
        let contents =
            Inode { length: end_of(&op.extents), replication: op.replication, ..Inode::default() };
        self.require_inode_numbers()?;
        self.check_room_at(&place, Charge::space(&contents))?;

        let mode = NewMode { masked: op.mode, unmasked: op.unmasked_mode };
        let mut file = self.new_inode(context, Kind::File, mode, &place.directory, &op.ownership);
        file.replication = op.replication;
        file.block_chunks = (size / CHUNK_BYTES as u64) as u32;
        if self.is_at_level(2) {
            file.block_rounding = op.block_rounding % CHUNK_BYTES as u32;
        }
        self.open_files.open(session, &mut file, op.open_mode());
        self.add_extents(&mut file, &op.extents);
        match op.unnamed {
            true => {
                self.quotas.note_draft(
                    &self.inodes,
                    file.id,
                    place.directory.id,
                    place.found.map(|old| old.id),
                );
                self.save(&file);
            }
            false => self.name_file(context, &place, &op.naming, file),
        }
        Ok(self.status(&self.inode(file.id)))
    }

    /// Makes an open block on `pipeline` for the caller's session. The reply names the nodes by id
    /// alone, and the server adds their addresses and the grant.
    pub(crate) fn allocate(
        &mut self,
        context: &EditContext,
        op: &Allocate,
        pipeline: &[u32],
    ) -> Result<Allocation> {
        let session = self.own_session(&context.who, op.session)?;
        let replication = self.replication_for(op)?;
        if let Some(file) = non_zero(op.inode).map(InodeId) {
            let file = self.file_open_in(session, file, OpenMode::Lease)?;
            if self.open_files.stream_block(file.id).is_some() {
                fail!(InvalidInput, "the file's last block must be sealed before the next");
            }
            self.check_growth(&file, file.length + 1)?;
            self.open_files.set_stream_block(file.id, Some(self.block_ids.next_id()));
        }
        let (id, open) =
            (self.block_ids.allocate(), OpenBlock { pipeline: pipeline.into(), inode: op.inode });
        let block = self.blocks.create(id, session, replication, &open);
        let pipeline =
            pipeline.iter().map(|id| DataNodeInfo { id: *id, ..DataNodeInfo::default() }).collect();
        Ok(Allocation { block: id.0, generation: block.generation, pipeline, ..Default::default() })
    }

    /// Gives an open block a new pipeline, as a Hadoop writer does when its pipeline breaks.
    pub(crate) fn reroute(&mut self, context: &EditContext, op: Reroute) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        self.blocks.held_by(session, BlockId(op.block))?;
        let Some(open) = self.blocks.get_open(BlockId(op.block)) else {
            fail!(InvalidInput, "block {} is sealed", op.block);
        };
        let known = op.pipeline.iter().filter(|node| self.datanodes.contains(NodeId(**node)));
        let count = BTreeSet::from_iter(known).len();
        if count != op.pipeline.len() || !(1..=REPLICATION_MAX as usize).contains(&count) {
            fail!(InvalidInput, "a pipeline is 1 to {REPLICATION_MAX} different DataNodes");
        }
        self.blocks.reroute(BlockId(op.block), &OpenBlock { pipeline: op.pipeline, ..open });
        Ok(())
    }

    /// How many replicas the block will need. A stream block follows its file.
    pub fn replication_for(&self, op: &Allocate) -> Result<u32> {
        let file = non_zero(op.inode).and_then(|file| self.find(InodeId(file)));
        let replication = file.map_or(op.replication, |file| file.replication);
        check_replication(replication).map(|()| replication)
    }

    pub(crate) fn commit(&mut self, context: &EditContext, op: Commit) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        check_count(op.seals.len() + op.releases.len() + op.closes.len())?;
        op.seals.iter().try_for_each(|seal| self.check_seal(session, seal))?;
        if let Some(file) = non_zero(op.inode).map(InodeId) {
            self.commit_to_file(context, session, file, &op)?;
        } else if !op.extents.is_empty() || op.close || op.publish.is_some() || op.attrs.is_some() {
            fail!(InvalidInput, "the commit names no file");
        }
        for seal in &op.seals {
            self.seal(BlockId(seal.block), seal.length, &seal.holders);
        }
        for block in &op.releases {
            self.blocks.release(session, BlockId(*block), &mut self.edit);
        }
        if op.close {
            self.close_file(session, InodeId(op.inode), op.open_mode());
        }
        for close in &op.closes {
            if self.open_files.is_open(session, InodeId(close.inode), close.open_mode()) {
                self.close_file(session, InodeId(close.inode), close.open_mode());
            }
        }
        Ok(())
    }

    fn commit_to_file(
        &mut self,
        context: &EditContext,
        session: SessionId,
        file: InodeId,
        op: &Commit,
    ) -> Result<()> {
        let mut file = self.file_open_in(session, file, op.open_mode())?;
        if op.open_mode() != OpenMode::Lease && !op.extents.is_empty() {
            self.open_files.require_unleased(&file)?;
        }
        let base = if op.append { file.length } else { 0 };
        let place =
            |extent: &Extent| Extent { offset: extent.offset.saturating_add(base), ..*extent };
        let extents: Vec<_> = op.extents.iter().map(place).collect();
        if op.open_mode() == OpenMode::Lease
            && self.sessions.is_named(session)
            && extents.iter().any(|extent| extent.offset < file.length)
        {
            // Two calls of a Hadoop writer have raced, and both commit the same bytes. Refuse the
            // second, which would otherwise count as an overwrite.
            fail!(SessionExpired, "the file has grown since the commit was drawn up");
        }
        self.check_extents(session, Some(file.id), &extents, &op.seals)?;
        op.attrs.iter().try_for_each(|attrs| self.check_attrs(&context.who, &file, attrs))?;
        self.check_extent_room(&file, op.extents.len() as u64)?;
        let naming = op.publish.as_ref().map(|naming| self.check_naming(&context.who, naming));
        let place = naming.transpose()?;
        if place.is_some() && file.links > 0 {
            fail!(InvalidInput, "the file has a name already");
        }
        if place.as_ref().is_some_and(|place| !place.missing.is_empty()) {
            self.require_inode_numbers()?;
        }
        let after = Inode { length: file.length.max(end_of(&extents)), ..*file };
        match &place {
            Some(place) => self.check_room_at(place, Charge::space(&after))?,
            None => self.check_write(
                &file,
                extents.iter().map(|new| new.offset..new.offset + new.length),
            )?,
        }
        if !extents.is_empty() {
            file.overwrites += u64::from(extents.iter().any(|extent| extent.offset < file.length));
            self.add_extents(&mut file, &extents);
            context.touch_written(&mut file);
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
    pub(crate) fn add_extents(&mut self, file: &mut LoadedInode, extents: &[Extent]) {
        for extent in extents {
            // The file's replication may have been raised since its writer chose the block.
            self.grow_block(extent, file.replication);
        }
        self.splice(file, extents);
    }

    /// Raises a block's length and replication to what a new extent of it needs.
    pub(crate) fn grow_block(&mut self, extent: &Extent, replication: u32) {
        let end = extent.block_offset + extent.length;
        self.blocks.grow(BlockId(extent.block), end, replication, &mut self.edit);
    }

    pub(crate) fn check_extents(
        &self,
        session: SessionId,
        file: Option<InodeId>,
        extents: &[Extent],
        seals: &[Seal],
    ) -> Result<()> {
        check_count(extents.len())?;
        for extent in extents {
            check_extent(extent)?;
            let block = self.blocks.held_by(session, BlockId(extent.block))?;
            let open = self.blocks.get_open(BlockId(extent.block));
            if open
                .and_then(|open| open.stream_of())
                .is_some_and(|stream_of| Some(stream_of) != file)
            {
                fail!(InvalidInput, "block {} is the stream of another file", extent.block);
            }
            let sealing = seals.iter().filter(|seal| seal.block == extent.block);
            let sealed = block.is_sealed().then_some(block.length);
            let length = sealing.map(|seal| seal.length).chain(sealed).min();
            if length.is_some_and(|length| extent.block_offset + extent.length > length) {
                fail!(InvalidInput, "an extent runs past the end of block {}", extent.block);
            }
        }
        Ok(())
    }

    /// Checks that a file can take `more` extents now. Each of them can also split an old one.
    pub(crate) fn check_extent_room(&self, file: &LoadedInode, more: u64) -> Result<()> {
        if more > 0 && file.extents + 2 * more > FILE_EXTENTS_MAX {
            if self.extents.has_overlays(file.id) {
                fail!(Unavailable, "the extents that the file has lost are still being freed");
            }
            fail!(
                LimitExceeded,
                "the file has reached the limit of {FILE_EXTENTS_MAX} extents; copy it"
            );
        }
        self.extents.require_few_overlays(file)
    }

    fn check_seal(&self, session: SessionId, seal: &Seal) -> Result<()> {
        let block = self.blocks.held_by(session, BlockId(seal.block))?;
        if !block.is_sealed() && !(block.length..=BLOCK_BYTES_MAX).contains(&seal.length) {
            fail!(InvalidInput, "block {} cannot be sealed at {} bytes", seal.block, seal.length);
        }
        Ok(())
    }
}

/// The length of a file that has these extents, which must have been checked.
fn end_of(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.offset + extent.length).max().unwrap_or(0)
}
