//! `flock` and `fcntl` locks, which the cluster keeps.
//!
//! Every change to a lock first commits the file's writes, and taking one drops what others have made
//! stale. So programs on several mounts can share a file under its locks.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{Errno, LockType};
use keelfs_client_core::{Lock, LockMode, LockState, SessionId};
use keelfs_proto::ErrorKind;

use super::Handle;
use super::file::{File, Holds};
use crate::{Result, errno};

/// A waiter asks again after the first of these, and then ever less often, up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub struct LockRequest {
    /// A process, or an open file.
    pub owner: u64,
    /// As of `flock` rather than `fcntl`.
    pub flock: bool,
    pub kind: LockType,
    pub range: Range<u64>,
    pub pid: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Holder {
    pub(super) owner: u64,
    pub(super) flock: bool,
}

/// The standing of a holder that may have locks in the cluster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    /// It last locked through the handle of this id.
    Through(u64),
    /// Its locks are to go, and the cluster has not yet said that they have.
    Ending,
}

impl Holds {
    fn set_tenure(&mut self, holder: Holder, tenure: Option<Tenure>, is_exclusive: bool) {
        let Some(tenure) = tenure else {
            self.exclusive.remove(&holder);
            self.locks.remove(&holder);
            return;
        };
        self.locks.insert(holder, tenure);
        self.exclusive.extend(is_exclusive.then_some(holder));
    }
}

impl Handle {
    /// Takes, changes or gives up a lock. Fails with `EAGAIN` if another stands in the way.
    pub async fn try_lock(&self, request: &LockRequest) -> Result<()> {
        let (file, holder) = (&self.file, Holder { owner: request.owner, flock: request.flock });
        let is_unlock = request.kind == LockType::Unlock;
        file.lockers.lock().insert((holder, self.id));
        let turn = file.locking.lock().await;
        if request.kind != LockType::Write && file.holds.lock().exclusive.contains(&holder) {
            file.collect_mapped_writes().await;
        }
        file.commit().await;
        if !is_unlock {
            self.check()?;
        }
        file.end_tenures().await.map_err(errno::of_inode)?;
        let held = file.holds.lock().locks.contains_key(&holder);
        if is_unlock && !held {
            return self.check();
        }
        let asked = Instant::now();
        let answer = match file.set_lock(request).await {
            // The session had ended unnoticed, and a new one will do if it held nothing.
            Err(error) if error.kind() == ErrorKind::SessionExpired => {
                self.check()?;
                file.set_lock(request).await
            }
            answer => answer,
        };
        let tenure = match &answer {
            Ok(answer) => answer.holds.then_some(Tenure::Through(self.id)),
            Err(error) if error.kind() != ErrorKind::OutcomeUnknown => {
                held.then_some(Tenure::Through(self.id))
            }
            Err(_) if held && !(is_unlock && request.range == (0..u64::MAX)) => {
                Some(Tenure::Through(self.id))
            }
            Err(_) => Some(Tenure::Ending),
        };
        file.holds.lock().set_tenure(holder, tenure, request.kind == LockType::Write);
        drop(turn);
        file.changed.notify_waiters();
        if tenure == Some(Tenure::Ending) {
            file.end_tenures_later();
        }
        let answer =
            answer.map_err(errno::of_inode).map_err(errno::swap(Errno::EFBIG, Errno::ENOLCK))?;
        if answer.conflict.is_some() {
            return Err(Errno::EAGAIN);
        }
        if let Some(status) = answer.status {
            file.node.observe(status, asked);
            file.catch_up().await;
            if file.drop_pages().await {
                file.tell_length(Some(self.id)).await;
            }
        }
        self.check()
    }

    /// A lock that stands in the way, if any. Its `pid` is 0 if it is held elsewhere.
    pub async fn test_lock(&self, request: &LockRequest) -> Result<Option<LockRequest>> {
        let file = &self.file;
        let test = async || {
            let session = file.session().await?;
            let (target, lock) = (file.fs.target(&file.node), request.in_session(session.id()));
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
            pid: if lock.session == session { lock.pid } else { 0 },
        }))
    }

    /// Returns when the lock is worth another try. It may be dropped before its end.
    pub async fn await_unlocked(&self, request: &LockRequest) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            let changed = self.file.changed.notified();
            if self.test_lock(request).await?.is_none() {
                return Ok(());
            }
            // Running out of time is the usual case: only this mount's own unlocks wake it.
            let _ = tokio::time::timeout(pause, changed).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl File {
    /// Gives up the locks of the holders that are chosen, by themselves and by their handle.
    pub(super) async fn unlock_all(self: &Arc<Self>, choose: impl Fn(Holder, u64) -> bool) {
        if self.lockers.lock().extract_if(|(holder, handle)| choose(*holder, *handle)).count() == 0
        {
            return;
        }
        let _turn = self.locking.lock().await;
        let is_chosen = |holder: &Holder, tenure: &Tenure| matches!(tenure, Tenure::Through(handle) if choose(*holder, *handle));
        if !self.holds.lock().locks.iter().any(|(holder, tenure)| is_chosen(holder, tenure)) {
            return;
        }
        self.commit().await;
        for (holder, tenure) in &mut self.holds.lock().locks {
            if is_chosen(holder, tenure) {
                *tenure = Tenure::Ending;
            }
        }
        if self.end_tenures().await.is_err() {
            self.end_tenures_later();
        }
    }

    /// No program will ask again, and the locks would be held for as long as the mount lives.
    fn end_tenures_later(self: &Arc<Self>) {
        let file = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(10 * LONGEST_PAUSE).await;
                let _turn = file.locking.lock().await;
                if file.end_tenures().await.is_ok() {
                    return;
                }
            }
        });
    }

    /// It comes before any other change to the locks, so that it cannot undo a later one.
    async fn end_tenures(&self) -> keelfs_proto::Result<()> {
        loop {
            self.notice_expiry();
            let is_ending = |(holder, tenure): (&Holder, &Tenure)| {
                (*tenure == Tenure::Ending).then_some(*holder)
            };
            let Some(holder) = self.holds.lock().locks.iter().find_map(is_ending) else {
                return Ok(());
            };
            let Holder { owner, flock } = holder;
            let unlock =
                LockRequest { owner, flock, kind: LockType::Unlock, range: 0..u64::MAX, pid: 0 };
            match self.set_lock(&unlock).await {
                Err(error) if error.kind() != ErrorKind::SessionExpired => return Err(error),
                _ => self.holds.lock().set_tenure(holder, None, false),
            }
            self.changed.notify_waiters();
        }
    }

    async fn set_lock(&self, request: &LockRequest) -> keelfs_proto::Result<LockState> {
        let session = self.session().await?;
        session
            .namenode()
            .set_lock(self.fs.target(&self.node), request.in_session(session.id()))
            .await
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
        Lock { session, owner, flock, mode, range, pid }
    }
}
