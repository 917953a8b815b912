//! One DataNode's part in a write pipeline: each packet is forwarded, verified and then written.
//!
//! A client sends a block once, to the first node that its grant names. Each node passes the
//! packets on to the next, and acknowledgements travel back:
//!
//! ```text
//!            packets         packets         packets
//!    client --------> node A -------> node B -------> node C
//!           <--------        <-------        <-------
//!             acks             acks            acks
//! ```
//!
//! # Setting up
//!
//! Each node verifies the grant, and checks that the grant names it at the position that the
//! request states. It connects to the next node and waits for that node's reply, then creates its
//! own replica and replies. So one successful reply tells the client that every node is ready. A
//! refusal carries the position of the node at fault, which the client excludes from its next
//! block.
//!
//! # Each packet
//!
//! 1. The node forwards the packet. This comes first so that all nodes work on it at the same time.
//! 2. The node verifies the checksums that the client computed. Every node does, so a packet that
//!    was corrupted between A and B is stored on neither B nor C.
//! 3. The node appends the packet to its replica, and flushes, syncs or closes the replica if the
//!    header asks for that.
//! 4. A second thread, the [relay], waits for the next node's acknowledgement, and then sends this
//!    node's own upstream. Meanwhile the first thread receives further packets.
//!
//! An acknowledgement therefore means that this node and all after it have done what the packet
//! asked. Only for a packet marked `sync` or `last` does that mean that the bytes are durable. The
//! visible length of a replica rises when a flushed packet is acknowledged, so readers are not told
//! of bytes that a node downstream lacks.
//!
//! # Failures
//!
//! Suppose that C freezes. B's wait for C is shorter than A's wait for B ([`hop_timeout`]), so B
//! gives up first, and its failed acknowledgement blames C. A and B then close their replicas,
//! which syncs what they have. The client seals the block on A and B at the acknowledged length,
//! and sends the rest to a new block.
//!
//! HDFS instead rebuilds the pipeline under a new generation stamp, and goes on in the same block.
//! KeelFS need not, since a file may be made of blocks of any length. Byte `n` of a block thus has
//! one value for ever, and a replica that dropped out is merely short.
//!
//! # Hadoop's writers
//!
//! A Hadoop writer does go on in the same block after a failure. Its grant has `resumes_at`: the
//! node reopens its replica, and skips the bytes that it has already. Packets with other checksums
//! or sizes than ours are [translated](translate) at the first node.

mod relay;
mod translate;

use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use keelfs_net::audit;
use keelfs_net::data::packet::{HEARTBEAT, LENGTHS_BYTES, PacketLengths};
use keelfs_net::data::{Op, frame, hop_timeout};
use keelfs_net::transport::Socket;
use keelfs_os::channel::sync_channel;
use keelfs_os::clock;
use keelfs_os::thread::Thread;
use keelfs_proto::checksum::{chunk_start, first_mismatch, sums_len};
use keelfs_proto::limits::HADOOP_PACKET_BYTES_MAX;
use keelfs_proto::wire::{Grant, OpReply, PacketHeader, WriteRequest};
use keelfs_proto::{BlockId, Error, Generation, Result, fail};
use tracing::warn;

use self::relay::{AckRelay, Blame, Receipt};
pub use self::translate::Checksums;
use self::translate::TranslatedPacket;
use super::connection::{Input, STACK_BYTES, note_refusal, send};
use crate::config::Config;
use crate::node::{DataNode, DownstreamConnection};
use crate::replica_writer::{Payload, ReplicaWriter};
use crate::store::SharedWriter;
use crate::volume::SpaceAllowance;

/// The most packets that may be stored and not yet acknowledged. No writer keeps so many in flight.
const RECEIPTS_MAX: usize = 1024;
/// A Hadoop writer's packet of at least this size counts as full. It is half of Hadoop's default.
const FULL_BYTES_MIN: usize = 32 * 1024;
/// How long a Hadoop writer may be silent. By default it sends a heartbeat every 30 seconds,
/// whatever our timeouts are.
const RESUMING_SILENCE_MAX: Duration = Duration::from_secs(120);

/// Replies to the request that set the pipeline up: with success, or with the position of the node
/// at fault and its error.
pub type SetupReply<'a> = &'a dyn Fn(Result<(), (usize, Error)>) -> io::Result<()>;

