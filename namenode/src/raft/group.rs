//! This member's handle on its Raft group.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use keelfs_os::sync::Mutex;
use keelfs_proto::{Error, ErrorKind, Result};
use openraft::async_runtime::WatchReceiver;

use super::join_state::JoinState;
use super::log::Reserve;
use super::log_monitor::LogMonitor;
use super::machine::{Raft, StateMachine};
use super::network::RaftPeer;
use super::proposer::Proposer;
use crate::config::Config;

/// A running member of the group of NameNodes.
pub(crate) struct Group {
    pub(super) config: Config,
    pub(crate) raft: Raft,
    pub(crate) machine: StateMachine,
    pub(super) joining: JoinState,
    pub(crate) log_monitor: LogMonitor,
    pub(super) log_reserve: Arc<Reserve>,
    /// When a leader last called.
    pub(crate) leader_heard: Mutex<Instant>,
    /// The last term in which this node led, and had applied all that earlier leaders committed.
    pub(crate) ready_term: AtomicU64,
    pub(super) proposer: Proposer,
    pub(super) read_index_rounds: ReadIndexRounds,
    /// Held while the membership is changed.
    pub(crate) membership_change: tokio::sync::Mutex<()>,
}

/// A follower's requests for the read index, which it makes one at a time.
#[derive(Default)]
pub(super) struct ReadIndexRounds {
    pub(super) begun: AtomicU64,
    pub(super) last: tokio::sync::Mutex<Round>,
}

#[derive(Default)]
pub(super) struct Round {
    pub(super) number: u64,
    pub(super) index: Option<u64>,
    /// The member that was asked, and the connection to it.
    pub(super) leader: Option<(u64, RaftPeer)>,
}

/// How long to wait for `openraft` to take note of a checkpoint before telling it again.
const SNAPSHOT_RETRY: Duration = Duration::from_millis(200);

impl Group {
    /// The term in which this node leads and is ready, as far as it knows.
    pub(crate) fn leading_term(&self) -> Option<u64> {
        let term = self.raft.as_leader().ok()?.leader_id().term;
        // Check `is_leader` too: a leader that has removed itself from the group keeps its vote.
        (term == self.ready_term.load(Ordering::Relaxed) && self.raft.is_leader()).then_some(term)
    }

    /// Writes an image, and purges the log up to the previous image.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let kept = self.machine.checkpoint().await?;
        let newest = kept.newest.and_then(|meta| meta.last_log_id);
        // The triggers below fail only when Raft has stopped, which ends the node.
        while self.raft.trigger().snapshot().await.is_ok() {
            let told = self.raft.wait(Some(SNAPSHOT_RETRY));
            if told.metrics(|metrics| metrics.snapshot >= newest, "checkpoint").await.is_ok() {
                break;
            }
        }
        if let Some(previous) = kept.previous {
            let _ = self.raft.trigger().purge_log(previous.index).await;
        }
        Ok(())
    }

    /// Waits until Raft stops, as it does when a write to the log fails, and returns the cause. The
    /// node must then exit.
    pub(crate) async fn failure(&self) -> Error {
        // Wait for the channel to close, which it does when Raft stops. These metrics seldom
        // change, so the loop seldom wakes.
        let mut metrics = self.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        let cause = match &self.raft.metrics().borrow_watched().running_state {
            Err(fatal) => fatal.to_string(),
            Ok(()) => "for an unknown reason".into(),
        };
        Error::new(ErrorKind::Other, format!("the edit log has stopped: {cause}"))
    }

    /// Waits until `wanted` accepts this node's leading term, which is `None` while it does not
    /// lead, and returns that term. This avoids `Raft::wait`, which would wake for every edit.
    pub(crate) async fn await_term(&self, wanted: impl Fn(Option<u64>) -> bool) -> Option<u64> {
        let mut metrics = self.raft.server_metrics();
        loop {
            let term = {
                let now = metrics.borrow_watched();
                now.state.is_leader().then_some(now.vote.leader_id.term)
            };
            if wanted(term) {
                return term;
            }
            metrics.changed().await.ok()?;
        }
    }
}
