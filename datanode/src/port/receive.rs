//! One node's part in a replication pipeline: each packet is forwarded, checked and then written.
//!
//! Forwarding comes first so that the nodes work at the same time. Every node checks the writer's own
//! checksums, so a packet that was damaged on the way is stored nowhere. A Hadoop writer's packet
//! that is unlike ours is first [translated](super::translate).

use std::io::{IoSlice, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, thread};

use keelfs_net::audit;
use keelfs_net::data::packet::{HEARTBEAT, LENGTHS_BYTES, Lengths};
use keelfs_net::data::{Op, frame, hop_timeout};
use keelfs_net::transport::Socket;
use keelfs_proto::checksum::{chunk_start, first_mismatch, sums_len};
use keelfs_proto::limits::HADOOP_PACKET_BYTES_MAX;
use keelfs_proto::wire::{OpReply, PacketHeader, WriteRequest};
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use tracing::warn;

use super::downstream::Hop;
use super::relay::{Blame, Receipt, Relay};
use super::translate::{Checksums, Pieces};
use super::{Input, STACK_BYTES, note_refusal, send};
use crate::replica::{Payload, Writer};
use crate::store::SharedWriter;
use crate::volume::Allowance;
use crate::{Config, Node};

/// More than a writer keeps in flight.
const RECEIPTS_MAX: usize = 1024;
/// Half of a packet of Hadoop's default size.
const FULL_BYTES_MIN: usize = 32 * 1024;
/// Hadoop's writers send a heartbeat every 30 seconds by default, whatever our timeouts are.
const RESUMING_SILENCE_MAX: Duration = Duration::from_secs(120);

/// Tells the writer that the pipeline stands, or the position of the node at fault and why.
pub type Confirm<'a> = &'a dyn Fn(Result<(), (usize, Error)>) -> io::Result<()>;

struct Receiver<'a> {
    node: &'a Node,
    block: BlockId,
    /// The block may not grow past this.
    end: u64,
    writer: SharedWriter,
    next: Option<&'a Socket>,
    /// The number of the next packet, or `None` for a writer that resumes, and may repeat any.
    sequence: Option<i64>,
    /// The lengths, header and checksums of the current packet.
    head: Vec<u8>,
    /// What a Hadoop writer sends, if this node is the first of its pipeline.
    checksums: Option<Checksums>,
    /// What is left of its current packet.
    pieces: Option<Pieces<'a>>,
}

/// Answers our own operation.
pub(super) fn run(node: &Node, request: WriteRequest, input: &mut Input<'_>) -> Result<()> {
    let upstream = *input.get_ref();
    let refusal =
        |(culprit, error): Blame| OpReply { culprit: Some(culprit as u32), ..OpReply::from(error) };
    receive(node, request, None, input, &|stands| {
        send(upstream, &stands.map_or_else(refusal, |()| OpReply::default()))
    })
}

/// `checksums` are those of a Hadoop writer, if the packets come straight from one.
///
/// An error is one that happened before the pipeline stood. Later ones go out as acknowledgements.
pub(super) fn receive(
    node: &Node,
    request: WriteRequest,
    checksums: Option<Checksums>,
    input: &mut Input<'_>,
    confirm: Confirm<'_>,
) -> Result<()> {
    let upstream = *input.get_ref();
    let position = request.position as usize;
    let refuse = |(hops, error): Blame| {
        note_refusal(upstream, "write", &error);
        if hops == 0 && !audit::is_refusal(&error) {
            warn!(%error, "refused to start a replica");
        }
        Ok(confirm(Err((position + hops, error)))?)
    };
    let grant = match node.config.secret.verify_grant(&request.grant) {
        Ok(grant) if grant.pipeline.get(position) == Some(&node.config.advertise) => grant,
        Ok(_) => {
            return refuse((
                0,
                Error::new(ErrorKind::PermissionDenied, "the grant is for other nodes"),
            ));
        }
        Err(error) => return refuse((0, error)),
    };
    let (block, nodes) = (BlockId(grant.block), grant.pipeline.len() - position);
    let io_timeout = node.config.io_timeout;
    // A writer sends a heartbeat at half of this, but may be waiting for a stalled node first.
    let silence = 2 * hop_timeout(io_timeout, grant.pipeline.len());
    let silence = grant.resumes_at.map_or(silence, |_| silence.max(RESUMING_SILENCE_MAX));
    upstream.tcp().set_read_timeout(Some(silence))?;

    let connect = |address: &String| extend(node, address, &request, nodes - 1);
    let next = match grant.pipeline.get(position + 1).map(connect).transpose() {
        Ok(next) => next,
        Err(blame) => return refuse(blame),
    };
    let writer = match grant.resumes_at {
        Some(length) => node.store.resume(block, grant.generation, length),
        None if grant.may_use_reserve => {
            node.store.create(block, grant.generation, Allowance::IntoReserve)
        }
        None => node.store.create(block, grant.generation, Allowance::Ordinary),
    };
    let writer = match writer {
        Ok(writer) => writer,
        Err(error) => return refuse((0, error)),
    };
    let relay = Relay { node, block, upstream, next: next.as_deref(), nodes };
    let mut receiver = Receiver {
        node,
        block,
        end: grant.end,
        writer,
        next: next.as_ref().map(|next| &next.socket),
        sequence: grant.resumes_at.is_none().then_some(0),
        head: Vec::new(),
        checksums,
        pieces: None,
    };
    let outcome = confirm(Ok(())).and_then(|()| receiver.pump(input, &relay));
    if let Err(error) = outcome {
        warn!(%block, %error, "cannot start a pipeline");
    }
    // Whatever went wrong, the writer may yet seal the block at what was acknowledged.
    drop(node.store.close_writer(block, &receiver.writer));
    Ok(())
}

