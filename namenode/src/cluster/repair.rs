//! Bringing each sealed block to its number of replicas. Only the leader does this.
//!
//! Nothing is decided while a node that may be alive has not reported, and a replica is deleted only
//! when enough others are confirmed on live nodes that have heard of this leader's term.

use std::time::{Duration, Instant};

use keelfs_proto::wire::{self, NodeState};
use keelfs_proto::{BlockId, NodeId};
use rand::Rng;
use tracing::{info, warn};

use super::{Cluster, Whereabouts};
use crate::state::State;

/// A few milliseconds of work.
const CHECKS_PER_ROUND: usize = 2000;
/// Copies that one node fetches at a time.
const COPIES_MAX: usize = 4;

/// A node has been chosen to fetch a block.
pub(super) struct Copying {
    /// When the order is sent again. A node ignores one that it is carrying out.
    due: Instant,
}

const REPEAT_ORDER_AFTER: Duration = Duration::from_secs(5);

impl Cluster {
    /// Drops what an earlier term of this leader left, and starts to check every block.
    pub(crate) fn take_office(&mut self) {
        self.sweep = Some(BlockId(0));
        self.recoveries.clear();
        self.nodes.values_mut().for_each(|node| node.copies.clear());
    }

    /// Notices nodes that have died or come back, and replicas that were never confirmed.
    pub(crate) fn watch(&mut self, now: Instant) {
        self.replicas.expire(now, |block| _ = self.unchecked.insert(block.0));
        for (id, node) in &mut self.nodes {
            let is = node.state(&self.policy, now);
            let was = std::mem::replace(&mut node.was, is);
            match is {
                _ if is == was => continue,
                NodeState::Live => {
                    info!(node = node.row.name, location = %node.location, "a DataNode is live")
                }
                NodeState::Stale => info!(node = node.row.name, "waiting for a DataNode"),
                NodeState::Dead => warn!(node = node.row.name, "a DataNode counts as dead"),
            }
            self.unchecked
                .extend(std::mem::take(&mut node.copies).into_keys().map(|block| block.0));
            self.unchecked |= std::mem::take(&mut self.waiting.0);
            if is == NodeState::Dead || was == NodeState::Dead {
                self.unchecked |= self.replicas.blocks_on(*id);
            }
        }
    }

    /// Checks a bounded number of blocks, and returns whether there are more to check now.
    pub(crate) fn plan_repairs(
        &mut self,
        state: &State,
        term: u64,
        now: Instant,
        random: &mut impl Rng,
    ) -> bool {
        if self.unreported(now).next().is_some() {
            return false;
        }
        if now >= self.waiting.1 + self.policy.stale_after {
            self.unchecked |= std::mem::take(&mut self.waiting.0);
            self.waiting.1 = now;
        }
        if let Some(first) = self.sweep {
            let mut blocks = state.blocks.keys_from(first);
            self.unchecked.extend(blocks.by_ref().take(CHECKS_PER_ROUND).map(|block| block.0));
            self.sweep = blocks.next();
        }
        for _ in 0..CHECKS_PER_ROUND {
            let Some(block) = self.unchecked.min() else { break };
            match self.check_block(state, BlockId(block), term, now, random) {
                Verdict::Settled => {}
                Verdict::Stuck => drop(self.waiting.0.insert(block)),
                Verdict::NodesBusy if self.are_all_copying(now) => return false,
                Verdict::NodesBusy => drop(self.waiting.0.insert(block)),
            }
            self.unchecked.remove(block);
        }
        self.sweep.is_some() || !self.unchecked.is_empty()
    }

    fn check_block(
        &mut self,
        state: &State,
        id: BlockId,
        term: u64,
        now: Instant,
        random: &mut impl Rng,
    ) -> Verdict {
        let Some(block) = state.blocks.get(id).filter(|block| !block.open && block.is_needed())
        else {
            return Verdict::Settled;
        };
        let target = block.replication as usize;
        // A node that has been silent only briefly is likely to come back.
        let mut counted: Vec<_> = self
            .replicas
            .believed(id)
            .filter(|node| self.state_of(*node, now) != NodeState::Dead)
            .collect();
        if counted.len() < target {
            counted.extend(
                self.nodes
                    .iter()
                    .filter(|(_, node)| node.copies.contains_key(&id))
                    .map(|(id, _)| *id),
            );
            return self.plan_copies(id, counted, (target, block.length), now, random);
        }
        let mut spare: Vec<NodeId> = self.replicas.unsound(id).map(|(node, _)| node).collect();
        if counted.len() == target && spare.is_empty() {
            return Verdict::Settled;
        }
        let mut sure = self.confirmed(id, term, now);
        if sure.len() < target {
            return Verdict::Stuck;
        }
        let settled = sure.len() == counted.len();
        while let Some(node) = self.least_useful(&sure).filter(|_| sure.len() > target) {
            sure.retain(|other| *other != node);
            spare.push(node);
        }
        for node in spare {
            self.replicas.remove(id, node);
            self.node_mut(node).garbage.insert(id.0);
        }
        if settled { Verdict::Settled } else { Verdict::Stuck }
    }

