//! Backing up the NameNodes' state, restoring it, and showing their files.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelfs_client::{Admin, Backup, Client, Config, SnapshotOrigin};
use keelfs_disk::{Disk, Engine};
use serde_json::json;

use super::outcome::Outcome;
use crate::config::{self, NameNodeFile};
use crate::output::{count, duration, printable, size};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
pub(super) struct BackupArgs {
    /// A file that does not exist yet
    #[arg(group = "action")]
    file: Option<PathBuf>,
    /// For how long the cluster keeps the backup's files, even deleted ones [default: 3d]
    #[arg(long, value_name = "DURATION", value_parser = super::timing::parse_duration, conflicts_with_all = ["status", "release"])]
    life: Option<Duration>,
    /// Show how long backups stay restorable, and the space that is kept for them
    #[arg(long, group = "action")]
    status: bool,
    /// End the life of every backup, delete their snapshots, and free that space
    #[arg(long, group = "action")]
    release: bool,
}

pub(super) async fn backup(admin: &Admin, config: Config, args: BackupArgs) -> Result<Outcome> {
    let holds = match args.file {
        Some(file) => return write_backup(admin, &file, args.life).await,
        None if args.release => admin.release_backups().await?,
        None => admin.backup_holds().await?,
    };
    let mut snapshots = Vec::new();
    if !holds.life_left.is_zero() {
        snapshots = Client::connect(config).await?.snapshots("/").await?.snapshots;
        snapshots.retain(|snapshot| snapshot.origin == SnapshotOrigin::Backup);
    }
    // What several snapshots share is in none of their own figures, so this is a lower bound.
    let held: u64 = snapshots.iter().filter_map(|snapshot| snapshot.own_space).sum();
    let text = match holds.life_left {
        Duration::ZERO => "No backup lives.".into(),
        left => format!(
            "The last backup lives for another {}. Only backups need, with replicas:\n  \
             at least {} of deleted and overwritten files, in {} of /\n  \
             {} in {} that compaction has replaced",
            duration(left),
            size(held),
            count(snapshots.len() as u64, "snapshot"),
            size(holds.bytes),
            count(holds.blocks, "block"),
        ),
    };
    let json = json!({
        "life_seconds": holds.life_left.as_secs(),
        "blocks": holds.blocks,
        "bytes": holds.bytes,
        "snapshots": snapshots.len(),
        "snapshot_space": held,
    });
    Ok(Outcome::success(text, json))
}

/// Writes a backup to a temporary file, which is renamed to `file` only once it is whole and
/// synced.
async fn write_backup(admin: &Admin, file: &Path, life: Option<Duration>) -> Result<Outcome> {
    let name = printable(file);
    ensure!(file.symlink_metadata().is_err(), "{name} exists; a backup never replaces a file");
    let folder = config::folder_of(file).with_context(|| name.clone())?;
    let draft = tempfile::NamedTempFile::new_in(&folder).with_context(|| name.clone())?;
    let Backup { bytes, life, .. } =
        admin.backup_with_life(tokio::fs::File::from_std(draft.reopen()?), life).await?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(file).with_context(|| name.clone())?;
    Disk::new(Engine::Plain).sync_dir(&folder)?;
    let promise = match life {
        Duration::ZERO => "Until `keelfs admin upgrade finalize` has run, the cluster cannot keep \
                           blocks for a backup; take another then."
            .into(),
        life => {
            format!(
                "For {} the cluster keeps its files' bytes.\nUntil then, deleting or overwriting \
                 those files frees no space; `keelfs admin backup --release` ends that.",
                duration(life)
            )
        }
    };
    let json = json!({ "bytes": bytes, "life_seconds": life.as_secs() });
    Ok(Outcome::success(format!("Wrote {} to {name}. {promise}", size(bytes)), json))
}

pub(super) async fn restore(node_file: &Path, source: &Path) -> Result<Outcome> {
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
    Ok(Outcome::success(text, json!({ "inodes": inodes })))
}

pub(super) fn dump(path: &Path) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    keelfs_namenode::dump(path, &mut out)?;
    Ok(out.flush()?)
}
