//! The rule that says whether a block is missing, under-replicated or misplaced, and the cluster's
//! running counts by that rule. fsck, the report, the metrics and the console all use it.
//!
//! Health describes a block as it is now, which is not the same as the repair that it is due:
//!
//! | Situation | Health | Repair |
//! | --- | --- | --- |
//! | One of three nodes has been silent for a few seconds | Under-replicated | None until the node is dead |
//! | One of three nodes is running, and being decommissioned | Healthy | A copy is made |
//! | Every replica is damaged | Missing | Copies are tried, since the intact chunks may add up |
//! | Every replica is lost, in safe mode | Missing | None |
//!
//! So the counts are kept apart from the repair backlog. A report cannot afford to judge every
//! block, so a block is judged again when its replicas or their nodes change, a bounded number at a
//! time.

use std::time::Instant;

use keelfs_meta::State;
use keelfs_meta::schema::Block;
use keelfs_proto::wire::{AdminState, BlockCounts, ReplicaState};
use keelfs_proto::{BlockId, NodeId};
use roaring::RoaringTreemap;

use super::backlog::BLOCKS_PER_ROUND;
use super::health_index::{BlockHealth, NodeAvailability};
use super::manager::ReplicaManager;

/// Unhealthy blocks are rechecked after `stale_after * (1 + unhealthy / this)`, so that rechecking
/// many of them stays cheap.
const UNHEALTHY_BLOCKS_PER_PAUSE: u64 = 100_000;

/// A block's health, with the details that fsck and the console show.
pub struct BlockCondition {
    pub health: BlockHealth,
    /// Good replicas on live nodes.
    pub good: u32,
    /// Replicas that failed their checksums.
    pub corrupt: u64,
    /// If the block is missing: the nodes that are down and have a good replica.
    pub awaited: Vec<String>,
}

impl ReplicaManager {
    /// How a block stands at this moment, or `None` if it has been deleted. `replication` is what
    /// the caller's file asks for, which can be more than the block's own while `setrep` is under
    /// way.
    pub(crate) fn condition(
        &self,
        state: &State,
        id: BlockId,
        replication: u32,
        now: Instant,
    ) -> Option<BlockCondition> {
        let wanted = state.blocks().get(id)?.replication.max(replication);
        let holders = self.sound_holders(state, id);
        let health = self.judge(&holders, wanted, |node| self.presence(node, now));
        let down = holders.iter().filter(|_| health == BlockHealth::Missing);
        let awaited = down.map(|node| &self.nodes[node].row).filter(|row| !row.is_gone());
        Some(BlockCondition {
            health,
            good: holders.iter().filter(|node| self.is_live(**node, now)).count() as u32,
            corrupt: self.corrupt_holders(id).count() as u64,
            awaited: awaited.map(|row| row.name.clone()).collect(),
        })
    }

    /// How many of the cluster's blocks are in each state of ill health.
    pub(crate) fn block_counts(&mut self, state: &State, now: Instant) -> BlockCounts {
        // Until the DataNodes have had time to report, every block would look missing.
        if self.is_warming_up(now) {
            return BlockCounts::default();
        }
        if self.is_current(now) {
            self.update_presence(now);
        }
        let complete = !self.update_health(state);
        // Judge the open blocks afresh each time. Their pipelines change without a block report,
        // and there are few of them.
        let open = state.blocks().iter_open().map(|(id, _)| (id, state.block(id)));
        let open: Vec<_> = open
            .filter(|(_, block)| block.refcount > 0)
            .map(|(id, block)| self.judge_as_recorded(state, id, block.replication))
            .collect();
        let count = |health| {
            let sealed = self.health.unhealthy.get(&health).map_or(0, RoaringTreemap::len);
            sealed + open.iter().filter(|found| **found == health).count() as u64
        };
        BlockCounts {
            missing: count(BlockHealth::Missing),
            under_replicated: count(BlockHealth::UnderReplicated),
            misplaced: count(BlockHealth::Misplaced),
            complete,
        }
    }

    /// Marks for judging the blocks of every node that has come or gone since the last call.
    pub(super) fn update_presence(&mut self, now: Instant) {
        for id in self.nodes.keys() {
            let presence = self.presence(*id, now);
            let before = self.health.nodes.insert(*id, presence);
            if self.health.moved.remove(id) || before != Some(presence) {
                self.health.pending |= self.replicas.blocks_on(*id);
            }
        }
        if std::mem::replace(&mut self.health.spread, self.spread) != self.spread {
            self.health.sweep = Some(BlockId(0));
        }
    }

