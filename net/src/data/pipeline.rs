//! The client's end of a write pipeline. The DataNodes' part is `port::pipeline` in
//! `keelfs-datanode`.
//!
//! The client sends a block's packets to the first DataNode, which forwards them down the pipeline.
//! It does not wait for each acknowledgement, but keeps up to 8 MiB in flight, and holds on to
//! every byte until all nodes have acknowledged it.
//!
//! Suppose that 10 MiB have been sent and 6 MiB acknowledged when the second of three nodes dies.
//! The call in progress returns a [`Fault`] with position 1. The caller has the other nodes close
//! their replicas, seals the block at [`Pipeline::acked`], which is 6 MiB, and writes the 4 MiB of
//! [`Pipeline::into_unacked`] to a new block. A broken pipeline is never resumed.
//!
//! | Call | Returns once |
//! | --- | --- |
//! | [`Pipeline::write`] | The packet has been sent |
//! | [`Pipeline::flush`] | Every node has the bytes, and readers can see them, as with `hflush` |
//! | [`Pipeline::sync`] | Every node has synced them too, as with `hsync` |
//! | [`Pipeline::finish`] | Every node has synced and closed its replica |
//!
//! A checksum covers a chunk of 512 bytes, and every packet with data starts on a chunk boundary.
//! So after a flush at byte 700, the next packet starts at byte 512 and repeats 188 bytes. The
//! nodes can then store the client's own checksum for the longer chunk.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::timeouts::{hop_timeout, within};
use super::{Op, frame, packet};
use crate::transport::{Stream, Transport};
use keelfs_proto::checksum::{CHUNK_BYTES, append_sums};
use keelfs_proto::wire::{Ack, OpReply, PacketHeader, WriteRequest};
use keelfs_proto::{Error, ErrorKind, Result, fail};

/// The most unacknowledged bytes. It keeps three nodes busy with four disk writes each.
const IN_FLIGHT_BYTES_MAX: u64 = 8 << 20;
/// The most unacknowledged packets.
const IN_FLIGHT_PACKETS_MAX: usize = 256;

/// A pipeline has failed.
#[derive(Debug)]
pub struct Fault {
    /// The position of the node that is most likely to blame.
    pub culprit: usize,
    pub error: Error,
}

#[doc(hidden)]
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Fault { culprit: 0, error }
    }
}

/// An open block. After a [`Fault`], or a cancelled call, it must not be written to again.
#[derive(Debug)]
pub struct Pipeline {
    reader: ReadHalf<Stream>,
    writer: WriteHalf<Stream>,
    timeout: Duration,
    next_sequence: i64,
    sent: u64,
    /// The last chunk so far, if it is partial. It is sent again, longer, with the next bytes.
    partial: Vec<u8>,
    head: Vec<u8>,
    acks: Acks,
}

/// The packets that await their acknowledgements.
#[derive(Debug, Default)]
struct Acks {
    nodes: usize,
    /// The sequence number and the new bytes of each packet that is on its way.
    awaited: VecDeque<(i64, Bytes)>,
    acked: u64,
    buffer: BytesMut,
}

impl Pipeline {
    /// Data bytes in a full packet. Packets that start on a multiple of it go to disk by direct
    /// I/O.
    pub const PACKET_BYTES: usize = 512 * 1024;

