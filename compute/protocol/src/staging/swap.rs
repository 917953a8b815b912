//! Exchanging a new output with the old one exactly once, and then disposing of the old one.
//!
//! An exchange is one edit, so a reader finds one output or the other. But unlike a rename, it undoes
//! itself if it is repeated, and a new leader repeats whatever its predecessor may not have done. So
//! the new output first moves to `swap/INODE-RANDOM` in the job's hidden directory, where `INODE` is
//! its own. If that name leads to another inode, the exchange has been made, and it is the old output.
//!
//! A deposed leader may have looked already, and be about to exchange. So whoever publishes gives the
//! entry a new random part before looking. The other's exchange has then either been made, which the
//! inode shows, or will fail for want of its name.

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
    /// The new output's, from the name.
    new_inode: u64,
}

/// Moves the finished output `gathered` into `swap/`. `own` is the submission's directory.
pub(super) async fn prepare(client: &Client, own: &Path, gathered: &Path) -> Result<()> {
    client.create_dir_all(own.join(DIR), 0o700).await?;
    let inode = client.stat(gathered).await?.inode;
    client.rename_no_replace(gathered, fresh_path(own, inode)).await
}

/// Puts the prepared output in place, unless that has been done.
pub(super) async fn exchange_once(client: &Client, own: &Path, output: &Path) -> Result<()> {
    let Some(Entry { path, new_inode, .. }) = find(client, own).await? else { return Ok(()) };
    let ours = fresh_path(own, new_inode);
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

/// Moves the old output to the trash, if `own` holds one, or deletes it if the cluster has no trash.
/// If that is refused, the old output stays beside the new one under a hidden name.
pub(super) async fn dispose_of_old(client: &Client, own: &Path, output: &Path) -> Result<()> {
    use ErrorKind::{NameQuotaExceeded, NotADirectory, PermissionDenied, SpaceQuotaExceeded};
    let old = find(client, own).await?.filter(|entry| entry.inode != entry.new_inode);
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

async fn find(client: &Client, own: &Path) -> Result<Option<Entry>> {
    let entries = unless_gone(client.list(own.join(DIR)).await)?.unwrap_or_default();
    Ok(entries.into_iter().find_map(|entry| {
        let new_inode = entry.name.to_str()?.split_once('-')?.0.parse().ok()?;
        let (inode, is_empty) =
            (entry.status.inode, entry.status.is_dir() && entry.status.entries == 0);
        Some(Entry { path: own.join(DIR).join(entry.name), inode, is_empty, new_inode })
    }))
}

fn fresh_path(own: &Path, new_inode: u64) -> PathBuf {
    own.join(DIR).join(format!("{new_inode}-{:016x}", rand::random::<u64>()))
}
