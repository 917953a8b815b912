//! The grades of health of a block, and the record of the blocks that are not healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use keelfs_proto::{BlockId, NodeId};
use roaring::RoaringTreemap;

/// How well a block is stored. The worst is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockHealth {
    /// No live DataNode has a good replica.
    Missing,
    /// The block can be read, but has too few replicas. A replica on a node in maintenance counts
    /// while the node is down, because an operator has promised to bring it back.
    UnderReplicated,
    /// The block has enough replicas, but in too few racks or data centres.
    Misplaced,
    Healthy,
}

/// What the replicas on a DataNode are worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeAvailability {
    Live,
    DownForMaintenance,
    Down,
}

/// The blocks that are not healthy, and those that have to be judged again.
pub(super) struct HealthIndex {
    pub(super) unhealthy: BTreeMap<BlockHealth, RoaringTreemap>,
    pub(super) pending: RoaringTreemap,
    /// The next block of the sweep that judges every block, while such a sweep is under way.
    pub(super) sweep: Option<BlockId>,
    /// Blocks are judged against this record of the nodes, never against the clock. Otherwise a
    /// node that fell silent and came back between two updates would leave wrong verdicts behind.
    pub(super) nodes: BTreeMap<NodeId, NodeAvailability>,
    /// Nodes whose row has changed since the last update of `nodes`.
    pub(super) moved: BTreeSet<NodeId>,
    /// `ReplicaManager::spread` as of the last update of `nodes`.
    pub(super) spread: [bool; 2],
    pub(super) rechecked: Instant,
}

impl HealthIndex {
    pub(super) fn new(now: Instant) -> HealthIndex {
        HealthIndex {
            unhealthy: BTreeMap::new(),
            pending: RoaringTreemap::new(),
            sweep: Some(BlockId(0)),
            nodes: BTreeMap::new(),
            moved: BTreeSet::new(),
            spread: [false; 2],
            rechecked: now,
        }
    }

    /// Has a block judged again, because something other than its replicas has changed.
    pub(super) fn invalidate(&mut self, block: BlockId) {
        self.pending.insert(block.0);
    }

    /// Has a node's blocks judged again, because it may have moved to another rack.
    pub(super) fn invalidate_node(&mut self, node: NodeId) {
        self.moved.insert(node);
    }

    /// Takes a deleted block out of the counts.
    pub(super) fn remove(&mut self, block: BlockId) {
        self.pending.remove(block.0);
        self.record(block, BlockHealth::Healthy);
    }

    pub(super) fn record(&mut self, block: BlockId, health: BlockHealth) {
        self.unhealthy.values_mut().for_each(|blocks| _ = blocks.remove(block.0));
        if health != BlockHealth::Healthy {
            self.unhealthy.entry(health).or_default().insert(block.0);
        }
    }
}
