//! Checking the FUSE device and the mount point, with advice for the user when either is unfit.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use keelfs_proto::{Error, ErrorKind, Result, fail};
use nix::mount::{MntFlags, umount2};
use rustix::io::Errno;

use super::mount_table::MountEntry;

const DEVICE: &str = "/dev/fuse";

pub(super) fn check_device() -> Result<()> {
    match std::fs::File::options().read(true).write(true).open(DEVICE) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => fail!(
            PermissionDenied,
            "cannot open {DEVICE}: {error}; it needs mode 666, and a container needs `--device \
             {DEVICE} --cap-add SYS_ADMIN`"
        ),
        Err(error) => fail!(
            NotFound,
            "cannot open {DEVICE}: {error}; run `modprobe fuse`, or start the container with \
             `--device {DEVICE} --cap-add SYS_ADMIN`"
        ),
    }
}

/// Returns the mount point's canonical path. A dead KeelFS mount, which a killed process has left
/// there, is detached first.
pub(super) fn prepare(point: &Path) -> Result<PathBuf> {
    // Unlike `stat`, `statfs` is never answered from a cache, and so always notices a dead mount.
    if rustix::fs::statfs(point).err() == Some(Errno::NOTCONN) {
        let whole = std::path::absolute(point)?;
        let parent = whole.parent().unwrap_or(&whole).canonicalize()?;
        let dead = parent.join(whole.file_name().unwrap_or_default());
        if device_at(&dead).is_none() {
            // `keelfs umount` takes only KeelFS mounts.
            fail!(Busy, "a dead mount is at {point:?}; remove it with `fusermount3 -uz`");
        }
        if !detach(&dead) {
            fail!(Busy, "a dead mount is at {point:?}; remove it with `keelfs umount`");
        }
    }
    let real = point.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            let message =
                format!("the mount point {point:?} does not exist; make it with `mkdir -p`");
            Error::new(ErrorKind::NotFound, message)
        }
        _ => Error::from(error).context(format_args!("the mount point {point:?}")),
    })?;
    if device_at(&real).is_some() {
        fail!(Busy, "KeelFS is mounted at {point:?} already; unmount it with `keelfs umount`");
    }
    if !real.is_dir() {
        fail!(NotADirectory, "the mount point {point:?} is not a directory");
    }
    Ok(real)
}

fn detach(point: &Path) -> bool {
    let as_user = || Command::new("fusermount3").args(["-uzq", "--"]).arg(point).status();
    umount2(point, MntFlags::MNT_DETACH).is_ok() || as_user().is_ok_and(|status| status.success())
}

/// Adds advice to the error of a failed mount.
pub(super) fn explain(error: io::Error, point: &Path) -> Error {
    let cause = error.to_string();
    let advice = match error.kind() {
        io::ErrorKind::NotFound => "; install `fusermount3` (the package fuse3), or run as root",
        _ if cause.contains("user_allow_other") => "",
        _ if rustix::process::geteuid().is_root() => "; a container needs `--cap-add SYS_ADMIN`",
        _ => "; the mount point must be yours to write to",
    };
    Error::new(ErrorKind::Other, format!("cannot mount at {point:?}: {}{advice}", cause.trim_end()))
}

/// Raises the kernel's read-ahead from its 128 KiB, which only root can do.
pub(super) fn widen_read_ahead(point: &Path, bytes: u32) {
    if let Some(device) = device_at(point) {
        let setting = format!("/sys/class/bdi/{device}/read_ahead_kb");
        if let Err(error) = std::fs::write(setting, (bytes / 1024).to_string()) {
            tracing::debug!(%error, "the kernel's read-ahead stays as it is");
        }
    }
}

/// The `major:minor` of the mount at `point`, if it is a KeelFS mount.
fn device_at(point: &Path) -> Option<String> {
    Some(MountEntry::at(point).ok()??.device)
}
