//! What the replica manager knows of one DataNode.

use std::time::Instant;

use keelfs_meta::schema::NodeRow;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, NodeState};
use roaring::RoaringTreemap;

use super::policy::Policy;

pub(super) struct DataNode {
    pub(super) row: NodeRow,
    pub(super) location: Location,
    /// When the node last called, or else when this NameNode began to wait for it.
    pub(super) heard: Instant,
    /// The node's last heartbeat, without its block report.
    pub(super) last: Option<wire::HeartbeatRequest>,
    pub(super) report: BlockReport,
    /// A full block report has come since this NameNode started.
    pub(super) has_reported: bool,
    /// Blocks that the node was given since its last heartbeat.
    pub(super) new_blocks: u32,
    /// Replicas that the node should delete, until it reports that they are gone.
    pub(super) pending_deletes: RoaringTreemap,
    /// When the node last failed to fetch a block.
    pub(super) failed_copy: Option<Instant>,
    /// As of the last check, to notice a change.
    pub(super) was: NodeState,
    /// As of the last check: why it counts as slow, if it does.
    pub(super) slow: Option<String>,
}

/// How far a node's full block report has got.
pub(super) enum BlockReport {
    Wanted,
    /// Pages are arriving. These are the blocks that it had before and has not named yet.
    Partial(RoaringTreemap),
    Complete,
}

impl DataNode {
    pub(super) fn state(&self, policy: &Policy, now: Instant) -> NodeState {
        #[cfg(test)]
        super::tests::count_look();
        let silent = now.saturating_duration_since(self.heard);
        if silent >= policy.dead_after || self.row.is_gone() {
            NodeState::Dead
        } else if silent >= policy.stale_after || !matches!(self.report, BlockReport::Complete) {
            NodeState::Stale
        } else {
            NodeState::Live
        }
    }

    /// A node of the first release reports only the space outside its reserve.
    pub(super) fn compaction_room(&self) -> u64 {
        self.last.as_ref().map_or(0, |beat| beat.compaction_room).max(self.space().available)
    }

    pub(super) fn is_hung(&self) -> bool {
        self.last.as_ref().is_some_and(|beat| beat.is_hung)
    }

    pub(super) fn space(&self) -> wire::Space {
        self.last.as_ref().and_then(|beat| beat.space).unwrap_or_default()
    }
}
