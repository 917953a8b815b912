//! Sessions and what they hold: leases, pins and blocks. Also what happens when a writer goes away.

use keelfs_proto::wire::{self, Abandon, Extent, Open, OpenMode, Status, Target};
use keelfs_proto::{BlockId, InodeId, Result, SessionId, fail};

use super::access::{WRITE, Who};
use super::extents::Fate;
use super::inode::Found;
use super::{Context, Effect, State};
use crate::stored::{Lease, Recovered};
use crate::table::Table;

impl State {
    pub(super) fn open_session(&mut self, context: &Context) -> wire::Session {
        self.meta.last_session += 1;
        self.sessions.insert(SessionId(self.meta.last_session), &context.who.name().to_owned());
        wire::Session { id: self.meta.last_session }
    }

    pub(super) fn close_session(&mut self, context: &Context, session: SessionId) -> Result<()> {
        if self.sessions.contains(session) {
            self.own_session(&context.who, session.0)?;
            self.end_session(session);
        }
        Ok(())
    }

    /// Checks that a session is alive and is the caller's.
    pub(crate) fn own_session(&self, who: &Who, id: u64) -> Result<SessionId> {
        match self.sessions.get(SessionId(id)) {
            Some(user) if user == who.name() => Ok(SessionId(id)),
            Some(_) => fail!(PermissionDenied, "Permission denied: session {id} is another user's"),
            None => fail!(SessionExpired, "the session has ended, and its files were closed"),
        }
    }

    /// The session ends at once. If it holds more than one edit can release, `reap` does the rest.
    pub(super) fn end_session(&mut self, session: SessionId) {
        self.drop_session_name(session);
        self.sessions.remove(session);
        self.release_holdings(session, self.row_budget());
    }

    /// Releases up to `most` of the blocks, holds and locks of a session that has ended.
    pub(super) fn release_holdings(&mut self, session: SessionId, most: usize) {
        let mut left = most;
        for block in take(self.session_blocks.keys_under(session), &mut left) {
            self.release_block(session, block);
        }
        for file in take(self.session_leases.keys_under(session), &mut left) {
            self.drop_hold(session, file, OpenMode::Lease);
        }
        for open_mode in [OpenMode::Write, OpenMode::Reference] {
            for file in take(self.counts(open_mode).keys_under(session), &mut left) {
                self.counts(open_mode).insert((session, file), &1);
                self.drop_hold(session, file, open_mode);
            }
        }
        for file in take(self.revoked.keys_under(session), &mut left) {
            self.revoked.remove((session, file));
        }
        for file in take(self.session_locks.keys_under(session), &mut left) {
            self.drop_locks(session, file);
        }
        match left {
            0 => self.ending.insert(session, &()),
            _ => _ = self.ending.remove(session),
        }
    }

    pub(super) fn open(&mut self, context: &Context, op: Open) -> Result<Status> {
        let session = self.own_session(&context.who, op.session)?;
        let mut file = self.lookup(&context.who, &op.target)?;
        file.require_file()?;
        context.who.require(WRITE, &file)?;
        self.require_unleased(&file)?;
        if op.open_mode() == OpenMode::Lease && self.revoked.contains((session, file.id)) {
            // Its old writer could not be told from the new one.
            fail!(SessionExpired, "the file was taken from an earlier writer of this session");
        }
        self.take_hold(session, &mut file, op.open_mode());
        if op.open_mode() == OpenMode::Lease {
            // Its bytes can join the file without a commit.
            file.admit_writer(&context.who);
        }
        self.save(&file);
        Ok(self.status(&file))
    }

    pub(super) fn abandon(&mut self, context: &Context, op: Abandon) -> Result<()> {
        let session = self.own_session(&context.who, op.session)?;
        if !self.revoked.remove((session, InodeId(op.inode))) {
            let file = self.held_file(session, InodeId(op.inode), OpenMode::Lease)?;
            self.drop_hold(session, file.id, OpenMode::Lease);
        }
        Ok(())
    }

    pub(super) fn recover_lease(&mut self, context: &Context, target: Target) -> Result<Status> {
        let file = self.lookup(&context.who, &Some(target))?;
        file.require_file()?;
        context.who.require(WRITE, &file)?;
        if let Some(Lease { session: holder @ 1.., .. }) = self.leases.get(file.id) {
            // A named session cannot be replaced, and its writers are told apart by their blocks.
            if !self.session_names.contains(SessionId(holder)) {
                self.revoked.insert((SessionId(holder), file.id), &());
            }
            self.drop_hold(SessionId(holder), file.id, OpenMode::Lease);
        }
        Ok(self.status(&self.inode(file.id)))
    }

    pub(super) fn require_unleased(&self, file: &Found) -> Result<()> {
        match self.leases.get(file.id) {
            None => Ok(()),
            Some(Lease { session: 0, .. }) => {
                fail!(Busy, "its last writer went away, and it is being recovered; try again soon")
            }
            Some(_) => fail!(
                Busy,
                "another writer has it open; one that has died loses it when its session expires"
            ),
        }
    }

    /// A file on which the session has the given hold. Permissions were checked when it took that.
    pub(super) fn held_file(
        &self,
        session: SessionId,
        file: InodeId,
        open_mode: OpenMode,
    ) -> Result<Found> {
        if open_mode == OpenMode::Reference || !self.has_hold(session, file, open_mode) {
            fail!(SessionExpired, "the session does not have the file open");
        }
        Ok(self.inode(file))
    }

