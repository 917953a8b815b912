//! Fetching a sealed block from other DataNodes on the leader's order, for re-replication,
//! decommissioning and balancing.
//!
//! The target pulls the block, where in HDFS the source pushes it. The target can therefore change
//! sources in the middle of a block, and can build a good replica from two that are corrupt in
//! different chunks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use keelfs_net::data::{Connection, Op};
use keelfs_net::retry::{Backoff, Retry};
use keelfs_net::transport::Transport;
use keelfs_os::thread::block_on;
use keelfs_proto::checksum::{append_sums, chunk_end};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::{self, BlockRange};
use keelfs_proto::{BlockId, Error, ErrorKind, Generation, Result};

use crate::node::DataNode;
use crate::replica_writer::Payload;
use crate::volume::Volume;

/// How long one packet's worth of the block may wait for sources that are at their `repair_rate`.
const BUSY_WAIT_MAX: Duration = Duration::from_secs(300);

/// The leader's order to make a replica of a sealed block on this node.
pub(crate) struct CopyOrder {
    pub(crate) block: BlockId,
    generation: Generation,
    /// The length at which the block was sealed.
    pub(crate) length: u64,
    /// The addresses of the DataNodes to read from, in the order in which to try them.
    sources: Vec<String>,
    grant: Bytes,
}

impl From<wire::Copy> for CopyOrder {
    fn from(wire::Copy { block, generation, length, sources, grant }: wire::Copy) -> CopyOrder {
        let (block, generation) = (BlockId(block), Generation(generation));
        CopyOrder { block, generation, length, sources, grant }
    }
}

/// Makes the copy, and blocks until the new replica is durable. Every byte is checked against the
/// checksum that its writer computed, so corruption is never copied.
pub(crate) fn run(node: &DataNode, order: &CopyOrder, volume: &Arc<Volume>) -> Result<()> {
    let mut sources = CopySources {
        order,
        transport: &node.config.transport,
        current: 0,
        connection: None,
        timeout: node.config.io_timeout,
    };
    node.store.receive_copy(order.block, order.generation, volume, |writer| {
        let (mut data, mut sums) = (BytesMut::new(), Vec::new());
        for offset in (0..order.length).step_by(PACKET_BYTES_MAX) {
            let length = (order.length - offset).min(PACKET_BYTES_MAX as u64);
            node.fetch_limiter.acquire_blocking(length);
            data.clear();
            block_on(
                &tokio::runtime::Handle::current(),
                sources.fetch_from_any(offset..offset + length, &mut data),
            )?;
            let mut payload = Payload::new(&node.buffers, length as usize);
            // The source's replica may be longer than the sealed length. Its last checksum then
            // covers bytes that this copy leaves out, so the checksums are computed again.
            payload.copy_from_slice(&data[..length as usize]);
            sums.clear();
            append_sums(&data[..length as usize], &mut sums);
            writer.append(offset, payload, &sums, &node.buffers)?;
            node.traffic.count_received(length);
        }
        writer.mark_visible();
        writer.flush().map(drop)
    })
}

/// The DataNodes that one copy reads from.
struct CopySources<'a> {
    order: &'a CopyOrder,
    transport: &'a Transport,
    /// The index in the order's sources of the node that is tried first, and that `connection`
    /// leads to.
    current: usize,
    connection: Option<Connection>,
    timeout: Duration,
}

impl CopySources<'_> {
    /// Appends the range `whole` to `data`. If no source has a range uncorrupted, the range is
    /// halved and each half is tried again, down to a single chunk.
    async fn fetch_from_any(&mut self, whole: Range<u64>, data: &mut BytesMut) -> Result<()> {
        let mut pending = vec![whole];
        // A pause that starts within the time allowed is still followed by an attempt.
        let pause = self.timeout / 2;
        let mut retry = Retry::new(Backoff::constant(pause), BUSY_WAIT_MAX + pause);
        while let Some(Range { start, end }) = pending.pop() {
            let range =
                BlockRange { grant: self.order.grant.clone(), offset: start, length: end - start };
            let middle = chunk_end(start + range.length / 2);
            match self.fetch(&range, data).await {
                Err(error)
                    if error.kind() == ErrorKind::Corrupt && start < middle && middle < end =>
                {
                    pending.extend([middle..end, start..middle]);
                }
                Err(error) if error.kind() == ErrorKind::Busy => {
                    if !retry.pause().await {
                        return Err(error);
                    }
                    pending.push(start..end);
                }
                fetched => fetched?,
            }
        }
        Ok(())
    }

    /// Appends `range` from the first source that can send all of it. The error is `Busy` if any
    /// source was busy, or else `Corrupt` if any sent bad bytes.
    async fn fetch(&mut self, range: &BlockRange, data: &mut BytesMut) -> Result<()> {
        let mut failure = Error::new(ErrorKind::NotFound, "the order names no source");
        let kept = data.len();
        for _ in &self.order.sources {
            let address = &self.order.sources[self.current];
            let attempt = async {
                let mut connection = match self.connection.take() {
                    Some(connection) => connection,
                    None => Connection::open(self.transport, address, self.timeout).await?,
                };
                data.truncate(kept);
                connection.request_ranges(vec![range.clone()]).await?;
                connection.receive_chunks(range.offset, range.length, data).await?;
                Result::<_>::Ok(connection)
            };
            let error = match attempt.await {
                Ok(connection) => {
                    self.connection = Some(connection);
                    return Ok(());
                }
                Err(error) => error.context(address),
            };
            if error.kind() == ErrorKind::Corrupt
                && let Ok(mut connection) =
                    Connection::open(self.transport, address, self.timeout).await
            {
                // The bytes may have been corrupted on the wire. So the source is asked to check
                // its replica, and reports it to the NameNodes only if it finds the corruption too.
                let _ = connection.call(Op::Verify, range).await;
            }
            if !matches!(failure.kind(), ErrorKind::Corrupt | ErrorKind::Busy)
                || error.kind() == ErrorKind::Busy
            {
                failure = error;
            }
            self.current = (self.current + 1) % self.order.sources.len();
        }
        data.truncate(kept);
        Err(failure)
    }
}
