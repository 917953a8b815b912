//! The machines and their links, on `turmoil`, and each machine's kernel.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use keelfs_os::simulation::{BoxFuture, Connection};
use keelfs_os::tcp::Listener;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use turmoil::net::{TcpListener, TcpStream};

use super::socket::{Buffers, Socket};
use crate::dice;

/// The one port on which a machine listens.
pub(crate) const PORT: u16 = 900;

/// What can be wrong with the traffic from one machine to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LinkFault {
    /// Nothing passes either way. What was sent arrives afterwards, as TCP would send it again.
    Cut,
    /// The same, in one direction.
    CutOneWay,
    /// What is sent in one direction is lost for good, and its connection hangs.
    Loss,
}

pub(crate) struct Network {
    sim: turmoil::Sim<'static>,
    links: Rc<RefCell<Links>>,
    /// The longest that a message takes on a good link.
    latency: Duration,
}

#[derive(Default)]
struct Links {
    machines: BTreeMap<&'static str, IpAddr>,
    /// How many faults of each kind are in force, by sender and receiver.
    faults: BTreeMap<(LinkFault, IpAddr, IpAddr), u32>,
    /// Each open connection's end, with its own machine and its peer's.
    ends: Vec<(IpAddr, IpAddr, Weak<Mutex<Buffers>>)>,
    socket_capacity: usize,
}

/// A machine's handle on its kernel.
pub(crate) struct Kernel {
    address: IpAddr,
    calls: mpsc::UnboundedSender<Call>,
    links: Rc<RefCell<Links>>,
}

/// A system call, with the flag that says whether its process has died.
enum Call {
    Listen(mpsc::UnboundedSender<Arc<dyn Connection>>, Arc<AtomicBool>),
    Connect(SocketAddr, oneshot::Sender<io::Result<Arc<dyn Connection>>>, Arc<AtomicBool>),
}

impl Network {
    pub(crate) fn new(tick: Duration, latency: Duration, socket_capacity: usize) -> Network {
        let sim = turmoil::Builder::new()
            .rng_seed(dice::number())
            .tick_duration(tick)
            .simulation_duration(Duration::MAX)
            .max_message_latency(latency)
            // It panics if more connections than this wait to be accepted, as after a long cut.
            .tcp_capacity(1 << 16)
            // It never frees the port of a connection that was refused.
            .ephemeral_ports(PORT + 1..=u16::MAX)
            .enable_random_order()
            .build();
        let links = Rc::new(RefCell::new(Links { socket_capacity, ..Links::default() }));
        Network { sim, links, latency }
    }

    pub(crate) fn add_machine(&mut self, name: &'static str) -> Kernel {
        let (address, (calls, queue)) = (self.sim.lookup(name), mpsc::unbounded_channel());
        self.links.borrow_mut().machines.insert(name, address);
        self.sim.client(name, run_kernel(address, queue, self.links.clone()));
        Kernel { address, calls, links: self.links.clone() }
    }

    /// Moves the traffic of one tick, and returns the time after it.
    pub(crate) fn step(&mut self) -> Duration {
        self.sim.step().expect("a kernel does not fail");
        self.sim.elapsed()
    }

    /// Begins a fault of the traffic from `from` to `to`, or ends one. Faults may overlap.
    pub(crate) fn set_fault(&mut self, fault: LinkFault, from: &Kernel, to: &Kernel, on: bool) {
        let (a, b, links) = (from.address, to.address, &mut *self.links.borrow_mut());
        let count = links.faults.entry((fault, a, b)).or_default();
        *count = if on { *count + 1 } else { *count - 1 };
        if links.has(LinkFault::Cut, a, b) || links.has(LinkFault::Cut, b, a) {
            self.sim.hold(a, b);
        } else {
            self.sim.release(a, b);
            for (a, b) in [(a, b), (b, a)] {
                if links.has(LinkFault::Loss, a, b) {
                    self.sim.partition_oneway(a, b);
                }
            }
        }
        if fault == LinkFault::CutOneWay {
            links
                .ends_of(a)
                .filter(|(peer, _)| *peer == b)
                .for_each(|(_, end)| end.lock().wake_kernel());
        }
    }

    /// Has messages between two machines take up to `latency`, or with `None` the usual time.
    pub(crate) fn set_latency(&mut self, a: &Kernel, b: &Kernel, latency: Option<Duration>) {
        self.sim.set_link_max_message_latency(
            a.address,
            b.address,
            latency.unwrap_or(self.latency),
        );
    }
}

impl Links {
    fn has(&self, fault: LinkFault, from: IpAddr, to: IpAddr) -> bool {
        self.faults.get(&(fault, from, to)).is_some_and(|count| *count > 0)
    }

