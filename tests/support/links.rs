//! The network between a cluster's processes, which a test can cut one direction at a time.
//!
//! A cut link stays open and passes nothing. When it heals, what was sent meanwhile arrives late, as
//! it does with TCP.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;
use std::{fs, thread};

use rustix::net::{AddressFamily, SocketType, netlink, socket};

use super::cluster::Cluster;
use super::node::Node;
use super::proxy::{Connection, Proxy};

/// The name that stands for every process that is not a node.
pub(crate) const CLIENTS: &str = "clients";

/// A proxy in front of each node.
pub(crate) struct Links {
    rules: Arc<Mutex<Rules>>,
    names: Vec<String>,
    _proxies: Vec<Proxy>,
}

#[derive(Default)]
struct Rules {
    /// The links that are cut, each as its sender and its receiver.
    cuts: BTreeSet<(String, String)>,
    /// Nodes whose replies do not pass.
    muted: BTreeSet<String>,
    /// For each throttled node, the bytes a second that each connection may carry to it, and the
    /// bytes that have passed since it was throttled.
    throttles: BTreeMap<String, (u64, u64)>,
}

impl Links {
    /// Has the nodes reach each other through the proxies, from their next start.
    pub(crate) fn install(cluster: &Cluster) -> Links {
        let rules = Arc::<Mutex<Rules>>::default();
        // The proxies' threads must not keep a process alive past its test.
        let nodes: Vec<_> = cluster.nodes().map(Arc::downgrade).collect();
        let front = |node: &Arc<Node>| {
            let (rules, nodes, name) = (rules.clone(), nodes.clone(), node.name.clone());
            let proxy = Proxy::start(node, move |connection: &Connection| {
                let caller = OnceLock::new();
                let caller = || caller.get_or_init(|| identify(&connection.caller, &nodes)).clone();
                let is_cut = |is_reply: bool| {
                    let rules = rules.lock().unwrap();
                    let (cuts, is_muted) = (rules.cuts.clone(), rules.muted.contains(&name));
                    drop(rules);
                    let link = || {
                        if is_reply { (name.clone(), caller()) } else { (caller(), name.clone()) }
                    };
                    let is_concerned =
                        cuts.iter().any(|(from, to)| name == *if is_reply { from } else { to });
                    (is_reply && is_muted) || (is_concerned && cuts.contains(&link()))
                };
                let slow_down = |bytes: usize| {
                    let rate =
                        rules.lock().unwrap().throttles.get_mut(&name).map(|(rate, passed)| {
                            *passed += bytes as u64;
                            *rate
                        });
                    rate.inspect(|rate| {
                        thread::sleep(Duration::from_secs_f64(bytes as f64 / *rate as f64))
                    });
                };
                connection.pass(
                    |from, to| pump(from, to, || is_cut(false), slow_down),
                    |from, to| pump(from, to, || is_cut(true), |_| {}),
                );
            });
            node.front.set(proxy.port.address()).unwrap();
            proxy
        };
        let proxies = cluster.nodes().map(front).collect();
        cluster.write_addresses();
        let names = cluster.nodes().map(|node| node.name.clone()).chain([CLIENTS.into()]).collect();
        Links { rules, names, _proxies: proxies }
    }

    /// Holds back all that `from` sends to `to`, be it calls or replies.
    pub(crate) fn cut(&self, from: &str, to: &str) {
        self.rules.lock().unwrap().cuts.insert((from.into(), to.into()));
    }

    /// Cuts both directions between `node` and each process whose name starts with `others`.
    pub(crate) fn isolate(&self, node: &Node, others: &str) {
        for other in
            self.names.iter().filter(|name| name.starts_with(others) && **name != node.name)
        {
            self.cut(&node.name, other);
            self.cut(other, &node.name);
        }
    }

    pub(crate) fn mute(&self, node: &Node) {
        self.rules.lock().unwrap().muted.insert(node.name.clone());
    }

    pub(crate) fn throttle(&self, node: &Node, bytes_per_second: u64) {
        self.rules.lock().unwrap().throttles.insert(node.name.clone(), (bytes_per_second, 0));
    }

    /// The bytes sent to a node since it was throttled.
    pub(crate) fn passed(&self, node: &Node) -> u64 {
        self.rules.lock().unwrap().throttles[&node.name].1
    }

    pub(crate) fn heal(&self) {
        *self.rules.lock().unwrap() = Rules::default();
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.heal();
    }
}

/// On a cut link, the closing of a connection is held back just as its bytes are.
fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_cut: impl Fn() -> bool,
    slow_down: impl Fn(usize),
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let read = from.read(&mut buffer);
        while is_cut() {
            thread::sleep(Duration::from_millis(20));
        }
        let count @ 1.. = read? else { return Ok(()) };
        slow_down(count);
        to.write_all(&buffer[..count])?;
    }
}

/// The name of the node that has the other end of a connection.
fn identify(accepted: &TcpStream, nodes: &[Weak<Node>]) -> String {
    let find = || {
        let socket = format!("socket:[{}]", far_inode(accepted).ok()?);
        let has_it = |node: &Arc<Node>| {
            let files = node.try_pid().and_then(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
            files
                .into_iter()
                .flatten()
                .flatten()
                .any(|file| fs::read_link(file.path()).is_ok_and(|to| *to == *socket))
        };
        nodes.iter().filter_map(Weak::upgrade).find(has_it).map(|node| node.name.clone())
    };
    find().unwrap_or(CLIENTS.into())
}

/// The inode of the socket at the other end, from `sock_diag(7)`. Reading `/proc/net/tcp` for each
/// connection instead is so slow on a busy machine that votes arrive too late to elect a leader.
fn far_inode(accepted: &TcpStream) -> io::Result<u32> {
    const SOCK_DIAG_BY_FAMILY: [u8; 2] = 20u16.to_ne_bytes();
    let mut loopback = [0; 16];
    loopback[..4].copy_from_slice(&Ipv4Addr::LOCALHOST.octets());
    let request = [
        // The header: length, type, NLM_F_REQUEST, and no sequence or port.
        &72u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY,
        &1u16.to_ne_bytes(),
        &[0; 8],
        // IPv4 and TCP, in any state.
        &[2, 6, 0, 0],
        &[0xff; 4],
        &accepted.peer_addr()?.port().to_be_bytes(),
        &accepted.local_addr()?.port().to_be_bytes(),
        &loopback,
        &loopback,
        // Any interface and any cookie.
        &[0; 4],
        &[0xff; 8],
    ];
    let kernel = socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::SOCK_DIAG))?;
    let (mut kernel, mut reply) = (fs::File::from(kernel), [0; 88]);
    kernel.write_all(&request.concat())?;
    if kernel.read(&mut reply)? < reply.len() || reply[4..6] != SOCK_DIAG_BY_FAMILY {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(u32::from_ne_bytes(*reply.last_chunk().unwrap()))
}
