//! Measuring the log's free space and progress, for the report and the metrics.

use std::sync::Arc;
use std::time::Duration;

use keelfs_disk::{Disk, Engine};
use keelfs_net::threads::blocking;
use keelfs_proto::Result;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use crate::node::NameNode;

const INTERVAL: Duration = Duration::from_millis(500);

/// Runs for as long as the node does.
pub(crate) async fn monitor_log(node: Arc<NameNode>) -> Result<()> {
    // Two loops, so that a disk which hangs while it is measured cannot hide the stall that it
    // causes.
    tokio::join!(measure_space(&node), measure_progress(&node));
    Ok(())
}

async fn measure_space(node: &NameNode) {
    loop {
        let dir = node.config.dir.clone();
        let space = blocking(move || Disk::new(Engine::Plain).space(&dir)).await;
        node.group.log_monitor.note_available(space.ok().map(|space| space.available));
        sleep(INTERVAL).await;
    }
}

async fn measure_progress(node: &NameNode) {
    let mut applied_before = None;
    loop {
        let (last, applied) = {
            let metrics = node.group.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.last_log_index, metrics.last_applied.map(|id| id.index))
        };
        let is_stuck = last > applied && applied == applied_before;
        applied_before = applied;
        node.group.log_monitor.note_progress(is_stuck);
        sleep(INTERVAL).await;
    }
}
