//! A node's one port: accepting connections, shaking hands, and telling the protocols apart.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use keelfs_os::tcp::{Listener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::dial::{DATA, GRPC};
use super::stream::Io;
use super::{ConnectionLimit, Peer, Stream, Transport, loopback};
use crate::audit;
use keelfs_proto::Result;

/// A peer that has not said what it speaks by then is dropped.
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer may leave what we send unread, where its protocol has no timer for that.
const STALL_MAX: Duration = Duration::from_secs(600);
const TLS_HANDSHAKE: u8 = 0x16;
/// How HTTP/2 starts. No other protocol that we speak does.
const PREFACE: &[u8; 3] = b"PRI";

/// A bound socket, and the rules for the connections that it accepts.
#[derive(Debug)]
pub struct Port {
    pub listener: Listener,
    pub transport: Transport,
    /// Accept callers without TLS even though the node has it.
    pub allow_plaintext: bool,
    pub connection_limit: ConnectionLimit,
}

/// What a connection speaks, as its first bytes or its TLS handshake show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
    HadoopIpc,
    /// The data protocol, ours or Hadoop's, or else something unknown.
    Data,
}

/// A connection of which nothing has been read but a TLS handshake.
pub struct Incoming {
    pub stream: Stream,
    pub peer: Peer,
    pub protocol: Protocol,
}

impl Port {
    /// Passes each connection to `take`, which must not block. It ends only if it cannot start.
    pub async fn serve(self, take: impl Fn(Incoming) + Send + Sync + 'static) -> Result<()> {
        let Port { listener, transport, allow_plaintext, connection_limit } = self;
        let ((mut listener, own_address), take) = (listener.start()?, Arc::new(take));
        let must_encrypt = transport.is_encrypted() && !allow_plaintext;
        let is_local = own_address.ip().to_canonical().is_loopback();
        loop {
            let (socket, address) = match listener.accept().await {
                Ok((socket, from)) => (socket, from.ip().to_canonical()),
                Err(error) => {
                    // Mostly a lack of descriptors, which passes as connections end.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let refuse = move |error: &dyn ToString| {
                audit::refuse_unauthenticated(address, "connect", error.to_string());
            };
            let Ok(permit) = connection_limit.take(address).inspect_err(|error| refuse(error))
            else {
                continue;
            };
            let (transport, take) = (transport.clone(), take.clone());
            tokio::spawn(async move {
                match timeout(FIRST_BYTES_TIMEOUT, detect_protocol(socket, &transport)).await {
                    Ok(Ok((io, protocol))) => {
                        let is_encrypted = matches!(io, Io::Tls(_));
                        let mut stream = Stream { io, accepted: None };
                        // Only these two protocols allow a login by name, so the others are spared
                        // the call to the kernel.
                        let is_owner = || {
                            matches!(protocol, Protocol::Http | Protocol::HadoopIpc)
                                && loopback::client_uid(stream.tcp())
                                    .is_some_and(loopback::is_own_or_root)
                        };
                        let is_other_local_user = is_local && !is_owner();
                        let peer =
                            Peer { address, is_encrypted, must_encrypt, is_other_local_user };
                        stream.accepted = Some((peer, permit));
                        take(Incoming { stream, peer, protocol });
                    }
                    Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        refuse(&format_args!("TLS: {error}"));
                    }
                    _ => {}
                }
            });
        }
    }
}

async fn detect_protocol(socket: TcpStream, transport: &Transport) -> io::Result<(Io, Protocol)> {
    socket.set_nodelay()?;
    let mut start = [0; PREFACE.len()];
    let protocol = loop {
        let count = socket.peek(&mut start).await?;
        match &start[..count] {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            [TLS_HANDSHAKE, ..] => return accept_tls(socket, transport).await,
            start if start == PREFACE => break Protocol::Grpc,
            start if PREFACE.starts_with(start) => sleep(Duration::from_millis(20)).await,
            // HTTP's methods are in capitals.
            [b'A'..=b'Z', ..] => break Protocol::Http,
            [b'a'..=b'z', ..] => break Protocol::HadoopIpc,
            _ => break Protocol::Data,
        }
    };
    if matches!(protocol, Protocol::Http | Protocol::HadoopIpc) {
        limit_stalls(&socket)?;
    }
    Ok((Io::Plain(socket), protocol))
}

async fn accept_tls(socket: TcpStream, transport: &Transport) -> io::Result<(Io, Protocol)> {
    let lacking = || io::Error::new(io::ErrorKind::InvalidData, "this node has no certificate");
    let stream = TlsAcceptor::from(transport.server().ok_or_else(lacking)?).accept(socket).await?;
    let protocol = match stream.get_ref().1.alpn_protocol() {
        Some(GRPC) => Protocol::Grpc,
        Some(DATA) => Protocol::Data,
        _ => limit_stalls(stream.get_ref().0).map(|()| Protocol::Http)?,
    };
    Ok((Io::Tls(Box::new(stream.into())), protocol))
}

fn limit_stalls(socket: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_tcp_user_timeout(socket, STALL_MAX.as_millis() as u32)?)
}
