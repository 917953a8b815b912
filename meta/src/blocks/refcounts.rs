//! The table of blocks, with their refcounts and the indexes by state.
//!
//! A block's refcount is the number of extents that name it. A block goes when it is settled, its
//! refcount is 0, and no backup needs it. If a delete freed the block, it goes at once. If an
//! overwrite or compaction did, readers may still be using it, so it stays as superseded for a
//! grace period.

use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId, fail};

use super::block::ReleaseCause;
use crate::budget::EDIT_BUDGET;
use crate::effect::{CurrentEdit, Effect};
use crate::schema::{Block, OpenBlock};
use crate::store::{OmitDefaults, Sections, table_group};

table_group! {
    /// Each index lists exactly the blocks whose rows say that it should.
    pub struct Blocks {}
    tables {
        4 blocks: BlockId => Block as OmitDefaults,
        5 open_blocks: BlockId => OpenBlock,
        12 session_blocks: (SessionId, BlockId) => (),
        /// Blocks that were overwritten, by the number of the edit that did it.
        17 superseded: (u64, BlockId) => (),
        /// The blocks that are kept for backups, by the uptime until which they are.
        35 kept_blocks: (u64, BlockId) => (),
    }
}

impl Blocks {
    pub(crate) fn load(sections: &mut Sections) -> Blocks {
        Blocks::from_sections(sections)
    }

    pub fn count(&self) -> u64 {
        self.blocks.len()
    }

    pub fn get(&self, id: BlockId) -> Option<Block> {
        self.blocks.get(id)
    }

    /// A block that something in the state refers to.
    pub(crate) fn referenced(&self, id: BlockId) -> Block {
        self.get(id).expect("a block outlives every reference to it")
    }

    pub fn iter(&self) -> impl Iterator<Item = (BlockId, Block)> {
        self.blocks.iter()
    }

    pub fn ids_from(&self, first: BlockId) -> impl Iterator<Item = BlockId> {
        self.blocks.keys_from(first)
    }

    /// The pipeline and the file of a block that is not sealed.
    pub fn get_open(&self, id: BlockId) -> Option<OpenBlock> {
        self.open_blocks.get(id)
    }

    pub fn iter_open(&self) -> impl Iterator<Item = (BlockId, OpenBlock)> {
        self.open_blocks.iter()
    }

    /// Whether any block was superseded by edit number `edit` or earlier.
    pub fn has_superseded(&self, edit: u64) -> bool {
        self.superseded.keys().next().is_some_and(|(by, _)| by <= edit)
    }

    /// The blocks that no file uses and that are kept for backups, and their bytes in all replicas.
    pub fn kept_for_backups(&self) -> (u64, u64) {
        let kept = self.kept_blocks.iter().map(|((_, id), ())| self.referenced(id));
        kept.filter(|block| block.refcount == 0).fold((0, 0), |(blocks, bytes), block| {
            (blocks + 1, bytes + block.length * u64::from(block.replication))
        })
    }

    pub(crate) fn first_backup_expiry(&self) -> Option<u64> {
        self.kept_blocks.keys().next().map(|(until, _)| until)
    }

    pub(crate) fn of_session(&self, session: SessionId) -> impl Iterator<Item = BlockId> {
        self.session_blocks.keys_under(session)
    }

    /// Fails unless the session may commit extents of the block.
    pub(crate) fn held_by(&self, session: SessionId, id: BlockId) -> Result<Block> {
        match self.get(id).filter(|block| block.session() == Some(session)) {
            Some(block) => Ok(block),
            None => fail!(SessionExpired, "the session does not hold block {id}"),
        }
    }

    /// Adds an open block to a session.
    pub(crate) fn create(
        &mut self,
        id: BlockId,
        session: SessionId,
        replication: u32,
        open: &OpenBlock,
    ) -> Block {
        let block = Block { replication, session: session.0, open: true, ..Block::default() };
        self.blocks.insert(id, &block);
        self.open_blocks.insert(id, open);
        self.session_blocks.insert((session, id), &());
        block
    }

    /// Gives an open block another pipeline.
    pub(crate) fn reroute(&mut self, id: BlockId, open: &OpenBlock) {
        self.open_blocks.insert(id, open);
    }

    /// Raises a block's length and replication to what a new extent of it needs.
    pub(crate) fn grow(
        &mut self,
        id: BlockId,
        length: u64,
        replication: u32,
        edit: &mut CurrentEdit,
    ) {
        let block = self.referenced(id);
        let (length, replication) = (length.max(block.length), replication.max(block.replication));
        if replication > block.replication {
            edit.effects.push(Effect::Retargeted(id));
        }
        if (length, replication) != (block.length, block.replication) {
            self.blocks.insert(id, &Block { length, replication, ..block });
        }
    }

