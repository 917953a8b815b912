//! What all the handles of one file share: its session, its write-back schedule, and whether its
//! writes or locks have been lost.
//!
//! A file is opened for write, locked and committed in one and the same session. So once its locks
//! have expired, the cluster accepts none of the writes that were made under them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use fuser::Errno;
use keelfs_client_core::{
    FileSource, InodeId, OpenFileGuard, OpenMode, Opened, Session, SessionId, Target,
};
use keelfs_proto::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify};

use super::context::MountContext;
use super::inodes::{CachedInode, InodeRef, InodeTable};
use super::session_state::{HandleId, LockHolder, LockStatus, SessionState};
use crate::errno;

/// What a cached [`FileSource`] is valid for: the view's `content_version`, and the session through
/// which the file is reached.
type SourceKey = (u64, Opened);

/// A file that has a handle, or writes or lock releases that are still to be sent. The mutexes here
/// are locked before the inode's.
pub(super) struct OpenFile {
    pub(super) context: Arc<MountContext>,
    table: Arc<OpenFileTable>,
    pub(super) inode: InodeRef,
    pub(super) session_state: Mutex<SessionState>,
    pub(super) failures: Mutex<FailureCounts>,
    pub(super) write_back: Mutex<WriteBack>,
    /// Reads the committed bytes, and caches their extents.
    pub(super) source: Mutex<Option<(SourceKey, Arc<FileSource>)>>,
    /// Locked while a commit, truncation or clone is in flight, so that they happen one at a time.
    pub(super) committing: AsyncMutex<()>,
    /// Locked while a change to the file's locks is in flight.
    pub(super) locking: AsyncMutex<()>,
    /// Each holder that has asked for a lock, with the handle that it used. A holder that is not
    /// listed can close the file without waiting for `locking`.
    pub(super) lockers: Mutex<HashSet<(LockHolder, HandleId)>>,
    /// Locked while the kernel's pages are invalidated or stored to.
    pub(super) dropping_pages: AsyncMutex<()>,
    /// Notified when the pending batch or the locks have changed.
    pub(super) changed: Notify,
    /// How many handles are open.
    pub(super) handles: AtomicUsize,
    /// The handles that can write, each with the uid of the user who opened it.
    pub(super) writers: Mutex<HashMap<HandleId, u32>>,
    /// The value of `view.foreign_changes` at the last open that had the kernel drop its pages. No
    /// handle can see pages from before that.
    pub(super) pages_unseen: AtomicU64,
}

/// When the file's pending batch is to be committed.
#[derive(Default)]
pub(super) struct WriteBack {
    /// Whether the background task that commits the batches is running.
    pub(super) is_running: bool,
    /// Whether the pending batch is due at once.
    pub(super) is_urgent: bool,
    /// When the pending batch is due because the file was closed.
    pub(super) closed_due: Option<Instant>,
}

/// How often a file has lost writes and locks, and the latest error. A handle remembers the counts
/// from when it was opened, and fails for good once they have risen.
#[derive(Clone, Copy, Default)]
pub(super) struct FailureCounts {
    pub(super) writes: u64,
    pub(super) locks: u64,
    pub(super) last: Option<Errno>,
}

#[derive(PartialEq)]
pub(super) enum LossKind {
    Writes,
    Locks,
}

/// The mount's open files. Each lives for as long as a handle or a background task has it.
#[derive(Default)]
pub(super) struct OpenFileTable(Mutex<HashMap<InodeId, Weak<OpenFile>>>);

impl OpenFileTable {
    pub(super) fn get(&self, id: InodeId) -> Option<Arc<OpenFile>> {
        self.0.lock().get(&id).and_then(Weak::upgrade)
    }

    pub(super) fn all(&self) -> Vec<Arc<OpenFile>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn get_or_insert(
        self: &Arc<Self>,
        inode: &Arc<CachedInode>,
        inodes: &Arc<InodeTable>,
        context: &Arc<MountContext>,
    ) -> Arc<OpenFile> {
        let mut files = self.0.lock();
        files.get(&inode.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(OpenFile {
                context: context.clone(),
                table: self.clone(),
                inode: inodes.refer_to(inode),
                session_state: Mutex::default(),
                failures: Mutex::default(),
                write_back: Mutex::default(),
                source: Mutex::default(),
                committing: AsyncMutex::default(),
                locking: AsyncMutex::default(),
                lockers: Mutex::default(),
                dropping_pages: AsyncMutex::default(),
                changed: Notify::new(),
                handles: AtomicUsize::new(0),
                writers: Mutex::default(),
                pages_unseen: AtomicU64::new(0),
            });
            files.insert(inode.id, Arc::downgrade(&file));
            file
        })
    }
}

impl OpenFile {
    /// Takes over the guard of a file that was opened for write as it was created.
    pub(super) fn adopt(&self, write_guard: OpenFileGuard) {
        let mut session_state = self.session_state.lock();
        if session_state.session.is_none() {
            (session_state.session, session_state.write_guard) =
                (Some(write_guard.session().clone()), Some(write_guard));
        }
    }

