//! What is true of the cluster only for now: which DataNodes are alive, and which replicas they hold.
//!
//! Every NameNode builds this from heartbeats, and none of it is replicated. It has no clock and
//! does no I/O: callers pass in the state and the time, and carry out what comes back.

mod backlog;
mod balance;
mod copies;
mod durability;
mod health;
mod holders;
mod levels;
mod placement;
mod progress;
mod recovery;
mod relocation;
mod repair;
mod replicas;
mod reports;
mod sites;
mod slow;
#[cfg(test)]
mod tests;
mod views;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use health::{BlockHealth, Condition};
pub(crate) use holders::Holders;
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, AdminState, NodeState};
use keelfs_proto::{BlockId, NodeId};
pub(crate) use placement::{Excluded, Room, Whereabouts, Wishes};
pub(crate) use replicas::Replicas;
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
    replication_min: Option<u32>,
    /// A node with less room than this gets no new blocks.
    block_size: u64,
}

pub(crate) struct Cluster {
    policy: Policy,
    nodes: BTreeMap<NodeId, DataNode>,
    by_uuid: BTreeMap<bytes::Bytes, NodeId>,
    replicas: Replicas,
    sites: sites::Sites,
    /// Whether the nodes in service that are not dead span several racks, and several data centres.
    spread: [bool; 2],
    /// As of the last check: a node that may be alive, and has never reported.
    awaited: Option<NodeId>,
    health: health::HealthIndex,
    /// As of the last check: the nodes that have lately fallen silent, if writes can do without them.
    silent: Vec<NodeId>,
    backlog: backlog::Backlog,
    /// When the blocks that are stuck were last tried.
    retried: Instant,
    copies: copies::Copies,
    /// Why the last copy that failed did.
    copy_failure: String,
    /// The node that the balancer wants each block off.
    moves: BTreeMap<BlockId, NodeId>,
    /// Reported blocks that the log did not know at the time. It may just have been behind.
    strangers: BTreeSet<BlockId>,
    /// What the nodes of each block whose writer has gone said when they were fenced.
    recoveries: BTreeMap<BlockId, BTreeMap<NodeId, wire::Fenced>>,
    last_shared: relocation::LastShared,
    started: Instant,
    watched: Instant,
    /// The sum of what the nodes have moved between their calls.
    traffic: wire::Traffic,
}

struct DataNode {
    row: NodeRow,
    location: Location,
    /// When it last called, or else when we began to wait for it.
    heard: Instant,
    /// Its last call, without the replicas.
    last: Option<wire::Beat>,
    report: Report,
    /// A whole report has come since this NameNode started.
    has_reported: bool,
    /// Blocks that it was given since its last call.
    new_blocks: u32,
    /// Replicas that it should delete, until it says that they are gone.
    garbage: RoaringTreemap,
    /// When it last failed to fetch a block.
    failed_copy: Option<Instant>,
    /// As of the last check, to notice a change.
    was: NodeState,
    /// As of the last check: why it counts as slow, if it does.
    slow: Option<String>,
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
    /// `replicas` are where they were last known to be, which serves until the nodes have reported.
    pub(crate) fn new(
        policy: Policy,
        state: &State,
        mut replicas: Replicas,
        now: Instant,
    ) -> Cluster {
        replicas.retain_nodes(|id| state.nodes.contains(id));
        let mut cluster = Cluster {
            policy,
            nodes: BTreeMap::new(),
            by_uuid: BTreeMap::new(),
            replicas,
            sites: Default::default(),
            spread: [false; 2],
            awaited: None,
            health: health::HealthIndex::new(now),
            silent: Vec::new(),
            backlog: Default::default(),
            retried: now,
            copies: Default::default(),
            copy_failure: String::new(),
            moves: BTreeMap::new(),
            strangers: BTreeSet::new(),
            recoveries: BTreeMap::new(),
            last_shared: Default::default(),
            started: now,
            watched: now,
            traffic: wire::Traffic::default(),
        };
        state.nodes.iter().for_each(|(id, row)| cluster.update_node(id, row, now));
        cluster
    }

    /// Forgets everything, because the state has been replaced. Returns what was known.
    pub(crate) fn reset(&mut self, state: &State, now: Instant) -> Cluster {
        std::mem::replace(self, Cluster::new(self.policy, state, Replicas::default(), now))
    }

    pub(crate) fn holders_snapshot(&self) -> Holders {
        self.replicas.snapshot()
    }

