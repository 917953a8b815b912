//! Which nodes hold each block, and which blocks each node holds.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use keelfs_proto::wire::Replica;
use keelfs_proto::{BlockId, NodeId};
use roaring::RoaringTreemap;

use crate::table::Table;

/// A pair of block and node is in at most one of `good` and `unsound`.
#[derive(Default)]
pub(super) struct Replicas {
    /// Whole replicas of sealed blocks. Nearly all are here, so this is the compact one.
    good: Table<BlockId, Holders>,
    good_by_node: BTreeMap<NodeId, RoaringTreemap>,
    /// Those that are short or damaged, or whose block is not sealed, as they were reported.
    unsound: BTreeMap<(BlockId, NodeId), Replica>,
    /// Those that a writer vouched for, and until when we wait for the node to agree. They are read
    /// from and put off repair, but nothing is deleted on their strength.
    expected: BTreeMap<(BlockId, NodeId), Instant>,
}

#[derive(Clone, prost::Message)]
struct Holders {
    #[prost(uint32, repeated, tag = "1")]
    nodes: Vec<u32>,
}

fn of(block: BlockId) -> RangeInclusive<(BlockId, NodeId)> {
    (block, NodeId(0))..=(block, NodeId(u32::MAX))
}

impl Replicas {
    pub(super) fn good(&self, block: BlockId) -> impl Iterator<Item = NodeId> + use<> {
        self.good.get(block).unwrap_or_default().nodes.into_iter().map(NodeId)
    }

    /// The good and the expected.
    pub(super) fn believed(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        self.good(block).chain(self.expected.range(of(block)).map(|((_, node), _)| *node))
    }

    pub(super) fn unsound(&self, block: BlockId) -> impl Iterator<Item = (NodeId, Replica)> {
        self.unsound.range(of(block)).map(|((_, node), replica)| (*node, *replica))
    }

    pub(super) fn good_count(&self, node: NodeId) -> u64 {
        self.good_by_node.get(&node).map_or(0, RoaringTreemap::len)
    }

    pub(super) fn blocks_on(&self, node: NodeId) -> RoaringTreemap {
        let mut blocks = self.good_by_node.get(&node).cloned().unwrap_or_default();
        blocks.extend(self.unsound.keys().filter(|(_, on)| *on == node).map(|(block, _)| block.0));
        blocks
    }

    pub(super) fn add_good(&mut self, block: BlockId, node: NodeId) {
        self.unsound.remove(&(block, node));
        self.expected.remove(&(block, node));
        if self.good_by_node.entry(node).or_default().insert(block.0) {
            let nodes = self.good(block).chain([node]).map(|node| node.0).collect();
            self.good.insert(block, &Holders { nodes });
        }
    }

    pub(super) fn add_unsound(&mut self, node: NodeId, replica: Replica) {
        self.remove_good(BlockId(replica.block), node);
        self.unsound.insert((BlockId(replica.block), node), replica);
    }

    pub(super) fn expect(&mut self, block: BlockId, node: NodeId, until: Instant) {
        self.expected.insert((block, node), until);
    }

    /// Gives up on the expected replicas whose time is over, and passes their blocks to `lost`.
    pub(super) fn expire(&mut self, now: Instant, mut lost: impl FnMut(BlockId)) {
        self.expected.retain(|(block, _), until| {
            if *until <= now {
                lost(*block);
            }
            *until > now
        });
    }

    pub(super) fn remove(&mut self, block: BlockId, node: NodeId) {
        self.unsound.remove(&(block, node));
        self.expected.remove(&(block, node));
        self.remove_good(block, node);
    }

    /// Returns the nodes that had it.
    pub(super) fn remove_block(&mut self, block: BlockId) -> Vec<NodeId> {
        let nodes: Vec<_> =
            self.believed(block).chain(self.unsound(block).map(|(node, _)| node)).collect();
        nodes.iter().for_each(|node| self.remove(block, *node));
        nodes
    }

    fn remove_good(&mut self, block: BlockId, node: NodeId) {
        if self.good_by_node.get_mut(&node).is_some_and(|blocks| blocks.remove(block.0)) {
            match self
                .good(block)
                .filter(|other| *other != node)
                .map(|other| other.0)
                .collect::<Vec<_>>()
            {
                nodes if nodes.is_empty() => drop(self.good.remove(block)),
                nodes => self.good.insert(block, &Holders { nodes }),
            }
        }
    }
}