    pub(super) fn has_hold(&self, session: SessionId, file: InodeId, open_mode: OpenMode) -> bool {
        match open_mode {
            OpenMode::None => false,
            OpenMode::Write => self.session_pins.contains((session, file)),
            OpenMode::Reference => self.session_keeps.contains((session, file)),
            OpenMode::Lease => self.session_leases.contains((session, file)),
        }
    }

    /// Whether the target is a file that the caller has open for writing.
    pub(super) fn is_pinned(&self, who: &Who, target: &Option<Target>) -> bool {
        target.as_ref().is_some_and(|target| self.is_opened_with(who, target, OpenMode::Write))
    }

    pub(super) fn is_held(&self, who: &Who, target: &Target) -> bool {
        [OpenMode::Write, OpenMode::Reference]
            .into_iter()
            .any(|open_mode| self.is_opened_with(who, target, open_mode))
    }

    fn is_opened_with(&self, who: &Who, target: &Target, open_mode: OpenMode) -> bool {
        let Some(session) = target.opened_in.filter(|_| target.path.is_empty()) else {
            return false;
        };
        self.has_hold(SessionId(session), InodeId(target.base), open_mode)
            && self.own_session(who, session).is_ok()
    }

    /// How often each session has taken a hold of a kind that is counted.
    fn counts(&mut self, open_mode: OpenMode) -> &mut Table<(SessionId, InodeId), u64> {
        if open_mode == OpenMode::Reference {
            &mut self.session_keeps
        } else {
            &mut self.session_pins
        }
    }

    /// The caller saves the file.
    pub(super) fn take_hold(&mut self, session: SessionId, file: &mut Found, open_mode: OpenMode) {
        match open_mode {
            OpenMode::None => {}
            OpenMode::Write | OpenMode::Reference => {
                let count = self.counts(open_mode).get((session, file.id)).unwrap_or(0);
                self.counts(open_mode).insert((session, file.id), &(count + 1));
                file.holds += u32::from(count == 0);
            }
            OpenMode::Lease => {
                self.session_leases.insert((session, file.id), &());
                self.leases.insert(file.id, &Lease { session: session.0, block: 0 });
                file.holds += 1;
            }
        }
    }

    /// A lease with an open block outlives its session, until that block has been recovered.
    pub(super) fn drop_hold(&mut self, session: SessionId, file: InodeId, open_mode: OpenMode) {
        if open_mode != OpenMode::Lease {
            let counts = self.counts(open_mode);
            match counts.get((session, file)).expect("the caller checked the hold") {
                1 => drop(counts.remove((session, file))),
                count => return counts.insert((session, file), &(count - 1)),
            }
        } else {
            self.session_leases.remove((session, file));
            let Lease { block, .. } = self.leases.get(file).expect("the caller checked the hold");
            if block != 0 {
                self.leases.insert(file, &Lease { session: 0, block });
                return self.release_block(session, BlockId(block));
            }
            self.leases.remove(file);
        }
        self.let_go(self.inode(file));
    }

    /// Takes a block out of a session, if it is in it. An open one must then be recovered, under a
    /// generation that shuts its writer out.
    pub(super) fn release_block(&mut self, session: SessionId, id: BlockId) {
        if self.session_blocks.remove((session, id)) {
            let mut block = self.block(id);
            block.session = 0;
            block.generation += u64::from(block.open);
            self.save_block(id, &block, Fate::Deleted);
        }
    }

    /// Seals a block whose writer has gone. A stream's flushed tail joins its file.
    pub(super) fn seal_recovered(&mut self, recovered: Recovered, time: i64) {
        let id = BlockId(recovered.block);
        let Some(block) = self.blocks.get(id).filter(|block| block.is_recovering()) else { return };
        let stream_of = self.open_blocks.get(id).expect("the block is open").inode;
        let mut length = block.length;
        if stream_of != 0 {
            let mut file = self.inode(InodeId(stream_of));
            if let Some(tail) = self.tail_extent(&file, id, recovered.length) {
                self.splice(&mut file, tail);
                file.touch_contents(time);
                self.save(&file);
                length = recovered.length;
            }
            if self.leases.get(file.id).is_some_and(|lease| lease.session == 0) {
                self.leases.remove(file.id);
                self.let_go(file);
            }
        }
        self.seal(id, length, recovered.holders);
    }

    /// What a file gains when its open block turns out to be `length` bytes long.
    fn tail_extent(&self, file: &Found, id: BlockId, length: u64) -> Option<Extent> {
        let block_offset = self.block(id).length;
        let length = length.checked_sub(block_offset)?;
        let tail = Extent { offset: file.length, length, block: id.0, block_offset };
        super::commit::check_extent(&tail).is_ok().then_some(tail)
    }

    pub(super) fn seal(&mut self, id: BlockId, length: u64, holders: Vec<u32>) {
        let Some(open) = self.open_blocks.get(id) else { return };
        self.open_blocks.remove(id);
        if let Some(lease) = self.leases.get(InodeId(open.inode)) {
            self.leases.insert(InodeId(open.inode), &Lease { block: 0, ..lease });
        }
        let holders = open.pipeline.into_iter().filter(|node| holders.contains(node)).collect();
        self.effects.push(Effect::Sealed { block: id, holders });
        let block = crate::stored::Block { length, open: false, ..self.block(id) };
        self.save_block(id, &block, Fate::Deleted);
    }

    fn let_go(&mut self, mut file: Found) {
        file.holds -= 1;
        self.save_or_doom(&file);
    }
}

/// The first of `keys`, as many as `left` allows, which is reduced by that many.
fn take<T>(keys: impl Iterator<Item = T>, left: &mut usize) -> Vec<T> {
    let taken = Vec::from_iter(keys.take(*left));
    *left -= taken.len();
    taken
}