/// Sets up the `nodes` nodes downstream, of which the first is at `address`.
fn extend(
    node: &Node,
    address: &str,
    request: &WriteRequest,
    nodes: usize,
) -> Result<Arc<Hop>, Blame> {
    let Config { ref transport, io_timeout, .. } = node.config;
    let position = request.position + 1;
    let set_up = || -> Result<(Arc<Hop>, OpReply)> {
        let socket =
            transport.dial_blocking(address, io_timeout, hop_timeout(io_timeout, nodes))?;
        let next = node.downstream.add(address, socket);
        let mut socket = &next.socket;
        socket
            .write_all(&frame::request(Op::Write, &WriteRequest { position, ..request.clone() }))?;
        let reply = frame::read_blocking(&mut socket)?;
        Ok((next, reply))
    };
    let (next, reply) = set_up().map_err(|error| (1, error))?;
    let hops = 1 + reply.culprit().saturating_sub(position) as usize;
    reply.into_result().map(|_| next).map_err(|error| (hops, error))
}

impl<'a> Receiver<'a> {
    /// Takes in packets until the last, or until anything fails.
    fn pump(&mut self, input: &mut Input<'_>, relay: &Relay<'_>) -> io::Result<()> {
        if self.next.is_none() {
            while relay.acknowledge(self.take_packet(input), None) {}
            return Ok(());
        }
        // Waiting for the next node's acknowledgements takes a thread of its own.
        thread::scope(|scope| {
            let (receipts, queue) = std::sync::mpsc::sync_channel(RECEIPTS_MAX);
            let thread = thread::Builder::new().name("relay".into()).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, || relay.run(queue))?;
            loop {
                let receipt = self.take_packet(input);
                let ends = !matches!(receipt, Ok(Receipt { last: false, .. }));
                if receipts.send(receipt).is_err() || ends {
                    return Ok(());
                }
            }
        })
    }

    fn take_packet(&mut self, input: &mut Input<'_>) -> Result<Receipt, Blame> {
        let own = |error| (0, error);
        let (header, payload) = self.read_packet(input).map_err(own)?;
        if let Some(next) = self.next {
            forward(next, &self.head, &payload).map_err(|error| (1, error.into()))?;
        }
        let started = Instant::now();
        let visible = self.store_packet(&header, payload).map_err(own)?;
        let disk_time = started.elapsed();
        let (sequence, last, is_partial) = (header.sequence, header.last, self.pieces.is_some());
        Ok(Receipt { sequence, last, is_partial, visible, disk_time })
    }

    fn read_packet(&mut self, input: &mut Input<'_>) -> Result<(PacketHeader, Payload)> {
        if let Some(pieces) = self.pieces.take() {
            return Ok(self.next_piece(pieces));
        }
        let mut start = [0; LENGTHS_BYTES];
        input.read_exact(&mut start)?;
        self.head.clear();
        self.head.extend_from_slice(&start);
        let Some(checksums) = self.checksums else {
            let lengths = Lengths::parse(start)?;
            let header = lengths.parse_header(read_more(input, &mut self.head, lengths.header)?)?;
            return self.read_body(input, header);
        };
        let lengths = Lengths::parse_up_to(start, HADOOP_PACKET_BYTES_MAX)
            .inspect_err(|error| self.node.refusals.note(self.block, error))?;
        let header = read_more(input, &mut self.head, lengths.header)?;
        let header = lengths.parse_header_with(header, |data, sums| checksums.fit(data, sums))?;
        if checksums.is_native(header.data_bytes(), lengths.body - header.data_bytes()) {
            return self.read_body(input, header);
        }
        let memory = (&self.node.packet_memory, self.node.config.io_timeout);
        Ok(self.next_piece(Pieces::read(input, (header, lengths.body), checksums, memory)?))
    }

    fn next_piece(&mut self, pieces: Pieces<'a>) -> (PacketHeader, Payload) {
        let (header, payload, rest) = pieces.next(&mut self.head, &self.node.buffers);
        self.pieces = rest;
        self.node.received.fetch_add(payload.len() as u64, Ordering::Relaxed);
        (header, payload)
    }

    /// Reads the checksums and data of a packet in our own form.
    fn read_body(
        &mut self,
        input: &mut Input<'_>,
        header: PacketHeader,
    ) -> Result<(PacketHeader, Payload)> {
        read_more(input, &mut self.head, sums_len(header.data_bytes()))?;
        let mut payload = Payload::new(&self.node.buffers, header.data_bytes());
        input.read_exact(&mut payload)?;
        self.node.received.fetch_add(payload.len() as u64, Ordering::Relaxed);
        Ok((header, payload))
    }

    /// Returns how much readers may see once the nodes downstream have the packet too.
    fn store_packet(&mut self, header: &PacketHeader, payload: Payload) -> Result<Option<u64>> {
        let (store, block) = (&self.node.store, self.block);
        if header.sequence != HEARTBEAT || !payload.is_empty() || header.last {
            if self.sequence.is_some_and(|next| header.sequence != next) || header.end() > self.end
            {
                fail!(InvalidInput, "packet {} of block {block} is out of place", header.sequence);
            }
            self.sequence = self.sequence.map(|next| next + 1);
        }
        let sums = &self.head[self.head.len() - sums_len(payload.len())..];
        if let Some(bad) = first_mismatch(&payload, sums) {
            fail!(Corrupt, "bad checksum on arrival at offset {}", header.offset as usize + bad);
        }
        let mut held = self.writer.lock();
        let Some(writer) = &mut *held else {
            fail!(SessionExpired, "block {block} has been closed to its writer");
        };
        let resumes = self.sequence.is_none();
        if !payload.is_empty() {
            let take = if resumes { Writer::merge } else { Writer::append };
            take(writer, header.offset as u64, payload, sums, &self.node.buffers)?;
        }
        if header.end() > writer.length() {
            fail!(InvalidInput, "packet {} of block {block} follows a gap", header.sequence);
        }
        if !(resumes || header.last || header.sync() || header.flush()) {
            return Ok(None);
        }
        let shown = writer.show();
        // Hadoop's packets do not say whether they end a flush, so each is shown. A large one of whole
        // chunks hardly ever does, and stays gathered unless a reader comes for it.
        let is_full = header.data_bytes() >= FULL_BYTES_MIN && header.end() == chunk_start(shown);
        if resumes && is_full && !(header.last || header.sync() || header.flush()) {
            store.show(block, shown);
            return Ok(Some(shown));
        }
        let readable = if header.sync() { writer.sync()? } else { writer.flush()? };
        store.advance(block, readable, header.sync());
        drop(held);
        if header.last && store.close_writer(block, &self.writer)?.interrupted {
            fail!(Other, "cannot sync block {block}; the node's log says why");
        }
        Ok(Some(shown))
    }
}

fn read_more<'a>(
    input: &mut Input<'_>,
    bytes: &'a mut Vec<u8>,
    count: usize,
) -> io::Result<&'a [u8]> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    input.read_exact(&mut bytes[start..])?;
    Ok(&bytes[start..])
}

fn forward(mut next: &Socket, head: &[u8], data: &[u8]) -> io::Result<()> {
    let sent = match next.write_vectored(&[IoSlice::new(head), IoSlice::new(data)]) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
        sent => sent?,
    };
    next.write_all(&head[sent.min(head.len())..])?;
    next.write_all(&data[sent.saturating_sub(head.len())..])
}
