//! The sizes of trees, and the quotas that limit them.

use bytes::Bytes;

use super::InodeStatus;

/// The totals of a tree at one instant. A file with several names in it counts once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The total length of the files, in bytes.
    pub length: u64,
    /// The number of files and symbolic links.
    pub files: u64,
    /// The number of directories, including the top one.
    pub directories: u64,
    /// The sum of each file's length times its replication.
    pub space_consumed: u64,
}

/// A directory's own quota limits, and the usage that counts against them. The limits of the
/// directories above it apply too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The limit on `names`.
    pub names_max: Option<u64>,
    /// The limit on `space`.
    pub space_max: Option<u64>,
    /// The number of names in use: the directory itself, every name beneath it, and the names that
    /// only snapshots still hold.
    pub names: u64,
    /// The bytes in use: the sum of each file's length times its replication, and `snapshot_space`.
    pub space: u64,
    /// The bytes that only snapshots of the directory, or of directories beneath it, still hold,
    /// with replicas.
    pub snapshot_space: u64,
}

/// Quota limits to change in one step. A limit that is not set here stays as it is, and setting a
/// limit to `None` removes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuotaLimits {
    pub(crate) names: Option<Option<u64>>,
    pub(crate) space: Option<Option<u64>>,
}

impl QuotaLimits {
    /// An empty set of changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the number of names in the tree, including the directory's own.
    #[must_use]
    pub fn names(self, most: Option<u64>) -> Self {
        QuotaLimits { names: Some(most), ..self }
    }

    /// Limits the bytes in the tree, counting every replica.
    #[must_use]
    pub fn space(self, most: Option<u64>) -> Self {
        QuotaLimits { space: Some(most), ..self }
    }
}

/// The order of a [`UsageListing`], and where in that order its page starts.
#[derive(Clone, Debug)]
pub enum UsageOrder {
    /// By name, from this name on.
    ByName(Bytes),
    /// The largest first, skipping this many entries.
    BySize(u32),
}

/// A page of a directory's entries with their sizes, and the room that its quotas leave.
#[derive(Clone, Debug)]
pub struct UsageListing {
    /// The entries of the page.
    pub entries: Vec<UsageEntry>,
    /// The name with which the next page starts, if there is another.
    pub next: Option<Bytes>,
    /// The size of the directory itself.
    pub size: TreeSize,
    /// The limits of the directory and of those above it, the nearest first.
    pub headroom: Vec<Headroom>,
    /// The tree is too large for every length to be added up, so an order by size went by `space`.
    pub sorted_by_space: bool,
}

/// One name in a [`UsageListing`].
#[derive(Clone, Debug)]
pub struct UsageEntry {
    /// The name, without its directory.
    pub name: Bytes,
    /// The inode that has the name.
    pub status: InodeStatus,
    /// The size of the file, or of the tree.
    pub size: TreeSize,
}

/// A tree's totals. A total is `None` if the caller may not see it, or if finding it would take too
/// long a walk.
#[derive(Clone, Copy, Debug)]
pub struct TreeSize {
    /// As [`Summary::length`].
    pub length: Option<u64>,
    /// As [`Quota::names`].
    pub names: Option<u64>,
    /// As [`Quota::space`].
    pub space: Option<u64>,
    /// The tree has a directory that the caller may not list.
    pub denied: bool,
}

/// What one limit of one directory still allows.
#[derive(Clone, Debug)]
pub struct Headroom {
    /// The directory that has the limit.
    pub path: Bytes,
    /// The limit is on names, and not on space.
    pub of_names: bool,
    /// What is left. It is negative if the limit has been passed.
    pub left: i64,
    /// The limit itself, for a caller who may see the directory's use.
    pub limit: Option<u64>,
}
