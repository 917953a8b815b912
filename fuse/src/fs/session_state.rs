//! What an open file has in one session of the cluster, all of which ends when that session does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keelfs_client_core::{BlockWriter, OpenFileGuard, Session};

#[derive(Default)]
pub(super) struct SessionState {
    /// The session in which the file is written and locked, once it has needed one.
    pub(super) session: Option<Arc<Session>>,
    /// Has the file open for write (`OpenMode::Write`) in `session`, until it is dropped.
    pub(super) write_guard: Option<OpenFileGuard>,
    /// The file's dedicated block writer, and the offset at which its last write ended.
    pub(super) block_writer: Option<(BlockWriter, u64)>,
    /// The holders that may have locks in the cluster.
    pub(super) locks: HashMap<LockHolder, LockStatus>,
    /// Those holders that have had an exclusive lock, and so may have written through a mapping.
    pub(super) exclusive: HashSet<LockHolder>,
}

/// Tells the handles of a mount apart. It is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct HandleId(pub(super) u64);

/// Who owns a lock: a process or an open file description, by the kernel's number for it. The
/// `flock` and `fcntl` locks of one owner are independent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LockHolder {
    pub(super) owner: u64,
    pub(super) flock: bool,
}

/// Whether a holder still wants the locks that it may have in the cluster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockStatus {
    /// The holder last locked through this handle.
    HeldThrough(HandleId),
    /// The holder's locks are to be released, and the cluster has not confirmed that yet.
    Releasing,
}

impl SessionState {
    /// Records what the cluster has for `holder`. `None` means that it has no locks.
    pub(super) fn set_lock_status(
        &mut self,
        holder: LockHolder,
        lock_status: Option<LockStatus>,
        is_exclusive: bool,
    ) {
        let Some(lock_status) = lock_status else {
            self.exclusive.remove(&holder);
            self.locks.remove(&holder);
            return;
        };
        self.locks.insert(holder, lock_status);
        self.exclusive.extend(is_exclusive.then_some(holder));
    }
}
