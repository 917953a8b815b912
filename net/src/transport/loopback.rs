//! Which user of this machine is at the other end of a loopback connection.
//!
//! TCP has no `SO_PEERCRED`, but both ends of a loopback connection are sockets of the same kernel,
//! and `sock_diag(7)` tells any process which uid made a socket. A local cluster relies on this in
//! both directions: its nodes believe a user's name only from the cluster's owner, and nobody sends
//! a token to a port that another user has taken while a node was down.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, netlink,
};

/// From `linux/sock_diag.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// From `net/tcp_states.h`.
const TCP_LISTEN: u8 = 10;
/// The sizes of `struct nlmsghdr`, and of that with a `struct inet_diag_req_v2`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;
/// Offsets within `struct inet_diag_msg`.
const STATE_AT: usize = 1;
const UID_AT: usize = 64;
const INODE_AT: usize = 68;

/// A TCP socket that some process has open.
struct OpenSocket {
    uid: u32,
    is_listening: bool,
}

/// The uid of the process that dialled the `accepted` connection, if the kernel can tell.
pub(super) fn client_uid(accepted: impl AsFd) -> Option<u32> {
    let (own, peer) = ends(&accepted).ok()?;
    let client = find(peer, own).ok()?.filter(|socket| !socket.is_listening)?;
    // If the client had reset the connection, the addresses might by now belong to a new one.
    ends(&accepted).is_ok().then_some(client.uid)
}

/// Fails if the server of the `dialled` connection runs under any uid but `owner`, root's or ours.
pub(super) fn require_server_uid(dialled: impl AsFd, owner: u32) -> io::Result<()> {
    let (own, server) = ends(dialled)?;
    // A kernel without `sock_diag` does not even find our own socket, and cannot be asked.
    if !server.ip().is_loopback() || !matches!(find(own, server), Ok(Some(_))) {
        return Ok(());
    }
    // No process has the server's end open until it is accepted. Until then the listener is asked.
    let listener = || find(server, SocketAddr::new(own.ip(), 0));
    let found = match find(server, own)? {
        None => listener()?,
        accepted => accepted,
    };
    let refusal = match found {
        Some(OpenSocket { uid, .. }) if uid == owner || is_own_or_root(uid) => return Ok(()),
        Some(OpenSocket { uid, .. }) => {
            format!("uid {uid} listens there, and the local cluster belongs to uid {owner}")
        }
        None => "the server has stopped listening".into(),
    };
    Err(io::Error::new(io::ErrorKind::ConnectionRefused, refusal))
}

/// Root can read a cluster's secret in any case.
pub(super) fn is_own_or_root(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

/// The local and the remote address of a connection. It fails once that has been reset.
fn ends(socket: impl AsFd) -> io::Result<(SocketAddr, SocketAddr)> {
    let remote = net::getpeername(&socket)?.ok_or(io::ErrorKind::NotConnected)?;
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    Ok((plain(net::getsockname(&socket)?.try_into()?), plain(remote.try_into()?)))
}

/// The socket that a packet from `remote` to `local` would reach, unless no process has it open.
fn find(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<OpenSocket>> {
    let kernel = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    // The kernel queues its answer before `send` returns. Only root could queue another.
    net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT)?;
    Ok(parse(&reply[..length]))
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    };
    [
        // The header: length, type, flags, and then a sequence number and a port that are unused.
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // TCP with no extensions, in any state.
        &[family.as_raw() as u8, ipproto::TCP.as_raw().get() as u8, 0, 0],
        &[0xff; 4],
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(local),
        &padded(remote),
        // Any interface, and no cookie.
        &[0; 4],
        &[0xff; 8],
    ]
    .concat()
}

/// `None` for an error, which says that there is no such socket.
fn parse(reply: &[u8]) -> Option<OpenSocket> {
    let (header, body) = reply.split_at_checked(HEADER_BYTES)?;
    let number = |at: usize| Some(u32::from_ne_bytes(*body.get(at..)?.first_chunk()?));
    // A socket that was closed lingers without an inode, and its uid may then read as root's.
    if header[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || number(INODE_AT)? == 0 {
        return None;
    }
    Some(OpenSocket { uid: number(UID_AT)?, is_listening: body[STATE_AT] == TCP_LISTEN })
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_client_has_a_uid_only_while_it_has_its_socket_open() {
        let uid = rustix::process::geteuid().as_raw();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        require_server_uid(&client, uid).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        require_server_uid(&client, uid).unwrap();
        assert_eq!(client_uid(&accepted), Some(uid));
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(client_uid(&accepted), Some(uid));
        drop(client);
        assert_eq!(client_uid(&accepted), None);
    }
}
