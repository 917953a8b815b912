//! Connections between processes, with or without TLS.
//!
//! A [`Transport`] dials, and a [`Port`] accepts. Tasks use a [`Stream`], and threads a [`Socket`].

mod places;
mod port;
mod socket;
mod stream;
mod transport;

pub use places::{Place, Places};
pub use port::{Incoming, Peer, Port, Protocol};
pub use socket::Socket;
pub use stream::Stream;
pub use transport::Transport;

/// TLS reports its failures as invalid data, which elsewhere means a damaged replica.
fn tls_failure(error: std::io::Error) -> std::io::Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => {
            std::io::Error::new(std::io::ErrorKind::ConnectionAborted, format!("TLS: {error}"))
        }
        _ => error,
    }
}
