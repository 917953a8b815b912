//! What a NameNode does unasked: checkpoints on every member, and the leader's housekeeping.

mod clocks;
mod leader;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub(crate) use clocks::{NAMED_TIMEOUTS, Renewals, Uptime};
use keelfs_proto::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::error;

use crate::Node;
use crate::cluster::Policy;

const TICK_MAX: Duration = Duration::from_millis(200);

pub(crate) fn spawn(node: &Arc<Node>, tasks: &mut JoinSet<Result<()>>) {
    tasks.spawn(watch(node.clone()));
    tasks.spawn(checkpoint_when_due(node.clone()));
    tasks.spawn(leader::lead_when_elected(node.clone()));
}

impl Node {
    /// Writes an image, and drops the log up to the one before it.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let kept = self.machine.checkpoint().await?;
        let newest = kept.newest.and_then(|meta| meta.last_log_id);
        // These fail only when Raft has stopped, which ends the node.
        while self.raft.trigger().snapshot().await.is_ok() {
            let told = self.raft.wait(Some(TICK_MAX));
            if told.metrics(|metrics| metrics.snapshot >= newest, "checkpoint").await.is_ok() {
                break;
            }
        }
        if let Some(previous) = kept.previous {
            let _ = self.raft.trigger().purge_log(previous.index).await;
        }
        Ok(())
    }

    /// The cluster's [`Uptime`] in milliseconds, on the leader.
    pub(crate) fn uptime(&self) -> u64 {
        self.uptime.lock().milliseconds(Instant::now())
    }

    fn tick(&self) -> Duration {
        self.config.heartbeat.min(TICK_MAX)
    }
}

/// Keeps track of the DataNodes, once the log has been replayed.
async fn watch(node: Arc<Node>) -> Result<()> {
    let wait = node.raft.wait(None);
    if let Ok(metrics) = wait.metrics(|metrics| metrics.cluster_committed.is_some(), "leader").await
    {
        // It fails only when Raft has stopped, which ends the node.
        let _ = wait
            .applied_index_at_least(metrics.cluster_committed.map(|id| id.index), "replay")
            .await;
    }
    node.machine.with_cluster(|_, cluster| cluster.begin_listening(Instant::now()));
    node.caught_up.store(true, Ordering::Relaxed);
    let mut last = Instant::now();
    loop {
        sleep(node.tick()).await;
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut last, now);
        node.machine.with_cluster(|_, cluster| {
            if pause > (node.tick() + Policy::of(&node.config).stale_after) / 2 {
                cluster.excuse(pause, now);
            }
            cluster.watch(now);
        });
    }
}

async fn checkpoint_when_due(node: Arc<Node>) -> Result<()> {
    loop {
        sleep(node.tick()).await;
        if node.machine.is_checkpoint_due(node.config.checkpoint_after)
            && let Err(error) = node.checkpoint().await
        {
            error!(%error, "cannot write a checkpoint; the log is kept, and grows");
        }
    }
}