    /// Names the file in a request, even if it has lost its last name.
    pub(super) fn target(&self) -> Target {
        self.inode.target(self.write_session())
    }

    /// Whether any handle can write.
    pub(super) fn is_being_written(&self) -> bool {
        !self.writers.lock().is_empty()
    }

    /// The session that has the file open for write, unless that has expired.
    pub(super) fn write_session(&self) -> Option<SessionId> {
        let session_state = self.session_state.lock();
        session_state
            .write_guard
            .as_ref()
            .map(OpenFileGuard::session)
            .filter(|session| !session.has_expired())
            .map(|s| s.id())
    }

    /// If the file's session has expired, forgets what the file had in it. If that included locks,
    /// all the handles fail, since nothing that was read or written under those locks can be
    /// trusted.
    pub(super) fn notice_expiry(&self) {
        let mut session_state = self.session_state.lock();
        if session_state.session.as_ref().is_some_and(|session| session.has_expired()) {
            let lost = std::mem::take(&mut *session_state);
            if lost.locks.values().any(|lock_status| *lock_status != LockStatus::Releasing) {
                let cause = "the mount was out of touch for so long that its locks expired";
                self.fail(Error::new(ErrorKind::SessionExpired, cause), LossKind::Locks);
            }
        }
    }

    /// The file's session. A file that has none joins the mount's current one.
    pub(super) async fn session(&self) -> keelfs_proto::Result<Arc<Session>> {
        self.notice_expiry();
        if let Some(session) = self.session_state.lock().session.clone() {
            return Ok(session);
        }
        let session = self.context.cluster.session().await?;
        Ok(self.session_state.lock().session.get_or_insert(session).clone())
    }

    /// Runs `work` in a session that has the file open for write. If that session turns out to have
    /// expired, `work` had no effect, and runs once more in a new session. `locks_lost` is the
    /// count of lost locks when the work was accepted. If the count has risen since, the work fails
    /// instead.
    pub(super) async fn with_open_for_write<T, F: Future<Output = keelfs_proto::Result<T>>>(
        &self,
        locks_lost: u64,
        work: impl Fn(Arc<Session>) -> F,
    ) -> keelfs_proto::Result<T> {
        let mut is_second = false;
        loop {
            let session = self.session().await?;
            if self.failures.lock().locks != locks_lost {
                keelfs_proto::fail!(SessionExpired, "the file's locks have expired");
            }
            let attempt = async {
                self.open_for_write(&session).await?;
                work(session.clone()).await
            };
            match attempt.await {
                Err(error)
                    if error.kind() == ErrorKind::SessionExpired
                        && session.has_expired()
                        && !is_second =>
                {
                    is_second = true
                }
                result => return result,
            }
        }
    }

    async fn open_for_write(&self, session: &Arc<Session>) -> keelfs_proto::Result<()> {
        if self.write_session() != Some(session.id()) {
            let (target, requested_at) = (self.target(), Instant::now());
            let status = session.namenode().open(session.id(), target, OpenMode::Write).await?;
            self.inode.observe(status, requested_at);
            self.session_state.lock().write_guard =
                Some(session.guard(self.inode.id, OpenMode::Write));
        }
        Ok(())
    }

    /// Names the file in a request that is made within [`OpenFile::with_open_for_write`].
    pub(super) fn target_in(&self, session: &Session) -> Target {
        Target { opened: Opened::HeldBy(session.id()), ..Target::inode(self.inode.id) }
    }

    /// Discards the pending writes, and makes the handles that are open for writing fail. A loss of
    /// locks makes all handles fail.
    pub(super) fn fail(&self, error: Error, loss: LossKind) {
        let (id, is_deleted) = (self.inode.id, !self.can_be_read());
        tracing::error!(inode = id.0, is_deleted, %error, "a file's unsaved writes are lost");
        let (errno, mut failures) = (errno::of_inode(error), self.failures.lock());
        let mut state = self.inode.state.lock();
        (failures.writes, failures.last) = (failures.writes + 1, Some(errno));
        failures.locks += u64::from(loss == LossKind::Locks);
        if !is_deleted && state.view.is_dirty() {
            self.context.losses.lock().insert(id, errno);
            self.context.has_new_loss.store(true, Ordering::SeqCst);
        }
        state.view.discard();
        self.changed.notify_waiters();
    }

    /// Whether any program could still read the file, and so could miss its writes. That ends for
    /// good once this mount has deleted and closed the file, and the kernel has forgotten it.
    fn can_be_read(&self) -> bool {
        // A name can be looked up to give a reference, and a reference opened to give a handle.
        // Checking in the same order cannot miss a program that is between two of these steps.
        let has_name = !self.inode.state.lock().is_deleted_here();
        has_name || !self.inode.is_last() || self.handles.load(Ordering::SeqCst) > 0
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut files = self.table.0.lock();
        // The file may have been opened again already, in which case the entry is its successor's.
        if files.get(&self.inode.id).is_some_and(|file| file.strong_count() == 0) {
            files.remove(&self.inode.id);
        }
    }
}
