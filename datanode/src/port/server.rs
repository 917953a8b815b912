//! Accepting connections, giving each a thread, and passing each request to its operation.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use keelfs_net::data::{Op, frame};
use keelfs_net::transport::{ConnectionLimit, Incoming, Peer, Port, Protocol, Socket};
use keelfs_os::thread::Thread;
use keelfs_proto::Result;
use keelfs_proto::wire::OpReply;
use tracing::{debug, warn};

use super::connection::{Input, STACK_BYTES, linger, note_refusal, send};
use super::handle::DataNodeHandle;
use super::{control, pipeline, read, short_circuit};
use crate::node::DataNode;
use crate::store::CachedReader;

/// The most connections of the data protocol, each of which has a thread.
const CONNECTIONS_MAX: usize = 4096;
/// An idle connection is closed after this long. Clients drop theirs sooner.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// Serves the other protocols on a DataNode's port: Hadoop's data transfer and IPC, and HTTP.
pub trait ProtocolHandler: Send + Sync {
    /// Reads and answers one of Hadoop's data operations, on the connection's own thread. Returns
    /// whether another may follow.
    fn answer(&self, handle: &DataNodeHandle, code: u8, input: &mut Input<'_>) -> bool;

    /// Takes a connection that is not of the data protocol, without blocking.
    fn divert(&self, handle: DataNodeHandle, incoming: Incoming);
}

/// Reads one `Op::Hosted` request from a connection, and answers it. Job shuffles are served so.
pub type HostedHandler = Box<dyn Fn(&mut Input<'_>) -> Result<()> + Send + Sync>;

/// The server on a DataNode's port, with the handlers of what the node does not serve itself.
pub(crate) struct DataPort {
    pub(crate) node: Arc<DataNode>,
    pub(crate) serve_hosted: HostedHandler,
    pub(crate) protocols: Box<dyn ProtocolHandler>,
}

impl DataPort {
    /// Serves `port`. It returns only if the port cannot be used.
    pub(crate) async fn listen(self, port: Port) -> Result<()> {
        let (server, threads) = (Arc::new(self), ConnectionLimit::new(CONNECTIONS_MAX));
        port.serve(move |incoming| {
            if incoming.protocol != Protocol::Data {
                server.protocols.divert(DataNodeHandle::new(&server.node), incoming);
            } else if let Err(error) = server.clone().spawn_thread(incoming, &threads) {
                warn!(%error, "cannot take a connection");
            }
        })
        .await
    }

    fn spawn_thread(
        self: Arc<Self>,
        incoming: Incoming,
        threads: &ConnectionLimit,
    ) -> io::Result<()> {
        let (socket, peer) = (incoming.stream.into_socket()?, incoming.peer);
        let permit = match threads.take(peer.address) {
            Ok(permit) => permit,
            Err(error) => {
                // If the reply cannot be sent at once, the peer sees the connection close instead.
                let _ = socket
                    .tcp()
                    .set_nonblocking()
                    .and_then(|()| send(&socket, &OpReply::from(error)));
                return Ok(());
            }
        };
        let work = move || {
            self.serve_connection(&socket, peer);
            drop(permit);
        };
        Thread::named("data port").with_stack(STACK_BYTES).spawn(work)
    }

    fn serve_connection(&self, socket: &Socket, peer: Peer) {
        let mut input = BufReader::new(socket);
        if let Err(error) = self.answer_requests(&mut input, peer) {
            debug!(peer = %peer.address, %error, "a request failed");
            // The request may have failed because the peer is gone.
            let _ = send(socket, &OpReply::from(error));
        }
        linger(&mut input);
    }

    /// Answers requests until the connection ends or has carried a write. An error is the last
    /// reply that the peer is to get.
    fn answer_requests(&self, input: &mut Input<'_>, peer: Peer) -> Result<()> {
        let socket = *input.get_ref();
        socket.tcp().set_read_timeout(Some(IDLE_MAX))?;
        socket.tcp().set_write_timeout(Some(self.node.config.io_timeout))?;
        let mut cached = CachedReader::default();
        while input.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
            let mut start = [0; 3];
            input.read_exact(&mut start)?;
            if let Some(code) = Op::of_hadoop(start) {
                match self.protocols.answer(&DataNodeHandle::new(&self.node), code, input) {
                    true => continue,
                    false => break,
                }
            }
            let op = Op::parse(start)?;
            let answered =
                peer.require_tls().and_then(|()| self.answer(op, input, peer, &mut cached));
            // Key rotation writes its own audit record, which names the caller.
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
        &self,
        op: Op,
        input: &mut Input<'_>,
        peer: Peer,
        cached: &mut CachedReader,
    ) -> Result<()> {
        let (node, socket) = (&*self.node, *input.get_ref());
        let reply = match op {
            Op::Write => return pipeline::run(node, frame::read_blocking(input)?, input),
            Op::Read => {
                return read::send_ranges(node, &frame::read_blocking(input)?, socket, cached);
            }
            Op::Hosted => return (self.serve_hosted)(input),
            Op::Finish => control::finish(node, &frame::read_blocking(input)?),
            Op::Visible => control::visible(node, &frame::read_blocking(input)?),
            Op::Refusal => control::refusal(node, &frame::read_blocking(input)?),
            Op::Keys => control::change_keys(node, &frame::read_blocking(input)?, peer),
            Op::Checksums => read::checksums(node, &frame::read_blocking(input)?, cached),
            Op::Verify => read::verify(node, &frame::read_blocking(input)?, socket, cached),
            Op::ShortCircuit => short_circuit::pass_files(node, &frame::read_blocking(input)?),
        };
        Ok(send(socket, &reply?)?)
    }
}
