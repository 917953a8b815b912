//! Snapshots, their schedules, and the changes between two of them.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{FileKind, Status};

/// What a new snapshot is to be called.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotName<'a> {
    /// `s` and the leader's time in UTC, as in `s20260131-235959.123`.
    Default,
    /// This name.
    Exactly(&'a str),
    /// These words, and then the time as in the default name.
    Stamped(&'a str),
}

/// A directory's tree as it was at one moment. It is read at `DIR/.snapshot/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The snapshot's name, which no other snapshot of the directory has.
    pub name: String,
    /// Of two snapshots, the one with the higher number was taken later.
    pub number: u64,
    /// When the snapshot was taken, by the leader's clock.
    pub created: SystemTime,
    /// Who took the snapshot, and so who will delete it.
    pub origin: SnapshotOrigin,
    /// The attributes of `DIR/.snapshot/NAME`, without its ACL. As in HDFS, its modification time
    /// is `created`.
    pub status: Status,
    /// The modification time that the directory itself had.
    pub directory_modified: SystemTime,
    /// The bytes of files that neither the files nor another snapshot have. Deleting this snapshot
    /// frees them, unless a clone shares them. `None` unless they were asked for, by the
    /// directory's owner or an administrator.
    pub own_bytes: Option<u64>,
    /// The same with replicas.
    pub own_space: Option<u64>,
}

/// Who took a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotOrigin {
    /// A user took it, or renamed it. It stays until it is deleted.
    User,
    /// The directory's schedule took it, and will delete it.
    Schedule,
    /// It holds the files of a namespace backup, and ends with that. Only administrators see it.
    Backup,
}

impl std::fmt::Display for SnapshotOrigin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            SnapshotOrigin::User => "user",
            SnapshotOrigin::Schedule => "schedule",
            SnapshotOrigin::Backup => "backup",
        })
    }
}

/// How often the cluster takes a snapshot of a directory, and how many it keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotSchedule {
    /// The time between two snapshots, from 1 second to 366 days.
    pub every: Duration,
    /// After each snapshot, the schedule deletes all of its own but the newest this many.
    pub keep: u32,
}

/// A directory, and what it has of snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotRoot {
    /// The directory's attributes.
    pub status: Status,
    /// How many snapshots the directory has.
    pub count: u32,
    /// The directory's schedule, if it has one.
    pub schedule: Option<SnapshotSchedule>,
    /// Why the schedule took no snapshot when it last ran.
    pub schedule_failure: Option<String>,
}

/// A directory's snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotList {
    /// The directory.
    pub root: SnapshotRoot,
    /// The oldest first.
    pub snapshots: Vec<Snapshot>,
}

/// One difference between two snapshots. A tree that was created, deleted or moved is one change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotChange {
    /// What has happened.
    pub kind: ChangeKind,
    /// Where it has happened, from the snapshots' directory, which is itself the empty path. If a
    /// directory on the way was renamed, this has its name in the first snapshot, as in HDFS.
    pub path: PathBuf,
    /// The same place in the second snapshot: where a rename led, or where `path` is after the
    /// renames of it and of the directories above it.
    pub to: PathBuf,
    /// What is at the place.
    pub file_kind: FileKind,
}

/// What has happened to a name between two snapshots. A name that leads to another inode is both
/// deleted or renamed, and created or the end of a rename.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The name is new, with all that is beneath it. What was moved into it is also a rename.
    Created,
    /// The name is gone, with all that was beneath it.
    Deleted,
    /// The inode is in both snapshots, and differs.
    Modified(Modification),
    /// The inode has moved to [`SnapshotChange::to`].
    Renamed,
}

/// The greatest way in which an inode differs. It may differ in the lesser ways too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Modification {
    /// The modification time.
    Time,
    /// The mode, ACL, owner, group, replication or extended attributes.
    Attributes,
    /// The file has grown, and has kept all its old bytes.
    Appended,
    /// A file's bytes, or a directory's entries.
    Contents,
}
