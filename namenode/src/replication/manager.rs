//! The replica manager's data, and keeping it in step with the edits that are applied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use keelfs_meta::schema::NodeRow;
use keelfs_meta::{Effect, State};
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId};
use roaring::RoaringTreemap;

use super::backlog::Backlog;
use super::datanode::{FullReportProgress, TrackedDataNode};
use super::health_index::HealthIndex;
use super::last_shared::LastShared;
use super::locations::ReplicaLocations;
use super::pending_copies::PendingCopies;
use super::policy::Policy;
use super::replicas::ReplicaMap;
use super::topology_index::TopologyIndex;

pub(crate) struct ReplicaManager {
    pub(super) policy: Policy,
    pub(super) nodes: BTreeMap<NodeId, TrackedDataNode>,
    pub(super) by_uuid: BTreeMap<bytes::Bytes, NodeId>,
    pub(super) replicas: ReplicaMap,
    pub(super) topology: TopologyIndex,
    /// Whether the nodes in service that are not dead span several racks, and several data centres.
    pub(super) spread: [bool; 2],
    /// A node that was not dead at the last liveness check, and has yet to send a full block
    /// report.
    pub(super) awaited: Option<NodeId>,
    pub(super) health: HealthIndex,
    /// As of the last check: the nodes that have lately fallen silent, if writes can do without
    /// them.
    pub(super) silent: Vec<NodeId>,
    pub(super) backlog: Backlog,
    /// When the blocks that are stuck were last tried.
    pub(super) retried: Instant,
    pub(super) copies: PendingCopies,
    /// The error of the last copy that failed.
    pub(super) copy_failure: String,
    /// For each block that the balancer is moving, the node that is to lose its replica.
    pub(super) moves: BTreeMap<BlockId, NodeId>,
    /// Reported blocks that the log did not know at the time. This NameNode may just have been
    /// behind in applying the log.
    pub(super) unknown_blocks: BTreeSet<BlockId>,
    /// For each block in lease recovery, the answers to its fences so far.
    pub(super) recoveries: BTreeMap<BlockId, BTreeMap<NodeId, wire::FencedReplica>>,
    pub(super) last_shared: LastShared,
    pub(super) started: Instant,
    pub(super) watched: Instant,
    /// The bytes that all DataNodes have read and written, added up from their heartbeats.
    pub(super) traffic: wire::Traffic,
}

impl ReplicaManager {
    /// `replicas` has the last known locations, which serve until the nodes have reported.
    pub(crate) fn new(
        policy: Policy,
        state: &State,
        mut replicas: ReplicaMap,
        now: Instant,
    ) -> ReplicaManager {
        replicas.retain_nodes(|id| state.datanodes().contains(id));
        let mut manager = ReplicaManager {
            policy,
            nodes: BTreeMap::new(),
            by_uuid: BTreeMap::new(),
            replicas,
            topology: Default::default(),
            spread: [false; 2],
            awaited: None,
            health: HealthIndex::new(now),
            silent: Vec::new(),
            backlog: Default::default(),
            retried: now,
            copies: Default::default(),
            copy_failure: String::new(),
            moves: BTreeMap::new(),
            unknown_blocks: BTreeSet::new(),
            recoveries: BTreeMap::new(),
            last_shared: Default::default(),
            started: now,
            watched: now,
            traffic: wire::Traffic::default(),
        };
        state.datanodes().iter().for_each(|(id, row)| manager.update_node(id, row, now));
        manager
    }

    /// Forgets everything, because the state has been replaced. Returns the old manager.
    pub(crate) fn reset(
        &mut self,
        state: &State,
        replicas: ReplicaMap,
        now: Instant,
    ) -> ReplicaManager {
        std::mem::replace(self, ReplicaManager::new(self.policy, state, replicas, now))
    }

    pub(crate) fn copy_of_locations(&self) -> ReplicaLocations {
        self.replicas.locations()
    }

