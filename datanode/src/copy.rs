//! Fetching a sealed block from other nodes, on a NameNode's order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use keelfs_net::data::{Connection, Op};
use keelfs_net::transport::Transport;
use keelfs_proto::checksum::{append_sums, chunk_end};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::{self, BlockRange};
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

use crate::Node;
use crate::replica::Payload;
use crate::volume::Volume;

/// How long one piece may wait for sources that are at their rate.
const TURN_WAIT_MAX: Duration = Duration::from_secs(300);

/// Blocks until the replica is durable. Every byte is checked against its writer's checksum, so
/// damage is never copied; a source that fails is left for the next.
pub(crate) fn run(
    node: &Node,
    order: &wire::Copy,
    volume: &Arc<Volume>,
    runtime: &Handle,
) -> Result<()> {
    let mut sources = Sources {
        order,
        transport: &node.config.transport,
        current: 0,
        connection: None,
        timeout: node.config.io_timeout,
    };
    node.store.receive_copy(order, volume, |writer| {
        let (mut data, mut sums) = (BytesMut::new(), Vec::new());
        for offset in (0..order.length).step_by(PACKET_BYTES_MAX) {
            let length = (order.length - offset).min(PACKET_BYTES_MAX as u64);
            node.fetching.admit(length);
            data.clear();
            runtime.block_on(sources.piece_together(offset..offset + length, &mut data))?;
            let mut payload = Payload::new(&node.buffers, length as usize);
            // The source may hold more than was sealed, and then its last checksum covers more.
            payload.copy_from_slice(&data[..length as usize]);
            sums.clear();
            append_sums(&data[..length as usize], &mut sums);
            writer.append(offset, payload, &sums, &node.buffers)?;
            node.received.fetch_add(length, Ordering::Relaxed);
        }
        writer.show();
        writer.flush().map(drop)
    })
}

struct Sources<'a> {
    order: &'a wire::Copy,
    transport: &'a Transport,
    current: usize,
    connection: Option<Connection>,
    timeout: Duration,
}

impl Sources<'_> {
    /// Appends a range to `data`. Replicas that are damaged in different chunks still add up to it.
    async fn piece_together(&mut self, whole: Range<u64>, data: &mut BytesMut) -> Result<()> {
        let (mut pending, deadline) = (vec![whole], Instant::now() + TURN_WAIT_MAX);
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
                Err(error) if error.kind() == ErrorKind::Busy && Instant::now() < deadline => {
                    tokio::time::sleep(self.timeout / 2).await;
                    pending.push(start..end);
                }
                fetched => fetched?,
            }
        }
        Ok(())
    }

    /// The error is `Busy` if any source's was, or else `Corrupt` if any was that.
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
                // The source reports the damage itself, if it finds any.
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
