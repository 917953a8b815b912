//! `keelfs admin`: the operator's commands. Each returns an `Outcome`, which is printed here as
//! text or as JSON.

mod console;
mod datanodes;
mod fsck;
mod hadoop;
mod keys;
mod metadata;
mod namenodes;
mod outcome;
mod quota;
mod report;
mod timing;
mod token;
mod upgrade;
pub(crate) mod verdict;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Subcommand;
use datanodes::{DataNodeArgs, WaitArgs};
use keelfs_client::{Admin, Client, Config, Verdict};
use keelfs_proto::settings::chosen_client_file;
use outcome::Outcome;
pub(crate) use report::json as report_json;
use serde_json::json;
pub(crate) use timing::parse_duration;

use crate::output::{printable, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, their space, the cluster's health, and what repairs are waiting for
    Report,
    /// Check that every block is whole and fully replicated, and exit with 0 only then
    Fsck {
        /// The file or tree to check
        #[arg(default_value = "/")]
        path: PathBuf,
    },
    /// Copy the replicas of DataNodes to other nodes, so that they can leave for good
    Decommission {
        #[command(flatten)]
        nodes: DataNodeArgs,
        #[command(flatten)]
        wait: WaitArgs,
    },
    /// Let DataNodes be down for a while, without re-replicating their blocks
    Maintenance {
        #[command(flatten)]
        nodes: DataNodeArgs,
        /// When this time is up, the nodes return to service, and count as dead if they are down
        #[arg(long = "for", default_value = "4h", value_name = "DURATION", value_parser = parse_duration)]
        lasts: Duration,
        #[command(flatten)]
        wait: WaitArgs,
    },
    /// Put DataNodes back in service, from decommission or maintenance
    Recommission(DataNodeArgs),
    /// Stop waiting for DataNodes that are down and will not come back
    Forget(DataNodeArgs),
    /// Move replicas from full DataNodes to empty ones, until they are even
    Balance {
        /// How far a node may be from its share of the data, in percent of that share
        #[arg(long, default_value = "10", value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(1..=100))]
        threshold: u32,
    },
    /// Recover a file's lease: take the file from its writer, keeping all that was flushed
    Recover {
        /// The file
        path: PathBuf,
    },
    /// Make the cluster read-only, or writable again
    #[command(subcommand)]
    Safemode(SafeMode),
    /// Add, remove or replace a NameNode, or choose the leader
    #[command(subcommand)]
    Namenode(namenodes::Command),
    /// See where a rolling upgrade stands, or finalize it
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Have every NameNode write a checkpoint now
    Checkpoint,
    /// Save the namespace, without the files' bytes, to a local file
    Backup(metadata::BackupArgs),
    /// Fill the empty directory of the NameNode whose file is --config, as a new group of one
    Restore {
        /// A backup, or the directory of a stopped NameNode
        source: PathBuf,
    },
    /// Print a checkpoint or the edit log as lines of JSON; the cluster need not be running
    Dump {
        /// A NameNode's directory, a checkpoint, a backup or a log segment
        path: PathBuf,
    },
    /// Write core-site.xml and hdfs-site.xml, with which Hadoop and Spark use this cluster
    HadoopConfig(hadoop::Args),
    /// Issue, list and revoke users' tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Change the cluster's secret while it runs
    #[command(subcommand)]
    Key(keys::Command),
    /// Limit the names and the bytes beneath directories
    #[command(subcommand)]
    Quota(quota::Command),
    /// Print a link to the web console that logs you in; any user may run this
    Console,
}

#[derive(Subcommand)]
enum SafeMode {
    /// Refuse changes to files, and neither make nor delete replicas
    Enter,
    /// Allow changes and repairs again
    Leave {
        /// After a restore: delete for good the blocks that were written since the backup
        #[arg(long)]
        discard_unknown_blocks: bool,
    },
    /// Say whether the cluster is read-only, and why
    Get,
}

