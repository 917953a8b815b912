//! Watching the two ways in which a NameNode's own disk stops writes: it fills up, or it hangs.
//!
//! Neither shows in a query. A leader whose log cannot be synced still confirms its leadership and
//! answers reads, so without this the report would call a cluster healthy in which no write ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_disk::{Disk, Engine};
use keelfs_proto::{Error, ErrorKind, Result};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::COMMIT_TIMEOUT;
use crate::{Node, blocking};

const INTERVAL: Duration = Duration::from_millis(500);

/// The latest measurements, so that a report never waits for a disk.
#[derive(Default)]
pub(crate) struct LogMonitor {
    available: Mutex<Option<u64>>,
    /// Since when entries have been waiting while none was applied.
    waiting_since: Mutex<Option<Instant>>,
}

impl LogMonitor {
    /// The free bytes on the file system of the node's directory, unless they cannot be measured.
    pub(crate) fn available(&self) -> Option<u64> {
        *self.available.lock()
    }

    /// The error that a change would meet, if the log has stood still for longer than changes wait.
    pub(super) fn stall(&self) -> Option<Error> {
        let waited = self.waiting_since.lock().as_ref()?.elapsed();
        (waited >= COMMIT_TIMEOUT).then(|| {
            let cause = "the edit log has stalled, because a majority of the NameNodes cannot sync it; \
                         check their disks";
            Error::new(ErrorKind::Unavailable, cause)
        })
    }
}

/// Runs for as long as the node does.
pub(crate) async fn monitor_log(node: Arc<Node>) -> Result<()> {
    // Two loops, so that a disk which hangs while it is measured cannot hide the stall that it causes.
    tokio::join!(measure_space(&node), measure_progress(&node));
    Ok(())
}

async fn measure_space(node: &Node) {
    loop {
        let dir = node.config.dir.clone();
        let space = blocking(move || Disk::new(Engine::Plain).space(&dir)).await;
        *node.log_monitor.available.lock() = space.ok().map(|space| space.available);
        sleep(INTERVAL).await;
    }
}

async fn measure_progress(node: &Node) {
    let mut applied_before = None;
    loop {
        let (last, applied) = {
            let metrics = node.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.last_log_index, metrics.last_applied.map(|id| id.index))
        };
        let is_stuck = last > applied && applied == applied_before;
        applied_before = applied;
        {
            let mut since = node.log_monitor.waiting_since.lock();
            *since = is_stuck.then(|| since.unwrap_or_else(Instant::now));
        }
        sleep(INTERVAL).await;
    }
}
