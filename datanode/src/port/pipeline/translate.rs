//! Turning the packets of Hadoop's writers into our own, at the first node of a pipeline.
//!
//! We store and forward CRC32C over 512 bytes, in packets of up to 1 MiB. A Hadoop writer may
//! choose CRC32 or no checksum, any chunk size, and packets of up to 16 MiB. Such a packet is read
//! whole and checked against the writer's own checksums. It then goes on in *pieces*, each with our
//! checksums. The pieces share the packet's sequence number, and only the last is acknowledged to
//! the writer.

use std::io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
use std::io::{self, Read};
use std::time::Duration;

use keelfs_disk::BufferPool;
use keelfs_net::data::packet::append_header;
use keelfs_os::clock;
use keelfs_proto::checksum::{CHUNK_BYTES, SUM_BYTES, append_sums, ieee_sum, sum, sums_len};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::PacketHeader;
use keelfs_proto::{Result, fail};
use tracing::warn;

use crate::node::{PacketMemory, Reservation};
use crate::port::connection::Input;
use crate::replica_writer::Payload;

/// The checksums that a Hadoop writer sends, each over a chunk of so many bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Checksums {
    None,
    Crc32(usize),
    Crc32c(usize),
}

/// A writer's packet that has been checked, and is being passed on.
pub(super) struct TranslatedPacket<'a> {
    /// Describes the data that is left.
    rest: PacketHeader,
    /// The writer's checksums, and then all the data.
    body: Vec<u8>,
    _memory: Option<Reservation<'a>>,
}

impl Checksums {
    /// Whether `data` bytes can come with `sums` bytes. As in HDFS, any packet may come without.
    pub(super) fn fit(self, data: usize, sums: usize) -> bool {
        sums == 0
            || self.algorithm().is_some_and(|(chunk, _)| sums == data.div_ceil(chunk) * SUM_BYTES)
    }

    /// Whether a packet can go on as it came.
    pub(super) fn is_native(self, data: usize, sums: usize) -> bool {
        self == Checksums::Crc32c(CHUNK_BYTES) && data <= PACKET_BYTES_MAX && sums == sums_len(data)
    }

    /// The offset in `data` of the first chunk that does not match its checksum.
    fn first_mismatch(self, data: &[u8], sums: &[u8]) -> Option<usize> {
        let (chunk_bytes, sum) = self.algorithm()?;
        let mut chunks = data.chunks(chunk_bytes).zip(sums.chunks(SUM_BYTES));
        let bad = chunks.position(|(chunk, sent)| sum(chunk).to_be_bytes() != sent);
        bad.map(|index| index * chunk_bytes)
    }

    /// The chunk size and the checksum function, unless the writer sends no checksums.
    fn algorithm(self) -> Option<(usize, ChecksumFn)> {
        match self {
            Checksums::None => None,
            Checksums::Crc32(chunk_bytes) => Some((chunk_bytes, ieee_sum)),
            Checksums::Crc32c(chunk_bytes) => Some((chunk_bytes, sum)),
        }
    }
}

type ChecksumFn = fn(&[u8]) -> u32;

impl<'a> TranslatedPacket<'a> {
    /// Reads the `body_bytes` that follow `header`, and checks them. A large packet has `patience`
    /// to get memory, and as long again to arrive.
    pub(super) fn read(
        input: &mut Input<'_>,
        (header, body_bytes): (PacketHeader, usize),
        checksums: Checksums,
        (memory, patience): (&'a PacketMemory, Duration),
    ) -> Result<TranslatedPacket<'a>> {
        let is_large = body_bytes > PACKET_BYTES_MAX;
        let memory = is_large.then(|| memory.reserve(body_bytes, patience)).transpose()?;
        let mut body = vec![0; body_bytes];
        match is_large {
            true => read_within(input, &mut body, patience)?,
            false => input.read_exact(&mut body)?,
        }
        let (sums, data) = body.split_at(body_bytes - header.data_bytes());
        if let Some(bad) = checksums.first_mismatch(data, sums) {
            fail!(Corrupt, "bad checksum on arrival at offset {}", header.offset as usize + bad);
        }
        Ok(TranslatedPacket { rest: header, body, _memory: memory })
    }

    /// Takes the next piece off. Its lengths, header and checksums replace what is in `head`.
    /// Returns its header and data, and what is left of the packet.
    pub(super) fn next(
        mut self,
        head: &mut Vec<u8>,
        pool: &BufferPool,
    ) -> (PacketHeader, Payload, Option<TranslatedPacket<'a>>) {
        let left = &self.body[self.body.len() - self.rest.data_bytes()..];
        let (data, is_last) =
            (&left[..left.len().min(PACKET_BYTES_MAX)], left.len() <= PACKET_BYTES_MAX);
        let (length, PacketHeader { offset, sequence, .. }) = (data.len() as i32, self.rest);
        let header = match is_last {
            true => self.rest,
            false => PacketHeader { offset, sequence, length, ..PacketHeader::default() },
        };
        head.clear();
        append_header(&header, head);
        append_sums(data, head);
        let mut payload = Payload::new(pool, data.len());
        payload.copy_from_slice(data);
        self.rest.offset = offset.saturating_add(length.into());
        self.rest.length -= length;
        (header, payload, (!is_last).then_some(self))
    }
}

/// Fills `rest`, so that a writer which freezes or trickles cannot keep memory that others wait
/// for.
fn read_within(input: &mut Input<'_>, mut rest: &mut [u8], time: Duration) -> Result<()> {
    let (socket, deadline) = (input.get_ref().tcp(), clock::now() + time);
    let previous_timeout = socket.read_timeout()?;
    while !rest.is_empty() {
        let left = deadline.saturating_duration_since(clock::now());
        if left.is_zero() {
            warn!(?time, "refused a large packet that did not arrive in time");
            fail!(Unavailable, "a large packet did not arrive within {time:?}");
        }
        socket.set_read_timeout(Some(left))?;
        match input.read(rest) {
            Ok(0) => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            Ok(count) => rest = &mut rest[count..],
            Err(error) if matches!(error.kind(), Interrupted | WouldBlock | TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(socket.set_read_timeout(previous_timeout)?)
}