/// Runs a command. `file` is the value of `--config`. `config` is called only if the command needs
/// a client configuration, since some commands work without a cluster.
pub(crate) async fn run(
    Args { json, command }: Args,
    file: Option<&Path>,
    config: impl FnOnce() -> Result<Config>,
) -> Result<ExitCode> {
    let outcome = match command {
        Command::Token(command) => token::run(command, config).await?,
        Command::Dump { path } => return metadata::dump(&path).map(|()| ExitCode::SUCCESS),
        Command::Restore { source } => {
            metadata::restore(file.context("name the NameNode's file with --config FILE")?, &source)
                .await?
        }
        command => call_cluster(command, config()?, file).await?,
    };
    if json {
        say!("{:#}", outcome.json)?;
    } else if !outcome.text.is_empty() {
        say!("{}", outcome.text)?;
    }
    Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn call_cluster(command: Command, config: Config, file: Option<&Path>) -> Result<Outcome> {
    let admin = &Admin::new(config.clone())?;
    match command {
        Command::Report => match admin.report().await {
            Ok(report) => Ok(Outcome::success(report::text(&report), report::json(&report))),
            Err(error) => Err(verdict::explain_outage(&config, error).await.into()),
        },
        Command::Fsck { path } => {
            let health = match admin.fsck(&path).await {
                Ok(health) => health,
                Err(error) => return Err(verdict::explain_outage(&config, error).await.into()),
            };
            // The check may have taken long, so print its result even if the leader has been lost
            // since.
            let report = admin.report().await;
            let cluster =
                report.map_or_else(Verdict::without_leader, |report| Verdict::of(&report));
            Ok(Outcome {
                text: fsck::text(&health, &cluster),
                json: fsck::json(&health, &cluster),
                succeeded: health.is_healthy(),
            })
        }
        Command::Decommission { nodes, wait } => {
            nodes.order(admin, async |node| admin.decommission(node).await, Some(wait)).await
        }
        Command::Maintenance { nodes, lasts, wait } => {
            nodes
                .order(admin, async |node| admin.begin_maintenance(node, lasts).await, Some(wait))
                .await
        }
        Command::Recommission(nodes) => {
            nodes.order(admin, async |node| admin.recommission(node).await, None).await
        }
        Command::Forget(nodes) => nodes.forget(admin).await,
        Command::Balance { threshold } => datanodes::balance(admin, threshold).await,
        Command::Recover { path } => {
            let length = Client::connect(config).await?.recover(&path).await?.length;
            Ok(Outcome::success(
                format!("{}: closed at {length} bytes", printable(&path)),
                json!({ "length": length }),
            ))
        }
        Command::Safemode(order) => safe_mode(admin, order).await,
        Command::Namenode(command) => namenodes::run(admin, command).await,
        Command::Upgrade(command) => upgrade::run(admin, command).await,
        Command::Checkpoint => Ok(namenodes::checkpoint(admin, config.namenodes()).await),
        Command::Backup(args) => metadata::backup(admin, config, args).await,
        Command::HadoopConfig(args) => hadoop::run(admin, config, args).await,
        Command::Key(command) => {
            let file = file.map(PathBuf::from).or_else(chosen_client_file);
            keys::run(admin, &config, file, command).await
        }
        Command::Quota(command) => quota::run(admin, config, command).await,
        Command::Console => console::link(&config).await,
        Command::Token(_) | Command::Dump { .. } | Command::Restore { .. } => {
            unreachable!("these need no cluster")
        }
    }
}

async fn safe_mode(admin: &Admin, order: SafeMode) -> Result<Outcome> {
    match order {
        SafeMode::Enter => admin.set_safe_mode(true).await?,
        SafeMode::Leave { discard_unknown_blocks: false } => admin.set_safe_mode(false).await?,
        SafeMode::Leave { discard_unknown_blocks: true } => admin.discard_unknown_blocks().await?,
        SafeMode::Get => {}
    }
    let why = admin.report().await?.read_only;
    let text = why
        .as_ref()
        .map_or("Safe mode is OFF".into(), |why| format!("Safe mode is ON: {}", printable(why)));
    Ok(Outcome::success(text, json!({ "read_only": why })))
}
