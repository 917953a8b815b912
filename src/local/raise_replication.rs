//! Giving the default replication to the files of a cluster that an earlier release made with one
//! or two DataNodes. That release lowered the default to fit, so those files ask for too few
//! replicas.

use std::path::PathBuf;

use anyhow::Result;
use keelfs_client::{Client, Config, ErrorKind};

use super::plan::REPLICATION;
use crate::output::printable;

/// Raises every file whose replication is `lowered`. The cluster then makes the replicas.
pub(super) async fn run(config: Config, lowered: u32) -> Result<()> {
    let client = Client::connect(config).await?;
    let mut pending = vec![PathBuf::from("/")];
    while let Some(dir) = pending.pop() {
        let entries = match client.list(&dir).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let path = dir.join(&entry.name);
            if entry.status.is_dir() {
                pending.push(path);
            } else if entry.status.is_file() && entry.status.replication == lowered {
                match client.set_replication(&path, REPLICATION).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    // A quota is the administrator's decision. Leave the file as it is, and let the
                    // cluster start.
                    Err(error) if error.kind() == ErrorKind::SpaceQuotaExceeded => {
                        eprintln!("keelfs: {}", printable(error.to_string()))
                    }
                    raised => raised?,
                }
            }
        }
    }
    Ok(client.close().await?)
}
