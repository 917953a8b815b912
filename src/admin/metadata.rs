//! Backing up the NameNodes' state, restoring it, and showing their files.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keelfs_client::Admin;
use keelfs_disk::{Disk, Engine};
use serde_json::json;

use super::Reply;
use crate::config::{self, NameNodeFile};
use crate::output::{count, printable, size};

/// The file gets its name only once it is whole and synced.
pub(super) async fn backup(admin: &Admin, file: &Path) -> Result<Reply> {
    let name = printable(file);
    ensure!(file.symlink_metadata().is_err(), "{name} exists; a backup never replaces a file");
    let folder = config::folder_of(file).with_context(|| name.clone())?;
    let draft = tempfile::NamedTempFile::new_in(&folder).with_context(|| name.clone())?;
    let bytes = admin.backup(tokio::fs::File::from_std(draft.reopen()?)).await?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(file).with_context(|| name.clone())?;
    Disk::new(Engine::Plain).sync_dir(&folder)?;
    Ok(Reply::well(format!("Wrote {} to {name}.", size(bytes)), json!({ "bytes": bytes })))
}

pub(super) async fn restore(node_file: &Path, source: &Path) -> Result<Reply> {
    let load =
        || config::read::<NameNodeFile>(node_file)?.into_config(&config::folder_of(node_file)?);
    let (config, _) = load().with_context(|| printable(node_file))?;
    let inodes = keelfs_namenode::restore(&config, source).await?;
    let text = format!(
        "Restored {} into {}.\nStart this NameNode alone; it is a group of one, in safe mode. Check it with \
         `keelfs admin fsck`,\nthen run `keelfs admin safemode leave`, and `keelfs admin namenode add` for the others.",
        count(inodes, "inode"),
        printable(&config.dir),
    );
    Ok(Reply::well(text, json!({ "inodes": inodes })))
}

pub(super) fn dump(path: &Path) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    keelfs_namenode::dump(path, &mut out)?;
    Ok(out.flush()?)
}
