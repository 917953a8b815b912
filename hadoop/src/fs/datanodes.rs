//! Choosing DataNodes, and asking them about their replicas.

use std::time::Duration;

use keelfs_client_core::{BlockId, DataNodeInfo, NodeId};
use keelfs_net::data::{Connection, Op};
use keelfs_proto::limits::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use keelfs_proto::wire::{BlockRange, Grant, OpReply};

use super::file_system::FileSystem;
use crate::exception::Result;
use crate::schema::{HdfsDatanodeId, LocatedBlock};

/// How long a DataNode may take to answer a question.
const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// Verifying a replica takes longer, since the DataNode reads all of it.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(30);

impl FileSystem {
    /// Up to `count` live nodes, the best first.
    pub(crate) async fn suggest(
        &self,
        count: u32,
        excluded: Vec<NodeId>,
        for_writing: bool,
    ) -> Result<Vec<DataNodeInfo>> {
        self.namenode.suggest_nodes(count.min(REPLICATION_MAX), excluded, for_writing).await
    }

    /// Has the DataNodes verify the replicas that a reader complains of. The reader's word alone
    /// condemns no replica. A virtual block without a backing block names none, and is skipped.
    pub(crate) async fn report_bad_blocks(&self, blocks: &[LocatedBlock]) -> Result<()> {
        for LocatedBlock { block, nodes, .. } in blocks {
            let Some(block) = block.backing_block() else { continue };
            for node in nodes {
                let (_, address) = self.context.signer.recognize(&node.name)?;
                if let Ok(reply) = self.ask_datanode(&address, Op::Visible, block, 0).await {
                    // The DataNode reports any damage itself, so the answer is not needed.
                    drop(self.ask_datanode(&address, Op::Verify, block, reply.length()).await);
                }
            }
        }
        Ok(())
    }

    /// The ids of nodes that a client names. Fails if any is not a DataNode of this cluster.
    pub(super) fn node_ids<'a>(
        &self,
        nodes: impl Iterator<Item = &'a HdfsDatanodeId>,
    ) -> Result<Vec<NodeId>> {
        nodes.map(|node| Ok(self.context.signer.recognize(node)?.0)).collect()
    }

    /// Makes one native call about the first `length` bytes of a replica, under a grant that this
    /// node signs for itself. The caller must have decided that the user may know the answer.
    pub(super) async fn ask_datanode(
        &self,
        address: &str,
        op: Op,
        block: BlockId,
        length: u64,
    ) -> keelfs_proto::Result<OpReply> {
        let grant = self.context.secret.sign_grant(Grant {
            block: block.0,
            end: BLOCK_BYTES_MAX,
            pipeline: Vec::from_iter((op == Op::Refusal).then(|| address.into())),
            ..Grant::default()
        });
        let timeout = if op == Op::Verify { VERIFY_TIMEOUT } else { ASK_TIMEOUT };
        Connection::open(&self.context.transport, address, timeout)
            .await?
            .call(op, &BlockRange { grant, offset: 0, length })
            .await
    }
}
