//! The data port: accepting connections, and passing each request to its operation.

mod door;
mod read;
mod receive;
mod relay;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

pub use door::{Door, Guest, Lengths, OpenReplica};
use keelfs_proto::data::{Op, frame};
use keelfs_proto::wire::{BlockRange, OpReply};
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use prost::Message;
pub use receive::Confirm;
use tokio::sync::Semaphore;
use tracing::{debug, warn};

use crate::Node;
use crate::store::LastRead;

const CONNECTIONS_MAX: usize = 4096;
/// Clients drop an idle connection sooner.
const IDLE_MAX: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 256 * 1024;
/// How long a refused peer has to stop sending and read why.
const LINGER: Duration = Duration::from_secs(2);

/// The reading side of a connection. Writes go straight to the socket.
pub type Input<'a> = BufReader<&'a TcpStream>;

pub(crate) async fn listen(node: Arc<Node>, listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    loop {
        let accept = async {
            let socket = listener.accept().await?.0.into_std()?;
            let Ok(place) = places.clone().try_acquire_owned() else {
                let message =
                    format!("the node has reached its limit of {CONNECTIONS_MAX} connections");
                // The socket does not block yet, and the peer learns enough from its closing.
                let _ = send(&socket, &OpReply::from(Error::new(ErrorKind::Unavailable, message)));
                return Ok(());
            };
            let node = node.clone();
            let work = move || {
                serve(&node, socket);
                drop(place);
            };
            thread::Builder::new()
                .name("data port".into())
                .stack_size(STACK_BYTES)
                .spawn(work)
                .map(drop)
        };
        if let Err(error) = accept.await {
            // Mostly a lack of descriptors, which passes as connections end.
            warn!(%error, "cannot accept a connection");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn serve(node: &Arc<Node>, socket: TcpStream) {
    let mut first = [0];
    let waits = socket.set_nonblocking(false).and(socket.set_read_timeout(Some(IDLE_MAX)));
    if waits.and_then(|()| socket.peek(&mut first)).is_err() {
        return;
    } else if first[0].is_ascii_alphabetic() {
        return node.guest.divert(Door::new(node), socket);
    }
    let socket = &socket;
    let mut input = BufReader::new(socket);
    if let Err(error) = answer_requests(node, &mut input) {
        debug!(peer = ?socket.peer_addr().ok(), %error, "a request failed");
        // The peer may be gone.
        let _ = send(socket, &OpReply::from(error));
    }
    linger(&mut input);
}

/// Returns when there is nothing more to say, or with the error to reply with.
fn answer_requests(node: &Arc<Node>, input: &mut Input<'_>) -> Result<()> {
    let socket = *input.get_ref();
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(node.config.io_timeout))?;
    let mut last = LastRead::default();
    while input.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        let mut start = [0; 3];
        input.read_exact(&mut start)?;
        if let Some(code) = Op::of_hadoop(start) {
            match node.guest.answer(&Door::new(node), code, input) {
                true => continue,
                false => break,
            }
        }
        let reply = match Op::parse(start)? {
            Op::Write => return receive::run(node, frame::read_blocking(input)?, input),
            Op::Read => {
                read::send_ranges(node, &frame::read_blocking(input)?, socket, &mut last)?;
                continue;
            }
            Op::Hosted => {
                (node.serve_hosted)(input)?;
                continue;
            }
            Op::Finish => finish(node, &frame::read_blocking(input)?),
            Op::Visible => visible(node, &frame::read_blocking(input)?),
            Op::Checksums => read::checksums(node, &frame::read_blocking(input)?, &mut last),
            Op::Verify => read::verify(node, &frame::read_blocking(input)?, &mut last),
        };
        send(socket, &reply?)?;
    }
    Ok(())
}

fn finish(node: &Node, request: &BlockRange) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    if grant.pipeline.is_empty() {
        fail!(PermissionDenied, "the grant for block {} is for reading", grant.block);
    }
    let replica = node.store.finish(BlockId(grant.block))?;
    Ok(OpReply { length: Some(replica.synced), ..OpReply::default() })
}

fn visible(node: &Node, request: &BlockRange) -> Result<OpReply> {
    let grant = node.config.secret.verify_grant(&request.grant)?;
    let replica = node.store.get(BlockId(grant.block))?;
    let (length, interrupted) = (Some(replica.visible), Some(replica.interrupted));
    Ok(OpReply { length, interrupted, synced: Some(replica.synced), ..OpReply::default() })
}

fn send(mut socket: &TcpStream, message: &impl Message) -> io::Result<()> {
    socket.write_all(&message.encode_length_delimited_to_vec())
}

/// Closing a socket with unread bytes resets it, and the peer could lose our last message.
fn linger(input: &mut Input<'_>) {
    let socket = *input.get_ref();
    let deadline = Instant::now() + LINGER;
    let open = socket.shutdown(Shutdown::Write).and(socket.set_read_timeout(Some(LINGER))).is_ok();
    while open
        && Instant::now() < deadline
        && let Ok(unread @ 1..) = input.fill_buf().map(<[u8]>::len)
    {
        input.consume(unread);
    }
}
