//! The KeelFS DataNode: it keeps replicas on its volumes, serves them on the data port, and tells
//! the NameNodes what it has.
//!
//! The data port has a thread for each connection, since its work is blocking copies between sockets
//! and files. Heartbeats are tasks, and each volume has a thread that probes it and one that scrubs it.
//! Any call to a disk may hang, so no heartbeat and no work on another volume waits for one.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

mod config;
mod copy;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod health;
mod heartbeat;
mod index;
mod pace;
mod port;
mod replica;
mod scrub;
mod stalls;
mod store;
mod vitals;
mod volume;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

pub use config::Config;
use keelfs_disk::{BufferPool, Disk};
use keelfs_net::threads::blocking;
use keelfs_net::transport::Port;
use keelfs_proto::Result;
use keelfs_proto::limits::PACKET_BYTES_MAX;
use pace::Pace;
pub use port::{
    Checksums, Confirm, DataNodeHandle, Guest, Input, Lengths, OpenReplica, note_refusal,
};
use store::Store;
use tokio::task::JoinSet;
pub use vitals::Vitals;

/// Enough for sixteen streams at full depth. Further ones write through the page cache.
const BUFFERS: usize = 80;

/// What every part of a running node shares.
struct Node {
    config: Config,
    store: Arc<Store>,
    buffers: BufferPool,
    /// For the blocks that are copied to this node, and from it.
    fetching: Pace,
    sending: Pace,
    /// Bytes of replicas, since the start.
    sent: AtomicU64,
    received: AtomicU64,
    /// How often it has lent a replica to a local reader, and those replicas' bytes.
    lent: AtomicU64,
    lent_bytes: AtomicU64,
    /// When a NameNode last took in a report.
    accepted: parking_lot::Mutex<Option<Instant>>,
    stalls: stalls::Stalls,
    downstream: port::Downstream,
    packet_memory: port::PacketMemory,
    refusals: port::Refusals,
    serve_hosted: Serve,
    guest: Box<dyn Guest>,
}

/// Reads one request from a connection, and answers it.
pub type Serve = Box<dyn Fn(&mut Input<'_>) -> Result<()> + Send + Sync>;

/// What else the process runs beside the node.
pub struct Hosted {
    /// Takes the data port's `Op::Hosted` requests.
    pub serve: Serve,
    pub guest: Box<dyn Guest>,
    /// Told when the node has its volumes.
    pub opened: tokio::sync::oneshot::Sender<()>,
    /// Is told of the NameNodes that were added after the group was founded.
    pub member_list: keelfs_net::member_list::MemberList,
}

/// Runs a DataNode until `shutdown` ends, and then syncs its open replicas.
pub fn run(config: Config, port: Port, hosted: Hosted, shutdown: Task<()>) -> Task<Result<()>> {
    Box::pin(serve(config, port, hosted, shutdown))
}

/// Boxed, so that a node is compiled with this crate's settings and not with its caller's.
pub type Task<T> = std::pin::Pin<Box<dyn Future<Output = T>>>;

async fn serve(
    config: Config,
    port: Port,
    Hosted { serve: serve_hosted, guest, opened, member_list }: Hosted,
    shutdown: Task<()>,
) -> Result<()> {
    let node = blocking(move || {
        let store = Arc::new(Store::open(&Disk::new(config.io_engine), &config)?);
        let buffers = BufferPool::new(BUFFERS, PACKET_BYTES_MAX);
        let [fetching, sending] = [config.repair_rate; 2].map(Pace::new);
        Result::<_>::Ok(Arc::new(Node {
            config,
            store,
            buffers,
            fetching,
            sending,
            sent: AtomicU64::new(0),
            lent: AtomicU64::new(0),
            lent_bytes: AtomicU64::new(0),
            received: AtomicU64::new(0),
            accepted: Default::default(),
            stalls: Default::default(),
            downstream: Default::default(),
            packet_memory: Default::default(),
            refusals: Default::default(),
            serve_hosted,
            guest,
        }))
    });
    let node = node.await?;
    // Nothing need be waiting for it.
    let _ = opened.send(());
    let mut tasks = JoinSet::new();
    tasks.spawn(port::listen(node.clone(), port));
    tasks.spawn(health::judge(node.clone()));
    tasks.spawn(heartbeat::run(node.clone(), member_list));
    tasks.spawn(stalls::watch_process(node.clone()));
    for volume in node.store.volumes.all() {
        let spawn = |name: &str, work: fn(&Node, &Arc<volume::Volume>)| {
            let (node, volume) = (node.clone(), volume.clone());
            std::thread::Builder::new().name(name.into()).spawn(move || work(&node, &volume))
        };
        spawn("volume", health::probe)?;
        if node.config.scrub_rate > 0 {
            spawn("scrubber", scrub::run)?;
        }
    }
    let outcome = tokio::select! {
        Some(ended) = tasks.join_next() => ended.expect("a panic stops the node"),
        () = shutdown => Ok(()),
    };
    tasks.shutdown().await;
    blocking(move || node.store.close()).await;
    outcome
}
