//! Hadoop's operations on the data port. They run on the connection's own thread.

mod contents;
mod digest;
mod read;
mod write;

use std::io::{self, Write};
use std::net::Shutdown;
use std::time::Duration;

use keelfs_datanode::{DataNodeHandle, Input, note_refusal};
use keelfs_net::audit;
use keelfs_net::data::frame::read_blocking;
use keelfs_net::transport::Socket;
use keelfs_proto::{Error, ErrorKind, Result};
use prost::Message;
use tracing::{debug, warn};

use crate::Shared;
use crate::schema::{BlockAndToken, DataReply, DataStatus, ticket};

const WRITE: u8 = 80;
const READ: u8 = 81;
const DIGEST: u8 = 85;
const TRANSFER: u8 = 86;
const LINGER: Duration = Duration::from_secs(1);

/// One operation's surroundings.
#[derive(Clone, Copy)]
struct Request<'a> {
    shared: &'a Shared,
    handle: &'a DataNodeHandle,
    socket: &'a Socket,
}

/// Returns whether another operation may follow.
pub(crate) fn answer(
    shared: &Shared,
    handle: &DataNodeHandle,
    code: u8,
    input: &mut Input<'_>,
) -> bool {
    let request = Request { shared, handle, socket: input.get_ref() };
    let outcome = match code {
        WRITE => read_blocking(input).and_then(|op| request.write(op, input)).map(|()| false),
        READ => read_blocking(input).and_then(|op| request.read(op, input)),
        DIGEST => read_blocking(input).and_then(|op| request.digest(op)).map(|()| false),
        TRANSFER => read_blocking(input).and_then(|op| request.transfer(op)).map(|()| false),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format!("KeelFS does not support data operation {code}"),
        )),
    };
    outcome.unwrap_or_else(|error| {
        let peer = request.socket.tcp().peer_addr().ok();
        // Readers often meet a replica that has gone, and a bad ticket goes into the audit log.
        if matches!(code, WRITE | TRANSFER) && !audit::is_refusal(&error) {
            warn!(?peer, code, %error, "refused a Hadoop writer");
        } else {
            debug!(?peer, code, %error, "a Hadoop operation failed");
        }
        note_refusal(request.socket, &format!("hadoop data operation {code}"), &error);
        drop(request.refuse(error, input));
        false
    })
}

impl Request<'_> {
    fn ticket(&self, subject: &Option<BlockAndToken>) -> Result<ticket::Body> {
        let token = subject.as_ref().and_then(|subject| subject.token.as_ref());
        self.shared.signer.verify(token.map_or(&[], |token| &token.identifier))
    }

    fn reply(mut self, reply: &DataReply) -> io::Result<()> {
        self.socket.write_all(&reply.encode_length_delimited_to_vec())
    }

    /// Closing with bytes unread would reset the connection, and the peer might not learn why.
    fn refuse(self, error: Error, input: &mut Input<'_>) -> io::Result<u64> {
        self.reply(&error.into())?;
        self.socket.tcp().shutdown(Shutdown::Write)?;
        self.socket.tcp().set_read_timeout(Some(LINGER))?;
        io::Read::read(input, &mut [0; 8192]).map(|count| count as u64)
    }
}

impl From<Error> for DataReply {
    fn from(error: Error) -> DataReply {
        let status = match error.kind() {
            ErrorKind::Unauthenticated => DataStatus::BadToken,
            ErrorKind::Unsupported => DataStatus::Unsupported,
            _ => DataStatus::Failed,
        };
        DataReply {
            status: status.into(),
            message: Some(error.to_string()),
            ..DataReply::default()
        }
    }
}
