//! Paths in snapshots, and the changes between two snapshots, as KeelFS and HDFS both have them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use keelfs_proto::paths::SNAPSHOT_DIR;

use crate::wire::Expected;

/// One difference between two snapshots. A tree that was created, deleted or moved is one change.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) kind: ChangeKind,
    /// The place in the first snapshot, from its top.
    pub(crate) old: PathBuf,
    /// Where a rename led, or else where `old` is after the renames of it and above it.
    pub(crate) new: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChangeKind {
    Created,
    Deleted,
    Renamed,
    /// With what has become of the bytes, if it is a file.
    Modified(Expected),
}

/// Renames, from each path to the path that it gets.
#[derive(Default)]
pub(crate) struct Renames<'a>(pub(crate) HashMap<&'a Path, &'a Path>);

impl Renames<'_> {
    /// Where `path` is after the renames of it and of the directories above it.
    pub(crate) fn follow(&self, path: &Path) -> PathBuf {
        let moved = |above: &Path| Some(below(self.0.get(above)?, path.strip_prefix(above).ok()?));
        path.ancestors().find_map(moved).unwrap_or_else(|| path.into())
    }

    /// Where the name `path` is after the renames of the directories above it.
    pub(crate) fn follow_parent(&self, path: &Path) -> PathBuf {
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => self.follow(parent).join(name),
            None => path.into(),
        }
    }
}

/// Like `join`, but an empty `path` adds no slash.
pub(crate) fn below(top: &Path, path: &Path) -> PathBuf {
    top.components().chain(path.components()).collect()
}

/// Splits `DIR/.snapshot/NAME/REST` into `DIR`, `NAME` and `REST`. This goes by the spelling alone,
/// though a system may have an ordinary directory of that name.
pub(crate) fn split_at_snapshot(path: &Path) -> Option<(&Path, &OsStr, &Path)> {
    let is_top = |above: &&Path| above.parent().is_some_and(|dir| dir.ends_with(SNAPSHOT_DIR));
    let top = path.ancestors().filter(is_top).last()?;
    Some((top.parent()?.parent()?, top.file_name()?, path.strip_prefix(top).ok()?))
}