    fn plan_copies(
        &mut self,
        block: BlockId,
        mut counted: Vec<NodeId>,
        (target, length): (usize, u64),
        now: Instant,
        random: &mut impl Rng,
    ) -> Verdict {
        if self.sources(block, length, now).is_empty() {
            return Verdict::Stuck;
        }
        let suits = |id: &NodeId| {
            self.is_live(*id, now)
                && !counted.contains(id)
                && self.nodes[id].space().available >= length
        };
        let (before, candidates) =
            (counted.len(), self.nodes.keys().copied().filter(suits).collect());
        // The best places are chosen first and waited for, so that a busy rack is not passed over.
        self.place(candidates, &mut counted, target, &Whereabouts::default(), random);
        for id in &counted[before..] {
            let node = self.node_mut(*id);
            if node.copies.len() >= COPIES_MAX {
                return Verdict::NodesBusy;
            }
            node.garbage.remove(block.0);
            node.copies.insert(block, Copying { due: now });
        }
        if counted.len() < target { Verdict::Stuck } else { Verdict::Settled }
    }

    /// Whether there is no point in looking further until a copy ends.
    fn are_all_copying(&self, now: Instant) -> bool {
        let live =
            self.nodes.values().filter(|node| node.state(&self.policy, now) == NodeState::Live);
        let (busy, all) = live.fold((0, 0), |(busy, all), node| {
            (busy + usize::from(node.copies.len() >= COPIES_MAX), all + 1)
        });
        4 * busy >= all
    }

    /// The copies that a node should start. The caller adds the grants.
    pub(super) fn copy_orders(
        &mut self,
        state: &State,
        id: NodeId,
        now: Instant,
    ) -> Vec<wire::Copy> {
        let due = self.nodes[&id].copies.iter().filter(|(_, copying)| copying.due <= now);
        let mut orders = Vec::new();
        for block in due.map(|(block, _)| *block).collect::<Vec<_>>() {
            let stored = state.blocks.get(block).unwrap_or_default();
            let sources = self.sources(block, stored.length, now);
            if sources.is_empty() {
                self.node_mut(id).copies.remove(&block);
                self.waiting.0.insert(block.0);
                continue;
            }
            self.node_mut(id).copies.insert(block, Copying { due: now + REPEAT_ORDER_AFTER });
            let sources =
                sources.iter().map(|source| self.nodes[source].row.address.clone()).collect();
            let (generation, length) = (stored.generation, stored.length);
            orders.push(wire::Copy {
                block: block.0,
                generation,
                length,
                sources,
                ..wire::Copy::default()
            });
        }
        orders
    }

    /// Damaged replicas come last. A copy checks every chunk, and theirs may add up to a whole one.
    fn sources(&self, block: BlockId, length: u64, now: Instant) -> Vec<NodeId> {
        let damaged = self.replicas.unsound(block).filter(|(_, replica)| replica.length >= length);
        let mut sources: Vec<_> = self.replicas.believed(block).collect();
        let turn = block.0 as usize % sources.len().max(1);
        sources.rotate_left(turn);
        sources.extend(damaged.map(|(node, _)| node));
        sources.retain(|node| self.is_live(*node, now));
        sources
    }

    /// The good replicas that no order of an earlier leader can still delete.
    fn confirmed(&self, block: BlockId, term: u64, now: Instant) -> Vec<NodeId> {
        let has_heard =
            |id: &NodeId| self.nodes[id].last.as_ref().is_some_and(|beat| beat.term >= term);
        self.replicas.good(block).filter(|id| self.is_live(*id, now) && has_heard(id)).collect()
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

enum Verdict {
    /// It is right, or will be when the orders are carried out.
    Settled,
    Stuck,
    NodesBusy,
}
