//! Judging whether a sealed block has the replicas that it should, and giving up spare ones. Only
//! the leader does this.
//!
//! Nothing is decided while a node that may be alive has never reported, and a replica is deleted only
//! when enough others are confirmed on live nodes that have heard of this leader's term.

use std::cmp::Reverse;
use std::time::Instant;

use keelfs_proto::wire::{AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId};
use rand::Rng;

use super::Cluster;
use super::backlog::{Backlog, LEAST_URGENT, Wait};
use crate::state::State;

/// A few milliseconds of work.
pub(super) const BLOCKS_PER_ROUND: usize = 1000;

/// The more blocks are stuck, the more seldom they are tried, so that this stays a small cost.
const STUCK_BLOCKS_PER_PAUSE: u64 = 100_000;

/// The nodes of one block.
#[derive(Default)]
pub(super) struct Census {
    /// In service and not dead. One that has been silent only briefly is likely to come back.
    pub(super) serving: Vec<NodeId>,
    /// In maintenance, and expected back.
    pub(super) resting: Vec<NodeId>,
    /// Fetching it.
    pub(super) coming: Vec<NodeId>,
    /// Whether any is out of service, and so may be stopped once the others suffice.
    has_leaving: bool,
    pub(super) live: usize,
}

impl Cluster {
    /// Drops what an earlier term of this leader left, and starts to check every block.
    pub(crate) fn take_office(&mut self) {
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
        if self.standstill(state).is_some() {
            return has_more_to_judge;
        }
        let stuck = self.backlog.waiting().map(|(_, blocks)| blocks.len()).sum::<u64>();
        let pause = self.policy.stale_after * (1 + stuck / STUCK_BLOCKS_PER_PAUSE) as u32;
        if now >= self.retried + pause && self.backlog.unchecked.is_empty() {
            self.backlog.retry();
            self.retried = now;
        }
        let changed = self.backlog.unchecked.iter().take(BLOCKS_PER_ROUND);
        let mut blocks: Vec<_> = changed.map(BlockId).collect();
        if let Some(last) = blocks.last() {
            self.backlog.unchecked.remove_range(..=last.0);
        }
        if let Some(first) = self.backlog.sweep {
            let mut all = state.blocks.keys_from(first);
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

    /// Why nothing is being repaired, if so.
    pub(super) fn standstill(&mut self, state: &State) -> Option<String> {
        let awaited = self.awaited.map(|id| {
            let name = &self.nodes[&id].row.name;
            format!("DataNode {name} has not reported since this NameNode started, and does not count as dead yet")
        });
        self.check_writable(state).err().map(|error| error.to_string()).or(awaited)
    }

    /// Orders spare replicas deleted, and returns what the block waits for.
    pub(super) fn check_block(
        &mut self,
        state: &State,
        id: BlockId,
        term: u64,
        now: Instant,
    ) -> Option<Wait> {
        let block = state.blocks.get(id).filter(|block| !block.open && block.is_needed())?;
        let target = self.replica_target(block.replication) as usize;
        let Census { mut serving, resting, coming, has_leaving, live } = self.census(id, now);
        let wanted = target.saturating_sub(resting.len()).max(1);
        if serving.len() + coming.len() < wanted {
            return Some(Wait::Turn((live + coming.len()).min(LEAST_URGENT - 1)));
        }
        if !coming.is_empty() {
            return None;
        }
        let mut spare: Vec<NodeId> = self.replicas.unsound(id).map(|(node, _)| node).collect();
        let mut wait = None;
        if has_leaving || serving.len() > target || !spare.is_empty() {
            let mut sure = self.confirmed(id, term, now);
            if has_leaving && sure.len() < wanted {
                return Some(Wait::Confirmation);
            }
            while sure.len() > target {
                let node = self.least_useful(id, &sure, block.replication);
                sure.retain(|other| *other != node);
                serving.retain(|other| *other != node);
                spare.push(node);
            }
            if sure.len() == target {
                for node in spare.drain(..) {
                    self.replicas.remove(id, node);
                    self.node_mut(node).garbage.insert(id.0);
                }
            }
            wait = (serving.len() > target || !spare.is_empty()).then_some(Wait::Trim);
        }
        let is_misplaced =
            self.shortfall(serving.into_iter().chain(resting), block.replication) > 0;
        is_misplaced.then_some(Wait::Turn(LEAST_URGENT)).or(wait)
    }

    pub(super) fn census(&self, block: BlockId, now: Instant) -> Census {
        let mut census =
            Census { coming: self.copies.targets(block).collect(), ..Census::default() };
        for id in self.replicas.believed(block) {
            let node = &self.nodes[&id];
            let (state, admin_state) = (node.state(&self.policy, now), node.row.admin_state());
            census.live += usize::from(state == NodeState::Live);
            census.has_leaving |= admin_state != AdminState::InService;
            match admin_state {
                AdminState::InService if state != NodeState::Dead => census.serving.push(id),
                AdminState::Maintenance => census.resting.push(id),
                _ => {}
            }
        }
        census
    }

    /// The replica to give up. The rest keep their spread; then the balancer has a say, and then it is
    /// one whose rack and data centre have the most others, on the fullest node.
    fn least_useful(&self, block: BlockId, holders: &[NodeId], replication: u32) -> NodeId {
        let uselessness = |id: &NodeId| {
            let (node, others) =
                (&self.nodes[id], holders.iter().copied().filter(|other| other != id));
            let places = others.clone().map(|other| &self.nodes[&other].location);
            (
                Reverse(self.shortfall(others, replication)),
                self.moves.get(&block) == Some(id),
                places.clone().filter(|other| **other == node.location).count(),
                places.filter(|other| other.data_centre() == node.location.data_centre()).count(),
                Reverse(node.space().available),
            )
        };
        holders.iter().copied().max_by_key(uselessness).expect("there is a spare replica")
    }

    /// The good replicas on nodes in service that see all their volumes, and that no order of an
    /// earlier leader can still delete.
    fn confirmed(&self, block: BlockId, term: u64, now: Instant) -> Vec<NodeId> {
        let vouches = |id: &NodeId| {
            self.nodes[id]
                .last
                .as_ref()
                .is_some_and(|beat| beat.term >= term && !beat.misses_volume)
        };
        self.replicas.good(block).filter(|id| self.is_usable(*id, now) && vouches(id)).collect()
    }

    /// Whether a block needs no replica besides those that are confirmed.
    pub(super) fn has_enough(
        &self,
        state: &State,
        block: BlockId,
        term: u64,
        now: Instant,
    ) -> bool {
        let enough = |stored: crate::stored::Block| {
            self.confirmed(block, term, now).len() >= stored.replication as usize
        };
        state.blocks.get(block).is_none_or(enough)
    }
}
