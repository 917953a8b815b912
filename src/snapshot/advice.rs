//! Telling a user who has named the wrong directory which one they want.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};
use keelfs_client::{Client, ErrorKind};
use keelfs_client_core::Target;
use keelfs_proto::paths::{SNAPSHOT_DIR, snapshot_path};

use crate::output::{count, printable, shell_word};

/// Parses the name of a snapshot, which a shell's completion ends with a slash.
pub(super) fn snapshot_name(word: &str) -> Result<String, Infallible> {
    Ok(word.trim_end_matches('/').into())
}

/// Each directory above `dir` that has snapshots, with a sentence on how to find `dir` in them.
pub(super) async fn snapshots_above(client: &Client, dir: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for above in dir.ancestors().skip(1) {
        // This is only advice, so a directory that the user may not list is passed over.
        let list = async {
            client.core().namenode().list_snapshots(Target::followed(above)?, false).await
        };
        if let Ok(snapshots @ 1..) = list.await.map(|list| list.root.count) {
            let pattern = snapshot_path(above, "*").join(dir.strip_prefix(above).unwrap_or(dir));
            let (above_shown, snapshots) = (printable(above), count(snapshots.into(), "snapshot"));
            let advice = format!(
                "{above_shown} has {snapshots}; see `keelfs fs ls -d {}`",
                shell_word(&pattern)
            );
            found.push((above.into(), advice));
        }
    }
    found
}

/// Adds to the error of a command about `dir` what the user may have meant.
pub(super) async fn explain(client: &Client, dir: &Path, error: Error) -> Error {
    let kind = error.downcast_ref::<keelfs_client::Error>().map(keelfs_client::Error::kind);
    let advice =
        match dir.ancestors().find(|path| path.ends_with(SNAPSHOT_DIR)).and_then(Path::parent) {
            Some(root) => format!(
                "give the directory {} first, and then the snapshot's name",
                shell_word(root)
            ),
            None if kind != Some(ErrorKind::NotFound) => return error,
            None if client.exists(dir).await.is_ok_and(|exists| !exists) => {
                "the directory comes first, by its path in the cluster and not on a mount".into()
            }
            None => match snapshots_above(client, dir).await.into_iter().next() {
                Some((_, advice)) => advice,
                None => return error,
            },
        };
    anyhow!("{error:#} ({advice})")
}
