//! Advisory locks. They are part of the state, so they outlast a change of leader, and they end with
//! their session.

use keelfs_proto::limits::FILE_LOCKS_MAX;
use keelfs_proto::wire::{Lock, LockMode, LockState, Locks, SetLock};
use keelfs_proto::{InodeId, Result, SessionId, fail};

use super::State;
use super::access::{READ, WRITE, Who};

impl State {
    pub(super) fn set_lock(&mut self, who: &Who, op: &SetLock) -> Result<LockState> {
        let (file, mut locks, mut answer) = self.find_conflict(who, op)?;
        let mut wanted = op.lock.unwrap_or_default();
        if answer.conflict.is_some() && wanted.flock {
            // As in Linux, so that two sharers who both wait to upgrade do not deadlock.
            wanted.set_mode(LockMode::Unlocked);
        }
        if answer.conflict.is_none() || wanted.flock {
            locks = replace(locks, wanted);
        }
        if locks.len() > FILE_LOCKS_MAX {
            fail!(LimitExceeded, "a file has at most {FILE_LOCKS_MAX} locked ranges");
        }
        answer.holds = locks.iter().any(|lock| same_owner(lock, &wanted));
        self.save_locks(SessionId(wanted.session), file, locks);
        Ok(answer)
    }

    pub(crate) fn test_lock(&self, who: &Who, op: &SetLock) -> Result<LockState> {
        self.find_conflict(who, op).map(|(_, _, answer)| answer)
    }

    pub(super) fn drop_locks(&mut self, session: SessionId, file: InodeId) {
        let mut locks = self.locks_on(file);
        locks.retain(|lock| lock.session != session.0);
        self.save_locks(session, file, locks);
    }

    /// The file, all its locks, and how they bear on `op`.
    fn find_conflict(&self, who: &Who, op: &SetLock) -> Result<(InodeId, Vec<Lock>, LockState)> {
        let wanted = op.lock.unwrap_or_default();
        self.own_session(who, wanted.session)?;
        if wanted.start >= wanted.end {
            fail!(InvalidInput, "a lock covers at least one byte");
        }
        let target = op.target.clone().unwrap_or_default();
        if wanted.mode() == LockMode::Unlocked && target.path.is_empty() {
            // It must work whatever has become of the file.
            let file = InodeId(target.base);
            return Ok((file, self.locks_on(file), LockState::default()));
        }
        let file = self.lookup(who, &op.target)?;
        file.require_file()?;
        if !who.may(WRITE, &file) && !self.is_pinned(who, &op.target) {
            who.require_if_closed(READ, &file, &op.target)?;
        }
        let locks = self.locks_on(file.id);
        let answer = LockState {
            conflict: locks.iter().find(|held| conflicts(held, &wanted)).copied(),
            holds: locks.iter().any(|held| same_owner(held, &wanted)),
            status: Some(self.status(&file)),
        };
        Ok((file.id, locks, answer))
    }

    fn locks_on(&self, file: InodeId) -> Vec<Lock> {
        self.locks.get(file).unwrap_or_default().locks
    }

    /// Only the locks of `session` have changed.
    fn save_locks(&mut self, session: SessionId, file: InodeId, locks: Vec<Lock>) {
        match locks.iter().any(|lock| lock.session == session.0) {
            true => self.session_locks.insert((session, file), &()),
            false => drop(self.session_locks.remove((session, file))),
        }
        match locks.is_empty() {
            true => drop(self.locks.remove(file)),
            false => self.locks.insert(file, &Locks { locks }),
        }
    }
}

fn same_owner(one: &Lock, other: &Lock) -> bool {
    (one.session, one.owner, one.flock) == (other.session, other.owner, other.flock)
}

fn conflicts(held: &Lock, wanted: &Lock) -> bool {
    let modes = [held.mode(), wanted.mode()];
    held.flock == wanted.flock
        && !same_owner(held, wanted)
        && held.start.max(wanted.start) < held.end.min(wanted.end)
        && modes.contains(&LockMode::Exclusive)
        && !modes.contains(&LockMode::Unlocked)
}

/// Gives the owner `new` in place of what it had there. Its neighbours of the same mode join it.
fn replace(locks: Vec<Lock>, mut new: Lock) -> Vec<Lock> {
    let (start, end, mut kept) = (new.start, new.end, Vec::new());
    for lock in locks {
        if !same_owner(&lock, &new) || lock.end < start || end < lock.start {
            kept.push(lock);
        } else if lock.mode == new.mode {
            (new.start, new.end) = (new.start.min(lock.start), new.end.max(lock.end));
        } else {
            let sides = [Lock { end: start, ..lock }, Lock { start: end, ..lock }];
            kept.extend(sides.into_iter().filter(|side| side.start < side.end));
        }
    }
    kept.extend(Some(new).filter(|new| new.mode() != LockMode::Unlocked));
    kept
}
