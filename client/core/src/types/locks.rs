//! Advisory locks, which the cluster keeps for mounts.

use std::ops::Range;

use keelfs_proto::SessionId;

use super::InodeStatus;

/// An advisory lock on a range of a file. It ends with its session.
#[derive(Clone, Debug)]
pub struct Lock {
    /// The session that holds the lock.
    pub session: SessionId,
    /// Tells apart the holders within a session.
    pub owner: u64,
    /// A lock of `flock` rather than of `fcntl`. The two kinds never conflict.
    pub flock: bool,
    /// What the owner is to have in the range.
    pub mode: LockMode,
    /// The bytes that are locked.
    pub range: Range<u64>,
    /// The owner's process on its own machine.
    pub pid: u32,
}

/// What an owner has in a range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// No lock.
    Unlocked,
    /// A lock that other shared locks may overlap.
    Shared,
    /// A lock that no other owner's may overlap.
    Exclusive,
}

/// The answer to a request for a lock.
#[derive(Clone, Debug)]
pub struct LockState {
    /// Another owner's lock that stands in the way.
    pub conflict: Option<Lock>,
    /// Whether the owner has any lock of this kind on the file now.
    pub holds: bool,
    /// The file when the lock was taken. An unlock is answered without it.
    pub status: Option<InodeStatus>,
}
