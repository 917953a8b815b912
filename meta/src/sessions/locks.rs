//! Advisory locks. They are part of the state, so they outlast a change of leader, and they end
//! with their session.

use keelfs_proto::wire::{Lock, LockMode, Locks};
use keelfs_proto::{InodeId, SessionId};

use crate::store::{Sections, table_group};

table_group! {
    /// `session_locks` lists exactly the files on which each session has a lock.
    pub(crate) struct FileLocks {}
    tables {
        23 locks: InodeId => Locks,
        24 session_locks: (SessionId, InodeId) => (),
    }
}

impl FileLocks {
    pub(crate) fn load(sections: &mut Sections) -> FileLocks {
        FileLocks::from_sections(sections)
    }

    pub(crate) fn files_of(&self, session: SessionId) -> impl Iterator<Item = InodeId> {
        self.session_locks.keys_under(session)
    }

    pub(crate) fn drop_locks(&mut self, session: SessionId, file: InodeId) {
        let mut locks = self.locks_on(file);
        locks.retain(|lock| lock.session != session.0);
        self.save_locks(session, file, locks);
    }

    pub(crate) fn locks_on(&self, file: InodeId) -> Vec<Lock> {
        self.locks.get(file).unwrap_or_default().locks
    }

    /// Stores a file's `locks`, of which only those of `session` may have changed.
    pub(crate) fn save_locks(&mut self, session: SessionId, file: InodeId, locks: Vec<Lock>) {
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

pub(crate) fn same_owner(one: &Lock, other: &Lock) -> bool {
    (one.session, one.owner, one.flock) == (other.session, other.owner, other.flock)
}

pub(crate) fn conflicts(held: &Lock, wanted: &Lock) -> bool {
    let modes = [held.mode(), wanted.mode()];
    held.flock == wanted.flock
        && !same_owner(held, wanted)
        && held.start.max(wanted.start) < held.end.min(wanted.end)
        && modes.contains(&LockMode::Exclusive)
        && !modes.contains(&LockMode::Unlocked)
}

/// Replaces whatever the owner of `new` holds in that range with `new`. The owner's adjoining or
/// overlapping locks of the same mode are merged into it.
pub(crate) fn replace_lock(locks: Vec<Lock>, mut new: Lock) -> Vec<Lock> {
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
