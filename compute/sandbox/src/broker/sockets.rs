//! Connecting and listening on a task's behalf, where that is allowed.
//!
//! The runner decides about TCP addresses, since it knows the cluster's nodes. The broker sends the
//! runner each address as a line of text, and gets one byte back: 1 allows the connection, and 0
//! refuses it.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Buf;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::wire::Confinement;
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_domain, socket_type};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use super::call::{SuspendedCall, name_of};
use crate::paths::existing;

/// The port of name servers.
pub const DNS_PORT: u16 = 53;
/// The size of `struct sockaddr_storage`.
const ADDRESS_BYTES_MAX: usize = 128;
/// The deadline for connecting to a name server. Over TCP, the C library would wait minutes for a
/// dead name server before it tried the next.
const NAME_SERVER_TIMEOUT: Duration = Duration::from_secs(2);
/// How many names of a task's abstract sockets are remembered. Past this many, the earlier names
/// are forgotten.
const ABSTRACT_NAMES_MAX: usize = 4096;

pub(super) struct SocketBroker {
    runner: Mutex<UnixStream>,
    /// What the runner has allowed so far.
    allowed: Mutex<HashSet<SocketAddr>>,
    /// The Unix sockets, and the folders of them, that the task may connect to.
    paths: Vec<PathBuf>,
    /// The names in the abstract namespace on which the task itself has listened.
    abstract_names: Mutex<HashSet<Vec<u8>>>,
}

#[derive(Debug, PartialEq)]
enum SocketAddress<'a> {
    /// Dissolves a connection.
    Unspecified,
    Inet(SocketAddr),
    Path(&'a [u8]),
    Abstract(&'a [u8]),
}

impl SocketBroker {
    pub(super) fn new(plan: &Confinement, runner: UnixStream) -> SocketBroker {
        // Also keep the paths as they were given, since a socket may be created after the task
        // starts.
        let named = plan.sockets.iter().map(|path| as_path(path).to_owned());
        SocketBroker {
            runner: Mutex::new(runner),
            allowed: Mutex::default(),
            paths: named.chain(existing(&plan.sockets)).chain(existing(&plan.own)).collect(),
            abstract_names: Mutex::default(),
        }
    }

    pub(super) fn connect(&self, call: &SuspendedCall<'_>) -> Result<()> {
        let socket = call.descriptor(call.int(0))?;
        let length = usize::try_from(call.int(2)).ok().filter(|bytes| *bytes <= ADDRESS_BYTES_MAX);
        let bytes = call.bytes(1, length.ok_or(Errno::INVAL)?)?;
        match SocketAddress::parse(&bytes).ok_or(Errno::AFNOSUPPORT)? {
            SocketAddress::Unspecified => net::connect_unspec(socket),
            SocketAddress::Inet(address) => self.connect_inet(&socket, address),
            SocketAddress::Abstract(name) if self.abstract_names.lock().contains(name) => {
                net::connect(socket, &SocketAddrUnix::new_abstract_name(name)?)
            }
            SocketAddress::Abstract(_) => Err(Errno::ACCESS),
            SocketAddress::Path(path) => {
                let file = call.resolve(libc::AT_FDCWD, path, OFlags::empty())?;
                let path = std::fs::read_link(name_of(&file)).map_err(|_| Errno::ACCESS)?;
                if !self.paths.iter().any(|allowed| path.starts_with(allowed)) {
                    return Err(Errno::ACCESS);
                }
                net::connect(socket, &SocketAddrUnix::new(name_of(&file))?)
            }
        }
    }

    /// Allows listening only on Unix sockets. A TCP port would let any peer reach the task.
    pub(super) fn listen(&self, call: &SuspendedCall<'_>) -> Result<()> {
        let socket = call.descriptor(call.int(0))?;
        if socket_domain(&socket)? != AddressFamily::UNIX {
            return Err(refuse("to listen on a TCP port"));
        }
        net::listen(&socket, call.int(1))?;
        let address = SocketAddrUnix::try_from(net::getsockname(&socket)?)?;
        let mut names = self.abstract_names.lock();
        if names.len() >= ABSTRACT_NAMES_MAX {
            names.clear();
        }
        names.extend(address.abstract_name().map(Vec::from));
        Ok(())
    }

    fn connect_inet(&self, socket: &OwnedFd, address: SocketAddr) -> Result<()> {
        // The filter lets the task have a datagram socket only if it may send anywhere with it.
        if socket_type(socket)? != SocketType::DGRAM && !self.is_allowed(address) {
            return Err(refuse(&format!("to connect to {address}")));
        }
        if address.port() == DNS_PORT {
            set_socket_timeout(socket, Timeout::Send, Some(NAME_SERVER_TIMEOUT))?;
        }
        net::connect(socket, &address)
    }

    fn is_allowed(&self, address: SocketAddr) -> bool {
        if self.allowed.lock().contains(&address) {
            return true;
        }
        let (mut runner, mut answer) = (self.runner.lock(), [0]);
        let asked = runner.write_all(format!("{address}\n").as_bytes());
        let is_allowed =
            asked.and_then(|()| runner.read_exact(&mut answer)).is_ok() && answer == [1];
        self.allowed.lock().extend(is_allowed.then_some(address));
        is_allowed
    }
}

/// Says in the task's log why its call fails.
fn refuse(what: &str) -> Errno {
    let line = format!("keelfs: the setting task_network does not allow this task {what}\n");
    // If the log cannot be written, the task still gets the error number.
    let _ = io::stderr().write_all(line.as_bytes());
    Errno::ACCESS
}

impl SocketAddress<'_> {
    /// Reads a `struct sockaddr`.
    fn parse(mut bytes: &[u8]) -> Option<SocketAddress<'_>> {
        Some(match bytes.try_get_u16_ne().ok()?.into() {
            libc::AF_UNSPEC => SocketAddress::Unspecified,
            libc::AF_INET => {
                let (port, host) = (bytes.try_get_u16().ok()?, bytes.try_get_u32().ok()?);
                SocketAddress::Inet((host.to_be_bytes(), port).into())
            }
            libc::AF_INET6 => {
                let (port, _flow) = (bytes.try_get_u16().ok()?, bytes.try_get_u32().ok()?);
                let host = Ipv6Addr::from(bytes.try_get_u128().ok()?);
                let scope = bytes.try_get_u32_ne().unwrap_or(0);
                SocketAddress::Inet(SocketAddrV6::new(host, port, 0, scope).into())
            }
            libc::AF_UNIX => match bytes.split_first()? {
                (0, name) => SocketAddress::Abstract(name),
                _ => SocketAddress::Path(bytes.split(|byte| *byte == 0).next()?),
            },
            _ => return None,
        })
    }
}
