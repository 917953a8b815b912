//! Starting the background tasks, and two that every member runs: liveness and checkpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use keelfs_os::clock;
use keelfs_proto::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::error;

use super::leader::lead_when_elected;
use super::log_monitor::monitor_log;
use crate::node::NameNode;
use crate::raft::watch_disk;
use crate::replication::Policy;

pub(crate) fn spawn(node: &Arc<NameNode>, tasks: &mut JoinSet<Result<()>>) {
    tasks.spawn(monitor_log(node.clone()));
    tasks.spawn(watch_disk(node.group.clone()));
    tasks.spawn(watch_datanodes(node.clone()));
    tasks.spawn(checkpoint_when_due(node.clone()));
    tasks.spawn(lead_when_elected(node.clone()));
}

/// Keeps track of the DataNodes, once the log has been replayed.
async fn watch_datanodes(node: Arc<NameNode>) -> Result<()> {
    let wait = node.group.raft.wait(None);
    if let Ok(metrics) = wait.metrics(|metrics| metrics.cluster_committed.is_some(), "leader").await
    {
        // The wait fails only when Raft has stopped, which ends the node.
        let _ = wait
            .applied_index_at_least(metrics.cluster_committed.map(|id| id.index), "replay")
            .await;
    }
    node.with_replicas(|_, manager| manager.begin_listening(clock::now()));
    node.caught_up.store(true, Ordering::Relaxed);
    let mut last = clock::now();
    loop {
        sleep(node.tick()).await;
        let now = clock::now();
        let pause = now - std::mem::replace(&mut last, now);
        node.with_replicas(|_, manager| {
            if pause > (node.tick() + Policy::of(&node.config).stale_after) / 2 {
                manager.discount_pause(pause, now);
            }
            manager.check_liveness(now);
        });
    }
}

async fn checkpoint_when_due(node: Arc<NameNode>) -> Result<()> {
    loop {
        sleep(node.tick()).await;
        if node.group.machine.is_checkpoint_due(node.config.checkpoint_after)
            && let Err(error) = node.group.checkpoint().await
        {
            error!(%error, "cannot write a checkpoint; the log is kept, and grows");
        }
    }
}
