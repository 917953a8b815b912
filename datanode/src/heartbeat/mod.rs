//! A conversation with each NameNode: those in the configuration, and those that were added since.
//!
//! One call is in flight to a NameNode at a time, and each says what the replicas are like at that
//! moment, so an old report cannot overtake a newer one.

mod copies;
mod orders;
mod reporter;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use keelfs_net::grpc;
use keelfs_net::member_list::MemberList;
use keelfs_net::services::cluster_client::ClusterClient;
use keelfs_proto::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use reporter::Reporter;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use tracing::{debug, info, warn};

use crate::{Node, blocking};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The least time between two calls, in which changes gather.
const PAUSE_MIN: Duration = Duration::from_millis(5);
/// Short, so that a NameNode that has just started knows the replicas soon.
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(250);

/// What the conversations share.
struct Shared {
    node: Arc<Node>,
    boot: u64,
    sequence: AtomicU64,
    /// The address by which each NameNode is told, since several may lead to it.
    routes: Mutex<HashMap<u64, String>>,
    member_list: MemberList,
    work: orders::Work,
}

pub(crate) async fn run(node: Arc<Node>, member_list: MemberList) -> Result<()> {
    let mut learnt = member_list.subscribe();
    let (sequence, routes, work) = Default::default();
    let shared =
        Arc::new(Shared { node, boot: rand::random(), sequence, routes, member_list, work });
    let mut conversations = HashMap::new();
    loop {
        let addresses = shared.member_list.addresses(&shared.node.config.namenodes);
        conversations.retain(|address, _| addresses.contains(address));
        for address in addresses {
            let endpoint = grpc::endpoint(&address)?;
            conversations.entry(address).or_insert_with_key(|address| {
                let reporter = Reporter::new(shared.clone(), address.clone());
                AbortOnDropHandle::new(tokio::spawn(converse(reporter, endpoint)))
            });
        }
        learnt.changed().await.expect("the sender is kept");
    }
}

async fn converse(reporter: Reporter, endpoint: Endpoint) {
    let (node, changes) = (reporter.shared.node.clone(), reporter.changes.clone());
    let (namenode, mut client) =
        (reporter.address.clone(), ClusterClient::new(node.config.transport.channel(&endpoint)));
    let reporter = Arc::new(Mutex::new(reporter));
    let (mut pause, mut last_status) = (PAUSE_MIN, None);
    loop {
        let exchange = async {
            let own = reporter.clone();
            let (beat, version) = blocking(move || own.lock().compose()).await;
            let call = client.heartbeat(grpc::request(beat, &node.config.secret.node_token())?);
            let late = |_| Error::new(ErrorKind::Unavailable, "no answer in time");
            let orders = timeout(CALL_TIMEOUT, call).await.map_err(late)?;
            let orders = orders.map_err(|status| grpc::error(&status))?.into_inner();
            let own = reporter.clone();
            blocking(move || own.lock().take_in(orders, version)).await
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
            pause = PAUSE_MIN;
            *node.accepted.lock() = Some(Instant::now());
            // Running out of time is the usual case: a call without news.
            let _ = timeout(node.config.heartbeat, changes.news.notified()).await;
        } else {
            reporter.lock().start_over();
            pause = (pause * 2).min(RETRY_PAUSE_MAX).min(node.config.heartbeat);
        }
        sleep(pause).await;
    }
}
