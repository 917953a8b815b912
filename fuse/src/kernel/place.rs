//! What must be true of this machine and of the mount point, and what to do if it is not.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use keelfs_proto::{Error, ErrorKind, Result, fail};
use nix::mount::{MntFlags, umount2};
use rustix::io::Errno;

const DEVICE: &str = "/dev/fuse";
/// The type in the table of mounts.
const TYPE: &[u8] = b"fuse.keelfs";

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

/// Returns the mount point's real path. What a killed mount has left there is cleared away.
pub(super) fn prepare(point: &Path) -> Result<PathBuf> {
    // Unlike `stat`, this is never answered from a cache.
    if rustix::fs::statfs(point).err() == Some(Errno::NOTCONN) {
        let whole = std::path::absolute(point)?;
        let parent = whole.parent().unwrap_or(&whole).canonicalize()?;
        let dead = parent.join(whole.file_name().unwrap_or_default());
        if device_at(&dead).is_none() || !detach(&dead) {
            fail!(Busy, "a dead mount is at {point:?}; remove it with `fusermount3 -uz`");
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
        fail!(Busy, "KeelFS is mounted at {point:?} already; unmount it with `fusermount3 -u`");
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

/// Says what to do about a refusal to mount.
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

/// The kernel reads ahead by 128 KiB unless root says otherwise, whatever a file system asks for.
pub(super) fn widen_read_ahead(point: &Path, bytes: u32) {
    if let Some(device) = device_at(point) {
        let setting = format!("/sys/class/bdi/{device}/read_ahead_kb");
        if let Err(error) = std::fs::write(setting, (bytes / 1024).to_string()) {
            tracing::debug!(%error, "the kernel's read-ahead stays as it is");
        }
    }
}

/// The `major:minor` of the mount at `point`, if it is one of ours.
fn device_at(point: &Path) -> Option<String> {
    find_device(&std::fs::read("/proc/self/mountinfo").ok()?, point)
}

fn find_device(table: &[u8], point: &Path) -> Option<String> {
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let point: Vec<u8> = point.as_os_str().as_bytes().iter().flat_map(escape).collect();
    let lines = table.split(|byte| *byte == b'\n');
    let mut mounts = lines.map(|line| line.split(|byte| *byte == b' ').collect::<Vec<_>>());
    let top = mounts.rfind(|fields| fields.get(4) == Some(&&point[..]))?;
    let kind = top.iter().skip_while(|field| **field != b"-").nth(1)?;
    (*kind == TYPE).then(|| String::from_utf8_lossy(top[2]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_mount_counts_and_only_if_it_is_ours() {
        let table = b"1 0 0:40 / /a\\040b rw shared:1 - fuse.keelfs keelfs:/ rw\n\
            2 0 0:41 / /c rw - fuse.keelfs keelfs:/ rw\n3 2 0:42 / /c rw - tmpfs none rw\n";
        let found = ["/a b", "/c", "/a"].map(|point| find_device(table, Path::new(point)));
        assert_eq!(found, [Some("0:40".into()), None, None]);
    }
}
