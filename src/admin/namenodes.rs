//! `keelfs admin namenode` and `checkpoint`: changing the member list or the leader, and having the
//! members write checkpoints.

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use keelfs_client::{Admin, MemberState, NameNodeReport};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::outcome::Outcome;
use super::report;
use super::timing::{POLL_INTERVAL, PROGRESS_INTERVAL};
use crate::output::printable;

/// The command stops waiting for a new member that is unreachable for this many polls in a row.
const SILENT_POLLS_MAX: u32 = 40;
const UPDATE_FILES: &str = "\n\nRunning nodes and clients follow by themselves. For their next start, put these addresses\ninto [members] and `namenodes` in their files.";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Add a NameNode that is running with an empty directory, and wait until it votes
    Add {
        /// The `id` in the new NameNode's file
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        id: u64,
        /// The new NameNode's host:port
        address: String,
        /// Then remove this NameNode
        #[arg(long, value_name = "ID")]
        replace: Option<u64>,
    },
    /// Remove a NameNode, whether or not it is running
    Remove {
        /// The NameNode's id
        id: u64,
    },
    /// Have a NameNode take over as the leader
    Lead {
        /// The NameNode's id
        id: u64,
    },
}

pub(super) async fn run(admin: &Admin, command: Command) -> Result<Outcome> {
    let reminder = match command {
        Command::Lead { .. } => "",
        _ => UPDATE_FILES,
    };
    match command {
        Command::Add { id, address, replace } => {
            ensure!(replace != Some(id), "--replace: the new NameNode needs an id of its own");
            if let Some(old) = replace {
                member(admin, old).await?;
            }
            admin.add_namenode(id, &address).await?;
            await_vote(admin, id).await?;
            if let Some(old) = replace {
                admin.remove_namenode(old).await?;
            }
        }
        Command::Remove { id } => admin.remove_namenode(member(admin, id).await?.id).await?,
        Command::Lead { id } => admin.transfer_leadership(id).await?,
    }
    let members = admin.report().await?.namenodes;
    let json = json!({ "namenodes": members.iter().map(report::namenode).collect::<Value>() });
    Ok(Outcome::success(report::namenodes(&members) + reminder, json))
}

async fn member(admin: &Admin, id: u64) -> Result<NameNodeReport> {
    match admin.report().await?.namenodes.into_iter().find(|member| member.id == id) {
        Some(member) => Ok(member),
        None => bail!("the group has no NameNode {id}; `keelfs admin report` lists them"),
    }
}

/// Waits until a new member has caught up with the log and become a voter.
async fn await_vote(admin: &Admin, id: u64) -> Result<()> {
    let (mut silent, mut last_printed) = (0, std::time::Instant::now());
    while silent < SILENT_POLLS_MAX {
        if last_printed.elapsed() > PROGRESS_INTERVAL {
            last_printed = std::time::Instant::now();
            eprintln!(
                "NameNode {id} is catching up, as its log shows; it joins even if this command is stopped"
            );
        }
        match member(admin, id).await?.state {
            MemberState::Voting => return Ok(()),
            MemberState::Joining => silent = 0,
            _ => silent += 1,
        }
        sleep(POLL_INTERVAL).await;
    }
    bail!("NameNode {id} has stopped answering; it joins when it is back, unless it is removed")
}

/// Has each member write a checkpoint. They go one at a time, so that the disks of the others stay
/// free for the edit log.
pub(super) async fn checkpoint(admin: &Admin, listed: &[String]) -> Outcome {
    // Without a leader the member list is unknown, so fall back on the client's configuration.
    let group = admin
        .report()
        .await
        .map(|report| report.namenodes.into_iter().map(|member| member.address).collect());
    let (mut lines, mut members, mut succeeded) = (Vec::new(), Vec::new(), true);
    for address in group.unwrap_or_else(|_| listed.to_vec()) {
        let outcome = admin.checkpoint(&address).await.map(|status| status.applied_index);
        succeeded &= outcome.is_ok();
        members.push(json!({
            "address": address,
            "applied_index": outcome.as_ref().ok(),
            "error": outcome.as_ref().err().map(ToString::to_string),
        }));
        match outcome {
            Ok(index) => lines.push(format!("{address}: wrote a checkpoint at log entry {index}")),
            Err(error) => eprintln!("keelfs: {address}: {}", printable(error.to_string())),
        }
    }
    Outcome { text: lines.join("\n"), json: json!({ "namenodes": members }), succeeded }
}
