//! The local directories in which tasks run.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use keelfs_client::Config;

use super::cache::Cache;

pub(crate) struct Site {
    /// One on each volume. The first also has the cache and the working directories, which hard
    /// links join.
    pub(super) dirs: Vec<PathBuf>,
    pub(super) cluster: Config,
    pub(super) cache: Cache,
    /// Tasks are the user's own processes: they have the user's environment and standard error.
    pub(super) is_local: bool,
}

impl Site {
    /// Empties each of `dirs`, and uses those that work. Nothing in them is synced, so nothing that
    /// an earlier run left can be trusted.
    pub(crate) fn new(
        dirs: Vec<PathBuf>,
        cluster: Config,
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
        Ok(Site { dirs: usable, cluster, cache, is_local })
    }
}

/// Removes a file or a tree if it is there, however deep or read-only a task has made it.
pub(super) fn remove_tree(top: &Path) -> io::Result<()> {
    match top.symlink_metadata() {
        Err(_) => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(top),
        Ok(_) => {}
    }
    let open_up = |dir: &Path| fs::set_permissions(dir, fs::Permissions::from_mode(0o700));
    open_up(top)?;
    // Each directory is moved to the top before it is emptied, so neither paths nor the stack grow.
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(&dir)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let moved = top.join(format!("{:032x}", rand::random::<u128>()));
                open_up(&entry.path()).and_then(|()| fs::rename(entry.path(), &moved))?;
                pending.push(moved);
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        if dir != top {
            fs::remove_dir(dir)?;
        }
    }
    fs::remove_dir(top)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_is_removed_and_links_are_not_followed() {
        let home = tempfile::tempdir().unwrap();
        let [top, next, kept] = ["top", "next", "kept"].map(|name| home.path().join(name));
        fs::create_dir_all(kept.join("inner")).and_then(|()| fs::create_dir(&top)).unwrap();
        std::os::unix::fs::symlink(&kept, top.join("link")).unwrap();
        for _ in 0..5000 {
            fs::create_dir(&next).and_then(|()| fs::rename(&top, next.join("d"))).unwrap();
            fs::rename(&next, &top).unwrap();
        }
        remove_tree(&top).unwrap();
        assert!(!top.exists() && kept.join("inner").exists());
    }
}
