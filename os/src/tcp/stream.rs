//! A TCP connection for tasks.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::TcpSocket;

#[derive(Debug)]
pub enum TcpStream {
    Real(tokio::net::TcpStream),
    #[cfg(feature = "simulation")]
    Simulated(std::sync::Arc<dyn crate::simulation::Connection>),
}

impl TcpStream {
    pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = crate::simulation::simulator() {
            return simulator.connect(address).await.map(TcpStream::Simulated);
        }
        tokio::net::TcpStream::connect(address).await.map(TcpStream::Real)
    }

    /// Has each write sent at once, without Nagle's delay.
    pub fn set_nodelay(&self) -> io::Result<()> {
        match self {
            TcpStream::Real(tcp) => tcp.set_nodelay(true),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(_) => Ok(()),
        }
    }

    /// The addresses of this end and of the peer.
    pub fn addresses(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        match self {
            TcpStream::Real(tcp) => Ok((tcp.local_addr()?, tcp.peer_addr()?)),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => Ok(connection.addresses()),
        }
    }

    /// Reads bytes and leaves them to be read again.
    pub async fn peek(&self, bytes: &mut [u8]) -> io::Result<usize> {
        match self {
            TcpStream::Real(tcp) => tcp.peek(bytes).await,
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => {
                let mut buffer = ReadBuf::new(bytes);
                std::future::poll_fn(|context| connection.poll_read(context, &mut buffer, true))
                    .await?;
                Ok(buffer.filled().len())
            }
        }
    }

    /// Hands the connection over to a thread.
    pub fn into_socket(self) -> io::Result<TcpSocket> {
        match self {
            TcpStream::Real(tcp) => {
                let tcp = tcp.into_std()?;
                tcp.set_nonblocking(false).map(|()| TcpSocket::Real(tcp))
            }
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => Ok(TcpSocket::simulated(connection)),
        }
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            TcpStream::Real(tcp) => tcp.as_fd(),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(_) => panic!("a simulated connection has no descriptor"),
        }
    }
}

impl AsyncRead for TcpStream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            TcpStream::Real(tcp) => Pin::new(tcp).poll_read(context, buffer),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => connection.poll_read(context, buffer, false),
        }
    }
}

impl AsyncWrite for TcpStream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            TcpStream::Real(tcp) => Pin::new(tcp).poll_write(context, bytes),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => {
                connection.poll_write(context, &[IoSlice::new(bytes)])
            }
        }
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            TcpStream::Real(tcp) => Pin::new(tcp).poll_write_vectored(context, parts),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => connection.poll_write(context, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A write has reached the kernel when it returns, so there is nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            TcpStream::Real(tcp) => Pin::new(tcp).poll_shutdown(context),
            #[cfg(feature = "simulation")]
            TcpStream::Simulated(connection) => {
                connection.shutdown(std::net::Shutdown::Write);
                Poll::Ready(Ok(()))
            }
        }
    }
}
