//! The data port: accepting connections, and passing each request to its operation.

mod downstream;
mod handle;
mod read;
mod receive;
mod refusals;
mod relay;
mod translate;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

pub(crate) use downstream::Downstream;
pub use handle::{DataNodeHandle, Guest, Lengths, OpenReplica};
use keelfs_net::data::{Op, frame};
use keelfs_net::transport::{ConnectionLimit, Incoming, Peer, Port, Protocol, Socket};
use keelfs_net::{audit, grpc};
use keelfs_proto::wire::{BlockRange, KeyRequest, OpReply, key_order};
use keelfs_proto::{BlockId, Error, Result, fail};
use prost::Message;
pub use receive::Confirm;
pub(crate) use refusals::Refusals;
use tracing::{debug, warn};
pub use translate::Checksums;
pub(crate) use translate::PacketMemory;

use crate::Node;
use crate::store::LastRead;

/// Of the data protocol, since each has a thread.
const CONNECTIONS_MAX: usize = 4096;
/// Clients drop an idle connection sooner.
const IDLE_MAX: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 256 * 1024;
/// How long a refused peer has to stop sending and read why.
const LINGER: Duration = Duration::from_secs(2);

/// The reading side of a connection. Writes go straight to the socket.
pub type Input<'a> = BufReader<&'a Socket>;

pub(crate) async fn listen(node: Arc<Node>, port: Port) -> Result<()> {
    let threads = ConnectionLimit::new(CONNECTIONS_MAX);
    port.serve(move |incoming| {
        if incoming.protocol != Protocol::Data {
            node.guest.divert(DataNodeHandle::new(&node), incoming);
        } else if let Err(error) = give_thread(node.clone(), incoming, &threads) {
            warn!(%error, "cannot take a connection");
        }
    })
    .await
}

fn give_thread(node: Arc<Node>, incoming: Incoming, threads: &ConnectionLimit) -> io::Result<()> {
    let (socket, peer) = (incoming.stream.into_socket()?, incoming.peer);
    let place = match threads.take(peer.address) {
        Ok(place) => place,
        Err(error) => {
            // The peer learns enough from the closing.
            let _ = socket
                .tcp()
                .set_nonblocking(true)
                .and_then(|()| send(&socket, &OpReply::from(error)));
            return Ok(());
        }
    };
    let work = move || {
        serve(&node, &socket, peer);
        drop(place);
    };
    thread::Builder::new().name("data port".into()).stack_size(STACK_BYTES).spawn(work).map(drop)
}

fn serve(node: &Arc<Node>, socket: &Socket, peer: Peer) {
    let mut input = BufReader::new(socket);
    if let Err(error) = answer_requests(node, &mut input, peer) {
        debug!(peer = %peer.address, %error, "a request failed");
        // The peer may be gone.
        let _ = send(socket, &OpReply::from(error));
    }
    linger(&mut input);
}

/// Returns when there is nothing more to say, or with the error to reply with.
fn answer_requests(node: &Arc<Node>, input: &mut Input<'_>, peer: Peer) -> Result<()> {
    let socket = *input.get_ref();
    socket.tcp().set_read_timeout(Some(IDLE_MAX))?;
    socket.tcp().set_write_timeout(Some(node.config.io_timeout))?;
    let mut last = LastRead::default();
    while input.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        let mut start = [0; 3];
        input.read_exact(&mut start)?;
        if let Some(code) = Op::of_hadoop(start) {
            match node.guest.answer(&DataNodeHandle::new(node), code, input) {
                true => continue,
                false => break,
            }
        }
        let op = Op::parse(start)?;
        let answered = peer.require_tls().and_then(|()| answer(node, op, input, peer, &mut last));
        // An order about the keys is recorded with the name of its giver.
        if let (Err(error), false) = (&answered, op == Op::Keys) {
            note_refusal(socket, &format!("{op:?}").to_lowercase(), error);
        }
        if answered.map(|()| op == Op::Write)? {
            break;
        }
    }
    Ok(())
}

fn answer(
    node: &Node,
    op: Op,
    input: &mut Input<'_>,
    peer: Peer,
    last: &mut LastRead,
) -> Result<()> {
    let socket = *input.get_ref();
    let reply = match op {
        Op::Write => return receive::run(node, frame::read_blocking(input)?, input),
        Op::Read => return read::send_ranges(node, &frame::read_blocking(input)?, socket, last),
        Op::Hosted => return (node.serve_hosted)(input),
        Op::Finish => finish(node, &frame::read_blocking(input)?),
        Op::Visible => visible(node, &frame::read_blocking(input)?),
        Op::Refusal => refusal(node, &frame::read_blocking(input)?),
        Op::Checksums => read::checksums(node, &frame::read_blocking(input)?, last),
        Op::Verify => read::verify(node, &frame::read_blocking(input)?, socket, last),
        Op::ShortCircuit => read::lend(node, &frame::read_blocking(input)?),
        Op::Keys => change_keys(node, &frame::read_blocking(input)?, peer),
    };
    Ok(send(socket, &reply?)?)
}

/// Records the failure of a request if its grant was at fault.
pub fn note_refusal(socket: &Socket, op: &str, error: &Error) {
    if let (true, Ok(peer)) = (audit::is_refusal(error), socket.tcp().peer_addr()) {
        audit::refuse_unauthenticated(peer.ip().to_canonical(), op, error);
    }
}

fn change_keys(
    node: &Node,
    KeyRequest { token, order }: &KeyRequest,
    peer: Peer,
) -> Result<OpReply> {
    let secret = &node.config.secret;
    let who = grpc::authenticate_token(secret, peer, "keys", Some(token))?;
    let keys = who.require_admin().and_then(|()| secret.obey(order));
    if keys.is_err() || !matches!(order.body, Some(key_order::Body::Show(_))) {
        audit::record(&who, "keys", format_args!("step={order}"), keys.as_ref().err());
    }
    Ok(OpReply { keys: Some(keys?), ..OpReply::default() })
}

/// The block of a request that takes the right to write it.
fn written_block(node: &Node, request: &BlockRange) -> Result<BlockId> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    if grant.pipeline.is_empty() {
        fail!(PermissionDenied, "the grant for block {} is for reading", grant.block);
    }
    Ok(BlockId(grant.block))
}

fn finish(node: &Node, request: &BlockRange) -> Result<OpReply> {
    let replica = node.store.finish(written_block(node, request)?)?;
    Ok(OpReply { length: Some(replica.synced), ..OpReply::default() })
}

fn visible(node: &Node, request: &BlockRange) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let replica = node.store.get(BlockId(grant.block))?;
    let (length, interrupted) = (Some(replica.visible), Some(replica.interrupted));
    Ok(OpReply { length, interrupted, synced: Some(replica.synced), ..OpReply::default() })
}

fn refusal(node: &Node, request: &BlockRange) -> Result<OpReply> {
    Ok(OpReply { refusal: node.refusals.of(written_block(node, request)?), ..OpReply::default() })
}

fn send(mut socket: &Socket, message: &impl Message) -> io::Result<()> {
    socket.write_all(&message.encode_length_delimited_to_vec())
}

/// Closing a socket with unread bytes resets it, and the peer could lose our last message.
fn linger(input: &mut Input<'_>) {
    let socket = input.get_ref().tcp();
    let deadline = Instant::now() + LINGER;
    let open = socket.shutdown(Shutdown::Write).and(socket.set_read_timeout(Some(LINGER))).is_ok();
    while open
        && Instant::now() < deadline
        && let Ok(unread @ 1..) = input.fill_buf().map(<[u8]>::len)
    {
        input.consume(unread);
    }
}
