//! `WRITE_BLOCK` and `TRANSFER_BLOCK`, at the first DataNode of a pipeline.
//!
//! That node turns the writer's block token and list of targets into a grant. From there on the
//! write is a native pipeline, and the other nodes never see Hadoop's request. The design of
//! Hadoop's writers is in `fs::writer`.

use bytes::Bytes;
use keelfs_datanode::{Checksums, Input};
use keelfs_net::data::{Fault, Pipeline};
use keelfs_proto::checksum::steps;
use keelfs_proto::limits::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use keelfs_proto::wire::Grant;
use keelfs_proto::{BlockId, Error, Result, fail};

use super::operation::DataOperation;
use crate::block_token::Access;
use crate::schema::{
    BlockOpResponse, CRC32, CRC32C, ClientOperationHeader, DataChecksum, HdfsDatanodeInfo, NO_CRC,
    OpTransferBlock, OpWriteBlock,
};

// HDFS's `BlockConstructionStage`: why the writer is setting up a pipeline.
const APPEND: i32 = 0;
const APPEND_RECOVERY: i32 = 1;
const STREAMING_RECOVERY: i32 = 3;
const CLOSE_RECOVERY: i32 = 5;
const CREATE: i32 = 6;

impl DataOperation<'_> {
    /// Sets up a pipeline and receives the block. A failed setup names the node at fault, which the
    /// writer then leaves out.
    pub(super) fn write(self, op: OpWriteBlock, input: &mut Input<'_>) -> Result<()> {
        let mut grant = self.grant(&op.header, &op.targets)?;
        let checksums = checksums(op.crc.unwrap_or_default())
            .inspect_err(|error| self.handle.note_refusal(BlockId(grant.block), error))?;
        grant.pipeline.insert(0, self.handle.config().advertise.clone());
        grant.resumes_at = Some(op.acknowledged);
        let confirm = |outcome: Result<(), (usize, Error)>| match outcome {
            Ok(()) => self.reply(&BlockOpResponse::default()),
            Err((position, error)) => {
                let culprit = grant.pipeline.get(position).filter(|_| position > 0).cloned();
                self.reply(&BlockOpResponse {
                    culprit: culprit.unwrap_or_default(),
                    ..error.into()
                })
            }
        };
        match op.stage {
            CREATE | APPEND | APPEND_RECOVERY | STREAMING_RECOVERY => {
                self.handle.write(self.sign(&grant), checksums, input, &confirm)
            }
            // The pipeline failed while the block was being closed. Every byte had been
            // acknowledged and no packet follows, so this node closes the replicas itself.
            CLOSE_RECOVERY => {
                let closed = self
                    .context
                    .runtime
                    .block_on(async { self.open_pipeline(&grant).await?.finish().await });
                Ok(confirm(closed.map_err(|fault| (fault.culprit, fault.error)))?)
            }
            stage => fail!(Unsupported, "a writer cannot set up a pipeline at stage {stage}"),
        }
    }

    /// Copies this node's replica of an open block to the nodes that are to join its pipeline. The
    /// length is not checked here: setting up the new pipeline refuses a replica that is too short.
    pub(super) fn transfer(self, op: OpTransferBlock) -> Result<()> {
        let grant = self.grant(&op.header, &op.targets)?;
        if grant.pipeline.is_empty() {
            fail!(InvalidInput, "the transfer has no target");
        }
        self.handle.finish(BlockId(grant.block))?;
        let replica = self.handle.open(BlockId(grant.block))?;
        let copy = async {
            let mut pipeline = self.open_pipeline(&grant).await?;
            for step in steps(0..replica.length(), Pipeline::PACKET_BYTES as u64) {
                pipeline.write(replica.read(step)?.into()).await?;
            }
            pipeline.finish().await
        };
        self.context.runtime.block_on(copy).map_err(|fault| fault.error)?;
        Ok(self.reply(&BlockOpResponse::default())?)
    }

    /// Verifies a write token, and makes an unsigned grant whose pipeline is `targets`. The grant
    /// accepts an existing replica of any length.
    fn grant(
        &self,
        header: &Option<ClientOperationHeader>,
        targets: &[HdfsDatanodeInfo],
    ) -> Result<Grant> {
        let base_header = header.as_ref().and_then(|header| header.base_header.clone());
        let Access::Write { block, generation } = self.verify_token(&base_header)? else {
            fail!(Unauthenticated, "the block token is not for writing a block");
        };
        let mut pipeline = Vec::new();
        for target in targets {
            let (_, address) = self.context.signer.recognize(&target.name)?;
            if pipeline.contains(&address)
                || address == self.handle.config().advertise
                || pipeline.len() + 1 == REPLICATION_MAX as usize
            {
                fail!(InvalidInput, "a pipeline is 1 to {REPLICATION_MAX} different DataNodes");
            }
            pipeline.push(address);
        }
        Ok(Grant {
            block: block.0,
            generation: generation.0,
            end: BLOCK_BYTES_MAX,
            pipeline,
            resumes_at: Some(0),
            ..Grant::default()
        })
    }

    fn sign(&self, grant: &Grant) -> Bytes {
        self.context.secret.sign_grant(grant.clone())
    }

    async fn open_pipeline(&self, grant: &Grant) -> Result<Pipeline, Fault> {
        Pipeline::open(
            &self.context.transport,
            &grant.pipeline[0],
            self.sign(grant),
            grant.pipeline.len(),
            self.handle.config().io_timeout,
        )
        .await
    }
}

fn checksums(DataChecksum { kind, chunk_bytes }: DataChecksum) -> Result<Checksums> {
    match (kind, chunk_bytes as usize) {
        (NO_CRC, _) => Ok(Checksums::None),
        (CRC32, chunk_bytes @ 1..) => Ok(Checksums::Crc32(chunk_bytes)),
        (CRC32C, chunk_bytes @ 1..) => Ok(Checksums::Crc32c(chunk_bytes)),
        _ => fail!(
            Unsupported,
            "a checksum is NULL, CRC32 or CRC32C over at least one byte, not type {kind} over \
             {chunk_bytes}"
        ),
    }
}
