//! Heartbeats to every NameNode, leader or not: those in the configuration, and those that were
//! added to the group since.
//!
//! Each address has a task that sends one heartbeat at a time. A heartbeat carries the node's
//! condition and a [block report](block_report), and the leader's reply carries [orders]. The next
//! heartbeat goes out when a replica changes, or after the configured interval.
//!
//! Followers get block reports too, so that a new leader already knows where the replicas are.

mod block_report;
mod copy_queue;
mod namenode_link;
mod orders;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keelfs_net::grpc;
use keelfs_net::member_list::MemberList;
use keelfs_net::retry::Backoff;
use keelfs_net::services::cluster_client::ClusterClient;
use keelfs_net::threads::blocking;
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_proto::{Error, ErrorKind, Result};
use namenode_link::{HeartbeatContext, NameNodeLink};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use tracing::{debug, info, warn};

use crate::node::DataNode;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The least time between two heartbeats, so that changes which come together share one.
const PAUSE_MIN: Duration = Duration::from_millis(5);
/// The longest pause after a failure. It is short, so that a NameNode that has just started soon
/// learns where the replicas are.
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(250);

/// Keeps one heartbeat task running for each address in the member list.
pub(crate) async fn run(node: Arc<DataNode>, member_list: MemberList) -> Result<()> {
    let mut member_changes = member_list.subscribe();
    let context = Arc::new(HeartbeatContext::new(node, member_list));
    let mut tasks = HashMap::new();
    loop {
        let addresses = context.member_list.addresses(&context.node.config.namenodes);
        tasks.retain(|address, _| addresses.contains(address));
        for address in addresses {
            let endpoint = grpc::endpoint(&address)?;
            tasks.entry(address).or_insert_with_key(|address| {
                let link = NameNodeLink::new(context.clone(), address.clone());
                AbortOnDropHandle::new(tokio::spawn(send_heartbeats(link, endpoint)))
            });
        }
        member_changes.changed().await.expect("the sender is kept");
    }
}

async fn send_heartbeats(link: NameNodeLink, endpoint: Endpoint) {
    let (node, pending) = (link.context.node.clone(), link.pending.clone());
    let (namenode, mut client) =
        (link.address.clone(), ClusterClient::new(node.config.transport.channel(&endpoint)));
    let link = Arc::new(Mutex::new(link));
    let mut backoff = Backoff::new(2 * PAUSE_MIN, RETRY_PAUSE_MAX.min(node.config.heartbeat));
    let mut last_status = None;
    loop {
        let exchange = async {
            let own = link.clone();
            let (beat, version) = blocking(move || own.lock().next_heartbeat()).await;
            let call = client.heartbeat(grpc::request(beat, &node.config.secret.node_token())?);
            let late = |_| Error::new(ErrorKind::Unavailable, "no answer in time");
            let orders = timeout(CALL_TIMEOUT, call).await.map_err(late)?;
            let orders = orders.map_err(|status| grpc::error(&status))?.into_inner();
            let own = link.clone();
            blocking(move || own.lock().on_reply(orders, version)).await
        };
        let outcome = exchange.await;
        let status = outcome.as_ref().map(|accepted| *accepted).map_err(Error::to_string);
        if last_status.replace(status.clone()).as_ref() != Some(&status) {
            match status {
                Ok(true) => info!(namenode, "reporting"),
                Ok(false) => debug!(namenode, "waiting to be registered"),
                Err(error) => warn!(namenode, error, "cannot report"),
            }
        }
        if matches!(outcome, Ok(true)) {
            backoff.reset();
            *node.last_accepted_heartbeat.lock() = Some(clock::now());
            // The timeout is not an error: with nothing to report, the interval just passes.
            let _ = timeout(node.config.heartbeat, pending.wake.notified()).await;
            sleep(PAUSE_MIN).await;
        } else {
            link.lock().on_failed();
            sleep(backoff.next_pause()).await;
        }
    }
}
