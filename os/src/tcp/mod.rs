//! TCP: a [`Listener`] that accepts, a [`TcpStream`] for tasks, and a [`TcpSocket`] for threads.
//!
//! Each is an enum whose only variant, without the `simulation` feature, is the real thing. A
//! simulated connection has no file descriptor, so `as_fd` panics on one.

mod listener;
mod socket;
mod stream;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

pub use listener::{Acceptor, Listener};
pub use socket::{TcpSocket, has_hung_up};
pub use stream::TcpStream;

/// The addresses of a `host:port`, for a task.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    #[cfg(feature = "simulation")]
    if let Some(simulator) = crate::simulation::simulator() {
        return simulator.resolve(address);
    }
    Ok(tokio::net::lookup_host(address).await?.collect())
}

/// The addresses of a `host:port`, for a thread.
pub fn resolve_blocking(address: &str) -> io::Result<Vec<SocketAddr>> {
    #[cfg(feature = "simulation")]
    if let Some(simulator) = crate::simulation::simulator() {
        return simulator.resolve(address);
    }
    Ok(address.to_socket_addrs()?.collect())
}
