//! What every operation needs of its connection: reading, replying, auditing a refusal and closing.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::time::Duration;

use keelfs_net::audit;
use keelfs_net::transport::Socket;
use keelfs_os::clock;
use keelfs_proto::Error;
use prost::Message;

/// The stack of each thread that serves a connection. It is small, since there may be thousands.
pub(super) const STACK_BYTES: usize = 256 * 1024;
/// How long a refused peer has to stop sending and read why.
const LINGER: Duration = Duration::from_secs(2);

/// The reading side of a connection. Writes go straight to the socket.
pub type Input<'a> = BufReader<&'a Socket>;

/// Writes an audit record for a failed request, if it failed for its grant or for lack of TLS.
pub fn note_refusal(socket: &Socket, op: &str, error: &Error) {
    if let (true, Ok(peer)) = (audit::is_refusal(error), socket.tcp().peer_addr()) {
        audit::refuse_unauthenticated(peer.ip().to_canonical(), op, error);
    }
}

/// Sends one length-prefixed message.
pub(super) fn send(mut socket: &Socket, message: &impl Message) -> io::Result<()> {
    socket.write_all(&message.encode_length_delimited_to_vec())
}

/// Ends the sending side, and discards what the peer still sends. Closing a socket that has unread
/// bytes would reset the connection, and the peer could lose our last reply.
pub(super) fn linger(input: &mut Input<'_>) {
    let socket = input.get_ref().tcp();
    let deadline = clock::now() + LINGER;
    let open = socket.shutdown(Shutdown::Write).and(socket.set_read_timeout(Some(LINGER))).is_ok();
    while open
        && clock::now() < deadline
        && let Ok(unread @ 1..) = input.fill_buf().map(<[u8]>::len)
    {
        input.consume(unread);
    }
}