    /// A machine's ends of its connections, each with its peer.
    fn ends_of(&self, machine: IpAddr) -> impl Iterator<Item = (IpAddr, Arc<Mutex<Buffers>>)> {
        let own = self.ends.iter().filter(move |(own, ..)| *own == machine);
        own.filter_map(|(_, peer, end)| Some((*peer, end.upgrade()?)))
    }
}

impl Kernel {
    pub(super) fn resolve(&self, address: &str) -> io::Result<SocketAddr> {
        let name = address.split_once(':').map_or(address, |(name, _)| name);
        let found = self.links.borrow().machines.get(name).copied();
        Ok(SocketAddr::new(found.ok_or(ErrorKind::NotFound)?, PORT))
    }

    pub(super) fn listen(&self, is_dead: Arc<AtomicBool>) -> Listener {
        let (accepted, backlog) = mpsc::unbounded_channel();
        self.calls.send(Call::Listen(accepted, is_dead)).expect("a kernel never ends");
        Listener::Simulated(SocketAddr::new(self.address, PORT), backlog)
    }

    pub(super) fn connect(
        &self,
        to: SocketAddr,
        is_dead: Arc<AtomicBool>,
    ) -> BoxFuture<'static, io::Result<Arc<dyn Connection>>> {
        let (answer, result) = oneshot::channel();
        self.calls.send(Call::Connect(to, answer, is_dead)).expect("a kernel never ends");
        Box::pin(async { result.await.expect("a kernel answers") })
    }

    /// Resets one of the machine's connections. Returns false if it has none.
    pub(crate) fn reset_one(&self) -> bool {
        let end = dice::choose(self.links.borrow().ends_of(self.address));
        end.map(|(_, end)| end.lock().reset()).is_some()
    }

    /// Forgets every connection, with the bytes that it had not sent, as a power cut does.
    pub(crate) fn reset_all(&self) {
        self.links.borrow().ends_of(self.address).for_each(|(_, end)| end.lock().reset());
    }
}

async fn run_kernel(
    own: IpAddr,
    mut calls: mpsc::UnboundedReceiver<Call>,
    links: Rc<RefCell<Links>>,
) -> turmoil::Result {
    let mut listening = None;
    while let Some(call) = calls.recv().await {
        let links = links.clone();
        match call {
            Call::Listen(backlog, is_dead) => {
                // The last process's port must be free first.
                if let Some(last) = listening.take() {
                    last.await?;
                }
                listening = Some(spawn_local(accept(backlog, is_dead, links)));
            }
            Call::Connect(to, mut answer, is_dead) => drop(spawn_local(async move {
                let connect = async {
                    let is_cut = |a, b| links.borrow().has(LinkFault::CutOneWay, a, b);
                    while is_cut(own, to.ip()) || is_cut(to.ip(), own) {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    // The text of `turmoil`'s error is only the address.
                    let stream = TcpStream::connect(to).await.map_err(|error| error.kind())?;
                    Ok(adopt(stream, is_dead, &links))
                };
                tokio::select! {
                    biased;
                    () = answer.closed() => {}
                    result = connect => drop(answer.send(result)),
                }
            })),
        }
    }
    Ok(())
}

/// Accepts connections for a process, for as long as it listens.
async fn accept(
    backlog: mpsc::UnboundedSender<Arc<dyn Connection>>,
    is_dead: Arc<AtomicBool>,
    links: Rc<RefCell<Links>>,
) {
    let listener =
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await.expect("the port is free");
    loop {
        tokio::select! {
            biased;
            () = backlog.closed() => return,
            Ok((stream, _)) = listener.accept() => {
                drop(backlog.send(adopt(stream, is_dead.clone(), &links)));
            }
        }
    }
}

/// Starts the kernel's task for a new connection, and returns the process's end of it.
fn adopt(
    mut stream: TcpStream,
    is_process_dead: Arc<AtomicBool>,
    links: &Rc<RefCell<Links>>,
) -> Arc<dyn Connection> {
    let addresses = stream.local_addr().ok().zip(stream.peer_addr().ok()).expect("it is connected");
    let (own, peer) = (addresses.0.ip(), addresses.1.ip());
    let buffers = Arc::new(Mutex::new(Buffers::new(links.borrow().socket_capacity)));
    links.borrow_mut().ends.retain(|(.., end)| end.strong_count() > 0);
    links.borrow_mut().ends.push((own, peer, Arc::downgrade(&buffers)));
    let (pumped, links) = (buffers.clone(), links.clone());
    spawn_local(poll_fn(move |context| {
        let may_send = !links.borrow().has(LinkFault::CutOneWay, own, peer);
        pumped.lock().pump(context, &mut stream, may_send)
    }));
    Arc::new(Socket { buffers, addresses, is_process_dead })
}
