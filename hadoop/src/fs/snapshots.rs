//! Allowing, taking, renaming, deleting and listing snapshots.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use keelfs_client_core::{SnapshotList, SnapshotName, Target};
use keelfs_proto::ErrorKind::{
    AlreadyExists, InvalidInput, LimitExceeded, NameTooLong, NotADirectory, NotFound,
    ReadOnlySnapshot,
};
use keelfs_proto::limits::DIRECTORY_SNAPSHOTS_MAX;
use keelfs_proto::paths::SNAPSHOT_DIR;

use super::file_system::{FileSystem, WRITE};
use super::path::{followed, new_name, snapshot_dirs};
use super::status::directory_status;
use crate::exception::{Class, Exception, Result, sanitize, throw};
use crate::schema::{SnapshotStatus, SnapshottableStatus};

impl FileSystem {
    /// `allowSnapshot` and `disallowSnapshot`.
    pub(crate) async fn allow_snapshots(&self, root: &str, is_allowed: bool) -> Result<()> {
        let Err(error) = self.namenode.allow_snapshots(followed(root)?, is_allowed).await else {
            return Ok(());
        };
        Err(self
            .explain_root(root, error.reclassify(NotADirectory, Class::ParentNotDirectory))
            .await)
    }

    /// Returns the new snapshot's path. An empty `name` asks for the default name.
    pub(crate) async fn create_snapshot(&self, root: &str, name: &str) -> Result<String> {
        refuse_colon(name, Class::InvalidPath)?;
        let name =
            if name.is_empty() { SnapshotName::Default } else { SnapshotName::Exactly(name) };
        match self.namenode.create_snapshot(followed(root)?, name).await {
            Ok(snapshot) => Ok(snapshot_path(root, &snapshot.name)),
            Err(error) => Err(self
                .explain_root(root, error.reclassify(InvalidInput, Class::InvalidPath))
                .await),
        }
    }

    pub(crate) async fn rename_snapshot(&self, root: &str, from: &str, to: &str) -> Result<()> {
        refuse_colon(to, Class::HadoopIllegalArgument)?;
        let Err(error) = self.namenode.rename_snapshot(followed(root)?, from, to).await else {
            return Ok(());
        };
        let error = error.reclassify(InvalidInput, Class::HadoopIllegalArgument);
        Err(self.explain_root(root, error).await)
    }

    pub(crate) async fn delete_snapshot(&self, root: &str, name: &str) -> Result<()> {
        match self.namenode.delete_snapshot(followed(root)?, name).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.explain_root(root, error).await),
        }
    }

    /// A directory's snapshots, in order of name.
    pub(crate) async fn snapshots(&self, root: &str) -> Result<Vec<SnapshotStatus>> {
        let mut snapshots = self.snapshots_by_age(root).await?.snapshots;
        snapshots.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let root = Bytes::copy_from_slice(root.as_bytes());
        let described = snapshots.into_iter().map(|snapshot| SnapshotStatus {
            status: directory_status(snapshot.name.into(), snapshot.status),
            id: (snapshot.number & i32::MAX as u64) as u32,
            root: root.clone(),
            is_deleted: false,
        });
        Ok(described.collect())
    }

    /// Fails for a directory that is not snapshottable, as HDFS does.
    pub(super) async fn snapshots_by_age(&self, root: &str) -> Result<SnapshotList> {
        match self.namenode.list_snapshots(followed(root)?, false).await {
            Ok(list) if list.root.count > 0 || self.stat(root).await?.is_snapshot_root => Ok(list),
            Ok(_) => {
                throw!(Snapshot, "Directory is not a snapshottable directory: {}", sanitize(root))
            }
            Err(error) => {
                let error = error
                    .reclassify(NotADirectory, Class::ParentNotDirectory)
                    .reclassify(InvalidInput, Class::Snapshot);
                Err(self.explain_root(root, error).await)
            }
        }
    }

    /// The caller's snapshottable directories. An administrator gets everybody's.
    pub(crate) async fn snapshottable_directories(&self) -> Result<Vec<SnapshottableStatus>> {
        let bytes = |name: &OsStr| Bytes::copy_from_slice(name.as_bytes());
        let roots = self.namenode.snapshot_roots().await?.into_iter();
        let described = roots.map(|(path, root)| SnapshottableStatus {
            status: directory_status(path.file_name().map(bytes).unwrap_or_default(), root.status),
            count_max: DIRECTORY_SNAPSHOTS_MAX,
            count: root.count,
            parent: path.parent().map(Path::as_os_str).map(bytes).unwrap_or_default(),
        });
        Ok(described.collect())
    }

    /// The target for a path that is to be created, which must not be in a snapshot.
    pub(crate) async fn new_target(&self, path: &str) -> Result<Target> {
        let target = new_name(path)?;
        self.require_outside_snapshots(path).await.map(|()| target)
    }

    /// Fails if `path` leads into a snapshot, for operations that may succeed or fail before they
    /// ask for a change.
    ///
    /// Also fails for a `.snapshot` that does not exist. HDFS reserves that name, and an entry of
    /// that name would keep its directory from having snapshots.
    pub(crate) async fn require_outside_snapshots(&self, path: &str) -> Result<()> {
        for directory in snapshot_dirs(path) {
            match self.namenode.check_access(followed(directory)?, WRITE).await {
                Err(error) if error.is(ReadOnlySnapshot) => {
                    // Without its kind, it does not get the path a second time.
                    return Err(Exception { kind: None, ..error.with_path(path) });
                }
                Err(error) if error.is(NotFound) => {
                    let path = sanitize(path);
                    throw!(HadoopIllegalArgument, "\"{SNAPSHOT_DIR}\" is a reserved name: {path}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Turns the failure of a call about the snapshots of `root` into HDFS's exception. A native
    /// error has one kind for a missing directory and for a missing snapshot, and one for a file
    /// and for a path beneath a file.
    pub(super) async fn explain_root(&self, root: &str, error: Exception) -> Exception {
        let class = match error.kind {
            Some(NotFound) if self.stat(root).await.is_ok() => Class::Snapshot,
            Some(NotADirectory) if self.stat(root).await.is_ok() => Class::PathIsNotDirectory,
            Some(AlreadyExists | LimitExceeded) => Class::Snapshot,
            Some(NameTooLong) => Class::PathComponentTooLong,
            _ => return error.with_path(root),
        };
        class.with_message(format!("{}: {}", error.message, sanitize(root)))
    }
}

pub(crate) fn snapshot_path(root: &str, name: &str) -> String {
    keelfs_proto::paths::snapshot_path(root, name).display().to_string()
}

/// Java's clients could not list `.snapshot` if a name in it had a colon.
fn refuse_colon(name: &str, class: Class) -> Result<()> {
    if name.contains(':') {
        let name = sanitize(name);
        return Err(
            class.with_message(format!("Hadoop allows no colon in a snapshot's name: {name}"))
        );
    }
    Ok(())
}
