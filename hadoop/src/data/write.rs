//! Writing a block. The first node turns Hadoop's request into a grant, and from there on it is the
//! native pipeline.

use bytes::Bytes;
use keelfs_datanode::{Checksums, Input};
use keelfs_net::data::{Fault, Pipeline};
use keelfs_proto::checksum::steps;
use keelfs_proto::limits::{BLOCK_BYTES_MAX, REPLICATION_MAX};
use keelfs_proto::wire::Grant;
use keelfs_proto::{BlockId, Error, Result, fail};

use super::Request;
use crate::fs::CRC32C;
use crate::schema::{
    Crc, DataHead, DataReply, NodeFacts, OpenBlock, TransferBlock, WriteBlock, ticket,
};

// Hadoop's numbers for the other kinds of checksum.
const NO_CRC: i32 = 0;
const CRC32: i32 = 1;

// The stages at which a writer sets up a pipeline.
const APPEND: i32 = 0;
const APPEND_RECOVERY: i32 = 1;
const STREAMING_RECOVERY: i32 = 3;
const CLOSE_RECOVERY: i32 = 5;
const CREATE: i32 = 6;

impl Request<'_> {
    pub(super) fn write(self, op: WriteBlock, input: &mut Input<'_>) -> Result<()> {
        let mut grant = self.grant(&op.head, &op.targets)?;
        let checksums = checksums(op.crc.unwrap_or_default())
            .inspect_err(|error| self.handle.note_refusal(BlockId(grant.block), error))?;
        grant.pipeline.insert(0, self.handle.config().advertise.clone());
        grant.resumes_at = Some(op.acknowledged);
        let confirm = |stands: Result<(), (usize, Error)>| match stands {
            Ok(()) => self.reply(&DataReply::default()),
            Err((position, error)) => {
                let culprit = grant.pipeline.get(position).filter(|_| position > 0).cloned();
                self.reply(&DataReply { culprit: culprit.unwrap_or_default(), ..error.into() })
            }
        };
        match op.stage {
            CREATE | APPEND | APPEND_RECOVERY | STREAMING_RECOVERY => {
                self.handle.write(self.sign(&grant), checksums, input, &confirm)
            }
            // Every byte was acknowledged, and no packet follows.
            CLOSE_RECOVERY => {
                let closed = self
                    .shared
                    .runtime
                    .block_on(async { self.open_pipeline(&grant).await?.finish().await });
                Ok(confirm(closed.map_err(|fault| (fault.culprit, fault.error)))?)
            }
            stage => fail!(Unsupported, "a writer cannot set up a pipeline at stage {stage}"),
        }
    }

    /// Copies an open replica to the nodes that are to join its pipeline. Setting that up then shows
    /// whether it was long enough.
    pub(super) fn transfer(self, op: TransferBlock) -> Result<()> {
        let grant = self.grant(&op.head, &op.targets)?;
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
        self.shared.runtime.block_on(copy).map_err(|fault| fault.error)?;
        Ok(self.reply(&DataReply::default())?)
    }

    /// For the request's targets, and a replica of any length.
    fn grant(&self, head: &Option<DataHead>, targets: &[NodeFacts]) -> Result<Grant> {
        let subject = head.as_ref().and_then(|head| head.subject.clone());
        let ticket::Body::Write(OpenBlock { block, generation }) = self.ticket(&subject)? else {
            fail!(Unauthenticated, "the ticket is not for writing a block");
        };
        let mut pipeline = Vec::new();
        for target in targets {
            let (_, address) = self.shared.signer.recognize(&target.name)?;
            if pipeline.contains(&address)
                || address == self.handle.config().advertise
                || pipeline.len() + 1 == REPLICATION_MAX as usize
            {
                fail!(InvalidInput, "a pipeline is 1 to {REPLICATION_MAX} different DataNodes");
            }
            pipeline.push(address);
        }
        Ok(Grant {
            block,
            generation,
            end: BLOCK_BYTES_MAX,
            pipeline,
            resumes_at: Some(0),
            ..Grant::default()
        })
    }

    fn sign(&self, grant: &Grant) -> Bytes {
        self.shared.secret.sign_grant(grant.clone())
    }

    async fn open_pipeline(&self, grant: &Grant) -> Result<Pipeline, Fault> {
        Pipeline::open(
            &self.shared.transport,
            &grant.pipeline[0],
            self.sign(grant),
            grant.pipeline.len(),
            self.handle.config().io_timeout,
        )
        .await
    }
}

fn checksums(Crc { kind, chunk_bytes }: Crc) -> Result<Checksums> {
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
