//! Changing the admin state of DataNodes (decommission, maintenance, recommission), forgetting dead
//! ones, and balancing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keelfs_client::{Admin, DataNodeReport, NodeState};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::outcome::Outcome;
use super::report;
use super::timing::{POLL_INTERVAL, PROGRESS_INTERVAL, parse_duration};
use crate::output::{count, printable, size};

/// The balancer picks its moves at random, so one step without progress proves little. The command
/// gives up after this many in a row.
const STEPS_WITHOUT_PROGRESS_MAX: u32 = 8;

#[derive(clap::Args)]
pub(crate) struct DataNodeArgs {
    /// A DataNode's name or address, or a host for all DataNodes on it
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct WaitArgs {
    /// Wait until the nodes are safe to stop, and show what is left meanwhile
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, and exit with 1; the drain goes on
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl DataNodeArgs {
    /// Finds the DataNodes that the arguments name. Fails if any argument matches none.
    async fn find(&self, admin: &Admin) -> Result<Vec<DataNodeReport>> {
        let (all, mut chosen) = (admin.report().await?.datanodes, Vec::new());
        for word in &self.nodes {
            let is_meant = |listed: &&DataNodeReport| {
                [&listed.node.name, &listed.node.address, &listed.node.host]
                    .iter()
                    .any(|own| own.eq_ignore_ascii_case(word))
            };
            ensure!(
                all.iter().any(|listed| is_meant(&listed)),
                "no DataNode is called {word:?}; `keelfs admin report` lists them"
            );
            chosen.extend(all.iter().filter(is_meant).cloned());
        }
        Ok(chosen)
    }

    /// Forgets the nodes, or none of them if any is still running. After a partial success the
    /// operator could not repeat the command, since it would name nodes that are gone.
    pub(super) async fn forget(&self, admin: &Admin) -> Result<Outcome> {
        let mut chosen = self.find(admin).await?;
        // The NameNode refuses to forget a running node, and the first refusal ends the command. So
        // start with the node that was heard from last: if that one is silent, all of them are.
        chosen.sort_by_key(|listed| (listed.state != NodeState::Live, listed.silent_for));
        apply_order(admin, &chosen, async |node| admin.forget(node).await, None).await
    }

    /// Checks that every named node exists, calls `order` for each, and shows their new state.
    pub(super) async fn order(
        &self,
        admin: &Admin,
        order: impl AsyncFn(&DataNodeReport) -> keelfs_client::Result<()>,
        wait: Option<WaitArgs>,
    ) -> Result<Outcome> {
        apply_order(admin, &self.find(admin).await?, order, wait).await
    }
}

/// Calls `order` for each node. With `--wait`, then polls until all are safe to stop.
async fn apply_order(
    admin: &Admin,
    chosen: &[DataNodeReport],
    order: impl AsyncFn(&DataNodeReport) -> keelfs_client::Result<()>,
    wait: Option<WaitArgs>,
) -> Result<Outcome> {
    for listed in chosen {
        order(listed).await.map_err(|error| error.context(printable(&listed.node.name)))?;
    }
    let WaitArgs { wait, timeout } = wait.unwrap_or(WaitArgs { wait: false, timeout: None });
    let (started, mut shown) = (Instant::now(), String::new());
    loop {
        let mut now = admin.report().await?.datanodes;
        now.retain(|listed| chosen.iter().any(|one| one.node.address == listed.node.address));
        let text = now.iter().map(report::admin_state_line).collect::<Vec<_>>().join("\n");
        let succeeded = !wait || now.iter().all(DataNodeReport::is_safe_to_stop);
        ensure!(
            !wait
                || chosen.iter().all(|one| now.iter().any(|listed| listed.node.address
                    == one.node.address
                    && listed.drain.is_some())),
            "a node was moved, forgotten or put back in service meanwhile:\n{text}"
        );
        if succeeded || timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            let json = json!({ "datanodes": now.iter().map(report::datanode).collect::<Value>() });
            return Ok(Outcome { text, json, succeeded });
        }
        if text != shown {
            eprintln!("{text}");
            shown = text;
        }
        sleep(POLL_INTERVAL.max(started.elapsed() / 20).min(PROGRESS_INTERVAL)).await;
    }
}

/// Asks the leader for one balancing step after another, until the nodes are within `threshold`
/// percent of their shares or the steps stop helping.
pub(super) async fn balance(admin: &Admin, threshold: u32) -> Result<Outcome> {
    let (mut moves, mut bytes, mut least, mut steps_without_progress) = (0, 0, u64::MAX, 0);
    let mut last_printed = Instant::now();
    let excess = loop {
        let step = admin.balance(threshold).await?;
        if step.busy && last_printed.elapsed() > PROGRESS_INTERVAL {
            last_printed = Instant::now();
            eprintln!(
                "waiting for earlier moves and repairs: {}",
                report::progress(&admin.report().await?.repairs)
            );
        }
        if !step.busy {
            steps_without_progress =
                if step.excess < least { 0 } else { steps_without_progress + 1 };
            least = least.min(step.excess);
            if step.excess == 0 || steps_without_progress == STEPS_WITHOUT_PROGRESS_MAX {
                break step.excess;
            }
        }
        if step.moves > 0 {
            eprintln!("{} out of balance; moving {}", size(step.excess), size(step.bytes));
            (moves, bytes) = (moves + step.moves, bytes + step.bytes);
        }
        sleep(POLL_INTERVAL).await;
    };
    let outcome = match excess {
        0 => {
            format!("Every DataNode in service is within {threshold}%, or one block, of its share.")
        }
        _ => format!(
            "{} is still out of balance, and moving does not help: blocks must stay spread over racks, \
             or copies fail, as the DataNodes' logs would say.",
            size(excess)
        ),
    };
    Ok(Outcome {
        text: format!("Ordered {} of {} in all. {outcome}", count(moves, "move"), size(bytes)),
        json: json!({ "moves": moves, "bytes": bytes, "excess": excess }),
        succeeded: excess == 0,
    })
}
