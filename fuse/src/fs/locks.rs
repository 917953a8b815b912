//! `flock` and `fcntl` locks, which the NameNode keeps so that they hold across mounts.
//!
//! # Locks and cached data
//!
//! Two programs on different mounts increment a counter in a file, each under an exclusive lock.
//! Mutual exclusion is not enough for that: the first one's write could still be in its mount's
//! buffer, and the second could read the old value from its kernel's pages. So every change to a
//! lock first commits the file's writes, and giving up an exclusive lock first collects those made
//! through mappings. The reply that grants a lock has the file's status, and the mount drops the
//! kernel's pages if that status shows another client's change.
//!
//! # Locks and sessions
//!
//! A lock belongs to the mount's session, and ends when that expires, so a dead mount blocks nobody
//! for long. But a mount that was only cut off may come back with writes that it buffered under the
//! lock. Those are fenced: a file's commits use the same session as its locks, and the cluster
//! refuses a session that has expired. The mount then discards the writes, and all the file's
//! handles fail. Only a file that had no locks moves on to a new session.
//!
//! # Releases that must not be forgotten
//!
//! The kernel ends a process's locks when it closes the file, and does not ask again if that fails.
//! The same goes for a lock request whose outcome is unknown: the program has got an error, and
//! will not unlock. In both cases the holder is marked [`LockStatus::Releasing`], and the mount
//! repeats the release until the cluster confirms it. Pending releases go before any other change
//! to the file's locks, so that a late one cannot undo a newer lock.
//!
//! # Waiting
//!
//! The NameNode keeps no queue of waiters. A waiter polls with a query, which writes nothing to the
//! edit log, and tries to lock when the way is clear. So waiters are not served in order, and
//! deadlocks are not detected.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{Errno, LockType};
use keelfs_client_core::{Lock, LockMode, LockState, SessionId};
use keelfs_net::retry::Backoff;
use keelfs_proto::ErrorKind;

use super::Handle;
use super::open_file::OpenFile;
use super::session_state::{HandleId, LockHolder, LockStatus};
use crate::{Result, errno};

/// A waiter polls after `FIRST_PAUSE`, and doubles its pauses up to `LONGEST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A lock to take, release or test for, or a lock that was found.
#[derive(Clone, Debug, PartialEq)]
pub struct LockRequest {
    /// The kernel's number for the process or open file description that owns the lock.
    pub owner: u64,
    /// Whether this is a lock of `flock` rather than of `fcntl`.
    pub flock: bool,
    pub kind: LockType,
    pub range: Range<u64>,
    /// The process that `F_GETLK` reports. It is `None` for a lock of another mount.
    pub pid: Option<u32>,
}

impl Handle {
    /// Takes, changes or releases a lock. Fails with `EAGAIN` if another owner's lock conflicts.
    pub async fn try_lock(&self, request: &LockRequest) -> Result<()> {
        let (file, holder) =
            (&self.file, LockHolder { owner: request.owner, flock: request.flock });
        let is_unlock = request.kind == LockType::Unlock;
        file.lockers.lock().insert((holder, self.id));
        let guard = file.locking.lock().await;
        if request.kind != LockType::Write && file.session_state.lock().exclusive.contains(&holder)
        {
            file.collect_mapped_writes().await;
        }
        file.commit().await;
        if !is_unlock {
            self.check()?;
        }
        file.finish_releases().await.map_err(errno::of_inode)?;
        let held = file.session_state.lock().locks.contains_key(&holder);
        if is_unlock && !held {
            return self.check();
        }
        let requested_at = Instant::now();
        let answer = match file.set_lock(request).await {
            // The session had expired unnoticed. If the file had no locks in it, `check` passes,
            // and the request is repeated in a new session.
            Err(error) if error.kind() == ErrorKind::SessionExpired => {
                self.check()?;
                file.set_lock(request).await
            }
            answer => answer,
        };
        let lock_status = match &answer {
            Ok(answer) => answer.holds.then_some(LockStatus::HeldThrough(self.id)),
            Err(error) if error.kind() != ErrorKind::OutcomeUnknown => {
                held.then_some(LockStatus::HeldThrough(self.id))
            }
            Err(_) if held && !(is_unlock && request.range == (0..u64::MAX)) => {
                Some(LockStatus::HeldThrough(self.id))
            }
            Err(_) => Some(LockStatus::Releasing),
        };
        file.session_state.lock().set_lock_status(
            holder,
            lock_status,
            request.kind == LockType::Write,
        );
        drop(guard);
        file.changed.notify_waiters();
        if lock_status == Some(LockStatus::Releasing) {
            file.finish_releases_later();
        }
        let answer =
            answer.map_err(errno::of_inode).map_err(errno::swap(Errno::EFBIG, Errno::ENOLCK))?;
        if answer.conflict.is_some() {
            return Err(Errno::EAGAIN);
        }
        if let Some(status) = answer.status {
            file.inode.observe(status, requested_at);
            file.catch_up().await;
            if file.drop_pages().await {
                file.tell_length(Some(self.id)).await;
            }
        }
        self.check()
    }

