//! What the passing of time means: nodes that fall silent or return, and the blocks that it
//! concerns.

use std::time::{Duration, Instant};

use keelfs_proto::wire::{AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId};
use roaring::RoaringTreemap;
use tracing::{info, warn};

use super::datanode::FullReportProgress;
use super::manager::ReplicaManager;
use super::placement;

/// How many replicas of a replaced or forgotten node are dropped in one check, which takes a few
/// milliseconds.
const FORGOTTEN_PER_WATCH: usize = 10_000;

impl ReplicaManager {
    /// Discounts `pause` from every node's silence, because this process stood still for that long
    /// and could not hear heartbeats.
    pub(crate) fn discount_pause(&mut self, pause: Duration, now: Instant) {
        self.nodes.values_mut().for_each(|node| node.heard = (node.heard + pause).min(now));
    }

    /// Notices nodes that have died or come back, and replicas that were never confirmed.
    pub(crate) fn check_liveness(&mut self, now: Instant) {
        self.watched = now;
        // A node that died just after a write may have the only replica, without having reported
        // it. So an expected replica expires only once its node has been heard from after the
        // deadline, or is gone for good.
        let unconfirmed = self.replicas.expire(|id, until| {
            let node = &self.nodes[&id];
            node.row.is_gone()
                || (node.heard >= until && matches!(node.report, FullReportProgress::Complete))
        });
        self.backlog.unchecked.extend(unconfirmed.iter().map(|block| block.0));
        let (mut has_changed, mut doubted) = (false, Vec::new());
        for (id, node) in &mut self.nodes {
            if node.row.is_gone() {
                self.replicas.remove_some(*id, FORGOTTEN_PER_WATCH);
            }
            let is = node.state(&self.policy, now);
            let was = std::mem::replace(&mut node.was, is);
            match is {
                _ if is == was => continue,
                NodeState::Live => {
                    info!(node = node.row.name, location = %node.location, "a DataNode is live")
                }
                NodeState::Stale => info!(node = node.row.name, "waiting for a DataNode"),
                NodeState::Dead => warn!(node = node.row.name, "a DataNode counts as dead"),
            }
            has_changed = true;
            doubted.extend((is == NodeState::Stale).then_some(*id));
            self.backlog.unchecked.extend(self.copies.end_all(*id));
            if is == NodeState::Dead || was == NodeState::Dead {
                self.backlog.unchecked |= self.replicas.blocks_on(*id);
            }
        }
        doubted.into_iter().for_each(|id| self.recheck_drains(id));
        self.update_slow_nodes(now);
        if has_changed {
            self.backlog.retry();
        }
        let present = self.nodes.iter().filter(|(_, node)| node.was != NodeState::Dead);
        self.awaited = present.clone().find(|(_, node)| !node.has_reported).map(|(id, _)| *id);
        let in_service =
            present.filter(|(_, node)| node.row.admin_state() == AdminState::InService);
        let spread = placement::spread(in_service.map(|(_, node)| &node.location));
        if spread
            .iter()
            .zip(std::mem::replace(&mut self.spread, spread))
            .any(|(is, was)| *is && !was)
        {
            // The cluster now spans several racks or data centres, so any block may be spread too
            // little.
            self.backlog.sweep = Some(BlockId(0));
        }
        self.update_presence(now);
    }

    /// Rechecks the blocks that node `id` shares with draining nodes. The node can no longer vouch
    /// for its replicas, so a drain that counted on them may not be over.
    pub(super) fn recheck_drains(&mut self, id: NodeId) {
        let leaving =
            self.nodes.iter().filter(|(_, node)| node.row.admin_state() != AdminState::InService);
        let theirs =
            leaving.fold(RoaringTreemap::new(), |all, (id, _)| all | self.replicas.blocks_on(*id));
        if !theirs.is_empty() {
            self.backlog.unchecked |= theirs & self.replicas.blocks_on(id);
        }
    }

    /// False if this process has just stood still, and the nodes have not had that pause discounted
    /// yet.
    pub(crate) fn is_current(&self, now: Instant) -> bool {
        now < self.watched + self.policy.stale_after
    }

    /// The nodes whose maintenance should have ended by `time`, and when.
    pub(crate) fn overdue_maintenance(&self, time: i64) -> impl Iterator<Item = (NodeId, i64)> {
        let in_maintenance =
            self.nodes.iter().filter(|(_, node)| node.row.admin_state() == AdminState::Maintenance);
        in_maintenance
            .map(|(id, node)| (*id, node.row.until))
            .filter(move |(_, until)| *until <= time)
    }
}
