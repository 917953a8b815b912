//! Binding and checking addresses. A node without TLS may listen only on loopback, unless the
//! operator sets `allow_plaintext`.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result, anyhow, ensure};

/// The accept queue is long because every task of a job may connect at once. The kernel caps it at
/// `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Binds a node's `listen` address, with `SO_REUSEADDR` so that a restart need not wait.
pub(crate) fn listen(address: &str, may_leave_machine: bool) -> Result<TcpListener> {
    let bound = TcpListener::bind(permitted(address, may_leave_machine)?);
    let listener = bound.with_context(|| format!("listen: cannot bind {address}"))?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn permitted(address: &str, may_leave_machine: bool) -> Result<SocketAddr> {
    let found = address.to_socket_addrs().and_then(|mut found| {
        found.next().ok_or_else(|| std::io::ErrorKind::AddrNotAvailable.into())
    });
    let found = found.map_err(|error| {
        anyhow!("listen: {address:?} is not an address such as \"127.0.0.1:7420\" ({error})")
    })?;
    ensure!(
        may_leave_machine || found.ip().to_canonical().is_loopback(),
        "listen: other machines can reach {address}, and there is no [tls] table, so tokens and data \
         would cross the network unencrypted; on a network that you trust, set \
         `allow_plaintext = true`"
    );
    Ok(found)
}

/// Checks that others could dial `address`, without resolving it.
pub(crate) fn check_address(address: &str) -> Result<()> {
    let endpoint = keelfs_net::grpc::endpoint(address)?;
    let uri = endpoint.uri();
    let nowhere = matches!(uri.host(), Some("" | "0.0.0.0" | "[::]")) || address.contains('@');
    ensure!(!nowhere && uri.port_u16() != Some(0), "{address:?} cannot be dialled");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_permitted_unasked() {
        for address in ["127.0.0.1:1", "127.8.0.1:1", "[::1]:1"] {
            assert!(permitted(address, false).is_ok(), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let message = permitted(address, false).unwrap_err().to_string();
            assert!(message.contains("allow_plaintext = true"), "{message}");
            assert!(permitted(address, true).is_ok(), "{address}");
        }
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        assert!(check_address("nn1.example:7420").is_ok() && check_address("[::1]:1").is_ok());
        for address in ["a", ":1", "a:0", "a:99999", "0.0.0.0:1", "hdfs://a:1", "me@a:1"] {
            assert!(check_address(address).is_err(), "{address}");
        }
    }
}
