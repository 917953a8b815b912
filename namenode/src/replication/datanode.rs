//! What the replica manager knows of one DataNode.

use std::time::Instant;

use keelfs_meta::schema::NodeRow;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, NodeState};
use roaring::RoaringTreemap;

use super::policy::Policy;

pub(super) struct TrackedDataNode {
    pub(super) row: NodeRow,
    pub(super) location: Location,
    /// When the node last called, or else when this NameNode began to wait for it.
    pub(super) heard: Instant,
    /// The node's last heartbeat, without its block report. `None` until the node has called.
    pub(super) last: Option<wire::HeartbeatRequest>,
    pub(super) report: FullReportProgress,
    /// A full block report has come since this NameNode started.
    pub(super) has_reported: bool,
    /// Blocks that the node was given since its last heartbeat.
    pub(super) new_blocks: u32,
    /// Replicas that the node should delete, until it reports that they are gone.
    pub(super) replicas_to_delete: RoaringTreemap,
    /// When the node last failed to fetch a block.
    pub(super) failed_copy: Option<Instant>,
    /// The node's state at the last liveness check, so that the next check can notice a change.
    pub(super) was: NodeState,
    /// Why the node counted as slow at the last liveness check, if it did.
    pub(super) slow: Option<String>,
}

/// How far a node's full block report has got.
pub(super) enum FullReportProgress {
    Wanted,
    /// Pages are arriving. The set holds the blocks that the node was believed to have before the
    /// first page, and that no heartbeat has named since.
    Partial(RoaringTreemap),
    Complete,
}

impl TrackedDataNode {
    pub(super) fn state(&self, policy: &Policy, now: Instant) -> NodeState {
        #[cfg(test)]
        super::tests::count_look();
        let silent = now.saturating_duration_since(self.heard);
        if silent >= policy.dead_after || self.row.is_gone() {
            NodeState::Dead
        } else if silent >= policy.stale_after
            || !matches!(self.report, FullReportProgress::Complete)
        {
            NodeState::Stale
        } else {
            NodeState::Live
        }
    }

    /// Whether the node is live, or would be but for the full block report that it is sending. With
    /// millions of replicas that report takes minutes, and a new block need not wait for it.
    pub(super) fn answers(&self, policy: &Policy, now: Instant) -> bool {
        match self.state(policy, now) {
            NodeState::Live => true,
            NodeState::Stale => {
                matches!(self.report, FullReportProgress::Partial(_))
                    && now < self.heard + policy.stale_after
            }
            NodeState::Dead => false,
        }
    }

    /// The bytes that compaction could write to the node, including its reserved space. A node of
    /// the first release does not report this, so its ordinary free space is used.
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
