//! Hiding paths from a task with mounts that only the task sees.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::umask;
use rustix::thread::UnshareFlags;

/// The highest directory above `path` that other users cannot enter.
pub(super) fn highest_private_ancestor(path: &Path) -> Option<PathBuf> {
    let is_closed = |dir: &&Path| dir.metadata().is_ok_and(|found| found.mode() & 1 == 0);
    path.ancestors().skip(1).filter(is_closed).last().map(Into::into)
}

/// Moves this thread into a mount namespace of its own.
pub(super) fn unshare_mounts() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsound, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
    // The machine's mounts and unmounts still reach us, and ours do not reach it.
    Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts an empty directory or file over each of `hidden`, and then mounts each of `exposed` back
/// at its own path.
pub(super) fn cover(hidden: &[PathBuf], exposed: &[PathBuf]) -> io::Result<()> {
    let here = std::env::current_dir()?;
    unshare_mounts()?;
    let open = |path: &PathBuf| {
        Ok((rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path.is_dir()))
    };
    let held: Vec<(OwnedFd, bool)> = exposed.iter().map(open).collect::<io::Result<_>>()?;
    for path in hidden {
        match path.metadata() {
            // The path lay in a directory that is covered already.
            Err(_) => {}
            Ok(found) if found.is_dir() => {
                mount("tmpfs", path, "tmpfs", MountFlags::NODEV, c"mode=755,size=4k")?
            }
            Ok(_) => mount_bind("/dev/null", path)?,
        }
    }
    let mask = umask(Mode::WGRP | Mode::WOTH);
    for (path, (source, is_dir)) in exposed.iter().zip(held) {
        fs::create_dir_all(if is_dir { path } else { path.parent().unwrap_or(path) })?;
        if !path.exists() {
            File::create(path)?;
        }
        mount_bind(format!("/proc/self/fd/{}", source.as_raw_fd()), path)?;
    }
    umask(mask);
    // Enter the working directory again, since `..` from the old one still leads into what is
    // covered.
    std::env::set_current_dir(here)
}
