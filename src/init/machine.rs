//! A machine as the flags of `keelfs init` name it: `HOST[:PORT][=RACK]`.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use keelfs_proto::topology::Location;

use crate::config::check_address;

#[derive(Clone)]
pub(super) struct Machine {
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    pub(super) host: String,
    pub(super) port: Option<u16>,
    pub(super) rack: Option<Location>,
}

impl Machine {
    pub(super) fn address(&self, default_port: u16) -> String {
        format!("{}:{}", self.host, self.port.unwrap_or(default_port))
    }

    /// The address to bind, which is every interface unless the host is loopback. Binding the
    /// host's name could fail: it may resolve to a gateway, or on the machine itself to loopback.
    pub(super) fn listen(&self, default_port: u16) -> String {
        let port = self.port.unwrap_or(default_port);
        match self.ip() {
            _ if self.is_loopback() => self.address(default_port),
            Some(IpAddr::V6(_)) => format!("[::]:{port}"),
            _ => format!("0.0.0.0:{port}"),
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// The DataNode's name in reports. It depends only on the host and port, so it stays the same
    /// when machines are added to the list.
    pub(super) fn label(&self) -> String {
        self.stem(&self.folder())
    }

    pub(super) fn folder(&self) -> String {
        self.host.trim_matches(['[', ']']).replace(':', "_")
    }

    /// Appends the port to `name`, if one was given, to tell apart several nodes on one machine.
    pub(super) fn stem(&self, name: &str) -> String {
        self.port.map_or(name.into(), |port| format!("{name}-{port}"))
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }
}

impl FromStr for Machine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Machine> {
        let (address, rack) = match text.split_once('=') {
            Some((address, rack)) => (address.trim(), Some(rack.parse()?)),
            None => (text.trim(), None),
        };
        let malformed = || anyhow!("write HOST, HOST:PORT or HOST=/RACK, and IPv6 in brackets");
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| malformed())?))
            }
            _ => (address, None),
        };
        let machine = Machine { host: host.to_ascii_lowercase(), port, rack };
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
        ensure!(
            host.chars().all(plain)
                && !host.starts_with(['.', '-'])
                && check_address(&machine.address(1)).is_ok(),
            malformed()
        );
        Ok(machine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_and_the_rack_are_optional() {
        for (text, address, listen, label) in [
            (" Big.example ", "big.example:7", "0.0.0.0:7", "big.example"),
            ("a:9=/dc/r", "a:9", "0.0.0.0:9", "a-9"),
            ("127.0.0.2", "127.0.0.2:7", "127.0.0.2:7", "127.0.0.2"),
            ("[2001:db8::1]", "[2001:db8::1]:7", "[::]:7", "2001_db8__1"),
            ("[::1]:9", "[::1]:9", "[::1]:9", "__1-9"),
        ] {
            let machine: Machine = text.parse().unwrap();
            let found = [machine.address(7), machine.listen(7), machine.label()];
            assert_eq!(found, [address, listen, label]);
        }
        for text in ["", "a b", "a/rack1", "a:/rack1", "a:0", "a=", "::1", "0.0.0.0", "me@a"] {
            assert!(text.parse::<Machine>().is_err(), "{text:?}");
        }
    }
}
