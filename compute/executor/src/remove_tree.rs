//! Removing what a task has left in a local directory, which the task may have made hard to remove.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};

/// Removes a file or a tree if it is there, however deep or read-only a task has made it.
pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    match top.symlink_metadata() {
        Err(_) => return Ok(()),
        Ok(found) if !found.is_dir() => return fs::remove_file(top),
        Ok(_) => {}
    }
    let held = OpenDir::new(top)?;
    // Each directory is moved to the top before it is emptied, so neither paths nor the stack grow.
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let open = OpenDir::new(&dir)?;
        for entry in fs::read_dir(&open.path)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let moved = held.path.join(format!("{:032x}", rand::random::<u128>()));
                OpenDir::new(&entry.path()).and_then(|_| fs::rename(entry.path(), &moved))?;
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

/// A directory that has been made writable and is held open, with a path that leads through its
/// descriptor. A process that has outlived its task could otherwise replace the directory with a
/// link to the node's files.
struct OpenDir {
    path: PathBuf,
    _held: OwnedFd,
}

impl OpenDir {
    fn new(dir: &Path) -> io::Result<OpenDir> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let _held = rustix::fs::open(dir, flags, Mode::empty())?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", _held.as_raw_fd()));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        Ok(OpenDir { path, _held })
    }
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
