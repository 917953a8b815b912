//! What every data operation needs: its node, its socket, its token and a way to respond.

use std::io::{self, Write};
use std::net::Shutdown;
use std::time::Duration;

use keelfs_datanode::{DataNodeHandle, Input};
use keelfs_net::transport::Socket;
use keelfs_proto::{Error, ErrorKind, Result};
use prost::Message;

use crate::block_token::Access;
use crate::context::NodeContext;
use crate::schema::{BaseHeader, BlockOpResponse, BlockOpStatus};

/// How long a refused connection waits for the peer's remaining bytes.
const LINGER: Duration = Duration::from_secs(1);

/// The node and the connection on which one data operation runs.
#[derive(Clone, Copy)]
pub(super) struct DataOperation<'a> {
    pub(super) context: &'a NodeContext,
    pub(super) handle: &'a DataNodeHandle,
    pub(super) socket: &'a Socket,
}

impl DataOperation<'_> {
    /// What the request's block token allows. A missing token fails like a damaged one.
    pub(super) fn verify_token(&self, base_header: &Option<BaseHeader>) -> Result<Access> {
        let token = base_header.as_ref().and_then(|header| header.token.as_ref());
        self.context.signer.verify(token.map_or(&[], |token| &token.identifier))
    }

    pub(super) fn reply(mut self, reply: &BlockOpResponse) -> io::Result<()> {
        self.socket.write_all(&reply.encode_length_delimited_to_vec())
    }

    /// Sends the error, and then reads what the peer has sent meanwhile. Closing a socket with
    /// unread bytes resets the connection, and the peer might then lose the reply.
    pub(super) fn refuse(self, error: Error, input: &mut Input<'_>) -> io::Result<u64> {
        self.reply(&error.into())?;
        self.socket.tcp().shutdown(Shutdown::Write)?;
        self.socket.tcp().set_read_timeout(Some(LINGER))?;
        io::Read::read(input, &mut [0; 8192]).map(|count| count as u64)
    }
}

impl From<Error> for BlockOpResponse {
    fn from(error: Error) -> BlockOpResponse {
        let status = match error.kind() {
            ErrorKind::Unauthenticated => BlockOpStatus::InvalidAccessToken,
            ErrorKind::Unsupported => BlockOpStatus::Unsupported,
            _ => BlockOpStatus::Error,
        };
        BlockOpResponse {
            status: status.into(),
            message: Some(error.to_string()),
            ..BlockOpResponse::default()
        }
    }
}
