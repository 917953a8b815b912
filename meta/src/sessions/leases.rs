//! The files that sessions have open: with a lease, for write, or by an open reference.

use keelfs_proto::wire::OpenMode;
use keelfs_proto::{BlockId, InodeId, Result, SessionId, fail};

use crate::namespace::LoadedInode;
use crate::optional::non_zero;
use crate::schema::Lease;
use crate::store::{Sections, Table, table_group};

/// Who has a file's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// The session may append to the file.
    Held(SessionId),
    /// The writer has gone, and the file stays leased until its last block is recovered.
    Recovering,
}

impl Lease {
    pub fn state(&self) -> LeaseState {
        self.holder().map_or(LeaseState::Recovering, LeaseState::Held)
    }

    pub(crate) fn holder(&self) -> Option<SessionId> {
        non_zero(self.session).map(SessionId)
    }

    /// The open block that continues the file.
    pub(crate) fn open_block(&self) -> Option<BlockId> {
        non_zero(self.block).map(BlockId)
    }
}

/// What is left to do after a session has closed a file once.
#[must_use]
pub(crate) enum AfterClose {
    /// The session has opened the file more often than it has closed it.
    StillOpen,
    /// The caller lowers the file's `open_count`.
    Closed,
    /// The lease stays for lease recovery, and the caller releases this block from the session.
    Recover(BlockId),
}

table_group! {
    /// A file's `open_count` is its rows in `leases`, `open_for_write` and `open_references`.
    pub struct OpenFileTable {}
    tables {
        13 session_leases: (SessionId, InodeId) => (),
        /// How often each session has each file open for write.
        14 open_for_write: (SessionId, InodeId) => u64,
        15 leases: InodeId => Lease,
        /// How many open references each session has to each file.
        22 open_references: (SessionId, InodeId) => u64,
        /// Leases that were taken from a writer which may not have noticed.
        25 revoked_leases: (SessionId, InodeId) => (),
    }
}

impl OpenFileTable {
    pub(crate) fn load(sections: &mut Sections) -> OpenFileTable {
        OpenFileTable::from_sections(sections)
    }

    pub fn lease(&self, file: InodeId) -> Option<Lease> {
        self.leases.get(file)
    }

    /// The open block that continues a leased file.
    pub(crate) fn stream_block(&self, file: InodeId) -> Option<BlockId> {
        self.lease(file)?.open_block()
    }

    pub(crate) fn is_open(&self, session: SessionId, file: InodeId, open_mode: OpenMode) -> bool {
        match open_mode {
            OpenMode::None => false,
            OpenMode::Write => self.open_for_write.contains((session, file)),
            OpenMode::Reference => self.open_references.contains((session, file)),
            OpenMode::Lease => self.session_leases.contains((session, file)),
        }
    }

    pub(crate) fn require_unleased(&self, file: &LoadedInode) -> Result<()> {
        match self.lease(file.id).map(|lease| lease.state()) {
            None => Ok(()),
            Some(LeaseState::Recovering) => {
                fail!(Busy, "its last writer went away, and it is being recovered; try again soon")
            }
            Some(LeaseState::Held(_)) => fail!(
                Busy,
                "another writer has it open; one that has died loses it when its session expires"
            ),
        }
    }

    /// Each file that is being written, with its session unless lease recovery has the file. Leases
    /// come last.
    pub(crate) fn writers(&self) -> impl Iterator<Item = (InodeId, Option<SessionId>)> {
        let for_write = self.open_for_write.keys().map(|(session, file)| (file, Some(session)));
        for_write.chain(self.leases.iter().map(|(file, lease)| (file, lease.holder())))
    }

