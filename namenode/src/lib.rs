//! The KeelFS NameNode: the namespace, its edit log, and the care of DataNodes and their replicas.
//!
//! `state` is the replicated state machine and `raft` keeps its log and checkpoints. `cluster` knows
//! what is true only for now: which nodes are alive, and what they hold. Neither `state` nor `cluster`
//! does I/O. `server` answers calls, and `duties` does what nobody asks for.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

mod cluster;
mod compaction;
mod config;
mod duties;
mod racks;
mod raft;
mod server;
mod state;
mod table;

/// The messages and services of `schema/`.
#[allow(unreachable_pub, unused_qualifications, clippy::large_enum_variant, reason = "generated")]
mod stored {
    tonic::include_proto!("keelfs.namenode.v1");

    /// The schema itself, as a `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
}

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

pub use cluster::{BlockHealth, Condition};
pub use config::{Config, Topology};
use keelfs_disk::{Disk, Engine};
use keelfs_net::threads::blocking;
use keelfs_net::transport::{Incoming, Port};
use keelfs_proto::Result;
use parking_lot::Mutex;
#[cfg(feature = "fuzz")]
pub use raft::fuzz;
pub use raft::{dump, restore};
pub use server::{ClusterView, InProcessCaller, NameNodeHandle, RequestContext, Vitals};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

/// More at once would only take processors from the calls that are quick.
const TREE_WALKS_MAX: usize = 4;
/// Past this, changes wait for the log, so that a slow disk slows clients and fills no memory.
const PROPOSED_BYTES_MAX: usize = 16 << 20;
/// A log that waits for room on a full disk must not keep the node from stopping.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// What every part of a running node shares.
struct Node {
    config: Config,
    raft: raft::Raft,
    machine: raft::Machine,
    joining: raft::Joining,
    log_monitor: server::LogMonitor,
    log_reserve: Arc<raft::Reserve>,
    racks: racks::Racks,
    renewals: Mutex<duties::Renewals>,
    uptime: Mutex<duties::Uptime>,
    rewrites: Mutex<compaction::Queue>,
    watchers: server::watchers::Watchers,
    /// Where the heartbeats of each DataNode's host come from.
    hosts: Mutex<HashMap<String, IpAddr>>,
    /// When a leader last called.
    leader_heard: Mutex<Instant>,
    /// The node has applied the log that it found at start-up.
    caught_up: AtomicBool,
    /// The last term in which this node led, and had applied all that earlier leaders committed.
    ready_term: AtomicU64,
    /// How many calls about files it has been asked.
    calls: AtomicU64,
    leading: watch::Sender<Option<u64>>,
    tree_walks: Arc<Semaphore>,
    /// A permit for each byte of the edits that are proposed and not yet applied.
    proposed: Arc<Semaphore>,
    /// Held while a long report is taken in, so that calls wait for one at most.
    reporting: tokio::sync::Mutex<()>,
    /// Held while the group is changed.
    regrouping: tokio::sync::Mutex<()>,
}

/// Takes a connection that does not speak gRPC, without blocking.
pub type Divert = Box<dyn Fn(&NameNodeHandle, Incoming) + Send + Sync>;

/// What else the process runs beside the node.
pub struct Hosted {
    /// Served on the node's port.
    pub routes: tonic::service::Routes,
    pub divert: Divert,
    /// Kept at the term in which the node leads and is ready.
    pub leading: watch::Sender<Option<u64>>,
    /// Told when the node has loaded its state.
    pub opened: tokio::sync::oneshot::Sender<NameNodeHandle>,
}

/// Runs a NameNode until `shutdown` ends, or until it can no longer trust its disk.
pub fn run(config: Config, port: Port, hosted: Hosted, shutdown: Task<()>) -> Task<Result<()>> {
    Box::pin(serve(config, port, hosted, shutdown))
}

/// Boxed, so that a node is compiled with this crate's settings and not with its caller's.
pub type Task<T> = std::pin::Pin<Box<dyn Future<Output = T>>>;

async fn serve(
    config: Config,
    port: Port,
    Hosted { routes, divert, leading, opened }: Hosted,
    shutdown: Task<()>,
) -> Result<()> {
    let racks = racks::Racks::new(config.topology.clone()).await?;
    let disk = Disk::new(Engine::Plain);
    disk.create_dir_all(&config.dir)?;
    let _lock = disk.lock_dir(&config.dir)?;
    let (raft, machine, joining, log_reserve) = raft::start(disk, &config).await?;
    let node = Arc::new(Node {
        config,
        raft,
        machine,
        joining,
        log_monitor: Default::default(),
        log_reserve,
        racks,
        renewals: Mutex::default(),
        uptime: Mutex::new(duties::Uptime::from_now(0)),
        rewrites: Mutex::default(),
        watchers: Default::default(),
        hosts: Mutex::default(),
        leader_heard: Mutex::new(Instant::now()),
        caught_up: AtomicBool::new(false),
        ready_term: AtomicU64::new(0),
        calls: AtomicU64::new(0),
        leading,
        tree_walks: Arc::new(Semaphore::new(TREE_WALKS_MAX)),
        proposed: Arc::new(Semaphore::new(PROPOSED_BYTES_MAX)),
        reporting: Default::default(),
        regrouping: Default::default(),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(server::serve(node.clone(), port, routes, divert));
    // Nothing need be waiting for it.
    let _ = opened.send(NameNodeHandle::new(&node));
    tasks.spawn(server::monitor_log(node.clone()));
    duties::spawn(&node, &mut tasks);
    tasks.spawn(raft::watch_disk(node.clone()));
    let outcome = tokio::select! {
        error = raft::failure(&node.raft) => Err(error),
        Some(ended) = tasks.join_next() => ended.expect("a panic stops the node"),
        () = async { shutdown.await; node.resign().await } => Ok(()),
    };
    tasks.shutdown().await;
    // Everything acknowledged is synced already, so there is nothing that a failure here could lose.
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, node.raft.shutdown()).await;
    outcome
}
