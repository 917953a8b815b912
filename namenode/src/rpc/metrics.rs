//! What a NameNode says of itself to monitoring, whether or not it leads.

use std::sync::atomic::Ordering;
use std::time::Duration;

use keelfs_os::clock;
use keelfs_proto::BlockId;
use keelfs_proto::wire::{ClusterReport, Traffic};
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::handle::NameNodeHandle;
use crate::replication::BlockCondition;

/// How long to wait for a majority to confirm the lead. It is short, so that a health probe gets
/// its answer before it times out.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(900);
/// A follower that hears from no leader for this many election timeouts reports that there is no
/// leader.
const SILENT_TIMEOUTS: u32 = 4;

pub struct NameNodeMetrics {
    pub term: u64,
    pub applied_index: u64,
    pub inodes: u64,
    pub blocks: u64,
    pub sessions: u64,
    /// The free bytes where the edit log is kept, unless they cannot be measured.
    pub log_available: Option<u64>,
}

/// What one NameNode can say about the whole cluster.
pub enum ClusterView {
    /// This NameNode leads, and a majority has just confirmed that.
    Leader(Box<ClusterReport>),
    /// This NameNode hears from a leader, which is the one to ask.
    Follower,
    /// As far as this NameNode can tell, none leads, so every call fails.
    NoLeader,
}

impl NameNodeHandle {
    pub fn metrics(&self) -> NameNodeMetrics {
        let term = self.0.group.raft.metrics().borrow_watched().current_term;
        let applied = self.0.group.machine.read();
        NameNodeMetrics {
            term,
            applied_index: applied.last.map_or(0, |last| last.index),
            inodes: applied.state.inodes().count(),
            blocks: applied.state.blocks().count(),
            sessions: applied.state.sessions().count(),
            log_available: self.0.group.log_monitor.available(),
        }
    }

    pub async fn cluster_view(&self) -> ClusterView {
        match self.leads() {
            true if self.has_majority().await => {
                ClusterView::Leader(Box::new(self.0.report(self.0.group.members().await)))
            }
            false if self.hears_leader() => ClusterView::Follower,
            _ => ClusterView::NoLeader,
        }
    }

    /// The DataNodes' total traffic since this NameNode started, and the number of calls about
    /// files that this NameNode has answered.
    pub fn activity(&self) -> (Traffic, u64) {
        let traffic = self.0.with_replicas(|_, manager| manager.traffic());
        (traffic, self.0.calls.load(Ordering::Relaxed))
    }

    /// How many blocks wait for a copy. Only the leader knows.
    pub fn repair_backlog(&self) -> u64 {
        self.0.with_replicas(|state, manager| manager.repairs(state).blocks)
    }

    /// How a block of a file with this `replication` stands. DataNodes report to every NameNode, so
    /// a follower can say too, unless it has just started or does not have the block in its log
    /// yet.
    pub fn block_condition(&self, block: u64, replication: u32) -> Option<BlockCondition> {
        let now = clock::now();
        self.0.with_replicas(|state, manager| {
            let condition = manager.condition(state, BlockId(block), replication, now);
            condition.filter(|_| !manager.is_warming_up(now))
        })
    }

    /// The address of each member of the group, starting with the one that this node takes for the
    /// leader. It is empty until a new node has joined.
    pub fn namenodes_leader_first(&self) -> Vec<String> {
        let leader = self.0.group.raft.metrics().borrow_watched().current_leader;
        let mut members = Vec::from_iter(self.0.group.addresses());
        members.sort_by_key(|(id, _)| (Some(*id) != leader, *id != self.0.config.id));
        members.into_iter().map(|(_, address)| address).collect()
    }

    /// The address of each member of the group but this one.
    pub fn other_namenodes(&self) -> Vec<String> {
        let others = self.0.group.addresses().into_iter().filter(|(id, _)| *id != self.0.config.id);
        others.map(|(_, address)| address).collect()
    }

    /// Why this NameNode is not ready, or `None` if it is a working member of a group with a
    /// majority.
    pub async fn why_not_ready(&self) -> Option<&'static str> {
        let node = &self.0;
        if self.leads() {
            (!self.has_majority().await).then_some("it cannot reach a majority of the NameNodes")
        } else if !node.caught_up.load(Ordering::Relaxed) || !node.group.status().votes {
            Some("it has not caught up with the group")
        } else {
            (!self.hears_leader()).then_some("no NameNode leads")
        }
    }

    async fn has_majority(&self) -> bool {
        timeout(CONFIRM_TIMEOUT, self.0.group.barrier()).await == Ok(Ok(()))
    }

    fn hears_leader(&self) -> bool {
        clock::since(*self.0.group.leader_heard.lock())
            <= self.0.config.election_timeout * SILENT_TIMEOUTS
    }
}
