//! The local directories in which tasks run.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::cache::Cache;

pub(crate) struct Site {
    /// One on each volume. The first also has the cache and the working directories, which hard
    /// links join.
    pub(super) dirs: Vec<PathBuf>,
    pub(super) namenodes: Vec<String>,
    pub(super) cache: Cache,
    /// Tasks are the user's own processes: they have the user's environment and standard error.
    pub(super) is_local: bool,
}

impl Site {
    /// Empties each of `dirs`, and uses those that work. Nothing in them is synced, so nothing that
    /// an earlier run left can be trusted.
    pub(crate) fn new(
        dirs: Vec<PathBuf>,
        namenodes: Vec<String>,
        cache_bytes: u64,
        is_local: bool,
    ) -> io::Result<Site> {
        let (mut usable, mut failure) = (Vec::new(), io::Error::other("there is no directory"));
        for dir in dirs {
            match remove_tree(&dir).and_then(|()| DirBuilder::new().mode(0o700).create(&dir)) {
                Ok(()) => usable.push(dir),
                Err(error) => failure = io::Error::other(format!("{}: {error}", dir.display())),
            }
        }
        let cache = Cache::new(usable.first().ok_or(failure)?.join("cache"), cache_bytes)?;
        Ok(Site { dirs: usable, namenodes, cache, is_local })
    }
}

/// Removes a file or a tree if it is there, even if a task has made parts of it read-only.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(found) if !found.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            for entry in walkdir::WalkDir::new(path).into_iter().flatten() {
                if entry.file_type().is_dir() {
                    fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o700))?;
                }
            }
            fs::remove_dir_all(path)
        }),
    }
}
