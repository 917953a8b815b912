//! The two edits of lease recovery: taking a file from its writer, and sealing its last block.
//!
//! The first releases the open block under a higher generation, and leaves the lease
//! [`Recovering`](crate::sessions::LeaseState::Recovering). The leader then fences the block's
//! replicas and chooses a length, as `replication/lease_recovery.rs` in `keelfs-namenode` explains.
//! The second edit adds the flushed bytes to the file, seals the block and ends the lease.

use keelfs_proto::wire::{Abandon, Extent, OpenMode, Status, Target};
use keelfs_proto::{BlockId, InodeId, Result};

use super::context::EditContext;
use crate::blocks::BlockState;
use crate::checks::check_extent;
use crate::namespace::{LoadedInode, WRITE};
use crate::schema::Recovered;
use crate::state::State;

impl State {
    pub(crate) fn abandon(&mut self, context: &EditContext, op: Abandon) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        if !self.open_files.forget_revoked(session, InodeId(op.inode)) {
            let file = self.file_open_in(session, InodeId(op.inode), OpenMode::Lease)?;
            self.close_file(session, file.id, OpenMode::Lease);
        }
        Ok(())
    }

    pub(crate) fn recover_lease(
        &mut self,
        context: &EditContext,
        target: Target,
    ) -> Result<Status> {
        let file = self.lookup(&context.who, &Some(target))?;
        file.require_file()?;
        context.who.require(WRITE, &file)?;
        if let Some(holder) = self.open_files.lease(file.id).and_then(|lease| lease.holder()) {
            // Marking the lease as revoked keeps the session from leasing the file again. Named
            // sessions are exempt: a Hadoop client has only one session for its name, so it could
            // not open another instead. It needs no such guard, since its writers are told apart by
            // their blocks.
            if !self.sessions.is_named(holder) {
                self.open_files.note_revoked(holder, file.id);
            }
            self.close_file(holder, file.id, OpenMode::Lease);
        }
        Ok(self.status(&self.inode(file.id)))
    }

    /// Applies a `Recovered` edit, which seals a block whose writer has gone. If the block
    /// continues a file, its flushed but uncommitted bytes are appended to that file.
    pub(crate) fn seal_recovered(&mut self, recovered: Recovered, time: i64) {
        let id = BlockId(recovered.block);
        let Some(block) =
            self.blocks.get(id).filter(|block| block.state() == BlockState::Recovering)
        else {
            return;
        };
        let stream_of = self.blocks.get_open(id).expect("the block is open").stream_of();
        let mut length = block.length;
        if let Some(stream_of) = stream_of {
            let mut file = self.inode(stream_of);
            if let Some(tail) = self.tail_extent(&file, id, recovered.length) {
                self.splice(&mut file, &[tail]);
                file.touch_contents(time);
                self.save(&file);
                length = recovered.length;
            }
            if self.open_files.end_recovery(file.id) {
                self.drop_open_count(file);
            }
        }
        self.seal(id, length, &recovered.holders);
    }

    /// What a file gains when its open block turns out to be `length` bytes long.
    fn tail_extent(&self, file: &LoadedInode, id: BlockId, length: u64) -> Option<Extent> {
        let block_offset = self.block(id).length;
        let length = length.checked_sub(block_offset)?;
        let tail = Extent { offset: file.length, length, block: id.0, block_offset };
        check_extent(&tail).is_ok().then_some(tail)
    }
}
