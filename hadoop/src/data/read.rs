//! Reading a window.

use std::io::Write;
use std::ops::Range;

use keelfs_datanode::Input;
use keelfs_net::data::frame::read_blocking;
use keelfs_net::data::packet::append_header;
use keelfs_proto::checksum::{CHUNK_BYTES, append_sums, chunk_end, chunk_start, steps};
use keelfs_proto::wire::PacketHeader;
use keelfs_proto::{Result, fail};
use prost::Message;
use tracing::debug;

use super::Request;
use super::contents::{Contents, shifted, split, told};
use crate::fs::CRC32C;
use crate::schema::{Crc, DataReply, ReadBlock, ReadStart, Window};

const PACKET_BYTES: usize = 256 * 1024;
/// Bytes that are gathered at once.
const STEP_BYTES: u64 = 1 << 20;

/// What is ready to be sent, and where the next packet goes.
struct Packets {
    out: Vec<u8>,
    sequence: i64,
    /// Some of it has been sent, so the reply can no longer be taken back.
    has_begun: bool,
}

impl Request<'_> {
    /// Returns whether the client read it all, and so may ask again.
    pub(super) fn read(self, op: ReadBlock, input: &mut Input<'_>) -> Result<bool> {
        let subject = op.head.unwrap_or_default().subject;
        let (window, contents) = self.contents(&subject)?;
        let end = op.offset.saturating_add(op.length);
        if end > window.length {
            fail!(NotFound, "the block has {} bytes, not {end}", window.length);
        }
        // Some clients would pass on bytes past the length that they were told.
        let range =
            chunk_start(op.offset)..chunk_end(end).min(window.length).min(told(&subject).max(end));
        let crc = Crc { kind: CRC32C, chunk_bytes: CHUNK_BYTES as u32 };
        let reply = DataReply {
            start: Some(ReadStart { crc, offset: range.start }),
            ..DataReply::default()
        };
        let mut packets =
            Packets { out: reply.encode_length_delimited_to_vec(), sequence: 0, has_begun: false };
        match self.send(&window, contents, range, &mut packets) {
            // The client says whether the checksums were right, and reports it to the NameNode if not.
            Ok(()) => Ok(read_blocking::<()>(input).is_ok()),
            Err(error) if packets.has_begun => {
                debug!(%error, "a read ended early");
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn send(
        mut self,
        window: &Window,
        contents: Contents<'_>,
        range: Range<u64>,
        packets: &mut Packets,
    ) -> Result<()> {
        match contents {
            Contents::Here(replica) => {
                let [whole, rest] = split(&replica, shifted(range.clone(), window.origin));
                let last = if rest.is_empty() { Vec::new() } else { replica.read(rest.clone())? };
                packets.has_begun = true;
                replica.send(
                    whole,
                    (window.origin, &mut packets.sequence),
                    self.socket,
                    &mut packets.out,
                )?;
                packets.append(rest.start - window.origin, &last);
            }
            Contents::Gathered(source) => {
                for step in steps(range.clone(), STEP_BYTES) {
                    let read = source.read(shifted(step.clone(), window.offset));
                    packets.append(step.start, &self.shared.runtime.block_on(read)?);
                    packets.has_begun = true;
                    self.socket.write_all(&packets.out)?;
                    packets.out.clear();
                }
            }
        }
        let last = PacketHeader {
            offset: range.end as i64,
            sequence: packets.sequence,
            last: true,
            ..PacketHeader::default()
        };
        append_header(&last, &mut packets.out);
        Ok(self.socket.write_all(&packets.out)?)
    }
}

impl Packets {
    /// Appends bytes that have been checked, with new checksums.
    fn append(&mut self, mut offset: u64, data: &[u8]) {
        for part in data.chunks(PACKET_BYTES) {
            let header = PacketHeader {
                offset: offset as i64,
                sequence: self.sequence,
                length: part.len() as i32,
                ..PacketHeader::default()
            };
            append_header(&header, &mut self.out);
            append_sums(part, &mut self.out);
            self.out.extend_from_slice(part);
            (offset, self.sequence) = (offset + part.len() as u64, self.sequence + 1);
        }
    }
}
