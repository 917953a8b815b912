//! `setrep`.

use std::ffi::OsStr;
use std::time::Duration;

use keelfs_client::{Admin, NodeState};
use keelfs_client_core::Target;
use keelfs_proto::limits::REPLICATION_MAX;
use serde_json::json;

use crate::fs::failure::{At, Failure, Result};
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs, number};
use crate::output::count;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) const SETREP: Command = Command {
    name: "setrep",
    about: "Set how many copies a file has, or every file in a tree",
    flags: &[
        ("-R", "Change whole trees, as setrep always does"),
        ("-w", "Wait until every block has that many copies"),
        JSON,
    ],
    operands: ("COPIES PATH...", 2..=MANY),
    run: |shell, args| Box::pin(setrep(shell, args)),
};

async fn setrep(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let copies = replication(&args.operands[0])?;
    let set = async |Entry { pathname, status }| {
        if !status.is_file() {
            return Ok(None);
        }
        shell.client.set_replication(&pathname.path, copies).await.at(&pathname)?;
        let (text, json) =
            (format!("Replication {copies} set: "), || json!({ "replication": copies }));
        Ok(Some(shell.printer.row(&pathname, [&text, &pathname, &"\n"], json)))
    };
    shell.for_each_in_trees(&args.operands[1..], set).await?;
    if !args.has("-w") {
        return Ok(());
    }
    if shell.reporter.has_failed() {
        return Err(Failure::new("Not waiting, since not every file was changed"));
    }
    shell.printer.flush().await?;
    require_nodes(shell, copies).await?;
    let wait = async |Entry { pathname, status }| {
        if !status.is_file() {
            return Ok(None);
        }
        let file = Target::followed(&pathname.path).at(&pathname)?;
        while !shell.client.core().has_copies(file.clone(), copies).await.at(&pathname)? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let row = || {
            shell.printer.row(&pathname, [&"Waiting for ", &pathname, &" ... done\n"], || json!({}))
        };
        Ok((!args.has("--json")).then(row))
    };
    shell.for_each_in_trees(&args.operands[1..], wait).await
}

pub(super) fn replication(word: &OsStr) -> Result<u32> {
    let copies = number("the replication", word)?;
    let outside = || Failure::usage(format!("The replication must be from 1 to {REPLICATION_MAX}"));
    (1..=REPLICATION_MAX).contains(&copies).then_some(copies).ok_or_else(outside)
}

/// Refuses to wait for more copies than there are live DataNodes, since that wait could not end.
/// The check is skipped if the cluster's report cannot be fetched, as for a user who may not see
/// it.
async fn require_nodes(shell: &Shell, copies: u32) -> Result<()> {
    let Ok(report) = async { Admin::new(shell.config.clone())?.report().await }.await else {
        return Ok(());
    };
    let live = report.datanodes.iter().filter(|node| node.state != NodeState::Dead).count() as u64;
    match live < copies.into() {
        true => Err(Failure::new(format!(
            "Not waiting for {copies} copies on {}",
            count(live, "live DataNode")
        ))),
        false => Ok(()),
    }
}
