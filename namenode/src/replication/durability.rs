//! On how many DataNodes a write must be before it is acknowledged, and why one would be refused.
//!
//! The leader enforces the minimum at three points, so that it binds every protocol and every
//! release of the client:
//!
//! 1. A new block is placed on at least that many nodes, or not at all.
//! 2. A Hadoop writer, which keeps its block when a node fails, may not go on with fewer.
//! 3. Our own writer seals its block on the survivors when a node fails. If those are too few, the
//!    commit is applied, so that flushed bytes stay in the file and repair can copy them, but it is
//!    not acknowledged until enough nodes have the block.
//!
//! The size of a cluster is the number of DataNodes in its registry. One that is down still counts
//! until an operator forgets it, so an outage never lowers the minimum.

use std::time::Instant;

use bytesize::ByteSize;
use keelfs_meta::State;
use keelfs_proto::wire::{AdminState, NodeState, Seal};
use keelfs_proto::{BlockId, Error, ErrorKind, NodeId, Result, fail};

use super::datanode::TrackedDataNode;
use super::manager::ReplicaManager;

const REPLICATION_MIN_DEFAULT: u32 = 2;
/// A cluster of up to this many DataNodes is not expected to hold the default three replicas.
const SMALL_CLUSTER_NODES_MAX: usize = 2;
/// A refusal names this many nodes, and counts the rest.
const NAMED_NODES_MAX: usize = 4;

impl ReplicaManager {
    /// The fewest nodes on which a write to a file of this replication may be acknowledged.
    pub(crate) fn replication_min(&self, replication: u32) -> u32 {
        let default = if self.topology.all().len() == 1 { 1 } else { REPLICATION_MIN_DEFAULT };
        self.policy.replication_min.unwrap_or(default).min(replication)
    }

    /// How many replicas make a block of this replication complete. In a cluster of one or two
    /// DataNodes that is one on each, and repair adds the rest when the cluster grows.
    pub(crate) fn replica_target(&self, replication: u32) -> u32 {
        match self.topology.all().len() {
            nodes @ 0..=SMALL_CLUSTER_NODES_MAX => replication.min(nodes.max(1) as u32),
            _ => replication,
        }
    }

    /// Why a new block of this replication would be refused now, if it would.
    pub(crate) fn write_obstacle(
        &mut self,
        state: &State,
        replication: u32,
        now: Instant,
    ) -> Option<Error> {
        let checked = self.check_writable(state).and_then(|()| self.check_nodes(replication, now));
        checked.err().map(|error| blame_snapshots(state, error))
    }

    /// Fails if too few nodes could take a new block. The error is `NoSpace` if room is all that
    /// they lack, and otherwise `Unavailable`, which clients retry until their deadline.
    pub(super) fn check_nodes(&self, replication: u32, now: Instant) -> Result<()> {
        let least = self.replication_min(replication) as usize;
        let roomy = self.nodes_for_new_blocks(now).take(replication as usize).count();
        if roomy < replication as usize && self.is_warming_up(now) {
            fail!(Unavailable, "the NameNode has just started, and waits for DataNodes to report");
        }
        if roomy >= least {
            return Ok(());
        }
        let nodes = self.topology.all().iter().map(|id| &self.nodes[id]);
        let out = Vec::from_iter(nodes.filter_map(|node| self.why_unwritable(node, now)));
        let live = self.topology.all().len() - out.len();
        if live >= least {
            fail!(
                NoSpace,
                "No space left: {roomy} of {live} live DataNodes have room for a block, and a write \
                 needs {least}"
            );
        }
        let causes = match out.len() {
            0 => "no other has joined the cluster".into(),
            1..=NAMED_NODES_MAX => out.join(", "),
            all => {
                format!("{}, and {} more", out[..NAMED_NODES_MAX].join(", "), all - NAMED_NODES_MAX)
            }
        };
        fail!(
            Unavailable,
            "a write needs {least} live DataNodes in service, and the cluster has {live}: {causes}"
        )
    }

    fn why_unwritable(&self, node: &TrackedDataNode, now: Instant) -> Option<String> {
        let has_failed_volumes = node.last.as_ref().is_some_and(|beat| beat.failed_volumes > 0);
        let cause = match (node.state(&self.policy, now), node.row.admin_state()) {
            (_, AdminState::Maintenance) => "is in maintenance",
            (_, AdminState::Decommission) => "is being decommissioned",
            (NodeState::Dead, _) => "is dead",
            (NodeState::Stale, _) if !node.answers(&self.policy, now) => "is stale",
            _ if node.is_hung() => "has no volume that answers",
            _ if has_failed_volumes && node.space().capacity == 0 => "has no working volume",
            _ => return None,
        };
        Some(format!("{} {cause}", node.row.name))
    }

    /// Fails if an open block may not go on with a pipeline of only `nodes` nodes.
    pub(crate) fn check_pipeline(&self, state: &State, block: BlockId, nodes: usize) -> Result<()> {
        let least = self.replication_min_of(state, block);
        if nodes < least {
            fail!(
                Unavailable,
                "a write needs {least} DataNodes, and block {block} has {nodes} left; no other \
                 takes the place of those that failed"
            );
        }
        Ok(())
    }

    /// Fails while a block that was sealed on too few nodes is waiting for another replica. A node
    /// that the writer could not reach counts only if it has sent a heartbeat since `since`,
    /// because it may have reported its replica just before it died.
    pub(crate) fn check_durable(
        &self,
        state: &State,
        seal: &Seal,
        since: Instant,
        now: Instant,
    ) -> Result<()> {
        let block = BlockId(seal.block);
        let is_alive = |id: &NodeId| seal.holders.contains(&id.0) || self.nodes[id].heard >= since;
        let least = self.replication_min_of(state, block);
        let held = self.replicas.believed(block).filter(is_alive).count();
        if seal.holders.len().max(held) >= least {
            return Ok(());
        }
        let cause = match self.check_nodes(least as u32, now) {
            Ok(()) => (self.awaited_report())
                .unwrap_or_else(|| format!("a write needs {least}, and the copy is not finished")),
            Err(obstacle) => obstacle.to_string(),
        };
        fail!(Unavailable, "a pipeline broke, and left {held} of block {block}'s replicas: {cause}")
    }

    /// The fewest nodes that must have `block`, or 0 if it has been deleted.
    fn replication_min_of(&self, state: &State, block: BlockId) -> usize {
        state
            .blocks()
            .get(block)
            .map_or(0, |block| self.replication_min(block.replication) as usize)
    }
}

/// Adds to a refusal for lack of space how much snapshots hold. Deleting files would not free that,
/// which would otherwise look like a fault.
pub(super) fn blame_snapshots(state: &State, error: Error) -> Error {
    match (error.kind(), state.snapshot_totals()) {
        (ErrorKind::NoSpace, (_, space @ 1..)) => Error::new(
            ErrorKind::NoSpace,
            format!(
                "{error}; snapshots hold {} of deleted and overwritten bytes, with replicas \
                 (see `keelfs snapshot list`)",
                ByteSize(space)
            ),
        ),
        _ => error,
    }
}
