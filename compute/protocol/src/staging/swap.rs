//! Exchanging a new output with the old output exactly once, and then disposing of the old output.
//!
//! An exchange is one edit, so a reader finds one output or the other. But a new leader repeats
//! whatever its predecessor may not have done, and a repeated exchange would put the old output
//! back. So the new output first moves to `swap/INODE-RANDOM` in the submission's directory, where
//! `INODE` is the new output's inode number. Suppose that is 70. While `swap/70-...` is inode 70,
//! the exchange has not been made. Once it is any other inode, it is the old output.
//!
//! That check alone is not enough: a deposed leader may have made the check too, and be about to
//! exchange. So a leader renames the entry to a new random suffix before it checks. Either the
//! deposed leader has exchanged by then, which the inode shows, or its exchange will fail because
//! the name that it knows is gone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::{Client, ErrorKind, Result};
use keelfs_client_core::{Rename, RenameMode, Target};

use crate::error::unless_gone;

const DIR: &str = "swap";
/// How much of the output's name goes into that of an old output which the trash has refused.
const KEPT_NAME_BYTES_MAX: usize = 200;

/// The one entry of `swap/`.
struct Entry {
    path: PathBuf,
    inode: u64,
    is_empty: bool,
    /// The inode of the new output, as the entry's name records it.
    new_inode: u64,
}

/// Moves the finished output `gathered` into `swap/`. `submission_dir` is the submission's
/// directory.
pub(super) async fn prepare(client: &Client, submission_dir: &Path, gathered: &Path) -> Result<()> {
    client.create_dir_all(submission_dir.join(DIR), 0o700).await?;
    let inode = client.stat(gathered).await?.inode;
    client.rename_no_replace(gathered, fresh_path(submission_dir, inode)).await
}

/// Puts the prepared output in place, unless that has been done.
pub(super) async fn exchange_once(
    client: &Client,
    submission_dir: &Path,
    output: &Path,
) -> Result<()> {
    let Some(Entry { path, new_inode, .. }) = find(client, submission_dir).await? else {
        return Ok(());
    };
    let ours = fresh_path(submission_dir, new_inode);
    client.rename_no_replace(path, &ours).await?;
    if client.symlink_stat(&ours).await?.inode != new_inode {
        return Ok(());
    } else if unless_gone(client.symlink_stat(output).await)?.is_none() {
        return client.rename_no_replace(ours, output).await;
    }
    let exchange = Rename::new(Target::named(&ours)?, Target::named(output)?, RenameMode::Exchange);
    let exchange = Rename { checks_moved_directory: true, ..exchange };
    let exchanged = client.core().namenode().rename::<()>(exchange).await;
    exchanged.map_err(|error| error.context(format_args!("replace {output:?}")))
}

/// Moves the old output to the trash, if `submission_dir` holds one, or deletes it if the cluster
/// has no trash. If that is refused, the old output stays beside the new one under a hidden name.
pub(super) async fn dispose_of_old(
    client: &Client,
    submission_dir: &Path,
    output: &Path,
) -> Result<()> {
    use ErrorKind::{NameQuotaExceeded, NotADirectory, PermissionDenied, SpaceQuotaExceeded};
    let old = find(client, submission_dir).await?.filter(|entry| entry.inode != entry.new_inode);
    let Some(Entry { path, inode, is_empty, .. }) = old else { return Ok(()) };
    let disposed = match client.trash_lifetime() {
        Some(_) if !is_empty => client.move_to_trash_as(&path, output).await.map(drop),
        _ => client.remove_all(&path).await,
    };
    match disposed {
        Err(error)
            if matches!(
                error.kind(),
                NameQuotaExceeded | SpaceQuotaExceeded | PermissionDenied | NotADirectory
            ) =>
        {
            let name = output.file_name().unwrap_or_default().as_bytes();
            let name = &name[..name.len().min(KEPT_NAME_BYTES_MAX)];
            let name = [b".", name, format!(".replaced-{inode}").as_bytes()].concat();
            let kept = output.with_file_name(OsStr::from_bytes(&name));
            tracing::warn!(%error, ?kept, "a job's old output is kept beside the new one");
            client.rename_no_replace(path, kept).await
        }
        outcome => outcome,
    }
}

async fn find(client: &Client, submission_dir: &Path) -> Result<Option<Entry>> {
    let entries = unless_gone(client.list(submission_dir.join(DIR)).await)?.unwrap_or_default();
    Ok(entries.into_iter().find_map(|entry| {
        let new_inode = entry.name.to_str()?.split_once('-')?.0.parse().ok()?;
        let (inode, is_empty) =
            (entry.status.inode, entry.status.is_dir() && entry.status.entries == 0);
        Some(Entry { path: submission_dir.join(DIR).join(entry.name), inode, is_empty, new_inode })
    }))
}

fn fresh_path(submission_dir: &Path, new_inode: u64) -> PathBuf {
    submission_dir.join(DIR).join(format!("{new_inode}-{:016x}", rand::random::<u64>()))
}