    /// Keeps in step with an edit that `state` has applied.
    pub(crate) fn follow(&mut self, state: &State, effect: Effect, now: Instant) {
        match effect {
            Effect::NodeChanged(id) => {
                self.update_node(id, state.nodes.get(id).expect("nodes stay"), now)
            }
            Effect::Retargeted(block) => {
                self.backlog.unchecked.insert(block.0);
                self.health.invalidate(block);
            }
            Effect::Shared(block) => self.last_shared.note(block, state.meta.edits),
            Effect::Sealed { block, holders } => {
                self.recoveries.remove(&block);
                self.strangers.remove(&block);
                for id in holders.into_iter().map(NodeId) {
                    match self.nodes.get(&id).map(|node| node.last.is_some()) {
                        Some(true) => {
                            self.replicas.expect(block, id, now + self.policy.stale_after)
                        }
                        // Its first report will say whether it still has it.
                        Some(false) => _ = self.replicas.add_good(block, id),
                        None => {}
                    }
                }
                for (node, replica) in self.replicas.unsound(block).collect::<Vec<_>>() {
                    self.file_replica(state, node, replica);
                }
                self.backlog.unchecked.insert(block.0);
                self.health.invalidate(block);
            }
            Effect::Dropped(block) => {
                for node in self.replicas.remove_block(block) {
                    self.node_mut(node).garbage.insert(block.0);
                }
                self.backlog.unchecked.remove(block.0);
                self.backlog.set(block, None);
                self.health.remove(block);
            }
            Effect::Disowned => {
                for block in std::mem::take(&mut self.strangers) {
                    for (node, replica) in self.replicas.unsound(block).collect::<Vec<_>>() {
                        self.file_replica(state, node, replica);
                    }
                }
            }
        }
    }

    fn update_node(&mut self, id: NodeId, row: NodeRow, now: Instant) {
        let location = row.location.parse().unwrap_or_default();
        let old_target = self.replica_target(REPLICATION_MAX);
        self.by_uuid.insert(row.uuid.clone(), id);
        let node = self.nodes.entry(id).or_insert_with(|| DataNode {
            row: NodeRow::default(),
            location: Location::default(),
            heard: now,
            last: None,
            report: Report::Wanted,
            has_reported: false,
            new_blocks: 0,
            failed_copy: None,
            garbage: RoaringTreemap::new(),
            was: NodeState::Stale,
            slow: None,
        });
        if !node.row.is_gone() {
            self.sites.remove(id, &node.row.host, &node.location);
            self.backlog.unchecked |= self.replicas.blocks_on(id);
            self.health.invalidate_node(id);
            self.backlog.unchecked.extend(self.copies.end_all(id));
        }
        if row.is_gone() {
            (node.report, node.garbage) = (Report::Wanted, RoaringTreemap::new());
        } else {
            self.sites.add(id, &row.host, &location);
            self.awaited = self.awaited.or((!node.has_reported).then_some(id));
        }
        (node.row, node.location) = (row, location);
        if self.replica_target(REPLICATION_MAX) != old_target {
            // In a small cluster a block is complete with a replica on each node, and there are now
            // more nodes or fewer.
            for node in self.sites.all() {
                self.backlog.unchecked |= self.replicas.blocks_on(*node);
                self.health.invalidate_node(*node);
            }
        }
        self.backlog.retry();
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

    /// Whether a node can be given blocks.
    fn is_usable(&self, id: NodeId, now: Instant) -> bool {
        self.is_live(id, now) && self.nodes[&id].row.admin_state() == AdminState::InService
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
        (self.started, self.watched) = (now, now);
        self.nodes.values_mut().for_each(|node| node.heard = now);
    }
}

impl DataNode {
    fn state(&self, policy: &Policy, now: Instant) -> NodeState {
        #[cfg(test)]
        tests::count_look();
        let silent = now.saturating_duration_since(self.heard);
        if silent >= policy.dead_after || self.row.is_gone() {
            NodeState::Dead
        } else if silent >= policy.stale_after || !matches!(self.report, Report::Whole) {
            NodeState::Stale
        } else {
            NodeState::Live
        }
    }

    /// A node of the first release reports only the space outside its reserve.
    fn compaction_room(&self) -> u64 {
        self.last.as_ref().map_or(0, |beat| beat.compaction_room).max(self.space().available)
    }

    fn is_hung(&self) -> bool {
        self.last.as_ref().is_some_and(|beat| beat.is_hung)
    }

    fn space(&self) -> wire::Space {
        self.last.as_ref().and_then(|beat| beat.space).unwrap_or_default()
    }
}
