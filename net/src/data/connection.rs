//! A reusable connection to one DataNode, for every operation but writing.
//!
//! No byte leaves this module unless it matched its checksum.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncReadExt, BufReader};

use super::packet::{LENGTHS_BYTES, PacketLengths};
use super::short_circuit::{FileReceiver, ShortCircuitReplica};
use super::timeouts::within;
use super::{Op, buffer_pool, frame};
use crate::transport::{Stream, Transport};
use keelfs_proto::checksum::{chunk_start, first_mismatch, sums_len};
use keelfs_proto::wire::{BlockRange, OpReply, ReadRequest};
use keelfs_proto::{Result, fail};

/// During a long range, the kernel wakes the reader only once this many bytes have arrived. Waking
/// the reader for every TCP segment would cost the sender more than the sending does.
const WAKE_BYTES: u32 = 256 * 1024;
/// An upper bound on the bytes that this module and TLS together buffer ahead of what the caller
/// has asked for.
const READ_AHEAD_BYTES: u64 = 64 * 1024;

/// A connection to a DataNode's data port. After an error or a cancelled call, it must be dropped.
#[derive(Debug)]
pub struct Connection {
    stream: BufReader<Stream>,
    timeout: Duration,
    scratch: Vec<u8>,
    has_high_wake_mark: bool,
}

impl Connection {
    /// Connects. `timeout` then bounds each step: a reply, or one packet.
    pub async fn open(
        transport: &Transport,
        address: &str,
        timeout: Duration,
    ) -> Result<Connection> {
        // Large enough for a 4 KiB read to arrive in one system call. Larger reads bypass it.
        let stream =
            BufReader::with_capacity(8192, within(timeout, transport.dial(address)).await?);
        Ok(Connection { stream, timeout, scratch: Vec::new(), has_high_wake_mark: false })
    }

    /// Makes a call that has one reply and no packets.
    pub async fn call(&mut self, op: Op, request: &impl Message) -> Result<OpReply> {
        self.request(op, request).await?;
        self.reply().await
    }

    /// Whether the node is on this machine.
    pub fn is_local(&self) -> bool {
        let ends = self.stream.get_ref().tcp().addresses();
        ends.is_ok_and(|(own, peer)| own.ip() == peer.ip() || peer.ip().is_loopback())
    }

    /// Asks a node on this machine for a short-circuit read of the replica that `grant` covers.
    /// `None` means that the node declined or the files did not arrive, and the connection is still
    /// good.
    pub async fn short_circuit(&mut self, grant: Bytes) -> Result<Option<ShortCircuitReplica>> {
        let Ok(receiver) = FileReceiver::open(grant) else { return Ok(None) };
        let reply = self.call(Op::ShortCircuit, &receiver.request).await?;
        Ok(reply.short_circuit.and_then(|layout| receiver.collect(layout).ok()))
    }

    /// Asks for ranges. Each must then be taken, in order, by [`Connection::receive_range`].
    pub async fn request_ranges(&mut self, ranges: Vec<BlockRange>) -> Result<()> {
        self.request(Op::Read, &ReadRequest { ranges }).await
    }

    /// Receives the next requested range, which is `length` bytes at `offset`.
    pub async fn receive_range(&mut self, offset: u64, length: u64) -> Result<Bytes> {
        self.receive_range_counting(offset, length, &AtomicU64::new(0)).await
    }

    /// Like [`Connection::receive_range`], and adds the bytes to `received` as they arrive.
    pub async fn receive_range_counting(
        &mut self,
        offset: u64,
        length: u64,
        received: &AtomicU64,
    ) -> Result<Bytes> {
        let mut data = buffer_pool::take(length);
        self.receive(offset..offset + length, &mut data, received).await?;
        Ok(buffer_pool::into_bytes(data, offset, length))
    }

    /// Receives the next requested range by appending the whole chunks that cover it to `data`.
    pub async fn receive_chunks(
        &mut self,
        offset: u64,
        length: u64,
        data: &mut BytesMut,
    ) -> Result<()> {
        self.receive(offset..offset + length, data, &AtomicU64::new(0)).await
    }

    async fn receive(
        &mut self,
        range: Range<u64>,
        data: &mut BytesMut,
        received: &AtomicU64,
    ) -> Result<()> {
        self.reply().await?;
        let (mut position, timeout) = (chunk_start(range.start), self.timeout);
        while position < range.end {
            let bytes = within(timeout, self.receive_packet(position..range.end, data)).await?;
            received.fetch_add(bytes, Ordering::Relaxed);
            position += bytes;
        }
        Ok(())
    }

    /// Sets how much must have arrived before the kernel wakes this task, given that `bytes` are
    /// sure to come. The mark is low near the end of a range, which would otherwise never wake the
    /// task.
    fn set_wake_mark(&mut self, bytes: u64) -> Result<()> {
        let has_high_wake_mark = bytes >= u64::from(WAKE_BYTES) + READ_AHEAD_BYTES;
        if std::mem::replace(&mut self.has_high_wake_mark, has_high_wake_mark) != has_high_wake_mark
        {
            self.stream.get_ref().set_low_water(if has_high_wake_mark { WAKE_BYTES } else { 1 })?;
        }
        Ok(())
    }

    async fn request(&mut self, op: Op, request: &impl Message) -> Result<()> {
        within(self.timeout, frame::send(&mut self.stream, op, request)).await
    }

    async fn reply(&mut self) -> Result<OpReply> {
        within(self.timeout, frame::read::<OpReply>(&mut self.stream)).await?.into_result()
    }

    async fn receive_packet(&mut self, rest: Range<u64>, data: &mut BytesMut) -> Result<u64> {
        let (position, left) = (rest.start, rest.end - rest.start);
        let mut lengths = [0; LENGTHS_BYTES];
        self.stream.read_exact(&mut lengths).await?;
        let lengths = PacketLengths::parse(lengths)?;
        self.scratch.resize(lengths.header, 0);
        self.stream.read_exact(&mut self.scratch).await?;
        let header = lengths.parse_header(&self.scratch)?;
        let length = header.data_bytes();
        if header.offset as u64 != position || length == 0 {
            fail!(Other, "a packet came out of turn at offset {position}");
        }
        self.scratch.resize(sums_len(length), 0);
        self.stream.read_exact(&mut self.scratch).await?;

        let start = data.len();
        data.reserve(length);
        let mut room = data.limit(length);
        while room.has_remaining_mut() {
            self.set_wake_mark(left.saturating_sub((length - room.remaining_mut()) as u64))?;
            if self.stream.read_buf(&mut room).await? == 0 {
                fail!(Unavailable, "the connection was closed in the middle of a packet");
            }
        }
        self.set_wake_mark(left.saturating_sub(length as u64))?;
        match first_mismatch(&data[start..], &self.scratch) {
            Some(bad) => fail!(Corrupt, "bad checksum at offset {}", position + bad as u64),
            None => Ok(length as u64),
        }
    }
}
