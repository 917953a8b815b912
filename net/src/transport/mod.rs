//! Connections between processes, with or without TLS.
//!
//! A [`Transport`] dials, and a [`Port`] accepts. Tasks use a [`Stream`], and threads a [`Socket`].

mod connection_limit;
mod dial;
mod hang_up;
mod loopback;
mod peer;
mod port;
mod socket;
mod stream;
mod tls_error;

pub use connection_limit::{ConnectionLimit, ConnectionPermit};
pub use dial::{Transport, host_of};
pub use peer::Peer;
pub use port::{Incoming, Port, Protocol};
pub use socket::Socket;
pub use stream::Stream;
