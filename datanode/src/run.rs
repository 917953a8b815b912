//! Starting a DataNode's tasks and threads, and stopping them.

use std::sync::Arc;

use keelfs_net::threads::blocking;
use keelfs_net::transport::Port;
use keelfs_os::thread::Thread;
use keelfs_proto::Result;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::node::DataNode;
use crate::port::{DataPort, HostedHandler, ProtocolHandler};
use crate::volume::Volume;
use crate::{heartbeat, scrub, volume_checker};

/// The node's links to the other services that its process runs.
pub struct HostedServices {
    /// Takes the data port's `Op::Hosted` requests.
    pub serve: HostedHandler,
    /// Serves Hadoop's protocols and HTTP on the node's port.
    pub protocols: Box<dyn ProtocolHandler>,
    /// Signalled once the node has opened its volumes.
    pub opened: tokio::sync::oneshot::Sender<()>,
    /// The node adds to this list the NameNodes that it hears of in heartbeat replies.
    pub member_list: keelfs_net::member_list::MemberList,
}

/// Runs a DataNode until `shutdown` ends, and then syncs its open replicas.
pub fn run(
    config: Config,
    port: Port,
    hosted: HostedServices,
    shutdown: Task<()>,
) -> Task<Result<()>> {
    Box::pin(serve(config, port, hosted, shutdown))
}

/// A boxed future, so that the node's code is compiled with this crate's optimisation settings and
/// not with those of its caller.
pub type Task<T> = std::pin::Pin<Box<dyn Future<Output = T>>>;

async fn serve(
    config: Config,
    port: Port,
    HostedServices { serve: serve_hosted, protocols, opened, member_list }: HostedServices,
    shutdown: Task<()>,
) -> Result<()> {
    let node = Arc::new(blocking(move || DataNode::open(config)).await?);
    // The receiver is gone if no other service waits for the volumes.
    let _ = opened.send(());
    let mut tasks = JoinSet::new();
    tasks.spawn(DataPort { node: node.clone(), serve_hosted, protocols }.listen(port));
    tasks.spawn(volume_checker::watch_latency(node.clone()));
    tasks.spawn(heartbeat::run(node.clone(), member_list));
    let watched = node.clone();
    tasks.spawn(async move { watched.stalls.watch_process().await });
    for volume in node.store.volumes.all() {
        let spawn = |name: &str, work: fn(&DataNode, &Arc<Volume>)| {
            let (node, volume) = (node.clone(), volume.clone());
            Thread::named(name).spawn(move || work(&node, &volume))
        };
        spawn("volume", volume_checker::probe)?;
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
