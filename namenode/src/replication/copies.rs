//! Having blocks copied: the most urgent first, and only as many as the nodes can take.

use std::time::{Duration, Instant};

use keelfs_meta::State;
use keelfs_meta::schema::Block;
use keelfs_proto::{BlockId, NodeId, Result, wire};
use rand::Rng;

use super::backlog::{BLOCKS_PER_ROUND, LEAST_URGENT, WaitReason};
use super::manager::ReplicaManager;

/// A round ends when this many blocks have found their nodes busy.
const REFUSALS_MAX: usize = 32;
/// How soon an order to copy is sent again. Repeating is safe, since a node ignores an order that
/// it is already working on.
const REPEAT_ORDER_AFTER: Duration = Duration::from_secs(5);
/// A copy that takes longer than this is given to another node, even if its target is still live.
const COPY_TIMEOUT: Duration = Duration::from_secs(900);

impl ReplicaManager {
    /// Plans copies for the waiting blocks, the most urgent first. Returns whether it stopped only
    /// because the round's budget ran out.
    pub(super) fn plan_copies(
        &mut self,
        state: &State,
        term: u64,
        now: Instant,
        random: &mut impl Rng,
    ) -> bool {
        let (mut budget, mut refusals) = (BLOCKS_PER_ROUND, 0);
        // While some blocks are unchecked, a more urgent one may be among them. So until they have
        // been checked, copy only blocks that are down to one replica.
        let least = if self.backlog.unchecked.is_empty() { LEAST_URGENT } else { 1 };
        for urgency in 0..=least {
            let mut first_refused = None;
            while let Some(block) = self.backlog.next(WaitReason::Turn(urgency), self.copies.cursor)
                && first_refused != Some(block)
            {
                if budget == 0 || refusals == REFUSALS_MAX {
                    return budget == 0;
                }
                (budget, self.copies.cursor) = (budget - 1, BlockId(block.0 + 1));
                let mut wait = self.check_block(state, block, term, now);
                if wait == Some(WaitReason::Turn(urgency)) {
                    wait = match self.plan_copy(state, block, urgency, now, random) {
                        Ok(true) => self.check_block(state, block, term, now),
                        Ok(false) => {
                            (refusals, first_refused) =
                                (refusals + 1, first_refused.or(Some(block)));
                            wait
                        }
                        Err(obstacle) => {
                            // Charge extra: finding that no node will do may have taken a look at
                            // every node.
                            budget = budget.saturating_sub(self.nodes.len() / 32);
                            Some(obstacle)
                        }
                    };
                }
                self.backlog.set(block, wait);
            }
        }
        false
    }

    /// Starts one copy of a block. Returns false if the nodes that suit the block are busy, and an
    /// error if the block must wait for something else.
    fn plan_copy(
        &mut self,
        state: &State,
        block: BlockId,
        urgency: usize,
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<bool, WaitReason> {
        let stored = state.block(block);
        if self.sources(block, stored.length, now).is_empty() {
            return Err(WaitReason::Source);
        }
        let counts = self.replica_counts(block, now);
        let held = [counts.in_service, counts.in_maintenance, counts.pending].concat();
        let target = self.place_copy(&held, &stored, urgency < LEAST_URGENT, now, random);
        let shortfall =
            |nodes: &[NodeId]| self.shortfall(nodes.iter().copied(), stored.replication);
        let helps = |node: &NodeId| shortfall(&[&held[..], &[*node]].concat()) < shortfall(&held);
        let target = match urgency {
            LEAST_URGENT => target.filter(helps).ok_or(WaitReason::Rack)?,
            _ => target.ok_or(WaitReason::Room)?,
        };
        if self.copies.is_busy(target) {
            return Ok(false);
        }
        self.node_mut(target).replicas_to_delete.remove(block.0);
        self.copies.start(block, target, stored.length, urgency, now);
        Ok(true)
    }

    /// The copies that a node should start. The caller adds the grants.
    pub(super) fn copy_orders(
        &mut self,
        state: &State,
        id: NodeId,
        now: Instant,
    ) -> Vec<wire::Copy> {
        let mut due = Vec::new();
        for (block, copy) in self.copies.by_node.get_mut(&id).into_iter().flatten() {
            if copy.due <= now {
                copy.due = now + REPEAT_ORDER_AFTER;
                due.push((copy.urgency, *block, now >= copy.since + COPY_TIMEOUT));
            }
        }
        due.sort_unstable();
        let mut orders = Vec::new();
        for (_, block, is_overdue) in due {
            let Block { generation, length, .. } = state.blocks().get(block).unwrap_or_default();
            let sources = self.sources(block, length, now);
            if sources.is_empty() || is_overdue {
                self.copies.end(block, id);
                self.backlog.unchecked.insert(block.0);
                continue;
            }
            let sources =
                sources.iter().map(|source| self.nodes[source].row.address.clone()).collect();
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

    /// The live nodes to copy a block from. Nodes with a damaged replica come last: a copy checks
    /// every chunk, and their intact chunks may add up to a whole replica.
    fn sources(&self, block: BlockId, length: u64, now: Instant) -> Vec<NodeId> {
        let damaged = self.replicas.unsound(block).filter(|(_, replica)| replica.length >= length);
        let mut sources: Vec<_> = self.replicas.believed(block).collect();
        let turn = block.0 as usize % sources.len().max(1);
        sources.rotate_left(turn);
        sources.extend(damaged.map(|(node, _)| node));
        sources.retain(|node| self.is_live(*node, now));
        sources
    }
}
