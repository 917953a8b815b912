//! Trimming: giving up the excess replicas of a block, without ever deleting one that is needed.
//!
//! # The problem
//!
//! A node was dead, its blocks were copied elsewhere, and now it is back, so a block that asks for
//! three replicas has four: on A, B, C and D. Deleting one looks harmless, but the leader's
//! knowledge is always a little old. C may have lost a disk a moment ago. Or an earlier leader may
//! have chosen to delete the replica on A, with its order still on the way, while this leader
//! chooses B. Both orders together would leave two replicas, and with a replication of one they
//! would leave none.
//!
//! # Confirmed replicas
//!
//! So a replica is given up only on the strength of others that are *confirmed*. A replica is
//! confirmed if its node:
//!
//! - has itself reported the replica as good, since a writer's word is not enough;
//! - is live and in service;
//! - sees all of its volumes;
//! - has said in a heartbeat that it knows of this leader's term. From then on it ignores the
//!   orders of earlier leaders.
//!
//! In the example, nothing is trimmed until all four nodes have called in the new term. If A has
//! obeyed the old order by then, it has reported that too, and no replica is in excess.
//!
//! Short and damaged replicas go by the same rule, only once the block has its full count of
//! confirmed ones. Until then their intact chunks may be what a copy needs.
//!
//! # Which replica goes
//!
//! The one whose loss leaves the block best spread over racks and data centres. Among equals it is
//! the one that the balancer wants moved, then the one with the most others in its rack and in its
//! data centre, and then the one on the fullest node.
//!
//! # From the decision to the delete
//!
//! 1. The replica stops counting at once, and joins its node's pending deletes. So a second look at
//!    the block cannot count it and trim another.
//! 2. When the node next calls, the block is checked again, and the order is withheld if the
//!    confirmed replicas are no longer enough. If the block needs that replica, the node is asked
//!    for a full block report, which brings the replica back.
//! 3. Before any delete is sent, the leader passes the read barrier. A DataNode that has just
//!    started knows of no later term, and would obey a leader that has been deposed.

use std::cmp::Reverse;
use std::time::Instant;

use keelfs_meta::State;
use keelfs_meta::schema::Block;
use keelfs_proto::{BlockId, NodeId};

use super::backlog::WaitReason;
use super::manager::ReplicaManager;

impl ReplicaManager {
    /// Gives up the `confirmed` replicas beyond the block's target, and takes them out of
    /// `in_service`. `excess` starts as the short and damaged replicas. Returns
    /// [`WaitReason::Trim`] if some replica has to wait for more confirmations before it can go.
    pub(super) fn trim(
        &mut self,
        id: BlockId,
        replication: u32,
        mut confirmed: Vec<NodeId>,
        in_service: &mut Vec<NodeId>,
        mut excess: Vec<NodeId>,
    ) -> Option<WaitReason> {
        let target = self.replica_target(replication) as usize;
        while confirmed.len() > target {
            let node = self.least_useful(id, &confirmed, replication);
            confirmed.retain(|other| *other != node);
            in_service.retain(|other| *other != node);
            excess.push(node);
        }
        if confirmed.len() == target {
            for node in excess.drain(..) {
                self.replicas.remove(id, node);
                self.node_mut(node).replicas_to_delete.insert(id.0);
            }
        }
        (in_service.len() > target || !excess.is_empty()).then_some(WaitReason::Trim)
    }

    /// Chooses the excess replica to delete. First, the remaining replicas must stay as well
    /// spread. Next comes a replica that the balancer is moving, then one that shares its rack and
    /// data centre with the most others, and last the one on the fullest node.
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
    pub(super) fn confirmed(&self, block: BlockId, term: u64, now: Instant) -> Vec<NodeId> {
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
        let enough =
            |stored: Block| self.confirmed(block, term, now).len() >= stored.replication as usize;
        state.blocks().get(block).is_none_or(enough)
    }
}