    /// Keeps in step with an edit that `state` has applied.
    pub(crate) fn follow(&mut self, state: &State, effect: Effect, now: Instant) {
        match effect {
            Effect::NodeChanged(id) => {
                self.update_node(id, state.datanodes().get(id).expect("nodes stay"), now)
            }
            Effect::Retargeted(block) => {
                self.backlog.unchecked.insert(block.0);
                self.health.invalidate(block);
            }
            Effect::Shared(block) => self.last_shared.note(block, state.edits()),
            Effect::Sealed { block, holders } => {
                self.recoveries.remove(&block);
                self.unknown_blocks.remove(&block);
                for id in holders {
                    match self.nodes.get(&id).map(|node| node.last.is_some()) {
                        Some(true) => {
                            self.replicas.expect(block, id, now + self.policy.stale_after)
                        }
                        // The node's first block report will say whether it has the replica.
                        Some(false) => _ = self.replicas.add_good(block, id),
                        None => {}
                    }
                }
                for (node, replica) in self.replicas.unsound(block).collect::<Vec<_>>() {
                    self.process_replica(state, node, replica);
                }
                self.backlog.unchecked.insert(block.0);
                self.health.invalidate(block);
            }
            Effect::Dropped(block) => {
                for node in self.replicas.remove_block(block) {
                    self.node_mut(node).replicas_to_delete.insert(block.0);
                }
                self.backlog.unchecked.remove(block.0);
                self.backlog.set(block, None);
                self.health.remove(block);
            }
            Effect::UnknownBlocksDiscarded => {
                for block in std::mem::take(&mut self.unknown_blocks) {
                    for (node, replica) in self.replicas.unsound(block).collect::<Vec<_>>() {
                        self.process_replica(state, node, replica);
                    }
                }
            }
        }
    }

    fn update_node(&mut self, id: NodeId, row: NodeRow, now: Instant) {
        let location = row.location.parse().unwrap_or_default();
        let old_target = self.replica_target(REPLICATION_MAX);
        self.by_uuid.insert(row.uuid.clone(), id);
        let node = self.nodes.entry(id).or_insert_with(|| TrackedDataNode {
            row: NodeRow::default(),
            location: Location::default(),
            heard: now,
            last: None,
            report: FullReportProgress::Wanted,
            has_reported: false,
            new_blocks: 0,
            failed_copy: None,
            replicas_to_delete: RoaringTreemap::new(),
            was: NodeState::Stale,
            slow: None,
        });
        if !node.row.is_gone() {
            self.topology.remove(id, &node.row.host, &node.location);
            self.backlog.unchecked |= self.replicas.blocks_on(id);
            self.health.invalidate_node(id);
            self.backlog.unchecked.extend(self.copies.end_all(id));
        }
        if row.is_gone() {
            (node.report, node.replicas_to_delete) =
                (FullReportProgress::Wanted, RoaringTreemap::new());
        } else {
            self.topology.add(id, &row.host, &location);
            self.awaited = self.awaited.or((!node.has_reported).then_some(id));
        }
        (node.row, node.location) = (row, location);
        if self.replica_target(REPLICATION_MAX) != old_target {
            // In a small cluster a block is complete with a replica on each node, and there are now
            // more nodes or fewer.
            for node in self.topology.all() {
                self.backlog.unchecked |= self.replicas.blocks_on(*node);
                self.health.invalidate_node(*node);
            }
        }
        self.backlog.retry();
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut TrackedDataNode {
        self.nodes.get_mut(&id).expect("a node is never forgotten")
    }

    pub(super) fn state_of(&self, id: NodeId, now: Instant) -> NodeState {
        self.nodes.get(&id).map_or(NodeState::Dead, |node| node.state(&self.policy, now))
    }

    pub(crate) fn is_live(&self, id: NodeId, now: Instant) -> bool {
        self.state_of(id, now) == NodeState::Live
    }

    /// Whether a node is live and in service.
    pub(super) fn is_usable(&self, id: NodeId, now: Instant) -> bool {
        self.is_live(id, now) && self.nodes[&id].row.admin_state() == AdminState::InService
    }

    /// The nodes that may hold replicas that we do not know of.
    pub(super) fn unreported(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let unreported = move |node: &TrackedDataNode| {
            !matches!(node.report, FullReportProgress::Complete)
                && node.state(&self.policy, now) != NodeState::Dead
        };
        self.nodes.iter().filter(move |(_, node)| unreported(node)).map(|(id, _)| *id)
    }

    /// Whether this NameNode started so recently that healthy DataNodes may not have reported yet.
    pub(crate) fn is_warming_up(&self, now: Instant) -> bool {
        now < self.started + self.policy.stale_after && self.unreported(now).next().is_some()
    }

    /// Restarts the wait for block reports. It is called once the log has been replayed, since
    /// reports are refused until then.
    pub(crate) fn begin_listening(&mut self, now: Instant) {
        (self.started, self.watched) = (now, now);
        self.nodes.values_mut().for_each(|node| node.heard = now);
    }
}
