//! The leader's part in a write: choosing a block's pipeline, advising its writer, and holding an
//! acknowledgement back until the bytes are on enough nodes. The rules are in `replication`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use keelfs_meta::State;
use keelfs_os::{clock, random};
use keelfs_proto::limits::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use keelfs_proto::wire::{Allocate, Allocation, Grant, Seal, Suggest, change};
use keelfs_proto::{BlockId, ErrorKind, NodeId, Result, fail};

use super::connection::Connection;
use crate::node::NameNode;
use crate::replication::{Excluded, PlacementHints, ReplicaManager, Room};

/// A call waits for about one round of heartbeats, which are taken to be at most this far apart.
/// The rest of the waiting is the client's, which retries until its own deadline.
const HEARTBEAT_AWAITED_MAX: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Connection {
    pub(super) async fn choose_pipeline(
        &self,
        allocate: &Allocate,
        room: Room,
    ) -> Result<Vec<u32>> {
        let writer = self.client_location().await;
        let excluded = Excluded { nodes: &allocate.excluded, since: self.sign_of_life_since() };
        let hints = PlacementHints {
            favoured: &allocate.favoured,
            distance_min: allocate.distance_min as usize,
        };
        let writer = (writer, excluded, hints);
        self.await_nodes(|state, manager, now| {
            let replication = state.replication_for(allocate)?;
            let nodes = manager.allocate(
                state,
                writer,
                (replication, room),
                now,
                &mut random::generator(),
            )?;
            Ok(nodes.into_iter().map(|node| node.0).collect())
        })
        .await
    }

    /// Adds the nodes' addresses, and the grant to write to them.
    pub(super) fn address(&self, mut allocation: Allocation, room: Room) -> Allocation {
        let Allocation { block, generation, .. } = allocation;
        let identities = self.node.with_replicas(|state, manager| {
            allocation
                .pipeline
                .iter_mut()
                .for_each(|node| *node = manager.describe(NodeId(node.id)));
            allocation.replication =
                state.blocks().get(BlockId(block)).unwrap_or_default().replication;
            allocation.pipeline.iter().map(|node| manager.uuid(NodeId(node.id))).collect()
        });
        let pipeline = allocation.pipeline.iter().map(|node| node.address.clone()).collect();
        let grant = Grant {
            block,
            generation,
            end: BLOCK_BYTES_MAX,
            pipeline,
            identities,
            may_use_reserve: room != Room::WholeBlock,
            ..Grant::default()
        };
        Allocation {
            grant: self.node.config.secret.sign_grant_for(&self.claims, grant),
            ..allocation
        }
    }

    pub(super) async fn suggest(&self, op: &Suggest) -> Result<Allocation> {
        if op.current.len() > REPLICATION_MAX as usize {
            fail!(InvalidInput, "a pipeline has at most {REPLICATION_MAX} DataNodes");
        }
        let (caller, count) = (self.client_location().await, op.count.min(REPLICATION_MAX));
        self.node.with_replicas(|state, manager| {
            let (now, random) = (clock::now(), &mut random::generator());
            let excluded = Excluded { nodes: &op.excluded, since: now };
            let nodes = match op.for_writing {
                true => manager.choose(
                    state,
                    (caller, excluded, PlacementHints::default()),
                    (count, Room::WholeBlock),
                    now,
                    random,
                )?,
                false => manager.nearest((caller, &op.excluded), count, now, random),
            };
            let allowed = nodes.into_iter().filter(|node| !op.excluded.contains(&node.0));
            Ok(Allocation {
                pipeline: allowed.map(|node| manager.describe(node)).collect(),
                slow_nodes: manager.slow_nodes(&op.current, count, now),
                ..Allocation::default()
            })
        })
    }

    /// Waits until each sealed block is on enough nodes. It is called after a commit has been
    /// applied. If the wait fails, the client sends the commit again, which changes nothing and
    /// waits again.
    pub(super) async fn await_durability(&self, seals: &[Seal]) -> Result<()> {
        let since = self.sign_of_life_since();
        self.await_nodes(|state, manager, now| {
            seals.iter().try_for_each(|seal| manager.check_durable(state, seal, since, now))
        })
        .await
    }

    /// The time after which a heartbeat proves, for this call, that its node is alive. If
    /// heartbeats are further apart than a call waits, a node's latest heartbeat has to do.
    fn sign_of_life_since(&self) -> Instant {
        let (now, heartbeat) = (clock::now(), self.node.config.heartbeat);
        now.checked_sub(heartbeat.saturating_sub(HEARTBEAT_AWAITED_MAX)).unwrap_or(now)
    }

    /// Repeats `attempt` while it fails with `Unavailable`, until every DataNode has had time to
    /// send a heartbeat.
    async fn await_nodes<T>(
        &self,
        attempt: impl Fn(&State, &mut ReplicaManager, Instant) -> Result<T>,
    ) -> Result<T> {
        let patience = self.node.config.heartbeat.min(HEARTBEAT_AWAITED_MAX) * 3 / 2;
        let deadline = clock::now() + patience;
        loop {
            let now = clock::now();
            match self.node.with_replicas(|state, manager| attempt(state, manager, now)) {
                Err(error) if error.kind() == ErrorKind::Unavailable && now < deadline => {}
                result => return result,
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl NameNode {
    /// How many survivors a writer needs in order to seal a broken pipeline's block. One will do,
    /// since the leader then waits for more replicas. But until the upgrade to level 2 is
    /// finalized, the next leader may be of a release that leaves the minimum to the writer.
    pub(super) fn survivors_min(&self) -> u32 {
        let is_finalized = self.group.machine.level() >= 2;
        self.config.replication_min.filter(|_| !is_finalized).unwrap_or(1)
    }
}

/// The seals in a change whose blocks also add bytes to a file. Bytes that were committed earlier
/// were synced on a whole pipeline at that time.
pub(super) fn seals_of_new_bytes(change: &change::Body) -> Vec<Seal> {
    match change {
        change::Body::Commit(commit) if !commit.seals.is_empty() => {
            let blocks = BTreeSet::from_iter(commit.extents.iter().map(|extent| extent.block));
            commit.seals.iter().filter(|seal| blocks.contains(&seal.block)).cloned().collect()
        }
        _ => Vec::new(),
    }
}
