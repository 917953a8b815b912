//! A leased file being written at its end, block after block, and pipeline recovery.
//!
//! # The problem
//!
//! A writer sends packets down a pipeline of DataNodes A, B and C, and B dies. Some packets are
//! acknowledged by all three, some have reached only A, and readers may already have seen the
//! flushed ones. The write must go on without losing or changing any of those bytes.
//!
//! # Pipeline recovery
//!
//! The broken block is not mended. It is sealed at the length that the whole pipeline has
//! acknowledged, and the rest goes to a new block. Say that 10 MiB were sent and 8 acknowledged:
//!
//! 1. The 2 MiB that were not acknowledged go back to the front of the queue.
//! 2. An acknowledgement does not mean that the bytes are on disk, so each node is asked to finish
//!    and sync its replica. A and C answer that they have at least 8 MiB. B gets a short grace, in
//!    case it was blamed wrongly. If all 8 MiB were committed already, this step is left out.
//! 3. One commit adds the bytes to the file, and seals the block at 8 MiB with the holders A and C.
//!    The cluster makes the third replica as it would for any sealed block. If too few nodes are
//!    left with the block, the leader answers the commit only once it has been copied.
//! 4. B is excluded, and after a pause a new block takes the queued bytes.
//!
//! If fewer than `replication_min` nodes have the bytes in step 2, the write fails, unless the file
//! asks for fewer copies still. It also fails when new pipelines keep failing for the client's
//! timeout without a byte getting through.
//!
//! # Invariants
//!
//! - Nothing is committed before it is synced on the nodes that the commit or the seal relies on.
//! - A byte stays in the queue or in the pipeline's memory until every node has acknowledged it.
//! - A sealed length covers all that was flushed, since a flush waits for its acknowledgement.
//! - A stream that is dropped unclosed abandons its lease, and lease recovery keeps what was
//!   flushed.
//!
//! # Why not replace the node, as HDFS does?
//!
//! HDFS needs every block but the last to be full. So it copies the partial replica to a new node
//! while the writer waits, and stamps the replicas to tell the stale from the current. A file here
//! is a list of extents of any length, so a short block costs one extent, and a byte of a block
//! never has two values.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_proto::{BlockId, ErrorKind, InodeId, Result};

use super::block::{self, FailureStreak, OpenBlock, PipelineFailure};
use super::pack;
use crate::byte_queue::ByteQueue;
use crate::session::Session;
use crate::types::{Commit, Extent, FileCommit, InodeStatus, NewFileName, OpenMode, Seal};

/// The writing end of a file whose lease a session holds.
pub(crate) struct LeasedStream {
    session: Arc<Session>,
    inode: InodeId,
    replication: u32,
    block_size: u64,
    /// The name that the file takes when it is closed, if it has none yet.
    publish: Option<NewFileName>,
    /// The committed length of the file.
    length: u64,
    queue: ByteQueue,
    block: Option<OpenBlock>,
    /// How much of the open block is committed.
    block_committed: u64,
    /// While this is true, all that was written is in the queue and may yet go into a pack.
    may_pack: bool,
    failures: FailureStreak,
    closed: bool,
}

/// How far the queued bytes must get.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FlushTarget {
    /// Only whole packets need be sent.
    Sent,
    /// Every node has acknowledged the bytes, so that new readers see them.
    Visible,
    /// The bytes are synced and committed.
    Durable,
    /// The same, and the lease is released.
    Closed,
}

