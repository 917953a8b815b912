//! What the leader checks before bytes move from one block to another.

use std::collections::BTreeSet;
use std::time::Instant;

use keelfs_meta::State;
use keelfs_proto::wire::{AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId, Result, fail};

use super::manager::ReplicaManager;

impl ReplicaManager {
    pub(crate) fn may_be_shared_since(&self, block: BlockId, edit: u64) -> bool {
        self.last_shared.is_after(block, edit)
    }

    /// Fails if bytes would survive fewer failures in the block `to` than they do in `from`, unless
    /// a file of this `replication` asks for that. While DataNodes are down or out of service, a
    /// new block gets fewer replicas than the old one has, and it must not replace the old one.
    pub(crate) fn check_as_safe(
        &self,
        state: &State,
        (from, to): (BlockId, BlockId),
        replication: u32,
        now: Instant,
    ) -> Result<()> {
        // The edit itself refuses a block that does not exist.
        let Some(new_block) = state.blocks().get(to) else { return Ok(()) };
        let replication = replication.max(new_block.replication);
        let counts = |id: &NodeId| {
            self.state_of(*id, now) != NodeState::Dead
                || self
                    .nodes
                    .get(id)
                    .is_some_and(|node| node.row.admin_state() == AdminState::Maintenance)
        };
        let [mut old, new] = [from, to].map(|block| {
            BTreeSet::from_iter(self.holders(state, block).into_iter().filter(counts))
        });
        // A node that has not reported since this NameNode started may have the old block too.
        let unheard = self.nodes.iter().filter(|(_, node)| !node.has_reported);
        old.extend(unheard.map(|(id, _)| *id).filter(counts));
        let copies = old.len().min(replication as usize).max(1);
        if new.len() < copies {
            fail!(Busy, "too few DataNodes take writes to keep {copies} copies");
        }
        let [old, new] = [old, new].map(|nodes| self.shortfall(nodes.iter().copied(), replication));
        if new > old {
            fail!(Busy, "too few DataNodes take writes to keep the copies in several racks");
        }
        Ok(())
    }

    /// Whether a lack of room would leave a new block of this replication with fewer replicas.
    pub(crate) fn is_full(&self, replication: u32, now: Instant) -> bool {
        let usable = self.nodes.iter().filter(|(id, _)| self.is_usable(**id, now));
        let (nodes, roomy) = usable.fold((0, 0), |(nodes, roomy), (_, node)| {
            (nodes + 1, roomy + u32::from(node.space().available >= self.policy.block_size))
        });
        roomy < replication.min(nodes)
    }
}
