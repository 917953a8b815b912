//! Taking DataNodes out of service and back, and balancing them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keelfs_client::{Admin, DataNodeReport, NodeState};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::reply::Reply;
use super::report;
use super::timing::{POLL, REMINDER, duration};
use crate::output::{count, printable, size};

/// Moves are tried at random, so this many steps in a row must bring nothing before we give up.
const FRUITLESS_STEPS_MAX: u32 = 8;

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// A DataNode's name or address, or a host for all DataNodes on it
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Wait {
    /// Return only when the nodes are safe to stop, and say meanwhile what is left
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, and exit with 1; the drain goes on
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

impl Nodes {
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

    /// Forgets none while any is running, since a second try could not name those that are gone.
    pub(super) async fn forget(&self, admin: &Admin) -> Result<Reply> {
        let mut chosen = self.find(admin).await?;
        // The NameNode refuses one that is running, and the first refusal ends the command. If even
        // the node that was heard from last has fallen silent by then, so have the others.
        chosen.sort_by_key(|listed| (listed.state != NodeState::Live, listed.silent_for));
        give(admin, &chosen, async |node| admin.forget(node).await, None).await
    }

    /// Gives the order for each node, once all are known to exist, and shows how they then stand.
    pub(super) async fn order(
        &self,
        admin: &Admin,
        order: impl AsyncFn(&DataNodeReport) -> keelfs_client::Result<()>,
        wait: Option<Wait>,
    ) -> Result<Reply> {
        give(admin, &self.find(admin).await?, order, wait).await
    }
}

async fn give(
    admin: &Admin,
    chosen: &[DataNodeReport],
    order: impl AsyncFn(&DataNodeReport) -> keelfs_client::Result<()>,
    wait: Option<Wait>,
) -> Result<Reply> {
    for listed in chosen {
        order(listed).await.map_err(|error| error.context(printable(&listed.node.name)))?;
    }
    let Wait { wait, timeout } = wait.unwrap_or(Wait { wait: false, timeout: None });
    let (started, mut shown) = (Instant::now(), String::new());
    loop {
        let mut now = admin.report().await?.datanodes;
        now.retain(|listed| chosen.iter().any(|one| one.node.address == listed.node.address));
        let text = now.iter().map(report::standing).collect::<Vec<_>>().join("\n");
        let well = !wait || now.iter().all(DataNodeReport::is_safe_to_stop);
        ensure!(
            !wait
                || chosen.iter().all(|one| now.iter().any(|listed| listed.node.address
                    == one.node.address
                    && listed.drain.is_some())),
            "a node was moved, forgotten or put back in service meanwhile:\n{text}"
        );
        if well || timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            let json = json!({ "datanodes": now.iter().map(report::datanode).collect::<Value>() });
            return Ok(Reply { text, json, well });
        }
        if text != shown {
            eprintln!("{text}");
            shown = text;
        }
        sleep(POLL.max(started.elapsed() / 20).min(REMINDER)).await;
    }
}

pub(super) async fn balance(admin: &Admin, threshold: u32) -> Result<Reply> {
    let (mut moves, mut bytes, mut least, mut fruitless) = (0, 0, u64::MAX, 0);
    let mut said = Instant::now();
    let excess = loop {
        let step = admin.balance(threshold).await?;
        if step.busy && said.elapsed() > REMINDER {
            said = Instant::now();
            eprintln!(
                "waiting for earlier moves and repairs: {}",
                report::progress(&admin.report().await?.repairs)
            );
        }
        if !step.busy {
            fruitless = if step.excess < least { 0 } else { fruitless + 1 };
            least = least.min(step.excess);
            if step.excess == 0 || fruitless == FRUITLESS_STEPS_MAX {
                break step.excess;
            }
        }
        if step.moves > 0 {
            eprintln!("{} out of balance; moving {}", size(step.excess), size(step.bytes));
            (moves, bytes) = (moves + step.moves, bytes + step.bytes);
        }
        sleep(POLL).await;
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
    Ok(Reply {
        text: format!("Ordered {} of {} in all. {outcome}", count(moves, "move"), size(bytes)),
        json: json!({ "moves": moves, "bytes": bytes, "excess": excess }),
        well: excess == 0,
    })
}
