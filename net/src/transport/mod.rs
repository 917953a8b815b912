//! Connections between processes, with or without TLS.
//!
//! A [`Transport`] dials, and a [`Port`] accepts. Tasks use a [`Stream`], and threads a [`Socket`].

mod connection_limit;
mod dial;
mod hang_up;
mod loopback;
mod port;
mod socket;
mod stream;

pub use connection_limit::{ConnectionLimit, ConnectionPermit};
pub use dial::Transport;
pub use port::{Incoming, Peer, Port, Protocol};
pub use socket::Socket;
pub use stream::Stream;

/// The host of `host` or `host:port`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    let with_port = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    with_port.map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// TLS reports its failures as invalid data, which elsewhere means a damaged replica.
fn tls_failure(error: std::io::Error) -> std::io::Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => {
            std::io::Error::new(std::io::ErrorKind::ConnectionAborted, format!("TLS: {error}"))
        }
        _ => error,
    }
}