    /// Sets up the `nodes` nodes that `grant` names, of which the first is at `address`.
    pub async fn open(
        transport: &Transport,
        address: &str,
        grant: Bytes,
        nodes: usize,
        io_timeout: Duration,
    ) -> Result<Pipeline, Fault> {
        let timeout = hop_timeout(io_timeout, nodes);
        let mut stream = within(io_timeout, transport.dial(address)).await?;
        let reply: OpReply = within(timeout, async {
            frame::send(&mut stream, Op::Write, &WriteRequest { grant, position: 0 }).await?;
            frame::read(&mut stream).await
        })
        .await?;
        let culprit = (reply.culprit() as usize).min(nodes - 1);
        reply.into_result().map_err(|error| Fault { culprit, error })?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Pipeline {
            reader,
            writer,
            timeout,
            next_sequence: 0,
            sent: 0,
            partial: Vec::new(),
            head: Vec::new(),
            acks: Acks { nodes, ..Acks::default() },
        })
    }

    /// How many bytes have been handed over.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// How many bytes every node has written.
    pub fn acked(&self) -> u64 {
        self.acks.acked
    }

    /// How many bytes the next packet can take.
    pub fn packet_room(&self) -> usize {
        Self::PACKET_BYTES - (self.sent % Self::PACKET_BYTES as u64) as usize
    }

    /// The bytes after [`Pipeline::acked`], in order.
    pub fn into_unacked(self) -> impl DoubleEndedIterator<Item = Bytes> {
        self.acks.awaited.into_iter().map(|(_, data)| data).filter(|data| !data.is_empty())
    }

    /// Sends at most [`Pipeline::packet_room`] bytes, without waiting for their acknowledgement.
    pub async fn write(&mut self, data: Bytes) -> Result<(), Fault> {
        self.send(data, PacketHeader::default()).await
    }

    /// Sends `data`, and returns once readers can see everything so far.
    pub async fn flush(&mut self, data: Bytes) -> Result<(), Fault> {
        self.send(data, PacketHeader { flush: Some(true), ..PacketHeader::default() }).await?;
        self.drain().await
    }

    /// Sends `data`, and returns once every node has synced everything so far.
    pub async fn sync(&mut self, data: Bytes) -> Result<(), Fault> {
        self.send(data, PacketHeader { sync: Some(true), ..PacketHeader::default() }).await?;
        self.drain().await
    }

    /// Ends the block, and returns once every node has synced it.
    pub async fn finish(&mut self) -> Result<(), Fault> {
        self.send(Bytes::new(), PacketHeader { last: true, ..PacketHeader::default() }).await?;
        self.drain().await
    }

    /// Shows the nodes that an idle writer is alive, and finds out whether they are.
    pub async fn heartbeat(&mut self) -> Result<(), Fault> {
        let header = PacketHeader { sequence: packet::HEARTBEAT, ..PacketHeader::default() };
        self.send(Bytes::new(), header).await?;
        self.drain().await
    }

    async fn send(&mut self, data: Bytes, mut header: PacketHeader) -> Result<(), Fault> {
        assert!(data.len() <= self.packet_room(), "the caller cuts packets to size");
        let mut offset = self.sent;
        let mut body = data.clone();
        if !data.is_empty() {
            if !self.partial.is_empty() {
                offset -= self.partial.len() as u64;
                body = [&self.partial[..], &data].concat().into();
            }
            self.partial.clear();
            self.partial.extend_from_slice(&body[body.len() - body.len() % CHUNK_BYTES..]);
        }
        if header.sequence != packet::HEARTBEAT {
            header.sequence = self.next_sequence;
            header.offset = offset as i64;
            self.next_sequence += 1;
        }
        header.length = body.len() as i32;
        self.head.clear();
        packet::append_header(&header, &mut self.head);
        append_sums(&body, &mut self.head);
        self.sent += data.len() as u64;
        self.acks.awaited.push_back((header.sequence, data));

        let (reader, writer) = (&mut self.reader, &mut self.writer);
        while self.sent - self.acks.acked > IN_FLIGHT_BYTES_MAX
            || self.acks.awaited.len() > IN_FLIGHT_PACKETS_MAX
        {
            self.acks.receive_within(reader, self.timeout).await?;
        }
        // Acknowledgements are read during the write, because a stalled pipeline stops taking
        // bytes and it is an acknowledgement that says whose fault that is.
        let mut bytes = Buf::chain(&self.head[..], body);
        loop {
            let step = async {
                if bytes.has_remaining() {
                    writer.write_buf(&mut bytes).await.map(|_| false)
                } else {
                    writer.flush().await.map(|()| true)
                }
            };
            let is_sent = tokio::select! {
                biased;
                is_sent = within(self.timeout, step) => is_sent,
                received = self.acks.receive(reader) => {
                    received?;
                    continue;
                }
            };
            match is_sent {
                Ok(false) => {}
                Ok(true) => return Ok(()),
                Err(error) => {
                    // What has arrived already may name a better culprit than the first node.
                    while !self.acks.awaited.is_empty() {
                        self.acks.receive_within(reader, Duration::from_millis(100)).await?;
                    }
                    return Err(error.into());
                }
            }
        }
    }

    async fn drain(&mut self) -> Result<(), Fault> {
        while !self.acks.awaited.is_empty() {
            self.acks.receive_within(&mut self.reader, self.timeout).await?;
        }
        Ok(())
    }
}

impl Acks {
    async fn receive_within(
        &mut self,
        reader: &mut ReadHalf<Stream>,
        timeout: Duration,
    ) -> Result<(), Fault> {
        let late = || Error::new(ErrorKind::Unavailable, "no acknowledgement came in time");
        tokio::time::timeout(timeout, self.receive(reader)).await.map_err(|_| late())?
    }

    /// Receives one acknowledgement. It is safe to cancel, since a partial message stays in the
    /// buffer.
    async fn receive(&mut self, reader: &mut ReadHalf<Stream>) -> Result<(), Fault> {
        let ack = loop {
            if let Some(ack) = frame::take::<Ack>(&mut self.buffer)? {
                break ack;
            }
            self.buffer.reserve(1024);
            if reader.read_buf(&mut self.buffer).await.map_err(Error::from)? == 0 {
                fail!(Unavailable, "the connection was closed");
            }
        };
        let expected = self.awaited.front().map_or(i64::MIN, |(sequence, _)| *sequence);
        ack.confirm(expected)
            .map_err(|(hops, error)| Fault { culprit: hops.min(self.nodes - 1), error })?;
        self.acked += self.awaited.pop_front().map_or(0, |(_, data)| data.len() as u64);
        Ok(())
    }
}
