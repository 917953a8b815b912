//! How far repairs and drains have got, and what stands in their way, in an operator's words.

use keelfs_meta::State;
use keelfs_proto::NodeId;
use keelfs_proto::wire::{Backlog, Obstacle};
use roaring::RoaringTreemap;

use super::backlog::{LEAST_URGENT, WaitReason};
use super::manager::ReplicaManager;

impl ReplicaManager {
    pub(crate) fn repairs(&mut self, state: &State) -> Backlog {
        self.tally(state, None)
    }

    pub(crate) fn corrupt_blocks(&self) -> u64 {
        self.replicas.corrupt_blocks()
    }

    /// The blocks that still need a node which is out of service. With none, it can be stopped.
    pub(super) fn drain(&mut self, state: &State, node: NodeId) -> Backlog {
        let own = self.replicas.blocks_on(node);
        let mut drain = self.tally(state, Some(&own));
        drain.incomplete |= !own.is_disjoint(&self.backlog.unchecked);
        let open = state.blocks().iter_open().filter(|(_, open)| open.is_on(node));
        if let blocks @ 1.. = open.count() as u64 {
            let cause = "being written; a writer moves on within io_timeout, and one that has \
                         died loses its block after session_timeout";
            drain.blocks += blocks;
            drain.obstacles.push(Obstacle { cause: cause.into(), blocks });
        }
        let missing = self.backlog.waiting().find(|(wait, _)| *wait == WaitReason::Source);
        if let Some((_, blocks)) = missing.filter(|_| !self.nodes[&node].has_reported) {
            let cause = "they are missing, and this node, which has not reported, may have them";
            drain.incomplete = true;
            drain.obstacles.push(Obstacle { cause: cause.into(), blocks: blocks.len() });
        }

        drain
    }

    /// Sums up the backlog of all blocks, or of `only` those on a draining node. A drain does not
    /// wait for blocks that merely lack a second rack.
    fn tally(&mut self, state: &State, only: Option<&RoaringTreemap>) -> Backlog {
        let repair_paused_by = self.repair_paused_by(state);
        let count =
            |blocks: &RoaringTreemap| only.map_or(blocks.len(), |own| own.intersection_len(blocks));
        let mut all: RoaringTreemap = self.copies.blocks().map(|block| block.0).collect();
        let (copying, mut obstacles) = (count(&all), Vec::new());
        for (wait, blocks) in self.backlog.waiting() {
            let concerns_racks = matches!(wait, WaitReason::Rack | WaitReason::Turn(LEAST_URGENT));
            if wait == WaitReason::Trim || (concerns_racks && only.is_some()) {
                continue;
            }
            all |= blocks;
            let obstacle = self.cause(wait).map(|cause| Obstacle { cause, blocks: count(blocks) });
            obstacles.extend(obstacle.filter(|obstacle| obstacle.blocks > 0));
        }
        let (blocks, incomplete) =
            (count(&all), self.backlog.sweep.is_some() || repair_paused_by.is_some());
        obstacles.extend(repair_paused_by.map(|cause| Obstacle { cause, blocks }));
        Backlog { blocks, copying, obstacles, incomplete }
    }

    fn cause(&self, wait: WaitReason) -> Option<String> {
        let cause = match wait {
            WaitReason::Turn(_) | WaitReason::Trim => return None,
            WaitReason::Retry => return Some(format!("copying fails: {}", self.copy_failure)),
            WaitReason::Confirmation => "their other replicas are on DataNodes that are silent",
            WaitReason::Source => "no live DataNode has a good replica; fsck names the files",
            WaitReason::Rack => "no live DataNode in another rack or data centre has room",
            WaitReason::Room => {
                "too few DataNodes are live, in service and have room; add some, or lower the \
                 files' replication"
            }
        };
        Some(cause.into())
    }
}