    /// Up to `most` of the files that a session has open in this mode.
    pub(crate) fn files_of(
        &self,
        session: SessionId,
        open_mode: OpenMode,
        most: usize,
    ) -> Vec<InodeId> {
        match open_mode {
            OpenMode::None => Vec::new(),
            OpenMode::Write => self.open_for_write.keys_under(session).take(most).collect(),
            OpenMode::Reference => self.open_references.keys_under(session).take(most).collect(),
            OpenMode::Lease => self.session_leases.keys_under(session).take(most).collect(),
        }
    }

    /// Opens a file once more in a session. The caller saves the file.
    pub(crate) fn open(&mut self, session: SessionId, file: &mut LoadedInode, open_mode: OpenMode) {
        match open_mode {
            OpenMode::None => {}
            OpenMode::Write | OpenMode::Reference => {
                let count = self.counts(open_mode).get((session, file.id)).unwrap_or(0);
                self.counts(open_mode).insert((session, file.id), &(count + 1));
                file.open_count += u32::from(count == 0);
            }
            OpenMode::Lease => {
                self.session_leases.insert((session, file.id), &());
                self.leases.insert(file.id, &Lease { session: session.0, block: 0 });
                file.open_count += 1;
            }
        }
    }

    /// Closes a file that the session has open in this mode, once.
    pub(crate) fn close(
        &mut self,
        session: SessionId,
        file: InodeId,
        open_mode: OpenMode,
    ) -> AfterClose {
        if open_mode == OpenMode::Lease {
            return self.close_all(session, file, open_mode);
        }
        match self.counts(open_mode).get((session, file)).expect("the file is open") {
            1 => self.close_all(session, file, open_mode),
            count => {
                self.counts(open_mode).insert((session, file), &(count - 1));
                AfterClose::StillOpen
            }
        }
    }

    /// Closes a file however often the session has opened it in this mode.
    pub(crate) fn close_all(
        &mut self,
        session: SessionId,
        file: InodeId,
        open_mode: OpenMode,
    ) -> AfterClose {
        if open_mode != OpenMode::Lease {
            self.counts(open_mode).remove((session, file));
            return AfterClose::Closed;
        }
        self.session_leases.remove((session, file));
        match self.leases.get(file).expect("the file is open").open_block() {
            Some(block) => {
                self.leases.insert(file, &Lease { session: 0, block: block.0 });
                AfterClose::Recover(block)
            }
            None => {
                self.leases.remove(file);
                AfterClose::Closed
            }
        }
    }

    /// Sets or clears the open block of a file's lease, if the file has a lease.
    pub(crate) fn set_stream_block(&mut self, file: InodeId, block: Option<BlockId>) {
        if let Some(lease) = self.leases.get(file) {
            self.leases.insert(file, &Lease { block: block.map_or(0, |id| id.0), ..lease });
        }
    }

    /// Ends a lease that is being recovered. If there was one, the caller lowers `open_count`.
    pub(crate) fn end_recovery(&mut self, file: InodeId) -> bool {
        self.lease(file).is_some_and(|lease| lease.state() == LeaseState::Recovering)
            && self.leases.remove(file)
    }

    pub(crate) fn is_revoked(&self, session: SessionId, file: InodeId) -> bool {
        self.revoked_leases.contains((session, file))
    }

    pub(crate) fn note_revoked(&mut self, session: SessionId, file: InodeId) {
        self.revoked_leases.insert((session, file), &());
    }

    /// Clears the note that the session's lease on the file was revoked. Returns whether there was
    /// one.
    pub(crate) fn forget_revoked(&mut self, session: SessionId, file: InodeId) -> bool {
        self.revoked_leases.remove((session, file))
    }

    pub(crate) fn revoked_from(&self, session: SessionId) -> impl Iterator<Item = InodeId> {
        self.revoked_leases.keys_under(session)
    }

    /// How often each session has opened each file, for write or by an open reference.
    fn counts(&mut self, open_mode: OpenMode) -> &mut Table<(SessionId, InodeId), u64> {
        if open_mode == OpenMode::Reference {
            &mut self.open_references
        } else {
            &mut self.open_for_write
        }
    }
}
