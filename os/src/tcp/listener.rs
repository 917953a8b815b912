//! Accepting connections.

use std::io;
use std::net::SocketAddr;

use super::stream::TcpStream;

/// A bound socket, which belongs to no runtime yet.
#[derive(Debug)]
pub enum Listener {
    Real(std::net::TcpListener),
    #[cfg(feature = "simulation")]
    Simulated(SocketAddr, Backlog),
}

/// A bound socket on which a task accepts connections.
pub enum Acceptor {
    Real(tokio::net::TcpListener),
    #[cfg(feature = "simulation")]
    Simulated(Backlog),
}

/// The connections that the simulated kernel has accepted.
#[cfg(feature = "simulation")]
type Backlog =
    tokio::sync::mpsc::UnboundedReceiver<std::sync::Arc<dyn crate::simulation::Connection>>;

impl Listener {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match self {
            Listener::Real(listener) => listener.local_addr(),
            #[cfg(feature = "simulation")]
            Listener::Simulated(address, _) => Ok(*address),
        }
    }

    /// Registers the socket with the current runtime, and also returns its address.
    pub fn start(self) -> io::Result<(Acceptor, SocketAddr)> {
        match self {
            Listener::Real(listener) => {
                listener.set_nonblocking(true)?;
                let address = listener.local_addr()?;
                Ok((Acceptor::Real(tokio::net::TcpListener::from_std(listener)?), address))
            }
            #[cfg(feature = "simulation")]
            Listener::Simulated(address, backlog) => Ok((Acceptor::Simulated(backlog), address)),
        }
    }
}

impl Acceptor {
    /// The next connection, and its peer's address.
    pub async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        match self {
            Acceptor::Real(listener) => {
                listener.accept().await.map(|(tcp, peer)| (TcpStream::Real(tcp), peer))
            }
            #[cfg(feature = "simulation")]
            Acceptor::Simulated(backlog) => {
                let connection = backlog.recv().await.ok_or(io::ErrorKind::NotConnected)?;
                let (_, peer) = connection.addresses();
                Ok((TcpStream::Simulated(connection), peer))
            }
        }
    }
}
