//! Repair, which only the leader runs: judging whether each sealed block has the replicas it
//! should.
//!
//! Nothing is decided while a node that may be alive has never reported. A block that lacks
//! replicas goes to [`copies`](super::copies), and one with too many to
//! [`trimming`](super::trimming).

use std::time::Instant;

use keelfs_meta::State;
use keelfs_proto::{BlockId, NodeId};
use rand::Rng;

use super::backlog::{BLOCKS_PER_ROUND, Backlog, LEAST_URGENT, WaitReason};
use super::manager::ReplicaManager;
use super::replica_counts::ReplicaCounts;

/// Stuck blocks are retried after `stale_after * (1 + stuck / this)`, so that retrying many of them
/// stays cheap.
const STUCK_BLOCKS_PER_PAUSE: u64 = 100_000;

impl ReplicaManager {
    /// Drops what an earlier term of this leader left, and starts to check every block.
    pub(crate) fn reset_for_new_term(&mut self) {
        self.backlog = Backlog::default();
        self.backlog.sweep = Some(BlockId(0));
        (self.copies, self.moves, self.recoveries) = Default::default();
    }

    /// Does a bounded amount of work, and returns whether there is more to do now.
    pub(crate) fn plan_repairs(
        &mut self,
        state: &State,
        term: u64,
        now: Instant,
        random: &mut impl Rng,
    ) -> bool {
        // Health is judged even while nothing may be repaired, as in safe mode.
        self.recheck_unhealthy(now);
        let has_more_to_judge = self.update_health(state);
        if self.repair_paused_by(state).is_some() {
            return has_more_to_judge;
        }
        // From time to time, check the stuck blocks again, in case their obstacle has gone.
        let stuck = self.backlog.waiting().map(|(_, blocks)| blocks.len()).sum::<u64>();
        let pause = self.policy.stale_after * (1 + stuck / STUCK_BLOCKS_PER_PAUSE) as u32;
        if now >= self.retried + pause && self.backlog.unchecked.is_empty() {
            self.backlog.retry();
            self.retried = now;
        }
        // Check the blocks that may have changed, and spend the rest of the round on the sweep.
        let changed = self.backlog.unchecked.iter().take(BLOCKS_PER_ROUND);
        let mut blocks: Vec<_> = changed.map(BlockId).collect();
        if let Some(last) = blocks.last() {
            self.backlog.unchecked.remove_range(..=last.0);
        }
        if let Some(first) = self.backlog.sweep {
            let mut all = state.blocks().ids_from(first);
            blocks.extend(all.by_ref().take(BLOCKS_PER_ROUND - blocks.len()));
            self.backlog.sweep = all.next();
        }
        for block in blocks {
            let wait = self.check_block(state, block, term, now);
            self.backlog.set(block, wait);
        }
        let has_more = self.plan_copies(state, term, now, random);
        has_more
            || has_more_to_judge
            || self.backlog.sweep.is_some()
            || !self.backlog.unchecked.is_empty()
    }

    /// Why all repair is paused, or `None` if it is not.
    pub(super) fn repair_paused_by(&mut self, state: &State) -> Option<String> {
        self.check_writable(state).err().map(|error| error.to_string()).or(self.awaited_report())
    }

    /// Names a node for whose first full block report all repair waits, if there is one.
    pub(super) fn awaited_report(&self) -> Option<String> {
        let name = &self.nodes[&self.awaited?].row.name;
        Some(format!(
            "DataNode {name} has not reported since this NameNode started, and does not count as dead yet"
        ))
    }

    /// Orders excess replicas deleted, and returns what the block waits for.
    pub(super) fn check_block(
        &mut self,
        state: &State,
        id: BlockId,
        term: u64,
        now: Instant,
    ) -> Option<WaitReason> {
        let block =
            state.blocks().get(id).filter(|block| block.is_sealed() && block.is_needed())?;
        let target = self.replica_target(block.replication) as usize;
        let ReplicaCounts { mut in_service, in_maintenance, pending, has_leaving, live } =
            self.replica_counts(id, now);
        // Replicas in maintenance count towards the target, but at least one must be in service.
        let wanted = target.saturating_sub(in_maintenance.len()).max(1);
        if in_service.len() + pending.len() < wanted {
            return Some(WaitReason::Turn((live + pending.len()).min(LEAST_URGENT - 1)));
        }
        if !pending.is_empty() {
            return None;
        }
        // The block has enough replicas. Before a node leaves or a replica is deleted, the replicas
        // that remain must be confirmed.
        let excess: Vec<NodeId> = self.replicas.unsound(id).map(|(node, _)| node).collect();
        let mut wait = None;
        if has_leaving || in_service.len() > target || !excess.is_empty() {
            let confirmed = self.confirmed(id, term, now);
            if has_leaving && confirmed.len() < wanted {
                return Some(WaitReason::Confirmation);
            }
            wait = self.trim(id, block.replication, confirmed, &mut in_service, excess);
        }
        let is_misplaced =
            self.shortfall(in_service.into_iter().chain(in_maintenance), block.replication) > 0;
        is_misplaced.then_some(WaitReason::Turn(LEAST_URGENT)).or(wait)
    }
}