    pub(crate) fn retarget(&mut self, id: BlockId, replication: u32, edit: &mut CurrentEdit) {
        let block = self.referenced(id);
        if block.replication != replication {
            self.blocks.insert(id, &Block { replication, ..block });
            edit.effects.push(Effect::Retargeted(id));
        }
    }

    /// Makes an open block's length final, and returns the file that it continued, if any. Sealing
    /// a block again does nothing.
    pub(crate) fn seal(
        &mut self,
        id: BlockId,
        length: u64,
        holders: &[u32],
        edit: &mut CurrentEdit,
    ) -> Option<InodeId> {
        let open = self.open_blocks.get(id)?;
        self.open_blocks.remove(id);
        let stream_of = open.stream_of();
        let holders = open.pipeline.into_iter().filter(|node| holders.contains(node));
        edit.effects.push(Effect::Sealed { block: id, holders: holders.map(NodeId).collect() });
        let block = Block { length, open: false, ..self.referenced(id) };
        self.save(id, &block, ReleaseCause::Deleted, edit);
        stream_of
    }

    /// Takes a block out of a session, if it is in it. An open block must then be recovered, under
    /// a generation that fences its writer.
    pub(crate) fn release(&mut self, session: SessionId, id: BlockId, edit: &mut CurrentEdit) {
        if self.session_blocks.remove((session, id)) {
            let mut block = self.referenced(id);
            block.session = 0;
            block.generation += u64::from(block.open);
            self.save(id, &block, ReleaseCause::Deleted, edit);
        }
    }

    /// Keeps a block for a backup, at least until the uptime `kept_until`.
    pub(crate) fn keep_until(&mut self, id: BlockId, kept_until: u64) {
        let block = self.referenced(id);
        if kept_until > block.kept_until {
            self.kept_blocks.remove((block.kept_until, id));
            self.kept_blocks.insert((kept_until, id), &());
            self.blocks.insert(id, &Block { kept_until, ..block });
        }
    }

    /// Stops keeping a bounded number of the blocks whose backups expire by `now`.
    pub(crate) fn expire_kept(&mut self, now: u64, edit: &mut CurrentEdit) {
        let due = self.kept_blocks.keys().take_while(|(until, _)| *until <= now);
        for (until, id) in due.take(EDIT_BUDGET).collect::<Vec<_>>() {
            self.kept_blocks.remove((until, id));
            let block = Block { kept_until: 0, ..self.referenced(id) };
            self.save(id, &block, ReleaseCause::Superseded, edit);
        }
    }

    /// Drops a bounded number of the blocks that edit number `up_to` or an earlier one superseded.
    pub(crate) fn drop_superseded(&mut self, up_to: u64, edit: &mut CurrentEdit) {
        let due = self.superseded.keys().take_while(|(by, _)| *by <= up_to);
        for (by, id) in due.take(EDIT_BUDGET).collect::<Vec<_>>() {
            self.superseded.remove((by, id));
            self.remove(id, edit);
        }
    }

    pub(crate) fn refcounts<'a>(&'a mut self, edit: &'a mut CurrentEdit) -> Refcounts<'a> {
        Refcounts { blocks: self, edit }
    }

    /// Saves a block, and drops or supersedes it if nothing needs it any more.
    fn save(&mut self, id: BlockId, block: &Block, cause: ReleaseCause, edit: &mut CurrentEdit) {
        self.blocks.insert(id, block);
        if !block.is_needed() {
            match cause {
                ReleaseCause::Deleted => self.remove(id, edit),
                ReleaseCause::Superseded => self.superseded.insert((edit.number, id), &()),
            }
        }
    }

    fn remove(&mut self, id: BlockId, edit: &mut CurrentEdit) {
        self.blocks.remove(id);
        edit.effects.push(Effect::Dropped(id));
    }
}

/// Access to the blocks that can only change refcounts, which is all that the extent map may do.
pub(crate) struct Refcounts<'a> {
    blocks: &'a mut Blocks,
    edit: &'a mut CurrentEdit,
}

impl Refcounts<'_> {
    /// Counts more or fewer extents of a block, and their bytes. `cause` applies if none is left.
    pub(crate) fn add(&mut self, id: BlockId, extents: i64, bytes: i64, cause: ReleaseCause) {
        let sum =
            |count: u64, more| count.checked_add_signed(more).expect("every extent is counted");
        let mut block = self.blocks.referenced(id);
        block.refcount = sum(block.refcount, extents);
        block.live_bytes = sum(block.live_bytes, bytes);
        self.blocks.save(id, &block, cause, self.edit);
    }
}
