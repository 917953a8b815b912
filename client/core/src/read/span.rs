//! Ranges of blocks with their replicas, and the order in which a reader tries those.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::data::Op;
use keelfs_proto::NodeId;
use keelfs_proto::wire::BlockRange;

use crate::context::ClusterContext;
use crate::datanodes::ShortCircuitCache;
use crate::types::{DataNodeInfo, Extent, LocatedExtent};

/// A range of a file that lies in one block, and the way to read it.
#[derive(Clone)]
pub struct BlockSpan {
    /// The range of the file, and of the block.
    pub extent: Extent,
    /// Where the block is.
    pub replicas: Arc<BlockHolders>,
}

/// The nodes that have a block.
pub struct BlockHolders {
    pub(super) grant: Bytes,
    /// The nodes with a good replica, nearest first, and then the doubtful ones.
    nodes: Vec<Arc<DataNodeInfo>>,
    /// How many of `nodes` have a good replica.
    pub(super) good: usize,
    /// How many replicas the block should have.
    pub replication: u32,
    /// Whether to try a short-circuit read: the extent starts at the start of its block, so its
    /// grant may cover a whole replica, and the extent is long enough to be worth the request.
    pub(super) may_short_circuit: bool,
}

impl BlockSpan {
    /// A span for each extent. `nodes` describes the nodes that `extents` name.
    pub fn all_of(
        extents: impl IntoIterator<Item = LocatedExtent>,
        nodes: &[DataNodeInfo],
    ) -> Vec<BlockSpan> {
        let mut described = BTreeMap::new();
        let span = |located: LocatedExtent| {
            let describe = |id: &NodeId| {
                let find = || nodes.iter().find(|node| node.id == *id).cloned().map(Arc::new);
                described.entry(*id).or_insert_with(find).clone()
            };
            let extent = located.extent;
            let replicas = BlockHolders {
                nodes: located
                    .nodes
                    .iter()
                    .chain(&located.fallback_nodes)
                    .filter_map(describe)
                    .collect(),
                good: located.nodes.len(),
                grant: located.grant,
                replication: located.replication,
                may_short_circuit: extent.block_offset == 0
                    && extent.length >= ShortCircuitCache::EXTENT_BYTES_MIN,
            };
            BlockSpan { extent, replicas: Arc::new(replicas) }
        };
        extents.into_iter().map(span).collect()
    }

    /// The offsets in the file.
    pub fn range(&self) -> Range<u64> {
        self.extent.offset..self.extent.offset + self.extent.length
    }

    /// The part inside `range`, which overlaps the span.
    pub fn cut(&self, range: Range<u64>) -> BlockSpan {
        let offset = self.extent.offset.max(range.start);
        let length = self.range().end.min(range.end) - offset;
        let block_offset = self.extent.block_offset + (offset - self.extent.offset);
        let extent = Extent { offset, length, block_offset, ..self.extent };
        BlockSpan { extent, replicas: self.replicas.clone() }
    }

    pub(super) fn request(&self) -> BlockRange {
        let Extent { block_offset: offset, length, .. } = self.extent;
        BlockRange { grant: self.replicas.grant.clone(), offset, length }
    }
}

impl BlockHolders {
    /// The nodes with a good replica, nearest first.
    pub fn good(&self) -> impl Iterator<Item = &DataNodeInfo> {
        self.nodes.iter().take(self.good).map(|node| &**node)
    }

    /// The order in which to try the nodes.
    pub(super) fn in_order(&self, cluster: &ClusterContext) -> Vec<Arc<DataNodeInfo>> {
        let (avoided, mut indexes) =
            (AvoidedNodes::by(cluster), Vec::from_iter(0..self.nodes.len()));
        indexes.sort_by_key(|index| self.rank(*index, &avoided));
        indexes.into_iter().map(|index| self.nodes[index].clone()).collect()
    }

    /// The first node of that order.
    pub(super) fn best(&self, avoided: &AvoidedNodes) -> Option<&Arc<DataNodeInfo>> {
        let best = (0..self.nodes.len()).min_by_key(|index| self.rank(*index, avoided));
        best.map(|index| &self.nodes[index])
    }

    /// Less is better: a slow node comes after the other good ones, and one that failed comes last.
    fn rank(&self, index: usize, avoided: &AvoidedNodes) -> (bool, bool, bool) {
        let id = self.nodes[index].id;
        (avoided.failed.contains(&id), index >= self.good, avoided.slow.contains(&id))
    }
}

/// The nodes that have lately failed a read, or lost to a hedge.
pub(super) struct AvoidedNodes {
    failed: Vec<NodeId>,
    slow: Vec<NodeId>,
}

impl AvoidedNodes {
    pub(super) fn by(cluster: &ClusterContext) -> AvoidedNodes {
        AvoidedNodes { failed: cluster.nodes.suspects(), slow: cluster.hedging.slow_nodes() }
    }
}

/// The best of a block's `holders` that answers a call soon. `grant` is for reading that block.
pub(crate) async fn responsive_holder(
    cluster: &ClusterContext,
    holders: Vec<DataNodeInfo>,
    grant: Bytes,
) -> Option<DataNodeInfo> {
    let (good, nodes) = (holders.len(), holders.into_iter().map(Arc::new).collect());
    let request = &BlockRange { grant: grant.clone(), offset: 0, length: 0 };
    let replicas = BlockHolders { grant, nodes, good, replication: 0, may_short_circuit: false };
    let nodes = replicas.in_order(cluster);
    let ask = |node: Arc<DataNodeInfo>, _| async move {
        cluster.nodes.call(&node, Op::Visible, request).await.map(|_| DataNodeInfo::clone(&node))
    };
    let first = cluster.hedging.first_success(&nodes, &ask);
    tokio::time::timeout(cluster.hedging.threshold_max(), first).await.ok()?.ok()
}
