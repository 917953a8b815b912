//! `keelfs umount`: unmounting, and waiting until the mount's buffered writes are stored.
//!
//! Two things make sure of the writes. Before the unmount, an `fsync` of the mount's root stores
//! the files that have been closed. After it, the mount's process stores whatever arrived since and
//! reports its [outcome](super::outcome). The `fsync` is all there is when the process cannot be
//! reached, or when it goes on serving the same mount elsewhere.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelfs_fuse::MountEntry;
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::outcome::Waiter;
use crate::output::{printable, shell_word};

/// How often the wait for the mount's process checks whether that process is going to finish.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory that `keelfs mount` was given
    dir: PathBuf,
}

pub(crate) async fn run(Args { dir }: Args) -> Result<()> {
    let shown = printable(&dir);
    let mount = MountEntry::find(&dir).with_context(|| shown.clone())?.with_context(|| {
        format!("{shown} is not a KeelFS mount point; `findmnt -t fuse.keelfs` lists those")
    })?;
    let waiter = Waiter::connect(&mount).await;
    // The outer error is a failure to open the root, and the inner one a failure to store writes.
    let synced = File::open(&mount.point).map(|root| root.sync_all());
    let has_lost_writes = matches!(&synced, Ok(Err(error)) if is(error, Errno::IO));
    let loss = "some writes could not be stored; the mount's log names the files";
    if let Err(error) = unmount(&mount.point) {
        // The mount reports a loss to only one `fsync`, so this one must be passed on.
        ensure!(!has_lost_writes, "{error:#}. Also, {loss}");
        return Err(error);
    }

    let outcome = match waiter {
        Some(waiter) => tokio::select! {
            outcome = waiter.wait() => Some(outcome),
            () = outlives_unmount(&mount) => {
                eprintln!("keelfs: the file system is still mounted elsewhere");
                None
            }
        },
        None => None,
    };
    match (outcome, synced.flatten()) {
        (Some(Err(error)), _) => bail!("{shown} is unmounted, but {error}"),
        _ if has_lost_writes => bail!("{shown} is unmounted, but {loss}"),
        (None, Err(error)) => {
            let cause = match is(&error, Errno::NOTCONN) {
                true => "its process had died".into(),
                false => error.to_string(),
            };
            eprintln!(
                "keelfs: {shown} is unmounted; whether all writes were stored is unknown: {cause}"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn is(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}

/// Unmounts by the system call, or else through `fusermount3`, which lets ordinary users remove
/// their own mounts.
fn unmount(point: &Path) -> Result<()> {
    let word = shell_word(point);
    let busy = || {
        format!(
            "{word} is busy: a program has a file open or its working directory there; \
             `fuser -vm {word}` lists such programs"
        )
    };
    match rustix::mount::unmount(point, UnmountFlags::NOFOLLOW) {
        Err(Errno::BUSY) => bail!(busy()),
        Err(Errno::PERM | Errno::ACCESS) => {}
        unmounted => return unmounted.with_context(|| format!("cannot unmount {word}")),
    }
    let mut helper = Command::new("fusermount3");
    let output = helper.args(["-u", "--"]).arg(point).env("LC_ALL", "C").output();
    let output =
        output.context("cannot run `fusermount3`; install the package fuse3, or be root")?;
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(()),
        false if said.trim_end().ends_with("busy") => bail!(busy()),
        false => bail!(
            "cannot unmount {word}; only root and the user who mounted it may ({})",
            printable(said.trim_end())
        ),
    }
}

/// Returns if the file system outlives the unmount, as it does when a bind mount or a container
/// still shows it. The mount's process then keeps running, and has no outcome to wait for.
async fn outlives_unmount(mount: &MountEntry) {
    // The kernel lists a device here for as long as its file system is mounted anywhere.
    let devices = Path::new("/sys/class/bdi");
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if devices.join(&mount.device).exists() || !devices.exists() {
            return;
        }
    }
}