impl LeasedStream {
    pub(crate) fn new(
        session: Arc<Session>,
        file: &InodeStatus,
        publish: Option<NewFileName>,
    ) -> Self {
        LeasedStream {
            session,
            inode: file.inode,
            replication: file.replication,
            block_size: file.block_size,
            publish,
            length: file.length,
            queue: ByteQueue::default(),
            block: None,
            block_committed: 0,
            may_pack: true,
            failures: FailureStreak::default(),
            closed: false,
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn runtime(&self) -> tokio::runtime::Handle {
        self.session.cluster.runtime.clone()
    }

    /// How long the pipeline may go without a packet.
    pub(super) fn idle_max(&self) -> Duration {
        self.session.cluster.nodes.io_timeout / 2
    }

    /// Queues `data`, and takes everything queued as far as `target`. After an error the stream
    /// must be dropped.
    pub(super) async fn write(&mut self, data: Bytes, target: FlushTarget) -> Result<()> {
        self.queue.push_back(data);
        let pack_size = self.block_size.min(self.session.cluster.defaults.block_size);
        if self.may_pack && self.queue.len() <= pack::piece_bytes_max(pack_size) {
            match target {
                FlushTarget::Sent => return Ok(()),
                FlushTarget::Closed if self.queue.len() > 0 => return self.close_into_pack().await,
                _ => {}
            }
        }
        self.may_pack &= self.queue.len() == 0;
        while !self.step(target).await? {}
        Ok(())
    }

    /// Keeps an idle pipeline open, and ends its block if a new one would get more replicas.
    pub(super) async fn heartbeat(&mut self) -> Result<()> {
        if let Some(OpenBlock { allocation, pipeline, .. }) = &mut self.block
            && let Err(fault) =
                block::watch(&self.session.cluster, allocation, pipeline.heartbeat()).await
        {
            self.recover(fault).await?;
        }
        if self.is_block_outgrown().await {
            self.step(FlushTarget::Sent).await?;
        }
        Ok(())
    }

    async fn is_block_outgrown(&mut self) -> bool {
        let Some(block) = &mut self.block else { return false };
        block.is_outgrown(&self.session.cluster).await
    }

    /// Sends one packet, and returns whether `target` is reached.
    async fn step(&mut self, target: FlushTarget) -> Result<bool> {
        let is_outgrown = self.is_block_outgrown().await;
        let Some(OpenBlock { pipeline, allocation, .. }) = &mut self.block else {
            if self.queue.len() > 0 {
                let (inode, replication) = (Some(self.inode), self.replication);
                let block = OpenBlock::open(&self.session, inode, replication, &mut self.failures);
                self.block = Some(block.await?);
                return Ok(false);
            }
            if target == FlushTarget::Closed {
                self.commit(None, None, true).await?;
            }
            return Ok(true);
        };
        let block_room = self.block_size - pipeline.sent();
        let room = pipeline.packet_room().min(block_room as usize);
        let queued = self.queue.len();
        let cluster = &self.session.cluster;
        let outcome = if room == 0 || is_outgrown || (target == FlushTarget::Closed && queued == 0)
        {
            match block::watch(cluster, allocation, pipeline.finish()).await {
                Ok(()) => {
                    let seal = block::seal(allocation, pipeline.sent(), None);
                    let close = target == FlushTarget::Closed && queued == 0;
                    self.failures.clear();
                    self.seal(seal, close).await?;
                    return Ok(close);
                }
                Err(fault) => Err(fault),
            }
        } else {
            let send = async {
                if queued >= room || target == FlushTarget::Closed {
                    pipeline.write(self.queue.take(room)).await.map(|()| false)
                } else if target == FlushTarget::Visible {
                    pipeline.flush(self.queue.take(room)).await.map(|()| true)
                } else if target == FlushTarget::Durable {
                    pipeline.sync(self.queue.take(room)).await.map(|()| true)
                } else {
                    Ok(true)
                }
            };
            block::watch(cluster, allocation, send).await
        };
        match outcome {
            Ok(true) if target == FlushTarget::Durable => {
                let (block, synced) = (allocation.block, pipeline.acked());
                if let Some(extent) = self.uncommitted(block, synced) {
                    self.commit(Some(extent), None, false).await?;
                    self.block_committed = synced;
                }
                Ok(true)
            }
            Ok(reached) => Ok(reached),
            Err(fault) => self.recover(fault).await.map(|()| false),
        }
    }

    /// Pipeline recovery, as the top of this file describes it.
    async fn recover(&mut self, fault: PipelineFailure) -> Result<()> {
        let OpenBlock { allocation, pipeline, .. } =
            self.block.take().expect("only a block faults");
        let length = pipeline.acked();
        pipeline.into_unacked().rev().for_each(|data| self.queue.push_front(data));
        let cluster = self.session.cluster.clone();
        let seal = if length == self.block_committed {
            block::seal(&allocation, length, Some(fault.culprit))
        } else {
            let needed = cluster.defaults.replication_min.min(self.replication) as usize;
            let holders =
                block::survivors(&cluster, &allocation, (length, needed), fault.culprit).await;
            if holders.len() < needed {
                // The nodes also fence a writer whose session has ended, which is then the cause.
                cluster.namenode.renew_session(self.session.id).await?;
                let error = block::describe(&allocation, &fault);
                return Err(error.context("too few nodes are left with the bytes written so far"));
            }
            Seal { block: allocation.block, length, holders }
        };
        if length > 0 {
            self.failures.clear();
        }
        self.seal(seal, false).await?;
        self.failures.note(&cluster, &allocation, fault).await
    }

    /// Closes a file whose few bytes were never flushed, and so need no block of their own.
    async fn close_into_pack(&mut self) -> Result<()> {
        let data = self.queue.take(usize::MAX);
        let piece = pack::store(&self.session, self.replication, data).await?;
        self.commit(Some(piece.at(self.length)), None, true).await
    }

    fn uncommitted(&self, block: BlockId, end: u64) -> Option<Extent> {
        let (block_offset, length) = (self.block_committed, end - self.block_committed);
        (length > 0).then_some(Extent { offset: self.length, length, block, block_offset })
    }

    async fn seal(&mut self, seal: Seal, close: bool) -> Result<()> {
        let extent = self.uncommitted(seal.block, seal.length);
        (self.block, self.block_committed) = (None, 0);
        self.commit(extent, Some(seal), close).await
    }

    async fn commit(
        &mut self,
        extent: Option<Extent>,
        seal: Option<Seal>,
        close: bool,
    ) -> Result<()> {
        let file = FileCommit {
            extents: Vec::from_iter(extent),
            publish: self.publish.clone().filter(|_| close),
            close,
            ..FileCommit::new(self.inode, OpenMode::Lease)
        };
        let releases = seal.iter().map(|seal| seal.block).collect();
        let commit = Commit { seals: Vec::from_iter(seal), releases, ..file.into() };
        let committed = self.session.commit::<()>(commit).await;
        if let Some(Extent { block, block_offset, .. }) = extent
            && committed.as_ref().is_err_and(|error| error.kind() == ErrorKind::SpaceQuotaExceeded)
        {
            // Lease recovery would add the refused bytes to the file, so the block ends before
            // them. If that fails too, the first failure is the one to report.
            let _ = self.session.commit::<()>(block::discard_beyond(block, block_offset)).await;
        }
        committed?;
        self.length += extent.map_or(0, |extent| extent.length);
        self.closed = close;
        Ok(())
    }
}

impl Drop for LeasedStream {
    fn drop(&mut self) {
        if !self.closed {
            self.session.abandon_later(self.inode);
        }
    }
}
