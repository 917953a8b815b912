//! Testing and setting advisory locks: the rights that it takes, and the limit.

use keelfs_proto::limits::FILE_LOCKS_MAX;
use keelfs_proto::wire::{Lock, LockMode, LockState, SetLock};
use keelfs_proto::{InodeId, Result, SessionId, fail};

use crate::namespace::{Credentials, READ, WRITE};
use crate::sessions::{conflicts, replace_lock, same_owner};
use crate::state::State;

impl State {
    pub(crate) fn set_lock(&mut self, who: &Credentials, op: &SetLock) -> Result<LockState> {
        let (file, mut locks, mut answer) = self.find_conflict(&who.for_reading(), op)?;
        let mut wanted = op.lock.unwrap_or_default();
        if answer.conflict.is_some() && wanted.flock {
            // Two holders of a shared `flock` who both waited to upgrade it would deadlock. So, as
            // in Linux, a failed attempt releases the caller's old lock.
            wanted.set_mode(LockMode::Unlocked);
        }
        if answer.conflict.is_none() || wanted.flock {
            locks = replace_lock(locks, wanted);
        }
        if locks.len() > FILE_LOCKS_MAX {
            fail!(LimitExceeded, "a file has at most {FILE_LOCKS_MAX} locked ranges");
        }
        answer.holds = locks.iter().any(|lock| same_owner(lock, &wanted));
        self.locks.save_locks(SessionId(wanted.session), file, locks);
        Ok(answer)
    }

    pub fn test_lock(&self, who: &Credentials, op: &SetLock) -> Result<LockState> {
        self.find_conflict(who, op).map(|(_, _, answer)| answer)
    }

    /// Returns the file, all its locks, and the answer to `op`, which names any conflicting lock.
    fn find_conflict(
        &self,
        who: &Credentials,
        op: &SetLock,
    ) -> Result<(InodeId, Vec<Lock>, LockState)> {
        let wanted = op.lock.unwrap_or_default();
        self.own_session(who, wanted.session)?;
        if wanted.start >= wanted.end {
            fail!(InvalidInput, "a lock covers at least one byte");
        }
        let target = op.target.clone().unwrap_or_default();
        if wanted.mode() == LockMode::Unlocked && target.path.is_empty() {
            // Unlocking must work whatever has become of the file.
            let file = InodeId(target.base);
            return Ok((file, self.locks.locks_on(file), LockState::default()));
        }
        let file = self.lookup(who, &op.target)?;
        file.require_file()?;
        if !who.may(WRITE, &file) && !self.is_open_for_write(who, &op.target) {
            who.require_if_closed(READ, &file, &op.target)?;
        }
        let locks = self.locks.locks_on(file.id);
        let answer = LockState {
            conflict: locks.iter().find(|held| conflicts(held, &wanted)).copied(),
            holds: locks.iter().any(|held| same_owner(held, &wanted)),
            status: Some(self.status(&file)),
        };
        Ok((file.id, locks, answer))
    }
}
