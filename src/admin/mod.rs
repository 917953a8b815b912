//! `keelfs admin`: commands for whoever runs the cluster.

mod fsck;
mod report;
mod token;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use keelfs_client::{Admin, Config};

use crate::output::{printable, say};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the nodes and their space
    Report {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check that every block is whole and fully replicated, and exit with 0 only then
    Fsck {
        /// The file or tree to check
        #[arg(default_value = "/")]
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Have every NameNode write a checkpoint now
    Checkpoint {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Work with users' tokens
    #[command(subcommand)]
    Token(token::Command),
}

pub(crate) async fn run(
    command: Command,
    config: impl FnOnce() -> Result<Config>,
) -> Result<ExitCode> {
    let well = match command {
        Command::Report { json } => {
            let report = Admin::new(config()?)?.report().await?;
            say!("{}", if json { pretty(&report::json(&report)) } else { report::text(&report) })?;
            true
        }
        Command::Fsck { path, json } => {
            let health = Admin::new(config()?)?.fsck(&path).await?;
            say!("{}", if json { pretty(&fsck::json(&health)) } else { fsck::text(&health) })?;
            health.is_healthy()
        }
        Command::Checkpoint { json } => checkpoint(config()?, json).await?,
        Command::Token(command) => {
            token::run(command)?;
            true
        }
    };
    Ok(if well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Asks one member at a time, so that the others keep their disks for the log. Says whether all
/// of them did it.
async fn checkpoint(config: Config, json: bool) -> Result<bool> {
    let admin = Admin::new(config.clone())?;
    let mut members = Vec::new();
    let mut all = true;
    for address in config.namenodes() {
        let outcome = admin.checkpoint(address).await.map(|status| status.applied_index);
        all &= outcome.is_ok();
        match outcome {
            _ if json => members.push(serde_json::json!({
                "address": address,
                "applied_index": outcome.as_ref().ok(),
                "error": outcome.as_ref().err().map(ToString::to_string),
            })),
            Ok(index) => say!("{address}: wrote a checkpoint at log entry {index}")?,
            Err(error) => eprintln!("keelfs: {address}: {}", printable(error.to_string())),
        }
    }
    if json {
        say!("{}", pretty(&serde_json::json!({ "namenodes": members })))?;
    }
    Ok(all)
}

fn pretty(value: &serde_json::Value) -> String {
    format!("{value:#}")
}
