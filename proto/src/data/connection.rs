//! A reusable connection to one DataNode, for every operation but writing.
//!
//! No byte leaves this module unless it matched its checksum.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncReadExt, BufReader};

use super::packet::{LENGTHS_BYTES, Lengths};
use super::{Op, frame, within};
use crate::checksum::{chunk_start, first_mismatch, sums_len};
use crate::net::{Stream, Transport};
use crate::wire::{BlockRange, OpReply, ReadRequest};
use crate::{Result, fail};

/// After an error, or a cancelled call, the connection must be dropped.
#[derive(Debug)]
pub struct Connection {
    stream: BufReader<Stream>,
    timeout: Duration,
    scratch: Vec<u8>,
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
        Ok(Connection { stream, timeout, scratch: Vec::new() })
    }

    /// Makes a call that has one reply and no packets.
    pub async fn call(&mut self, op: Op, request: &impl Message) -> Result<OpReply> {
        self.request(op, request).await?;
        self.reply().await
    }

    /// Asks for ranges. Each must then be taken, in order, by [`Connection::receive_range`].
    pub async fn request_ranges(&mut self, ranges: Vec<BlockRange>) -> Result<()> {
        self.request(Op::Read, &ReadRequest { ranges }).await
    }

    /// Receives the next requested range, which is `length` bytes at `offset`.
    pub async fn receive_range(&mut self, offset: u64, length: u64) -> Result<Bytes> {
        let mut data = BytesMut::with_capacity(length as usize + 1024);
        self.receive_chunks(offset, length, &mut data).await?;
        data.advance((offset - chunk_start(offset)) as usize);
        data.truncate(length as usize);
        Ok(data.freeze())
    }

    /// Receives the next requested range by appending the whole chunks that cover it to `data`.
    pub async fn receive_chunks(
        &mut self,
        offset: u64,
        length: u64,
        data: &mut BytesMut,
    ) -> Result<()> {
        self.reply().await?;
        let mut position = chunk_start(offset);
        while position < offset + length {
            position += within(self.timeout, self.receive_packet(position, data)).await?;
        }
        Ok(())
    }

    async fn request(&mut self, op: Op, request: &impl Message) -> Result<()> {
        within(self.timeout, frame::send(&mut self.stream, op, request)).await
    }

    async fn reply(&mut self) -> Result<OpReply> {
        within(self.timeout, frame::read::<OpReply>(&mut self.stream)).await?.into_result()
    }

    async fn receive_packet(&mut self, position: u64, data: &mut BytesMut) -> Result<u64> {
        let mut lengths = [0; LENGTHS_BYTES];
        self.stream.read_exact(&mut lengths).await?;
        let lengths = Lengths::parse(lengths)?;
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
            if self.stream.read_buf(&mut room).await? == 0 {
                fail!(Unavailable, "the connection was closed in the middle of a packet");
            }
        }
        match first_mismatch(&data[start..], &self.scratch) {
            Some(bad) => fail!(Corrupt, "bad checksum at offset {}", position + bad as u64),
            None => Ok(length as u64),
        }
    }
}
