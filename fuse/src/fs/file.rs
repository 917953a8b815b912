//! What the handles of one file share: its holds in the cluster, and whether its writes have failed.
//!
//! A file's pin, locks and commits all belong to one session. So once its locks have expired, the
//! cluster takes none of its writes.

use std::collections::{HashMap, HashSet};

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use fuser::Errno;
use keelfs_client_core::{
    BlockWriter, FileSource, OpenFileGuard, OpenMode, Opened, Session, SessionId, Target,
};
use keelfs_proto::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Gate, Notify};

use super::Filesystem;
use super::locks::{Holder, Tenure};
use super::nodes::{Node, Reference};
use super::write::WriteBack;
use crate::errno;

/// The generation of the contents, and the session that holds the file.
type SourceKey = (u64, Opened);

/// The mutexes here are locked before the node's.
pub(super) struct File {
    pub(super) fs: Arc<Filesystem>,
    pub(super) node: Reference,
    pub(super) holds: Mutex<Holds>,
    pub(super) failures: Mutex<Failures>,
    pub(super) write_back: Mutex<WriteBack>,
    /// Where the committed bytes are.
    pub(super) source: Mutex<Option<(SourceKey, Arc<FileSource>)>>,
    /// One change to the contents is on its way at a time.
    pub(super) committing: Gate<()>,
    pub(super) locking: Gate<()>,
    /// Who has ever asked for a lock, and through which handle. Others close without the gate.
    pub(super) lockers: Mutex<HashSet<(Holder, u64)>>,
    pub(super) dropping_pages: Gate<()>,
    /// Told when the waiting writes or the locks have changed.
    pub(super) changed: Notify,
    pub(super) handles: AtomicUsize,
    /// The user who opened each handle that can write, by its id.
    pub(super) writers: Mutex<HashMap<u64, u32>>,
    /// No handle can see pages from before this value of `view.foreign`.
    pub(super) pages_unseen: AtomicU64,
}

#[derive(Default)]
pub(super) struct Holds {
    pub(super) session: Option<Arc<Session>>,
    pin: Option<OpenFileGuard>,
    /// The file's own blocks, and the offset at which the last write to them ended.
    pub(super) block_writer: Option<(BlockWriter, u64)>,
    pub(super) locks: HashMap<Holder, Tenure>,
    /// Those among them that have had an exclusive lock.
    pub(super) exclusive: HashSet<Holder>,
}

/// A handle fails for good if these rise after it was opened.
#[derive(Clone, Copy, Default)]
pub(super) struct Failures {
    pub(super) writes: u64,
    pub(super) locks: u64,
    pub(super) last: Option<Errno>,
}

#[derive(PartialEq)]
pub(super) enum Loss {
    Writes,
    Locks,
}

impl Filesystem {
    pub(super) fn file(self: &Arc<Self>, node: &Arc<Node>) -> Arc<File> {
        let mut files = self.files.lock();
        files.get(&node.id).and_then(std::sync::Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(File {
                fs: self.clone(),
                node: self.nodes.refer_to(node),
                holds: Mutex::default(),
                failures: Mutex::default(),
                write_back: Mutex::default(),
                source: Mutex::default(),
                committing: Gate::default(),
                locking: Gate::default(),
                lockers: Mutex::default(),
                dropping_pages: Gate::default(),
                changed: Notify::new(),
                handles: AtomicUsize::new(0),
                writers: Mutex::default(),
                pages_unseen: AtomicU64::new(0),
            });
            files.insert(node.id, Arc::downgrade(&file));
            file
        })
    }
}

impl File {
    /// Takes over the pin that came with a new file.
    pub(super) fn adopt(&self, pin: OpenFileGuard) {
        let mut holds = self.holds.lock();

        if holds.session.is_none() {
            (holds.session, holds.pin) = (Some(pin.session().clone()), Some(pin));
        }
    }

    pub(super) fn is_being_written(&self) -> bool {
        !self.writers.lock().is_empty()
    }

    pub(super) fn pin_session(&self) -> Option<SessionId> {
        let holds = self.holds.lock();
        holds
            .pin
            .as_ref()
            .map(OpenFileGuard::session)
            .filter(|session| !session.has_expired())
            .map(|s| s.id())
    }

    /// If the file's session has ended, forgets what it held. Without its locks, nothing that was
    /// read or written under them can be trusted.
    pub(super) fn notice_expiry(&self) {
        let mut holds = self.holds.lock();
        if holds.session.as_ref().is_some_and(|session| session.has_expired()) {
            let lost = std::mem::take(&mut *holds);
            if lost.locks.values().any(|tenure| *tenure != Tenure::Ending) {
                let cause = "the mount was out of touch for so long that its locks expired";
                self.fail(Error::new(ErrorKind::SessionExpired, cause), Loss::Locks);
            }
        }
    }

    pub(super) async fn session(&self) -> keelfs_proto::Result<Arc<Session>> {
        self.notice_expiry();
        if let Some(session) = self.holds.lock().session.clone() {
            return Ok(session);
        }
        let session = self.fs.cluster.session().await?;
        Ok(self.holds.lock().session.get_or_insert(session).clone())
    }

    /// Runs `work` in a session that has the file pinned. If that turns out to have ended, `work`
    /// had no effect, and runs again in a new one unless the count of lost locks has passed
    /// `locks_lost`.
    pub(super) async fn with_pin<T, F: Future<Output = keelfs_proto::Result<T>>>(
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
                self.pin(&session).await?;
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

    async fn pin(&self, session: &Arc<Session>) -> keelfs_proto::Result<()> {
        if self.pin_session() != Some(session.id()) {
            let (target, asked) = (self.fs.target(&self.node), Instant::now());
            let status = session.namenode().open(session.id(), target, OpenMode::Write).await?;
            self.node.observe(status, asked);
            self.holds.lock().pin = Some(session.guard(self.node.id, OpenMode::Write));
        }
        Ok(())
    }

    /// Names the file within [`File::with_pin`].
    pub(super) fn pinned(&self, session: &Session) -> Target {
        Target { opened: Opened::HeldBy(session.id()), ..Target::inode(self.node.id) }
    }

    /// Gives up the writes that wait, and makes the handles that are open for writing fail.
    pub(super) fn fail(&self, error: Error, loss: Loss) {
        let (inode, is_deleted) = (self.node.id, !self.can_be_read());
        tracing::error!(inode = inode.0, is_deleted, %error, "a file's unsaved writes are lost");
        let (errno, mut failures) = (errno::of_inode(error), self.failures.lock());
        let mut state = self.node.state.lock();
        (failures.writes, failures.last) = (failures.writes + 1, Some(errno));
        failures.locks += u64::from(loss == Loss::Locks);
        if !is_deleted && state.view.is_dirty() {
            self.fs.losses.lock().insert(inode, errno);
            self.fs.has_new_loss.store(true, Ordering::SeqCst);
        }
        state.view.discard();
        self.changed.notify_waiters();
    }

    /// False for good once this mount has deleted and closed the file, and its kernel forgotten it.
    fn can_be_read(&self) -> bool {
        // In this order, since a name leads to a reference, and a reference to a handle.
        let has_name = !self.node.state.lock().is_deleted_here();
        has_name || !self.node.is_only() || self.handles.load(Ordering::SeqCst) > 0
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let mut files = self.fs.files.lock();
        // It may have been opened again already.
        if files.get(&self.node.id).is_some_and(|file| file.strong_count() == 0) {
            files.remove(&self.node.id);
        }
    }
}
