//! What is true of the cluster only for now: which DataNodes are alive, and which replicas they hold.
//!
//! Every NameNode builds this from heartbeats, and none of it is stored. It has no clock and does no
//! I/O: callers pass in the state and the time, and carry out what comes back.

mod placement;
mod recovery;
mod repair;
mod replicas;
mod reports;
#[cfg(test)]
mod tests;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, NodeState};
use keelfs_proto::{BlockId, NodeId};
pub(crate) use placement::Whereabouts;
use replicas::Replicas;
use roaring::RoaringTreemap;

use crate::Config;
use crate::state::{Effect, State};
use crate::stored::NodeRow;

/// The settings that decisions depend on.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The silence after which a node gets no new blocks and is read last.
    pub(crate) stale_after: Duration,
    dead_after: Duration,
    replication_min: u32,
    /// A node with less room than this gets no new blocks.
    block_size: u64,
}

pub(crate) struct Cluster {
    policy: Policy,
    nodes: BTreeMap<NodeId, DataNode>,
    by_uuid: BTreeMap<bytes::Bytes, NodeId>,
    replicas: Replicas,
    /// Blocks that may have too few or too many replicas.
    unchecked: RoaringTreemap,
    /// Blocks that do, where nothing could be done yet, and when they were last tried.
    waiting: (RoaringTreemap, Instant),
    /// Reported blocks that the log did not know at the time. It may just have been behind.
    strangers: BTreeSet<BlockId>,
    /// Where a new leader has got to in checking every block.
    sweep: Option<BlockId>,
    /// What the nodes of each block whose writer has gone said when they were fenced.
    recoveries: BTreeMap<BlockId, BTreeMap<NodeId, wire::Fenced>>,
    started: Instant,
}

struct DataNode {
    row: NodeRow,
    location: Location,
    /// When it last called, or else when we began to wait for it.
    heard: Instant,
    /// Its last call, without the replicas.
    last: Option<wire::Beat>,
    report: Report,
    /// Blocks that it was given since its last call.
    new_blocks: u32,
    /// Replicas that it should delete, until it says that they are gone.
    garbage: RoaringTreemap,
    copies: BTreeMap<BlockId, repair::Copying>,
    /// As of the last check, to notice a change.
    was: NodeState,
}

/// How much we know of a node's replicas.
enum Report {
    Wanted,
    /// Pages are arriving. These are the blocks that it had before and has not named yet.
    Partial(RoaringTreemap),
    Whole,
}

impl Policy {
    pub(crate) fn of(config: &Config) -> Policy {
        let stale_after = (5 * config.heartbeat).max(Duration::from_secs(2)).min(config.dead_after);
        let Config { dead_after, replication_min, block_size, .. } = *config;
        Policy { stale_after, dead_after, replication_min, block_size }
    }
}

impl Cluster {
    pub(crate) fn new(policy: Policy, state: &State, now: Instant) -> Cluster {
        let mut cluster = Cluster {
            policy,
            nodes: BTreeMap::new(),
            by_uuid: BTreeMap::new(),
            replicas: Replicas::default(),
            unchecked: RoaringTreemap::new(),
            waiting: (RoaringTreemap::new(), now),
            strangers: BTreeSet::new(),
            sweep: None,
            recoveries: BTreeMap::new(),
            started: now,
        };
        state.nodes.iter().for_each(|(id, row)| cluster.update_node(id, row, now));
        cluster
    }

    /// Forgets everything, because the state has been replaced.
    pub(crate) fn reset(&mut self, state: &State, now: Instant) {
        *self = Cluster::new(self.policy, state, now);
    }

    /// Keeps in step with an edit that `state` has applied.
    pub(crate) fn follow(&mut self, state: &State, effect: Effect, now: Instant) {
        match effect {
            Effect::NodeChanged(id) => {
                self.update_node(id, state.nodes.get(id).expect("nodes stay"), now)
            }
            Effect::Retargeted(block) => drop(self.unchecked.insert(block.0)),
            Effect::Sealed { block, holders } => {
                self.recoveries.remove(&block);
                self.strangers.remove(&block);
                // A node that has not called yet will name its replicas when it does.
                let is_calling =
                    |id: &NodeId| self.nodes.get(id).is_some_and(|node| node.last.is_some());
                for node in holders.into_iter().map(NodeId).filter(is_calling) {
                    self.replicas.expect(block, node, now + self.policy.stale_after);
                }
                for (node, replica) in self.replicas.unsound(block).collect::<Vec<_>>() {
                    self.file_replica(state, node, replica);
                }
                self.unchecked.insert(block.0);
            }
            Effect::Dropped(block) => {
                for node in self.replicas.remove_block(block) {
                    self.node_mut(node).garbage.insert(block.0);
                }
                self.unchecked.remove(block.0);
            }
        }
    }

    /// This process stood still for `pause`, so the nodes' silence in that time means nothing.
    pub(crate) fn excuse(&mut self, pause: Duration, now: Instant) {
        self.nodes.values_mut().for_each(|node| node.heard = (node.heard + pause).min(now));
    }

    fn update_node(&mut self, id: NodeId, row: NodeRow, now: Instant) {
        let location = row.location.parse().unwrap_or_default();
        self.by_uuid.insert(row.uuid.clone(), id);
        let node = self.nodes.entry(id).or_insert_with(|| DataNode {
            row: NodeRow::default(),
            location: Location::default(),
            heard: now,
            last: None,
            report: Report::Wanted,
            new_blocks: 0,
            garbage: RoaringTreemap::new(),
            copies: BTreeMap::new(),
            was: NodeState::Stale,
        });
        (node.row, node.location) = (row, location);
    }

    fn node_mut(&mut self, id: NodeId) -> &mut DataNode {
        self.nodes.get_mut(&id).expect("a node is never forgotten")
    }

    fn state_of(&self, id: NodeId, now: Instant) -> NodeState {
        self.nodes.get(&id).map_or(NodeState::Dead, |node| node.state(&self.policy, now))
    }

    fn is_live(&self, id: NodeId, now: Instant) -> bool {
        self.state_of(id, now) == NodeState::Live
    }

    /// The nodes that may hold replicas that we do not know of.
    fn unreported(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let unreported = move |node: &DataNode| {
            !matches!(node.report, Report::Whole)
                && node.state(&self.policy, now) != NodeState::Dead
        };
        self.nodes.iter().filter(move |(_, node)| unreported(node)).map(|(id, _)| *id)
    }

    /// Whether this NameNode is so new that nodes which are well may not have reported yet.
    pub(crate) fn is_warming_up(&self, now: Instant) -> bool {
        now < self.started + self.policy.stale_after && self.unreported(now).next().is_some()
    }

    /// Starts the wait for reports again, since they are refused until the log has been replayed.
    pub(crate) fn begin_listening(&mut self, now: Instant) {
        self.started = now;
        self.nodes.values_mut().for_each(|node| node.heard = now);
    }
}

impl DataNode {
    fn state(&self, policy: &Policy, now: Instant) -> NodeState {
        let silent = now.saturating_duration_since(self.heard);
        if silent >= policy.dead_after || self.row.address.is_empty() {
            NodeState::Dead
        } else if silent >= policy.stale_after || !matches!(self.report, Report::Whole) {
            NodeState::Stale
        } else {
            NodeState::Live
        }
    }

    fn space(&self) -> wire::Space {
        self.last.as_ref().and_then(|beat| beat.space).unwrap_or_default()
    }
}
