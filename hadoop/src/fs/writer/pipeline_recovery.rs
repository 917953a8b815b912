//! The NameNode's part in pipeline recovery, by which a writer continues its block after a DataNode
//! has failed. The parent module has the design.

use futures::future::join_all;
use keelfs_client_core::{BlockId, DataNodeInfo, NodeId};
use keelfs_net::data::Op;
use keelfs_proto::ErrorKind::{NoSpace, Unavailable};
use tokio::time::timeout;

use super::open_block::PROBE_TIMEOUT;
use crate::exception::{Class, Result, throw};
use crate::fs::file_system::FileSystem;
use crate::fs::locate::located_block;
use crate::schema::{
    ExtendedBlock, GetAdditionalDatanodeRequest, HdfsDatanodeId, HdfsDatanodeInfo, LocatedBlock,
};

/// The longest list of failed nodes that a writer may send. Examining it takes quadratic time.
const FAILURES_MAX: usize = 1000;
/// A search gives up after this many candidates have not answered. At [`PROBE_TIMEOUT`] each, it
/// stays within the 20 seconds that Java's client allows for a call.
const SILENT_NODES_MAX: usize = 6;

/// A search for `count` nodes to join the `kept` nodes of an open block's pipeline.
struct ReplacementSearch {
    block: BlockId,
    count: u32,
    kept: Vec<NodeId>,
    /// The candidates so far that did not answer.
    silent: Vec<NodeId>,
}

impl FileSystem {
    /// `getAdditionalDatanode`: the nodes that the writer keeps, followed by the replacements that
    /// could be found. If together they are too few for a write, the writer is told to try again.
    pub(crate) async fn additional_datanodes(
        &self,
        op: GetAdditionalDatanodeRequest,
    ) -> Result<LocatedBlock> {
        let block = op.block.unwrap_or_default();
        let (session, open) = self.open_block(&op.client_name, &block).await?;
        self.check_for_refusal(&open).await?;
        if op.excluded.len() > FAILURES_MAX {
            throw!(Io, "a writer is given no more nodes after {FAILURES_MAX} have failed it");
        }
        let node_ids =
            |nodes: &[HdfsDatanodeInfo]| self.node_ids(nodes.iter().map(|node| &node.name));
        let (kept, failed) = (node_ids(&op.kept)?, node_ids(&op.excluded)?);
        // A writer excludes a failed node for good, so a rolling restart would leave it with none.
        // If no other node is available, it is offered a node that has failed before, but not a
        // suspect: the node that failed last, or any that has failed twice.
        let is_suspect = |id: &NodeId| {
            failed.last() == Some(id) || failed.iter().filter(|other| *other == id).count() > 1
        };
        let suspects = Vec::from_iter(failed.iter().copied().filter(is_suspect));
        let mut search = ReplacementSearch {
            block: BlockId(block.id),
            count: op.count,
            kept,
            silent: Vec::new(),
        };
        let mut more = self.find_nodes(&mut search, &failed).await?;
        if more.is_empty() {
            more = self.find_nodes(&mut search, &suspects).await?;
        }
        if more.is_empty() {
            // The leader refuses a pipeline that is too short. If the kept nodes are too few, even
            // a suspect is better than failing the write.
            let kept = search.kept.clone();
            if let Err(refusal) = self.namenode.reroute(session, search.block, kept).await {
                more = self.find_nodes(&mut search, &[]).await?;
                if more.is_empty() {
                    return Err(refusal);
                }
            }
        }
        let nodes =
            op.kept.into_iter().chain(more.iter().map(|node| self.context.signer.describe(node)));
        Ok(located_block(block, 0, nodes.collect(), self.for_writer(&open, 0).token))
    }

    /// Nodes that could join the pipeline, and that answer a probe. The leader takes seconds to
    /// notice a dead node, and Java's client fails its write once it has been given three dead
    /// nodes in a row.
    async fn find_nodes(
        &self,
        search: &mut ReplacementSearch,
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

    /// Whether the node answers at all. An error which says that it has no such replica counts.
    async fn is_up(&self, node: &DataNodeInfo, block: BlockId) -> bool {
        let reply =
            timeout(PROBE_TIMEOUT, self.ask_datanode(&node.address, Op::Visible, block, 0)).await;
        reply.is_ok_and(|reply| !reply.is_err_and(|error| error.kind() == Unavailable))
    }

    /// Gives the writer the higher generation stamp that it expects, and a new token. Nothing is
    /// stored.
    pub(crate) async fn update_block_for_pipeline(
        &self,
        client_name: &str,
        block: ExtendedBlock,
    ) -> Result<LocatedBlock> {
        let (_, open) = self.open_block(client_name, &block).await?;
        self.check_for_refusal(&open).await?;
        let block =
            ExtendedBlock { generation_stamp: block.generation_stamp.saturating_add(1), ..block };
        Ok(located_block(block, 0, Vec::new(), self.for_writer(&open, 0).token))
    }

    /// Records the nodes on which the writer has resumed its block.
    pub(crate) async fn update_pipeline(
        &self,
        client_name: &str,
        block: &ExtendedBlock,
        nodes: &[HdfsDatanodeId],
    ) -> Result<()> {
        let (session, _) = self.open_block(client_name, block).await?;
        self.namenode
            .reroute(session, BlockId(block.id), self.node_ids(nodes.iter())?)
            .await
            // `Unavailable` means too few nodes. The writer has settled on these, so a retry could
            // not succeed.
            .map_err(|error| error.reclassify(Unavailable, Class::Io))
    }
}