    /// Judges a bounded number of sealed blocks, and returns whether more are waiting.
    pub(super) fn update_health(&mut self, state: &State) -> bool {
        let index = &mut self.health;
        index.pending |= self.replicas.take_changed();
        let mut blocks: Vec<_> = index.pending.iter().take(BLOCKS_PER_ROUND).map(BlockId).collect();
        if let Some(last) = blocks.last() {
            index.pending.remove_range(..=last.0);
        }
        if let Some(first) = index.sweep {
            let mut all = state.blocks().ids_from(first);
            blocks.extend(all.by_ref().take(BLOCKS_PER_ROUND - blocks.len()));
            index.sweep = all.next();
        }
        for id in blocks {
            // Like fsck, this passes over a block that is only kept for a backup.
            let is_for_files = |block: &Block| block.refcount > 0 || block.session().is_some();
            let block =
                state.blocks().get(id).filter(|block| block.is_sealed() && is_for_files(block));
            let health = block.map(|block| self.judge_as_recorded(state, id, block.replication));
            self.health.record(id, health.unwrap_or(BlockHealth::Healthy));
        }
        self.health.sweep.is_some() || !self.health.pending.is_empty()
    }

    /// From time to time, marks the unhealthy blocks to be judged again. A block whose bytes have
    /// all been overwritten stops counting as unhealthy, and no report or effect says when that
    /// happens.
    pub(super) fn recheck_unhealthy(&mut self, now: Instant) {
        let index = &mut self.health;
        let unhealthy: u64 = index.unhealthy.values().map(RoaringTreemap::len).sum();
        let pause = self.policy.stale_after * (1 + unhealthy / UNHEALTHY_BLOCKS_PER_PAUSE) as u32;
        if now >= index.rechecked + pause && index.pending.is_empty() {
            index.rechecked = now;
            index.unhealthy.values().for_each(|blocks| index.pending |= blocks);
        }
    }

    /// Decides a block's health. Each of `holders` has a good replica, and the block should have
    /// `wanted` replicas.
    fn judge(
        &self,
        holders: &[NodeId],
        wanted: u32,
        presence: impl Fn(NodeId) -> NodeAvailability,
    ) -> BlockHealth {
        let wanted = self.replica_target(wanted);
        let counted =
            || holders.iter().copied().filter(|node| presence(*node) != NodeAvailability::Down);
        if !holders.iter().any(|node| presence(*node) == NodeAvailability::Live) {
            BlockHealth::Missing
        } else if counted().count() < wanted as usize {
            BlockHealth::UnderReplicated
        } else if self.shortfall(counted(), wanted) > 0 {
            BlockHealth::Misplaced
        } else {
            BlockHealth::Healthy
        }
    }

    fn judge_as_recorded(&self, state: &State, id: BlockId, wanted: u32) -> BlockHealth {
        let recorded =
            |node| self.health.nodes.get(&node).copied().unwrap_or(NodeAvailability::Down);
        self.judge(&self.sound_holders(state, id), wanted, recorded)
    }

    fn presence(&self, id: NodeId, now: Instant) -> NodeAvailability {
        let row = &self.nodes[&id].row;
        if self.is_live(id, now) {
            NodeAvailability::Live
        } else if row.admin_state() == AdminState::Maintenance && !row.is_gone() {
            NodeAvailability::DownForMaintenance
        } else {
            NodeAvailability::Down
        }
    }

    /// The block's holders, without any whose replica is corrupt. An open block's pipeline still
    /// lists a node after its replica has been found damaged.
    fn sound_holders(&self, state: &State, id: BlockId) -> Vec<NodeId> {
        let mut holders = self.holders(state, id);
        self.corrupt_holders(id).for_each(|corrupt| holders.retain(|node| *node != corrupt));
        holders
    }

    fn corrupt_holders(&self, id: BlockId) -> impl Iterator<Item = NodeId> {
        let unsound = self.replicas.unsound(id);
        unsound
            .filter(|(_, replica)| replica.state() == ReplicaState::Corrupt)
            .map(|(node, _)| node)
    }
}
