//! Evening out how full the DataNodes are. A move is a copy, after which repair gives up the
//! replica on the fuller node, so it never lowers a block's replicas or their spread.

use std::collections::BTreeMap;
use std::time::Instant;

use keelfs_meta::State;
use keelfs_proto::wire::{Balance, NodeState};
use keelfs_proto::{BlockId, NodeId, Result, fail};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::backlog::{LEAST_URGENT, WaitReason};
use super::manager::ReplicaManager;

/// How many blocks one step of balancing looks at in all, and the fewest that it looks at on each
/// node that is to give up replicas.
const BLOCKS_PER_STEP: usize = 2048;
const BLOCKS_PER_NODE_MIN: usize = 16;
const TAKERS_TRIED: usize = 8;

/// How far a node is from its share of all that is stored, in bytes.
#[derive(Clone, Copy)]
struct Imbalance {
    surplus: i64,
    tolerance: i64,
}

impl Imbalance {
    fn excess(self) -> i64 {
        (self.surplus.abs() - self.tolerance).max(0)
    }
}

impl ReplicaManager {
    /// Starts a batch of moves, unless the last batch or a repair is still under way. `threshold`
    /// is how far a node may be from its share, as a percentage of that share.
    pub(crate) fn balance(
        &mut self,
        state: &State,
        threshold: u32,
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Balance> {
        if !(1..=100).contains(&threshold) {
            fail!(InvalidInput, "the threshold is a percentage from 1 to 100, not {threshold}");
        }
        self.check_writable(state)?;
        self.moves.retain(|block, from| {
            self.copies.targets(*block).next().is_some()
                || self.backlog.unchecked.contains(block.0)
                || self.nodes[from].replicas_to_delete.contains(block.0)
                    && self.nodes[from].was == NodeState::Live
        });
        let mut imbalances = self.imbalances(threshold, now);
        let busy = !self.moves.is_empty()
            || self.awaited.is_some()
            || self.backlog.waiting().any(|(wait, _)| matches!(wait, WaitReason::Turn(_)));
        let excess = imbalances.values().map(|imbalance| imbalance.excess() as u64).sum();
        let mut step = Balance { excess, busy, ..Balance::default() };
        if busy || excess == 0 {
            return Ok(step);
        }
        let (mut givers, takers): (Vec<NodeId>, Vec<NodeId>) =
            imbalances.keys().partition(|id| imbalances[id].surplus > 0);
        givers.sort_by_key(|id| -imbalances[id].surplus);
        givers.truncate(BLOCKS_PER_STEP / BLOCKS_PER_NODE_MIN);
        for &giver in &givers {
            for block in self.replicas.draw(giver, BLOCKS_PER_STEP / givers.len(), random) {
                let takers = takers.choose_multiple(random, TAKERS_TRIED).copied();
                let Some((taker, length)) =
                    self.find_move(state, block, giver, takers, &imbalances, now)
                else {
                    continue;
                };
                imbalances.entry(giver).and_modify(|imbalance| imbalance.surplus -= length as i64);
                imbalances.entry(taker).and_modify(|imbalance| imbalance.surplus += length as i64);
                self.copies.start(block, taker, length, LEAST_URGENT + 1, now);
                self.moves.insert(block, giver);
                (step.moves, step.bytes) = (step.moves + 1, step.bytes + length);
            }
        }
        Ok(step)
    }

    /// How far each usable node is from its share of the stored bytes. A node's share is in
    /// proportion to its size, and its tolerance is at least one block.
    fn imbalances(&self, threshold: u32, now: Instant) -> BTreeMap<NodeId, Imbalance> {
        let usable = self.nodes.iter().filter(|(id, _)| self.is_usable(**id, now));
        let spaces =
            usable.map(|(id, node)| (*id, node.space())).filter(|(_, space)| space.capacity > 0);
        let sizes: Vec<_> =
            spaces.map(|(id, space)| (id, space.used, space.used + space.available)).collect();
        let (used, room) = sizes.iter().fold((0.0, 0.0), |sums, (_, used, room)| {
            (sums.0 + *used as f64, sums.1 + *room as f64)
        });
        let imbalance = |(id, own, size): (NodeId, u64, u64)| {
            let share = (used * size as f64 / room) as i64;
            let tolerance = (share / 100 * i64::from(threshold)).max(self.policy.block_size as i64);
            (id, Imbalance { surplus: own as i64 - share, tolerance })
        };
        sizes.into_iter().map(imbalance).collect()
    }

    /// The emptiest of `takers` that the block may move to, and the block's length. Each move
    /// leaves the two nodes closer to each other, so balancing comes to an end.
    fn find_move(
        &self,
        state: &State,
        id: BlockId,
        giver: NodeId,
        takers: impl Iterator<Item = NodeId>,
        imbalances: &BTreeMap<NodeId, Imbalance>,
        now: Instant,
    ) -> Option<(NodeId, u64)> {
        let block = state.blocks().get(id).filter(|block| block.is_needed())?;
        let counts = self.replica_counts(id, now);
        let held = counts.in_service;
        if held.len() != block.replication as usize
            || !counts.pending.is_empty()
            || self.backlog.has(id)
        {
            return None;
        }
        let suits = |taker: &NodeId| {
            let (from, to) = (imbalances[&giver], imbalances[taker]);
            let after = held.iter().map(|node| if *node == giver { *taker } else { *node });
            from.excess() + to.excess() > 0
                && from.surplus > 0
                && from.surplus - to.surplus > block.length as i64
                && !held.contains(taker)
                && !self.copies.is_busy(*taker)
                && !self.nodes[taker].replicas_to_delete.contains(id.0)
                && self.nodes[taker].space().available >= block.length
                && self.shortfall(after, block.replication) == 0
        };
        Some((takers.filter(suits).min_by_key(|taker| imbalances[taker].surplus)?, block.length))
    }
}