/// Receives the packets of one block.
struct BlockReceiver<'a> {
    node: &'a DataNode,
    block: BlockId,
    /// The block may not grow past this.
    end: u64,
    writer: SharedWriter,
    /// The connection to the next node, unless this node is the last.
    next: Option<&'a Socket>,
    /// The sequence number that the next packet must have. It is `None` for a Hadoop writer, which
    /// may repeat packets after a failure.
    sequence: Option<i64>,
    /// The lengths, header and checksums of the current packet.
    head: Vec<u8>,
    /// The kind of checksum that the writer sends, if it is a Hadoop writer and this node is the
    /// first of its pipeline.
    checksums: Option<Checksums>,
    /// What is still to be stored of a Hadoop writer's packet that was translated.
    pieces: Option<TranslatedPacket<'a>>,
}

/// Answers an `Op::Write`, from a KeelFS client or from the node before this one.
pub(super) fn run(node: &DataNode, request: WriteRequest, input: &mut Input<'_>) -> Result<()> {
    let upstream = *input.get_ref();
    let refusal =
        |(culprit, error): Blame| OpReply { culprit: Some(culprit as u32), ..OpReply::from(error) };
    receive(node, request, None, input, &|is_set_up| {
        send(upstream, &is_set_up.map_or_else(refusal, |()| OpReply::default()))
    })
}

/// Sets up this node's part of a pipeline, and receives the block. `checksums` are those of a
/// Hadoop writer, if the packets come straight from one.
///
/// A refusal goes to `confirm`, and a later failure goes upstream as an acknowledgement. An error
/// is returned only if the connection itself failed during the set-up.
pub(super) fn receive(
    node: &DataNode,
    request: WriteRequest,
    checksums: Option<Checksums>,
    input: &mut Input<'_>,
    confirm: SetupReply<'_>,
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
    let grant = match verify_write_grant(node, &request) {
        Ok(grant) => grant,
        Err(error) => return refuse((0, error)),
    };
    let (block, nodes) = (BlockId(grant.block), grant.pipeline.len() - position);
    let io_timeout = node.config.io_timeout;
    // An idle writer sends a heartbeat every half `io_timeout`, but it may first have to wait out a
    // stalled node.
    let silence = 2 * hop_timeout(io_timeout, grant.pipeline.len());
    let silence = grant.resumes_at.map_or(silence, |_| silence.max(RESUMING_SILENCE_MAX));
    upstream.tcp().set_read_timeout(Some(silence))?;

    let connect = |address: &String| connect_downstream(node, address, &request, nodes - 1);
    let next = match grant.pipeline.get(position + 1).map(connect).transpose() {
        Ok(next) => next,
        Err(blame) => return refuse(blame),
    };
    let generation = Generation(grant.generation);
    let writer = match grant.resumes_at {
        Some(length) => node.store.resume(block, generation, length),
        None if grant.may_use_reserve => {
            node.store.create(block, generation, SpaceAllowance::IntoReserve)
        }
        None => node.store.create(block, generation, SpaceAllowance::Ordinary),
    };
    let writer = match writer {
        Ok(writer) => writer,
        Err(error) => return refuse((0, error)),
    };
    let relay = AckRelay { node, block, upstream, next: next.as_deref(), nodes };
    let mut receiver = BlockReceiver {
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
    let outcome = confirm(Ok(())).and_then(|()| receiver.receive_packets(input, &relay));
    if let Err(error) = outcome {
        warn!(%block, %error, "cannot start a pipeline");
    }
    // The replica is synced even after a failure, since the client may still seal the block at the
    // acknowledged length.
    drop(node.store.close_writer(block, &receiver.writer));
    Ok(())
}

/// The request's grant, if it names this node at the request's position in the pipeline.
fn verify_write_grant(node: &DataNode, request: &WriteRequest) -> Result<Grant> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let (position, uuid) = (request.position as usize, node.store.volumes.label().node);
    if grant.pipeline.get(position) != Some(&node.config.advertise) {
        fail!(PermissionDenied, "the grant is for other nodes");
    } else if grant.identities.get(position).is_some_and(|meant| *meant != uuid[..]) {
        fail!(Unavailable, "another DataNode has taken over this address");
    }
    Ok(grant)
}

