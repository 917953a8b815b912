//! `READ_BLOCK`: sending a range of a virtual block as packets.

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

use super::block_source::{BlockSource, claimed_length, shifted, split_at_last_chunk};
use super::operation::DataOperation;
use crate::schema::{BlockOpResponse, CRC32C, DataChecksum, OpReadBlock, ReadChecksumInfo};
use crate::virtual_block::VirtualBlock;

const PACKET_BYTES: usize = 256 * 1024;
/// How many bytes of a gathered block are fetched before they are sent.
const STEP_BYTES: u64 = 1 << 20;

/// The output of one read that has not been sent yet. It starts with the response, which is held
/// back so that an early failure can still be reported in its place.
struct PacketBuffer {
    out: Vec<u8>,
    /// The number of the next packet.
    sequence: i64,
    /// Whether the response may have been sent. A failure can then only close the connection.
    has_begun: bool,
}

impl DataOperation<'_> {
    /// Returns whether the client read the whole range, and so may reuse the connection.
    pub(super) fn read(self, op: OpReadBlock, input: &mut Input<'_>) -> Result<bool> {
        let base_header = op.header.unwrap_or_default().base_header;
        let (virtual_block, source) = self.source(&base_header)?;
        let end = op.offset.saturating_add(op.length);
        if end > virtual_block.length {
            fail!(NotFound, "the block has {} bytes, not {end}", virtual_block.length);
        }
        // The range is widened to whole chunks, but not past the length that the client knows. An
        // open block may have grown since, and some clients would return the extra bytes.
        let range = chunk_start(op.offset)
            ..chunk_end(end).min(virtual_block.length).min(claimed_length(&base_header).max(end));
        let crc = DataChecksum { kind: CRC32C, chunk_bytes: CHUNK_BYTES as u32 };
        let reply = BlockOpResponse {
            start: Some(ReadChecksumInfo { crc, offset: range.start }),
            ..BlockOpResponse::default()
        };
        let mut packets = PacketBuffer {
            out: reply.encode_length_delimited_to_vec(),
            sequence: 0,
            has_begun: false,
        };
        match self.send(&virtual_block, source, range, &mut packets) {
            // The client ends with a status that says whether the checksums matched. It is ignored,
            // since the client also reports a mismatch to the NameNode.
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
        virtual_block: &VirtualBlock,
        source: BlockSource<'_>,
        range: Range<u64>,
        packets: &mut PacketBuffer,
    ) -> Result<()> {
        match source {
            BlockSource::LocalReplica(replica) => {
                let [whole, rest] =
                    split_at_last_chunk(&replica, shifted(range.clone(), virtual_block.origin));
                let last = if rest.is_empty() { Vec::new() } else { replica.read(rest.clone())? };
                packets.has_begun = true;
                replica.send(
                    whole,
                    (virtual_block.origin, &mut packets.sequence),
                    self.socket,
                    &mut packets.out,
                )?;
                packets.append(rest.start - virtual_block.origin, &last);
            }
            BlockSource::Gathered(source) => {
                for step in steps(range.clone(), STEP_BYTES) {
                    let read = source.read(shifted(step.clone(), virtual_block.offset));
                    packets.append(step.start, &self.context.runtime.block_on(read)?);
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

impl PacketBuffer {
    /// Appends packets for bytes that have already been verified, with new checksums.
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
