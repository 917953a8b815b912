//! How far repairs and drains have got, and what stands in their way, in an operator's words.

use keelfs_proto::NodeId;
use keelfs_proto::wire::{Backlog, Obstacle};
use roaring::RoaringTreemap;

use super::Cluster;
use super::backlog::{LEAST_URGENT, Wait};
use crate::state::State;

impl Cluster {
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
        let open = state.open_blocks.iter().filter(|(_, open)| open.pipeline.contains(&node.0));
        if let blocks @ 1.. = open.count() as u64 {
            let cause = "being written; a writer moves on within io_timeout, and one that has \
                         died loses its block after session_timeout";
            drain.blocks += blocks;
            drain.obstacles.push(Obstacle { cause: cause.into(), blocks });
        }
        let missing = self.backlog.waiting().find(|(wait, _)| *wait == Wait::Source);
        if let Some((_, blocks)) = missing.filter(|_| !self.nodes[&node].has_reported) {
            let cause = "they are missing, and this node, which has not reported, may have them";
            drain.incomplete = true;
            drain.obstacles.push(Obstacle { cause: cause.into(), blocks: blocks.len() });
        }

        drain
    }

    /// Counts the blocks of one node, for which racks do not matter, or else all.
    fn tally(&mut self, state: &State, only: Option<&RoaringTreemap>) -> Backlog {
        let standstill = self.standstill(state);
        let count =
            |blocks: &RoaringTreemap| only.map_or(blocks.len(), |own| own.intersection_len(blocks));
        let mut all: RoaringTreemap = self.copies.blocks().map(|block| block.0).collect();
        let (copying, mut obstacles) = (count(&all), Vec::new());
        for (wait, blocks) in self.backlog.waiting() {
            let concerns_racks = matches!(wait, Wait::Rack | Wait::Turn(LEAST_URGENT));
            if wait == Wait::Trim || (concerns_racks && only.is_some()) {
                continue;
            }
            all |= blocks;
            let obstacle = self.cause(wait).map(|cause| Obstacle { cause, blocks: count(blocks) });
            obstacles.extend(obstacle.filter(|obstacle| obstacle.blocks > 0));
        }
        let (blocks, incomplete) =
            (count(&all), self.backlog.sweep.is_some() || standstill.is_some());
        obstacles.extend(standstill.map(|cause| Obstacle { cause, blocks }));
        Backlog { blocks, copying, obstacles, incomplete }
    }

    fn cause(&self, wait: Wait) -> Option<String> {
        let cause = match wait {
            Wait::Turn(_) | Wait::Trim => return None,
            Wait::Retry => return Some(format!("copying fails: {}", self.copy_failure)),
            Wait::Confirmation => "their other replicas are on DataNodes that are silent",
            Wait::Source => "no live DataNode has a good replica; fsck names the files",
            Wait::Rack => "no live DataNode in another rack or data centre has room",
            Wait::Room => {
                "too few DataNodes are live, in service and have room; add some, or lower the \
                 files' replication"
            }
        };
        Some(cause.into())
    }
}
