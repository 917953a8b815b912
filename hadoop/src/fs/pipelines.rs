//! Mending a writer's pipeline after a DataNode has failed or refused it.

use std::time::Duration;

use futures::future::join_all;
use keelfs_client_core::{Allocation, BlockId, DataNodeInfo, NodeId};
use keelfs_net::data::Op;
use keelfs_proto::ErrorKind::{NoSpace, Unavailable};
use tokio::time::timeout;

use super::Fs;
use super::locate::place;
use crate::exception::{Class, Result, throw};
use crate::schema::{AskNodes, Block, NodeFacts, NodeName, PlacedBlock};

const FAILURES_MAX: usize = 1000;
/// A search for new nodes probes so many silent ones for so long, within Java's 20 seconds for a call.
const SILENT_NODES_MAX: usize = 6;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A search for `count` nodes to join those that an open block has kept.
struct Search {
    block: BlockId,
    count: u32,
    kept: Vec<NodeId>,
    /// The candidates so far that did not answer.
    silent: Vec<NodeId>,
}

impl Fs {
    /// The nodes that are kept, and as many new ones as can be had. If those are too few for a write,
    /// the writer is told to try again.
    pub(crate) async fn more_nodes(&self, op: AskNodes) -> Result<PlacedBlock> {
        let block = op.block.unwrap_or_default();
        let (session, open) = self.open_block(&op.writer, &block).await?;
        self.require_unrefused(&open).await?;
        if op.excluded.len() > FAILURES_MAX {
            throw!(Io, "a writer is given no more nodes after {FAILURES_MAX} have failed it");
        }
        let ids = |nodes: &[NodeFacts]| self.ids(nodes.iter().map(|node| &node.name));
        let (kept, failed) = (ids(&op.kept)?, ids(&op.excluded)?);
        // A writer never forgives a node, so restarts in turn would leave it none. If need be, it is
        // offered one again that has failed only once, and not last.
        let is_fresh = |id: &NodeId| {
            failed.last() == Some(id) || failed.iter().filter(|other| *other == id).count() > 1
        };
        let fresh = Vec::from_iter(failed.iter().copied().filter(is_fresh));
        let mut search =
            Search { block: BlockId(block.id), count: op.count, kept, silent: Vec::new() };
        let mut more = self.find_nodes(&mut search, &failed).await?;
        if more.is_empty() {
            more = self.find_nodes(&mut search, &fresh).await?;
        }
        if more.is_empty() {
            // The leader knows whether the kept nodes suffice. If not, any node that is up must do.
            let kept = search.kept.clone();
            if let Err(refusal) = self.namenode.reroute(session, search.block, kept).await {
                more = self.find_nodes(&mut search, &[]).await?;
                if more.is_empty() {
                    return Err(refusal);
                }
            }
        }
        let nodes =
            op.kept.into_iter().chain(more.iter().map(|node| self.shared.signer.describe(node)));
        Ok(place(block, 0, nodes.collect(), self.for_writer(&open, 0).token))
    }

    /// Nodes that could join a pipeline and that answer now. The leader takes seconds to miss a dead
    /// node, and Java fails its write when three nodes in a row that it was given are dead.
    async fn find_nodes(
        &self,
        search: &mut Search,
        avoided: &[NodeId],
    ) -> Result<Vec<DataNodeInfo>> {
        while search.silent.len() < SILENT_NODES_MAX {
            let excluded = [&search.kept[..], &search.silent, avoided].concat();
            let nodes = match self.suggest(search.count, excluded, true).await {
                Err(error) if error.is(NoSpace) || error.is(Unavailable) => Vec::new(),
                nodes => nodes?,
            };
            let answers = join_all(nodes.iter().map(|node| self.is_up(node, search.block))).await;
            let silent = nodes.iter().zip(answers).filter(|(_, is_up)| !is_up);
            match Vec::from_iter(silent.map(|(node, _)| node.id)) {
                silent if silent.is_empty() => return Ok(nodes),
                silent => search.silent.extend(silent),
            }
        }
        Ok(Vec::new())
    }

    /// To hear that the node has no replica of the block is an answer too.
    async fn is_up(&self, node: &DataNodeInfo, block: BlockId) -> bool {
        let reply = timeout(PROBE_TIMEOUT, self.ask(&node.address, Op::Visible, block, 0)).await;
        reply.is_ok_and(|reply| !reply.is_err_and(|error| error.kind() == Unavailable))
    }

    pub(crate) async fn restamp(&self, writer: &str, block: Block) -> Result<PlacedBlock> {
        let (_, open) = self.open_block(writer, &block).await?;
        self.require_unrefused(&open).await?;
        let block = Block { stamp: block.stamp.saturating_add(1), ..block };
        Ok(place(block, 0, Vec::new(), self.for_writer(&open, 0).token))
    }

    pub(crate) async fn reroute(
        &self,
        writer: &str,
        block: &Block,
        nodes: &[NodeName],
    ) -> Result<()> {
        let (session, _) = self.open_block(writer, block).await?;
        self.namenode
            .reroute(session, BlockId(block.id), self.ids(nodes.iter())?)
            .await
            // The writer has settled on these nodes, so asking again would not make them enough.
            .map_err(|error| error.recast(Unavailable, Class::Io))
    }

    /// Throws the reason if the first node of a pipeline has refused what any node would refuse. The
    /// writer was not told it, and would go on to try the others.
    pub(super) async fn require_unrefused(&self, open: &Allocation) -> Result<()> {
        let Some(first) = open.pipeline.first() else { return Ok(()) };
        let reply = timeout(PROBE_TIMEOUT, self.ask(&first.address, Op::Refusal, open.block, 0));
        match reply.await.ok().and_then(|reply| reply.ok()?.refusal) {
            Some(reason) => throw!(Io, "DataNode {} refused the write: {reason}", first.name),
            None => Ok(()),
        }
    }
}