    /// A lock that conflicts with `request`, if there is one.
    pub async fn test_lock(&self, request: &LockRequest) -> Result<Option<LockRequest>> {
        let file = &self.file;
        let test = async || {
            let session = file.session().await?;
            let (target, lock) = (file.target(), request.in_session(session.id()));
            let answer = session.namenode().test_lock(target, lock).await?;
            keelfs_proto::Result::<_>::Ok((answer.conflict, session.id()))
        };
        let (conflict, session) = match test().await {
            Err(error) if error.kind() == ErrorKind::SessionExpired => test().await,
            answer => answer,
        }
        .map_err(errno::of_inode)?;
        self.check()?;
        Ok(conflict.map(|lock| LockRequest {
            owner: lock.owner,
            flock: lock.flock,
            kind: if lock.mode == LockMode::Shared { LockType::Read } else { LockType::Write },
            range: lock.range,
            pid: (lock.session == session).then_some(lock.pid),
        }))
    }

    /// Returns when no lock conflicts with `request`, though another waiter may still be quicker.
    /// The future may be dropped before its end.
    pub async fn await_unlocked(&self, request: &LockRequest) -> Result<()> {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let changed = self.file.changed.notified();
            if self.test_lock(request).await?.is_none() {
                return Ok(());
            }
            // A timeout is the usual case, since only this mount's own unlocks notify `changed`.
            let _ = tokio::time::timeout(backoff.next_pause(), changed).await;
        }
    }
}

impl OpenFile {
    /// Releases all the locks of each holder for which `choose` is true. `choose` is given the
    /// holder, and the handle through which the holder last locked.
    pub(super) async fn unlock_all(
        self: &Arc<Self>,
        choose: impl Fn(LockHolder, HandleId) -> bool,
    ) {
        if self.lockers.lock().extract_if(|(holder, handle)| choose(*holder, *handle)).count() == 0
        {
            return;
        }
        let _guard = self.locking.lock().await;
        let is_chosen = |holder: &LockHolder, lock_status: &LockStatus| match lock_status {
            LockStatus::HeldThrough(handle) => choose(*holder, *handle),
            LockStatus::Releasing => false,
        };
        if !self
            .session_state
            .lock()
            .locks
            .iter()
            .any(|(holder, lock_status)| is_chosen(holder, lock_status))
        {
            return;
        }
        self.commit().await;
        for (holder, lock_status) in &mut self.session_state.lock().locks {
            if is_chosen(holder, lock_status) {
                *lock_status = LockStatus::Releasing;
            }
        }
        if self.finish_releases().await.is_err() {
            self.finish_releases_later();
        }
    }

    /// Repeats the pending releases in the background until they succeed. No program will ask
    /// again, so the locks would otherwise last as long as the mount.
    fn finish_releases_later(self: &Arc<Self>) {
        let file = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(10 * LONGEST_PAUSE).await;
                let _guard = file.locking.lock().await;
                if file.finish_releases().await.is_ok() {
                    return;
                }
            }
        });
    }

    /// Releases the locks of every holder that is `Releasing`. The caller has locked `locking`.
    async fn finish_releases(&self) -> keelfs_proto::Result<()> {
        loop {
            self.notice_expiry();
            let is_releasing = |(holder, lock_status): (&LockHolder, &LockStatus)| {
                (*lock_status == LockStatus::Releasing).then_some(*holder)
            };
            let Some(holder) = self.session_state.lock().locks.iter().find_map(is_releasing) else {
                return Ok(());
            };
            let LockHolder { owner, flock } = holder;
            let unlock =
                LockRequest { owner, flock, kind: LockType::Unlock, range: 0..u64::MAX, pid: None };
            match self.set_lock(&unlock).await {
                Err(error) if error.kind() != ErrorKind::SessionExpired => return Err(error),
                _ => self.session_state.lock().set_lock_status(holder, None, false),
            }
            self.changed.notify_waiters();
        }
    }

    async fn set_lock(&self, request: &LockRequest) -> keelfs_proto::Result<LockState> {
        let session = self.session().await?;
        session.namenode().set_lock(self.target(), request.in_session(session.id())).await
    }
}

impl LockRequest {
    fn in_session(&self, session: SessionId) -> Lock {
        let LockRequest { owner, flock, kind, range, pid } = self.clone();
        let mode = match kind {
            LockType::Read => LockMode::Shared,
            LockType::Write => LockMode::Exclusive,
            LockType::Unlock => LockMode::Unlocked,
        };
        Lock { session, owner, flock, mode, range, pid: pid.unwrap_or(0) }
    }
}