/// Sets up the `nodes` nodes downstream, of which the first is at `address`.
fn connect_downstream(
    node: &DataNode,
    address: &str,
    request: &WriteRequest,
    nodes: usize,
) -> Result<Arc<DownstreamConnection>, Blame> {
    let Config { ref transport, io_timeout, .. } = node.config;
    let position = request.position + 1;
    let set_up = || -> Result<(Arc<DownstreamConnection>, OpReply)> {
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

impl<'a> BlockReceiver<'a> {
    /// Receives packets until the last one, or until anything fails.
    fn receive_packets(&mut self, input: &mut Input<'_>, relay: &AckRelay<'_>) -> io::Result<()> {
        if self.next.is_none() {
            while relay.acknowledge(self.receive_packet(input), None) {}
            return Ok(());
        }
        // Waiting for the next node's acknowledgements takes a thread of its own.
        let (receipts, queue) = sync_channel(RECEIPTS_MAX);
        let receive = move || {
            loop {
                let receipt = self.receive_packet(input);
                let ends = !matches!(receipt, Ok(Receipt { last: false, .. }));
                if receipts.send(receipt).is_err() || ends {
                    return;
                }
            }
        };
        Thread::named("relay").with_stack(STACK_BYTES).run_beside(|| relay.run(queue), receive)
    }

    fn receive_packet(&mut self, input: &mut Input<'_>) -> Result<Receipt, Blame> {
        let own = |error| (0, error);
        let (header, payload) = self.read_packet(input).map_err(own)?;
        if let Some(next) = self.next {
            forward(next, &self.head, &payload).map_err(|error| (1, error.into()))?;
        }
        let started = clock::now();
        let visible = self.store_packet(&header, payload).map_err(own)?;
        let disk_time = clock::since(started);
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
            let lengths = PacketLengths::parse(start)?;
            let header = lengths.parse_header(read_more(input, &mut self.head, lengths.header)?)?;
            return self.read_body(input, header);
        };
        let lengths = PacketLengths::parse_up_to(start, HADOOP_PACKET_BYTES_MAX)
            .inspect_err(|error| self.node.refusals.note(self.block, error))?;
        let header = read_more(input, &mut self.head, lengths.header)?;
        let header = lengths.parse_header_with(header, |data, sums| checksums.fit(data, sums))?;
        if checksums.is_native(header.data_bytes(), lengths.body - header.data_bytes()) {
            return self.read_body(input, header);
        }
        let memory = (&self.node.packet_memory, self.node.config.io_timeout);
        Ok(self.next_piece(TranslatedPacket::read(
            input,
            (header, lengths.body),
            checksums,
            memory,
        )?))
    }

    fn next_piece(&mut self, pieces: TranslatedPacket<'a>) -> (PacketHeader, Payload) {
        let (header, payload, rest) = pieces.next(&mut self.head, &self.node.buffers);
        self.pieces = rest;
        self.node.traffic.count_received(payload.len() as u64);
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
        self.node.traffic.count_received(payload.len() as u64);
        Ok((header, payload))
    }

    /// Verifies and stores a packet. Returns the replica's new visible length, if the packet raises
    /// it. That length takes effect once the nodes downstream have acknowledged the packet too.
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
        let mut writer_guard = self.writer.lock();
        let Some(writer) = &mut *writer_guard else {
            fail!(SessionExpired, "block {block} has been closed to its writer");
        };
        let resumes = self.sequence.is_none();
        if !payload.is_empty() {
            let take = if resumes { ReplicaWriter::merge } else { ReplicaWriter::append };
            take(writer, header.offset as u64, payload, sums, &self.node.buffers)?;
        }
        if header.end() > writer.length() {
            fail!(InvalidInput, "packet {} of block {block} follows a gap", header.sequence);
        }
        if !(resumes || header.last || header.sync() || header.flush()) {
            return Ok(None);
        }
        let visible_length = writer.mark_visible();
        // Hadoop's packets do not say whether they end an `hflush`, so each must become visible. A
        // full packet of whole chunks hardly ever ends one. It stays in the write buffer, which is
        // flushed only if a reader comes.
        let is_full =
            header.data_bytes() >= FULL_BYTES_MIN && header.end() == chunk_start(visible_length);
        if resumes && is_full && !(header.last || header.sync() || header.flush()) {
            store.set_flush_target(block, visible_length);
            return Ok(Some(visible_length));
        }
        let readable = if header.sync() { writer.sync()? } else { writer.flush()? };
        store.set_readable(block, readable, header.sync());
        drop(writer_guard);
        if header.last && store.close_writer(block, &self.writer)?.is_interrupted() {
            fail!(Other, "cannot sync block {block}; the node's log says why");
        }
        Ok(Some(visible_length))
    }
}

/// Reads `count` more bytes onto the end of `bytes`, and returns them.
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
