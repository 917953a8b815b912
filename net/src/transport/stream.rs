//! A connection for tasks.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use keelfs_os::tcp::TcpStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::tls_error::tls_failure;
use super::{ConnectionPermit, Peer, Socket};

/// An asynchronous connection, with or without TLS. What is written may stay in a buffer until it
/// is flushed.
#[derive(Debug)]
pub struct Stream {
    pub(super) io: Io,
    /// For a connection that this process accepted: its peer, and its share of the connection
    /// limit.
    pub(super) accepted: Option<(Peer, ConnectionPermit)>,
}

#[derive(Debug)]
pub(super) enum Io {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub(crate) fn tcp(&self) -> &TcpStream {
        match &self.io {
            Io::Plain(tcp) => tcp,
            Io::Tls(tls) => tls.get_ref().0,
        }
    }

    /// Has the kernel wake a reader only once so many bytes wait, or the connection has ended.
    pub(crate) fn set_low_water(&self, bytes: u32) -> io::Result<()> {
        if keelfs_os::is_simulated() {
            return Ok(());
        }
        let socket = self.tcp().as_fd().as_raw_fd();
        let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: the socket is open, and the kernel reads `size` bytes at `value` during the call.
        match unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) }
        {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Hands the connection over to a thread.
    pub fn into_socket(self) -> io::Result<Socket> {
        fn parts<C: Into<rustls::Connection>>(
            (tcp, session): (TcpStream, C),
        ) -> (TcpStream, Option<rustls::Connection>) {
            (tcp, Some(session.into()))
        }
        let (tcp, session) = match self.io {
            Io::Plain(tcp) => (tcp, None),
            Io::Tls(tls) => match *tls {
                TlsStream::Client(tls) => parts(tls.into_inner()),
                TlsStream::Server(tls) => parts(tls.into_inner()),
            },
        };
        Ok(Socket::new(tcp.into_socket()?, session, self.accepted.map(|(_, permit)| permit)))
    }
}

impl tonic::transport::server::Connected for Stream {
    type ConnectInfo = Option<Peer>;

    fn connect_info(&self) -> Option<Peer> {
        self.accepted.as_ref().map(|(peer, _)| *peer)
    }
}

/// Makes the same call on either kind of connection.
macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match &mut $stream.get_mut().io {
            Io::Plain(io) => Pin::new(io).$method($($argument),*),
            Io::Tls(io) => Pin::new(io).$method($($argument),*).map_err(tls_failure),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(context))
    }
}
