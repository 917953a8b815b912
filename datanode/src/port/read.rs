//! The operations that read a replica. Bytes leave with their stored checksums, unchecked: the
//! reader checks them, and so covers the disk and the wire at once.

use std::io::{self, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::sync::atomic::Ordering;

use keelfs_net::data::{self, packet};
use keelfs_net::transport::Socket;
use keelfs_proto::checksum::{STEP_BYTES, chunk_end, chunk_start, steps};
use keelfs_proto::limits::READ_RANGES_MAX;
use keelfs_proto::wire::{
    BlockRange, OpReply, PacketHeader, ReadRequest, ReplicaState, ShortCircuitRequest,
};
use keelfs_proto::{BlockId, Error, Result, fail};
use prost::Message;
use rustix::io::Errno;

use crate::Node;
use crate::replica::Reader;
use crate::store::LastRead;

/// Small enough to be still in the reader's processor cache when it is checked.
const PACKET_BYTES: u64 = 256 * 1024;
/// Up to this, a copy that shares one system call with its neighbours beats `sendfile`.
const COPY_BYTES_MAX: u64 = 32 * 1024;
/// The checksums of this many bytes fit in a reply.
const CHECKSUM_RANGE_MAX: u64 = 16 << 20;

pub(super) fn send_ranges(
    node: &Node,
    request: &ReadRequest,
    mut socket: &Socket,
    last: &mut LastRead,
) -> Result<()> {
    if request.ranges.len() > READ_RANGES_MAX {
        fail!(LimitExceeded, "one request reads at most {READ_RANGES_MAX} ranges");
    }
    let mut out = Vec::new();
    for wanted in &request.ranges {
        let (reader, range) = match open(node, wanted, last) {
            Ok(opened) => opened,
            Err(error) => return socket.write_all(&out).map_err(Error::from).and(Err(error)),
        };
        out.extend(OpReply::default().encode_length_delimited_to_vec());
        if let Err(error) = send_packets(node, reader, range, (0, &mut 0), socket, &mut out) {
            node.store.condemn(last, &error);
            // A reply in the middle of a packet would be taken for data.
            socket.tcp().shutdown(Shutdown::Both)?;
            return Err(error);
        }
    }
    Ok(socket.write_all(&out)?)
}

/// The packets count their offsets from `origin`, and their numbers from `next`. The last bytes may
/// be left in `out`.
pub(super) fn send_packets(
    node: &Node,
    reader: &Reader,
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
        node.sent.fetch_add(end - start, Ordering::Relaxed);
        if end - start > COPY_BYTES_MAX {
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

fn send_from_file(reader: &Reader, range: Range<u64>, socket: &Socket, head: &[u8]) -> Result<()> {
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

pub(super) fn checksums(node: &Node, wanted: &BlockRange, last: &mut LastRead) -> Result<OpReply> {
    if wanted.length > CHECKSUM_RANGE_MAX {
        fail!(LimitExceeded, "one request covers at most {CHECKSUM_RANGE_MAX} bytes");
    }
    let (reader, range) = open(node, wanted, last)?;
    let mut sums = Vec::new();
    reader.append_sums(range, &mut sums).inspect_err(|error| node.store.condemn(last, error))?;
    Ok(OpReply { checksums: Some(sums.into()), ..OpReply::default() })
}

pub(super) fn verify(
    node: &Node,
    wanted: &BlockRange,
    socket: &Socket,
    last: &mut LastRead,
) -> Result<OpReply> {
    let (reader, range) = open(node, wanted, last)?;
    let checked = steps(range, STEP_BYTES)
        .try_for_each(|step| reader.verify(step).and_then(|()| socket.require_peer()));
    checked.inspect_err(|error| node.store.condemn(last, error))?;
    Ok(OpReply::default())
}

/// Passes the reader a replica's files, if its block is sealed and all that they hold is the reader's
/// to see.
pub(super) fn lend(node: &Node, request: &ShortCircuitRequest) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let block = BlockId(grant.block);
    let is_closed = node.store.report(block).state() == ReplicaState::Closed;
    if !(node.config.local_reads && is_closed && grant.sealed) || grant.start > 0 || grant.paced {
        return Ok(OpReply::default());
    }
    // They are opened anew, since a borrower shares their flags.
    let files = &mut LastRead::default();
    let reader = node.store.reader(block, files)?;
    let is_lent = reader.data.size()? <= grant.end
        && data::send_files(request, reader.files())
            .inspect_err(|error| tracing::debug!(%block, %error, "cannot lend a replica"))
            .is_ok();
    if is_lent {
        node.lent.fetch_add(1, Ordering::Relaxed);
        node.lent_bytes.fetch_add(reader.readable.length, Ordering::Relaxed);
    }
    Ok(OpReply { short_circuit: is_lent.then(|| reader.terms()), ..OpReply::default() })
}

/// Checks the grant, and returns the replica with the whole chunks that cover the range.
fn open<'a>(
    node: &Node,
    wanted: &BlockRange,
    last: &'a mut LastRead,
) -> Result<(&'a Reader, Range<u64>)> {
    let grant = node.config.secret.verify_grant(&wanted.grant)?;
    let (block, start, end) =
        (BlockId(grant.block), wanted.offset, wanted.offset.saturating_add(wanted.length));
    if start < grant.start || end > grant.end {
        fail!(PermissionDenied, "the grant does not cover bytes {start} to {end} of block {block}");
    }
    if grant.paced && !node.sending.admit_within(wanted.length, node.config.io_timeout / 2) {
        fail!(Busy, "it is sending as much as its repair_rate allows");
    }
    let reader = node.store.reader(block, last)?;
    let length = reader.readable.length;
    if end > length {
        fail!(NotFound, "its replica of block {block} has {length} bytes, not {end}");
    }
    Ok((reader, chunk_start(start)..chunk_end(end).min(length)))
}
