//! The places in the namespace that have a fixed meaning.

use std::path::{Path, PathBuf};

/// The name, in the root, of the directory that holds the cluster's own files.
pub const SYSTEM_DIR: &str = ".keelfs";
/// The name under which a directory's snapshots are found. No listing shows it.
pub const SNAPSHOT_DIR: &str = ".snapshot";
/// The directory that holds each user's home.
pub const HOMES: &str = "/user";
/// The name of the trash in a home.
pub const TRASH_DIR: &str = ".Trash";

/// Where a user's relative paths start.
pub fn home(user: &str) -> PathBuf {
    Path::new(HOMES).join(user)
}

/// Where the snapshot `name` of the directory `dir` is read.
pub fn snapshot_path(dir: impl AsRef<Path>, name: &str) -> PathBuf {
    dir.as_ref().join(SNAPSHOT_DIR).join(name)
}
