//! Replica counts: a sealed block's replicas, sorted by how far repair can rely on them.

use std::time::Instant;

use keelfs_proto::wire::{AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId};

use super::manager::ReplicaManager;

/// The nodes that hold one block, or are about to.
#[derive(Default)]
pub(super) struct ReplicaCounts {
    /// Holders that are in service and not dead. A stale node counts, since it is likely to come
    /// back.
    pub(super) in_service: Vec<NodeId>,
    /// Holders that are in maintenance, and expected back.
    pub(super) in_maintenance: Vec<NodeId>,
    /// The targets of pending copies.
    pub(super) pending: Vec<NodeId>,
    /// Whether any holder is out of service, and so may be stopped once the other replicas suffice.
    pub(super) has_leaving: bool,
    /// How many replicas are on live nodes, whatever their admin state.
    pub(super) live: usize,
}

impl ReplicaManager {
    pub(super) fn replica_counts(&self, block: BlockId, now: Instant) -> ReplicaCounts {
        let mut counts = ReplicaCounts {
            pending: self.copies.targets(block).collect(),
            ..ReplicaCounts::default()
        };
        for id in self.replicas.believed(block) {
            let node = &self.nodes[&id];
            let (state, admin_state) = (node.state(&self.policy, now), node.row.admin_state());
            counts.live += usize::from(state == NodeState::Live);
            counts.has_leaving |= admin_state != AdminState::InService;
            match admin_state {
                AdminState::InService if state != NodeState::Dead => counts.in_service.push(id),
                AdminState::Maintenance => counts.in_maintenance.push(id),
                _ => {}
            }
        }
        counts
    }
}
