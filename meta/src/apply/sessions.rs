//! Ending sessions, and opening and closing their files. [`crate::sessions`] has the design.

use keelfs_proto::wire::{Open, OpenMode, Status};
use keelfs_proto::{BlockId, InodeId, Result, SessionId, fail};

use super::context::EditContext;
use crate::namespace::{LoadedInode, WRITE};
use crate::sessions::AfterClose;
use crate::state::State;

impl State {
    pub(crate) fn close_session(
        &mut self,
        context: &EditContext,
        session: SessionId,
    ) -> Result<()> {
        if self.sessions.user_of(session).is_some() {
            self.own_session(&context.who, session.0)?;
            self.end_session(session);
        }
        Ok(())
    }

    /// Ends a session at once. If it holds more than one edit can release, `reap` releases the
    /// rest.
    pub(crate) fn end_session(&mut self, session: SessionId) {
        self.sessions.end(session);
        for directory in Vec::from_iter(self.directory_leases.of_session(session)) {
            self.directory_leases.end(&self.inodes, directory);
        }
        self.release_session_rows(session, self.row_budget());
    }

    /// Releases up to `most` of the blocks, open files and locks of a session that has ended.
    pub(crate) fn release_session_rows(&mut self, session: SessionId, most: usize) {
        let mut left = most;
        for block in Vec::from_iter(self.blocks.of_session(session).take(left)) {
            self.blocks.release(session, block, &mut self.edit);
            left -= 1;
        }
        for open_mode in [OpenMode::Lease, OpenMode::Write, OpenMode::Reference] {
            for file in self.open_files.files_of(session, open_mode, left) {
                let after = self.open_files.close_all(session, file, open_mode);
                self.finish_close(session, file, after);
                left -= 1;
            }
        }
        for file in Vec::from_iter(self.open_files.revoked_from(session).take(left)) {
            self.open_files.forget_revoked(session, file);
            left -= 1;
        }
        for file in Vec::from_iter(self.locks.files_of(session).take(left)) {
            self.locks.drop_locks(session, file);
            left -= 1;
        }
        self.sessions.set_ending(session, left == 0);
    }

    pub(crate) fn open(&mut self, context: &EditContext, op: Open) -> Result<Status> {
        let session = self.own_session(&context.who, op.session)?;
        let mut file = self.lookup(&context.who, &op.target)?;
        file.require_file()?;
        context.who.require(WRITE, &file)?;
        self.open_files.require_unleased(&file)?;
        if op.open_mode() == OpenMode::Lease && self.open_files.is_revoked(session, file.id) {
            // The writer that lost the lease may still be running. Commits name only a session and
            // a file, so its late commits would pass for those of the writer that opens the file
            // now.
            fail!(SessionExpired, "the file was taken from an earlier writer of this session");
        }
        self.open_files.open(session, &mut file, op.open_mode());
        if op.open_mode() == OpenMode::Lease {
            // Lease recovery can add this writer's bytes to the file without a commit.
            context.who.clear_setid_bits(&mut file);
        }
        self.save(&file);
        Ok(self.status(&file))
    }

    /// A file that the session may write in this mode. Permissions were checked when it was opened.
    pub(crate) fn file_open_in(
        &self,
        session: SessionId,
        file: InodeId,
        open_mode: OpenMode,
    ) -> Result<LoadedInode> {
        if open_mode == OpenMode::Reference || !self.open_files.is_open(session, file, open_mode) {
            fail!(SessionExpired, "the session does not have the file open");
        }
        Ok(self.inode(file))
    }

    /// Closes a file that the session has open in this mode, once.
    pub(crate) fn close_file(&mut self, session: SessionId, file: InodeId, open_mode: OpenMode) {
        let after = self.open_files.close(session, file, open_mode);
        self.finish_close(session, file, after);
    }

    fn finish_close(&mut self, session: SessionId, file: InodeId, after: AfterClose) {
        match after {
            AfterClose::StillOpen => {}
            AfterClose::Closed => self.drop_open_count(self.inode(file)),
            AfterClose::Recover(block) => self.blocks.release(session, block, &mut self.edit),
        }
    }

    /// Seals a block. If it continued a leased file, the writer may then allocate the next.
    pub(crate) fn seal(&mut self, id: BlockId, length: u64, holders: &[u32]) {
        if let Some(file) = self.blocks.seal(id, length, holders, &mut self.edit) {
            self.open_files.set_stream_block(file, None);
        }
    }

    pub(crate) fn drop_open_count(&mut self, mut file: LoadedInode) {
        file.open_count -= 1;
        self.save_or_queue_delete(&file);
    }
}
