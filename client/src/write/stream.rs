//! A leased file being written at its end, block after block.
//!
//! When a pipeline fails, the block is sealed at what all its nodes acknowledged, and the rest goes
//! to a new block. Nothing is committed before it is synced. If too few nodes are left with the
//! sealed block, the leader answers its commit only once it has been copied.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelfs_proto::wire::{self, Abandon, Commit, Extent, Naming, OpenMode, Seal, change, query};
use keelfs_proto::{ErrorKind, Result};

use super::block::{self, Breakdown, OpenBlock, Setbacks};
use super::pack;
use super::queue::ByteQueue;
use crate::session::Session;

pub(super) struct Stream {
    session: Arc<Session>,
    inode: u64,
    replication: u32,
    block_size: u64,
    /// The name that the file takes when it is closed, if it has none yet.
    publish: Option<Naming>,
    /// The committed length of the file.
    length: u64,
    queue: ByteQueue,
    block: Option<OpenBlock>,
    /// How much of the open block is committed.
    block_committed: u64,
    /// While this is true, all that was written is in the queue and may yet go into a pack.
    may_pack: bool,
    setbacks: Setbacks,
    closed: bool,
}

/// How far the queued bytes must get.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// Only whole packets need be sent.
    Sent,
    Visible,
    Durable,
    Closed,
}

impl Stream {
    pub(super) fn new(session: Arc<Session>, file: &wire::Status, publish: Option<Naming>) -> Self {
        Stream {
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
            setbacks: Setbacks::default(),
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

    /// Queues `data`, and takes everything queued as far as `goal`. After an error the stream
    /// must be dropped.
    pub(super) async fn write(&mut self, data: Bytes, goal: Goal) -> Result<()> {
        self.queue.push_back(data);
        let pack_size = self.block_size.min(self.session.cluster.defaults.block_size);
        if self.may_pack && self.queue.len() <= pack::piece_bytes_max(pack_size) {
            match goal {
                Goal::Sent => return Ok(()),
                Goal::Closed if self.queue.len() > 0 => return self.close_into_pack().await,
                _ => {}
            }
        }
        self.may_pack &= self.queue.len() == 0;
        while !self.step(goal).await? {}
        Ok(())
    }

    pub(super) async fn heartbeat(&mut self) -> Result<()> {
        if let Some(OpenBlock { allocation, pipeline, .. }) = &mut self.block
            && let Err(fault) =
                block::watch(&self.session.cluster, allocation, pipeline.heartbeat()).await
        {
            self.recover(fault).await?;
        }
        if self.is_block_outgrown().await {
            self.step(Goal::Sent).await?;
        }
        Ok(())
    }

    async fn is_block_outgrown(&mut self) -> bool {
        let Some(block) = &mut self.block else { return false };
        block.is_outgrown(&self.session.cluster).await
    }

    /// Sends one packet, and returns whether `goal` is reached.
    async fn step(&mut self, goal: Goal) -> Result<bool> {
        let is_outgrown = self.is_block_outgrown().await;
        let Some(OpenBlock { pipeline, allocation, .. }) = &mut self.block else {
            if self.queue.len() > 0 {
                let (inode, replication) = (self.inode, self.replication);
                let block = OpenBlock::open(&self.session, inode, replication, &mut self.setbacks);
                self.block = Some(block.await?);
                return Ok(false);
            }
            if goal == Goal::Closed {
                self.commit(None, None, true).await?;
            }
            return Ok(true);
        };
        let block_room = self.block_size - pipeline.sent();
        let room = pipeline.packet_room().min(block_room as usize);
        let queued = self.queue.len();
        let cluster = &self.session.cluster;
        let outcome = if room == 0 || is_outgrown || (goal == Goal::Closed && queued == 0) {
            match block::watch(cluster, allocation, pipeline.finish()).await {
                Ok(()) => {
                    let seal = block::seal(allocation, pipeline.sent(), None);
                    let close = goal == Goal::Closed && queued == 0;
                    self.setbacks.clear();
                    self.seal(seal, close).await?;
                    return Ok(close);
                }
                Err(fault) => Err(fault),
            }
        } else {
            let send = async {
                if queued >= room || goal == Goal::Closed {
                    pipeline.write(self.queue.take(room)).await.map(|()| false)
                } else if goal == Goal::Visible {
                    pipeline.flush(self.queue.take(room)).await.map(|()| true)
                } else if goal == Goal::Durable {
                    pipeline.sync(self.queue.take(room)).await.map(|()| true)
                } else {
                    Ok(true)
                }
            };
            block::watch(cluster, allocation, send).await
        };
        match outcome {
            Ok(true) if goal == Goal::Durable => {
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

    async fn recover(&mut self, fault: Breakdown) -> Result<()> {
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
                // The nodes also shut out a writer whose session has ended, which is then the cause.
                cluster.rpc.query::<()>(query::Body::RenewSession(self.session.id)).await?;
                let error = block::describe(&allocation, &fault);
                return Err(error.context("too few nodes are left with the bytes written so far"));
            }
            Seal { block: allocation.block, length, holders }
        };
        if length > 0 {
            self.setbacks.clear();
        }
        self.seal(seal, false).await?;
        self.setbacks.note(&cluster, &allocation, fault).await
    }

    async fn close_into_pack(&mut self) -> Result<()> {
        let data = self.queue.take(usize::MAX);
        let piece = pack::store(&self.session, self.replication, data).await?;
        self.commit(Some(piece.at(self.length)), None, true).await
    }

    fn uncommitted(&self, block: u64, end: u64) -> Option<Extent> {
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
        let commit = Commit {
            session: self.session.id,
            inode: self.inode,
            extents: Vec::from_iter(extent),
            releases: seal.iter().map(|seal| seal.block).collect(),
            seals: Vec::from_iter(seal),
            open_mode: OpenMode::Lease.into(),
            close,
            publish: self.publish.clone().filter(|_| close),
            ..Commit::default()
        };
        let committed = self.session.change::<()>(change::Body::Commit(commit)).await;
        if let Some(block) = extent.map(|extent| (extent.block, extent.block_offset))
            && committed.as_ref().is_err_and(|error| error.kind() == ErrorKind::SpaceQuotaExceeded)
        {
            self.drop_tail(block).await;
        }
        committed?;
        self.length += extent.map_or(0, |extent| extent.length);
        self.closed = close;
        Ok(())
    }

    /// Ends the open block at its committed length. Recovery would add the refused bytes to the file.
    async fn drop_tail(&mut self, (block, length): (u64, u64)) {
        let (seals, releases) = (vec![Seal { block, length, holders: Vec::new() }], vec![block]);
        let commit = Commit { session: self.session.id, seals, releases, ..Commit::default() };
        // The first failure is the one to report.
        let _ = self.session.change::<()>(change::Body::Commit(commit)).await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.closed {
            let abandon = Abandon { session: self.session.id, inode: self.inode };
            self.session.release_later(change::Body::Abandon(abandon));
        }
    }
}
