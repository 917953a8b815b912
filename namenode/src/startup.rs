//! Starting a NameNode, running its tasks, and stopping it.

use std::sync::Arc;
use std::time::Duration;

use keelfs_disk::{Disk, Engine};
use keelfs_net::transport::Port;
use keelfs_proto::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::derived_state::DerivedState;
use crate::node::NameNode;
use crate::racks::Racks;
use crate::rpc::{self, ConnectionHandler, NameNodeHandle};
use crate::{background, raft};

/// A log that waits for room on a full disk must not keep the node from stopping.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// What else the process runs beside the node.
pub struct HostedServices {
    /// Served on the node's port.
    pub routes: tonic::service::Routes,
    pub divert: ConnectionHandler,
    /// Kept at the term in which the node leads and is ready.
    pub leading: watch::Sender<Option<u64>>,
    /// Told when the node has loaded its state.
    pub opened: tokio::sync::oneshot::Sender<NameNodeHandle>,
}

/// Runs a NameNode until `shutdown` ends, or until it can no longer trust its disk.
pub fn run(
    config: Config,
    port: Port,
    hosted: HostedServices,
    shutdown: Task<()>,
) -> Task<Result<()>> {
    Box::pin(serve(config, port, hosted, shutdown))
}

/// Boxed, so that a node is compiled with this crate's settings and not with its caller's.
pub type Task<T> = std::pin::Pin<Box<dyn Future<Output = T>>>;

async fn serve(
    config: Config,
    port: Port,
    HostedServices { routes, divert, leading, opened }: HostedServices,
    shutdown: Task<()>,
) -> Result<()> {
    let racks = Racks::new(config.topology.clone()).await?;
    let disk = Disk::new(Engine::Plain);
    disk.create_dir_all(&config.dir)?;
    let _lock = disk.lock_dir(&config.dir)?;
    let derived = Arc::new(DerivedState::new(&disk, &config));
    let group = raft::start(disk, &config, derived.clone()).await?;
    let node = Arc::new(NameNode::new(config, group, derived, racks, leading));
    let mut tasks = JoinSet::new();
    tasks.spawn(rpc::serve(node.clone(), port, routes, divert));
    // Nothing need be waiting for it.
    let _ = opened.send(NameNodeHandle::new(&node));

    background::spawn(&node, &mut tasks);

    let outcome = tokio::select! {
        error = node.group.failure() => Err(error),
        Some(ended) = tasks.join_next() => ended.expect("a panic stops the node"),
        () = async { shutdown.await; node.group.resign().await } => Ok(()),
    };
    tasks.shutdown().await;
    // Everything acknowledged is synced already, so there is nothing that a failure here could
    // lose.
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, node.group.raft.shutdown()).await;
    outcome
}
