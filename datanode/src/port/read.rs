//! The operations that read a replica through the data port.
//!
//! Bytes are sent with their stored checksums, and the node does not verify them. The reader does,
//! which covers the disk and the wire in one pass and lets the node use `sendfile`. A reader that
//! finds a mismatch asks the node to [`verify`] the range, so a replica is only ever reported as
//! corrupt by its own node.

use std::io::{self, Write};
use std::net::Shutdown;
use std::ops::Range;

use keelfs_net::data::packet;
use keelfs_net::transport::Socket;
use keelfs_proto::checksum::{STEP_BYTES, chunk_end, chunk_start, steps};
use keelfs_proto::limits::READ_RANGES_MAX;
use keelfs_proto::wire::{BlockRange, OpReply, PacketHeader, ReadRequest};
use keelfs_proto::{BlockId, Error, Result, fail};
use prost::Message;
use rustix::io::Errno;

use crate::node::DataNode;
use crate::replica::ReplicaReader;
use crate::store::CachedReader;

/// The data in one packet. It is small enough to be still in the reader's processor cache when the
/// reader verifies it.
const PACKET_BYTES: u64 = 256 * 1024;
/// A packet of up to this size is copied into a buffer, and sent together with its neighbours. That
/// is faster than a `sendfile` for each.
const COPY_BYTES_MAX: u64 = 32 * 1024;
/// The checksums of this many bytes fit in a reply.
const CHECKSUM_RANGE_MAX: u64 = 16 << 20;

/// Answers a read: for each range a reply, and then packets of the whole chunks that cover it.
pub(super) fn send_ranges(
    node: &DataNode,
    request: &ReadRequest,
    mut socket: &Socket,
    cached: &mut CachedReader,
) -> Result<()> {
    if request.ranges.len() > READ_RANGES_MAX {
        fail!(LimitExceeded, "one request reads at most {READ_RANGES_MAX} ranges");
    }
    let mut out = Vec::new();
    for wanted in &request.ranges {
        let (reader, range) = match open(node, wanted, cached) {
            Ok(opened) => opened,
            Err(error) => return socket.write_all(&out).map_err(Error::from).and(Err(error)),
        };
        out.extend(OpReply::default().encode_length_delimited_to_vec());
        if let Err(error) = send_packets(node, reader, range, (0, &mut 0), socket, &mut out) {
            node.store.report_if_corrupt(cached, &error);
            // A reply in the middle of a packet would be taken for data.
            socket.tcp().shutdown(Shutdown::Both)?;
            return Err(error);
        }
    }
    Ok(socket.write_all(&out)?)
}

/// Sends a range as packets, after what is in `out`. The packets count their offsets from `origin`,
/// and their sequence numbers from `next`. The last bytes may be left in `out`, for the caller to
/// send.
pub(super) fn send_packets(
    node: &DataNode,
    reader: &ReplicaReader,
    range: Range<u64>,
    (origin, next): (u64, &mut i64),
    mut socket: &Socket,
    out: &mut Vec<u8>,
) -> Result<()> {
    for start in range.clone().step_by(PACKET_BYTES as usize) {
        let sequence = std::mem::replace(next, *next + 1);
        let end = range.end.min(start + PACKET_BYTES);
        let (offset, length) = ((start - origin) as i64, (end - start) as i32);
        packet::append_header(
            &PacketHeader { offset, sequence, length, ..PacketHeader::default() },
            out,
        );
        reader.append_sums(start..end, out)?;
        node.traffic.count_sent(end - start);
        if end - start > COPY_BYTES_MAX && !keelfs_os::is_simulated() {
            send_from_file(reader, start..end, socket, out)?;
            out.clear();
        } else {
            reader.append_data(start..end, out)?;
            if out.len() as u64 >= PACKET_BYTES {
                socket.write_all(out)?;
                out.clear();
            }
        }
    }
    Ok(())
}

fn send_from_file(
    reader: &ReplicaReader,
    range: Range<u64>,
    socket: &Socket,
    head: &[u8],
) -> Result<()> {
    let path = reader.data.path().display();
    match socket.send_file(head, &reader.data, range) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            fail!(Corrupt, "{path} has been cut short")
        }
        Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => {
            fail!(Corrupt, "{path} cannot be read")
        }
        sent => Ok(sent?),
    }
}

/// Replies with the stored checksums of a range.
pub(super) fn checksums(
    node: &DataNode,
    wanted: &BlockRange,
    cached: &mut CachedReader,
) -> Result<OpReply> {
    if wanted.length > CHECKSUM_RANGE_MAX {
        fail!(LimitExceeded, "one request covers at most {CHECKSUM_RANGE_MAX} bytes");
    }
    let (reader, range) = open(node, wanted, cached)?;
    let mut sums = Vec::new();
    reader
        .append_sums(range, &mut sums)
        .inspect_err(|error| node.store.report_if_corrupt(cached, error))?;
    Ok(OpReply { checksums: Some(sums.into()), ..OpReply::default() })
}

/// Checks a range against its checksums, and reports the replica if it is corrupt. It stops early
/// if the caller hangs up.
pub(super) fn verify(
    node: &DataNode,
    wanted: &BlockRange,
    socket: &Socket,
    cached: &mut CachedReader,
) -> Result<OpReply> {
    let (reader, range) = open(node, wanted, cached)?;
    let checked = steps(range, STEP_BYTES)
        .try_for_each(|step| reader.verify(step).and_then(|()| socket.require_peer()));
    checked.inspect_err(|error| node.store.report_if_corrupt(cached, error))?;
    Ok(OpReply::default())
}

/// Checks the grant, and returns the replica with the whole chunks that cover the range.
fn open<'a>(
    node: &DataNode,
    wanted: &BlockRange,
    cached: &'a mut CachedReader,
) -> Result<(&'a ReplicaReader, Range<u64>)> {
    let grant = node.config.secret.verify_grant(&wanted.grant)?;
    let (block, start, end) =
        (BlockId(grant.block), wanted.offset, wanted.offset.saturating_add(wanted.length));
    if start < grant.start || end > grant.end {
        fail!(PermissionDenied, "the grant does not cover bytes {start} to {end} of block {block}");
    }
    if grant.paced
        && !node.send_limiter.acquire_blocking_within(wanted.length, node.config.io_timeout / 2)
    {
        fail!(Busy, "it is sending as much as its repair_rate allows");
    }
    let reader = node.store.reader(block, cached)?;
    let length = reader.readable.length;
    if end > length {
        fail!(NotFound, "its replica of block {block} has {length} bytes, not {end}");
    }
    Ok((reader, chunk_start(start)..chunk_end(end).min(length)))
}
