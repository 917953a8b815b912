//! What a NameNode says of itself to monitoring, whether or not it leads.

use std::sync::atomic::Ordering;
use std::time::Duration;

use keelfs_proto::wire::{ClusterReport, Traffic};
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::Door;

/// A probe should have its answer before it gives up.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(900);
/// A follower that has not heard from a leader for this many election timeouts has none.
const SILENT_TIMEOUTS: u32 = 4;

pub struct Vitals {
    pub term: u64,
    pub applied_index: u64,
    pub sessions: u64,
    /// Only the leader's is current. It lists no members.
    pub report: ClusterReport,
}

impl Door {
    pub fn vitals(&self) -> Vitals {
        let term = self.0.raft.metrics().borrow_watched().current_term;
        let (applied_index, sessions) = {
            let applied = self.0.machine.read();
            (applied.last.map_or(0, |last| last.index), applied.state.sessions.len())
        };
        Vitals { term, applied_index, sessions, report: self.0.report(Vec::new()) }
    }

    /// All that the DataNodes have moved since this node started, and the calls that it has answered.
    pub fn activity(&self) -> (Traffic, u64) {
        let traffic = self.0.machine.with_cluster(|_, cluster| cluster.traffic());
        (traffic, self.0.calls.load(Ordering::Relaxed))
    }

    /// Why it is not a working member of a group that has a majority, if so.
    pub async fn unreadiness(&self) -> Option<&'static str> {
        let node = &self.0;
        if self.leads() {
            let confirmed = timeout(CONFIRM_TIMEOUT, node.barrier()).await == Ok(Ok(()));
            return (!confirmed).then_some("it cannot reach a majority of the NameNodes");
        }
        let silence = node.leader_heard.lock().elapsed();
        if !node.caught_up.load(Ordering::Relaxed) || !node.standing().votes {
            Some("it has not caught up with the group")
        } else {
            (silence > node.config.election_timeout * SILENT_TIMEOUTS)
                .then_some("no NameNode leads")
        }
    }
}
