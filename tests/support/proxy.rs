//! TCP proxies in front of nodes, with which a test can drop replies or interfere with a write
//! pipeline.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use keelfs_net::data::packet::{LENGTHS_BYTES, PacketLengths};
use keelfs_net::data::{Op, frame};
use keelfs_proto::checksum::sums_len;
use keelfs_proto::wire::{PacketHeader, WriteRequest};

use super::Port;
use super::cluster::Cluster;
use super::node::Node;

/// Forwards connections to one node, until it is dropped.
pub(crate) struct Proxy {
    pub(crate) port: Port,
    muted: Arc<AtomicBool>,
    stopped: Arc<AtomicBool>,
}

/// What is about to reach the node at `position` in a pipeline.
pub(crate) struct Arrival<'a> {
    pub(crate) node: &'a Node,
    pub(crate) position: u32,
    /// `None` is the request that sets the pipeline up.
    pub(crate) header: Option<PacketHeader>,
    pub(crate) data: &'a mut [u8],
    pub(crate) sums: &'a mut Vec<u8>,
}

/// A test's hook on pipeline traffic. It returns true once it has done its work, and is then not
/// called again.
type Trap = Box<dyn FnMut(Arrival<'_>) -> bool + Send>;

/// A proxy in front of each DataNode, which shows pipelines to a trap.
pub(crate) struct Taps {
    trap: Arc<Mutex<Option<Trap>>>,
    _proxies: Vec<Proxy>,
}

/// One connection through a proxy.
pub(super) struct Connection {
    pub(super) caller: TcpStream,
    server: TcpStream,
}

impl Proxy {
    pub(crate) fn to(node: &Node) -> Proxy {
        let muted = Arc::<AtomicBool>::default();
        let own = muted.clone();
        let mut proxy = Proxy::start(node, move |connection| {
            connection.pass(copy, |server, caller| pass_unless_muted(server, caller, &own));
        });
        proxy.muted = muted;
        proxy
    }

    /// Like [`Proxy::to`], but muting it drops requests as well.
    pub(crate) fn both_ways(node: &Node) -> Proxy {
        let muted = Arc::<AtomicBool>::default();
        let own = muted.clone();
        let mut proxy = Proxy::start(node, move |connection| {
            let pass = |from: &TcpStream, to: &TcpStream| pass_unless_muted(from, to, &own);
            connection.pass(pass, pass);
        });
        proxy.muted = muted;
        proxy
    }

    /// While this is on, replies are dropped in silence. A connection that has lost some stays so.
    pub(crate) fn mute(&self, muted: bool) {
        self.muted.store(muted, Ordering::SeqCst);
    }

    /// Runs `serve` on a thread for each connection.
    pub(super) fn start(
        node: &Node,
        serve: impl Fn(&Connection) + Clone + Send + 'static,
    ) -> Proxy {
        let proxy = Proxy { port: Port::claim(), muted: Arc::default(), stopped: Arc::default() };
        let (listener, target) = (TcpListener::bind(proxy.port.address()), node.port.address());
        let (listener, stopped) = (listener.unwrap(), proxy.stopped.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                if stopped.load(Ordering::SeqCst) {
                    return;
                }
                let (Ok(server), serve) = (TcpStream::connect(&target), serve.clone()) else {
                    continue;
                };
                thread::spawn(move || serve(&Connection { caller, server }));
            }
        });
        proxy
    }
}

impl Connection {
    /// Runs one function for each direction. Either end may go away at any moment, so errors only
    /// end the copying.
    pub(super) fn pass(
        &self,
        requests: impl FnOnce(&TcpStream, &TcpStream) -> io::Result<()>,
        replies: impl FnOnce(&TcpStream, &TcpStream) -> io::Result<()> + Send,
    ) {
        let Connection { caller, server } = self;
        let _ = (caller.set_nodelay(true), server.set_nodelay(true));
        thread::scope(|scope| {
            scope.spawn(|| (replies(server, caller), caller.shutdown(Shutdown::Write)));
            let _ = (requests(caller, server), server.shutdown(Shutdown::Write));
        });
    }
}

fn copy(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    io::copy(&mut from, &mut to).map(drop)
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.port.address()));
    }
}

fn pass_unless_muted(from: &TcpStream, mut to: &TcpStream, muted: &AtomicBool) -> io::Result<()> {
    let mut from = BufReader::with_capacity(1 << 16, from);
    while let bytes @ [_, ..] = from.fill_buf()? {
        if muted.load(Ordering::SeqCst) {
            return io::copy(&mut from, &mut io::sink()).map(drop);
        }
        to.write_all(bytes)?;
        let length = bytes.len();
        from.consume(length);
    }
    Ok(())
}

impl Taps {
    /// Makes each DataNode advertise its proxy, from its next start.
    pub(crate) fn install(cluster: &Cluster) -> Taps {
        let trap = Arc::<Mutex<Option<Trap>>>::default();
        let tap = |node: &Arc<Node>| {
            // The proxy's threads must not keep a process alive past its test.
            let (weak, trap) = (Arc::downgrade(node), trap.clone());
            let proxy = Proxy::start(node, move |connection| {
                let requests = |from: &TcpStream, to: &TcpStream| {
                    pass_requests(from, to, |position, header, data, sums| {
                        if let Some(node) = weak.upgrade() {
                            let arrival = Arrival { node: &node, position, header, data, sums };
                            trap.lock().unwrap().take_if(|trap| trap(arrival));
                        }
                    })
                };
                connection.pass(requests, copy);
            });
            cluster.configure(node, |file| {
                file.insert("advertise".into(), proxy.port.address().into());
            });
            proxy
        };
        Taps { _proxies: cluster.datanodes.iter().map(tap).collect(), trap }
    }

    pub(crate) fn set(&self, trap: impl FnMut(Arrival<'_>) -> bool + Send + 'static) {
        *self.trap.lock().unwrap() = Some(Box::new(trap));
    }

    pub(crate) fn has_sprung(&self) -> bool {
        self.trap.lock().unwrap().is_none()
    }
}

fn pass_requests(
    mut from: &TcpStream,
    mut to: &TcpStream,
    show: impl Fn(u32, Option<PacketHeader>, &mut [u8], &mut Vec<u8>),
) -> io::Result<()> {
    let mut start = [0; 3];
    from.read_exact(&mut start)?;
    if !Op::parse(start).is_ok_and(|op| op == Op::Write) {
        return io::copy(&mut start.chain(from), &mut to).map(drop);
    }
    let request: WriteRequest = frame::read_blocking(&mut from)?;
    show(request.position, None, &mut [], &mut Vec::new());
    to.write_all(&frame::request(Op::Write, &request))?;
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        from.read_exact(&mut bytes).map(|()| bytes)
    };
    loop {
        let start = take(LENGTHS_BYTES)?;
        let lengths = PacketLengths::parse(start[..].try_into().unwrap())?;
        let head = take(lengths.header)?;
        let header = lengths.parse_header(&head)?;
        let (mut sums, mut data) =
            (take(sums_len(header.data_bytes()))?, take(header.data_bytes())?);
        show(request.position, Some(header), &mut data, &mut sums);
        to.write_all(&[start, head, sums, data].concat())?;
    }
}
