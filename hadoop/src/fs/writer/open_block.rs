//! A writer's open block: describing it to the writer, and asking its DataNodes about it.

use std::time::Duration;

use futures::future::join_all;
use keelfs_client_core::Allocation;
use keelfs_net::data::Op;
use keelfs_proto::Generation;
use keelfs_proto::wire::OpReply;
use tokio::time::timeout;

use crate::block_token::Access;
use crate::exception::{Result, throw};
use crate::fs::file_system::FileSystem;
use crate::fs::locate::located_block;
use crate::schema::{BLOCK_POOL_ID, ExtendedBlock, LocatedBlock};

/// The generation stamp of every new block. Writers expect one, but nothing here depends on it.
const FIRST_GENERATION_STAMP: u64 = 1001;

/// How long to wait for a DataNode that may well be dead.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

impl FileSystem {
    /// The block as a writer is given it: empty, at `offset` in the file, and with a write token.
    pub(super) fn for_writer(
        &self,
        Allocation { block, generation, pipeline, .. }: &Allocation,
        offset: u64,
    ) -> LocatedBlock {
        let signer = &self.context.signer;
        let token = signer.token(
            &self.user,
            Access::Write { block: *block, generation: Generation(*generation) },
        );
        let nodes = pipeline.iter().map(|node| signer.describe(node)).collect();
        located_block(
            ExtendedBlock {
                pool_id: BLOCK_POOL_ID.into(),
                id: block.0,
                generation_stamp: FIRST_GENERATION_STAMP,
                length: 0,
            },
            offset,
            nodes,
            token,
        )
    }

    /// Asks each node of the pipeline for its replica's lengths. Nodes that fail are left out.
    pub(super) async fn ask_pipeline(
        &self,
        open: &Allocation,
    ) -> impl Iterator<Item = OpReply> + use<> {
        let asks = open
            .pipeline
            .iter()
            .map(|node| self.ask_datanode(&node.address, Op::Visible, open.block, 0));
        join_all(asks).await.into_iter().flatten()
    }

    /// Throws the reason if the pipeline's first node refused the write for something that every
    /// node would refuse, such as an unknown type of checksum. Clients drop a DataNode's message
    /// and blame the node, so they would otherwise try all the others and never show the cause.
    pub(super) async fn check_for_refusal(&self, open: &Allocation) -> Result<()> {
        let Some(first) = open.pipeline.first() else { return Ok(()) };
        let reply =
            timeout(PROBE_TIMEOUT, self.ask_datanode(&first.address, Op::Refusal, open.block, 0));
        match reply.await.ok().and_then(|reply| reply.ok()?.refusal) {
            Some(reason) => throw!(Io, "DataNode {} refused the write: {reason}", first.name),
            None => Ok(()),
        }
    }
}
