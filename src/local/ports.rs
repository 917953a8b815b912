//! Loopback ports that are free now and likely to be free at the next start.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Result, bail};

/// Above most services' ports, and below those that Linux by default gives to outgoing connections.
const DEFAULT_RANGE: Range<u16> = 10_000..32_768;
const ATTEMPTS_MAX: usize = 1000;

/// Reserves the chosen ports against a concurrent `local start`, until it is dropped. It binds the
/// UDP port of the same number, which every `local start` checks, and which leaves the TCP port
/// free for the node.
#[derive(Default)]
pub(super) struct PortReservations(Vec<UdpSocket>);

impl PortReservations {
    /// Reserves a free port that is not in `avoid`. The choice is random, so it is unlikely to be
    /// the port of a cluster that is stopped at the moment.
    pub(super) fn free_port(&mut self, avoid: &[u16]) -> Result<u16> {
        let ephemeral = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
        let range = candidates(&ephemeral.unwrap_or_default());
        for _ in 0..ATTEMPTS_MAX {
            let port = rand::random_range(range.clone());
            if !avoid.contains(&port)
                && let Ok(reservation) = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))
                && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
            {
                self.0.push(reservation);
                return Ok(port);
            }
        }
        bail!("found no free port on 127.0.0.1 from {} to {}", range.start, range.end)
    }
}

/// The ports to choose from, given the kernel's ephemeral range. They lie below that range if there
/// is room, since any outgoing connection could take an ephemeral port while its node is down.
fn candidates(ephemeral: &str) -> Range<u16> {
    match ephemeral.split_whitespace().next().and_then(|first| first.parse().ok()) {
        Some(first @ 12_000..) => DEFAULT_RANGE.start..first,
        Some(first @ 3000..) => 1024..first,
        _ => DEFAULT_RANGE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_lie_below_the_ephemeral_range_if_there_is_room() {
        assert_eq!(candidates("16000\t65535\n"), 10_000..16_000);
        assert_eq!(candidates("9000\t65535\n"), 1024..9000);
        assert_eq!(candidates("1024\t65535\n"), DEFAULT_RANGE);
        assert_eq!(candidates(""), DEFAULT_RANGE);
    }
}
