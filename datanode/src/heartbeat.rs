//! Reporting to each NameNode, and carrying out the leader's orders.
//!
//! One call is in flight to a NameNode at a time, and each says what the replicas are like at that
//! moment, so an old report cannot overtake a newer one.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_proto::wire::cluster_client::ClusterClient;
use keelfs_proto::wire::{self, Beat, Fenced, Identity, Orders};
use keelfs_proto::{BlockId, Error, ErrorKind, Result, grpc};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tracing::{debug, info, warn};

use crate::store::Changes;
use crate::{Node, blocking, copy};

const REPORT_PAGE: usize = 20_000;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The least time between two calls, in which changes gather.
const PAUSE_MIN: Duration = Duration::from_millis(5);
/// Short, so that a NameNode that has just started knows the replicas soon.
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(250);
/// Deleting must not make the node look silent. What is left over is ordered again.
const DELETING_MAX: Duration = Duration::from_millis(200);

/// What the conversations with all NameNodes share.
struct Shared {
    node: Arc<Node>,
    boot: u64,
    /// The latest term heard of. It stays locked while orders are carried out.
    term: Mutex<u64>,
    copying: Mutex<HashSet<u64>>,
}

/// The conversation with one NameNode.
struct Reporter {
    shared: Arc<Shared>,
    position: usize,
    sequence: u64,
    /// Where the next page of a full report starts.
    full_report: Option<BlockId>,
    /// Changes were dropped in favour of a full report, whose end is not known to have arrived.
    owes_full_report: bool,
    /// Reported, but not known to have arrived.
    unconfirmed: BTreeSet<BlockId>,
    fenced: Vec<Fenced>,
    failed_copies: Arc<Mutex<Vec<u64>>>,
}

pub(crate) fn spawn(node: &Arc<Node>, tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    let (term, copying) = Default::default();
    let shared = Arc::new(Shared { node: node.clone(), boot: rand::random(), term, copying });
    for (position, address) in node.config.namenodes.iter().enumerate() {
        let client = ClusterClient::new(grpc::endpoint(address)?.connect_lazy());
        let reporter = Reporter {
            shared: shared.clone(),
            position,
            sequence: 0,
            full_report: None,
            owes_full_report: false,
            unconfirmed: BTreeSet::new(),
            fenced: Vec::new(),
            failed_copies: Arc::default(),
        };
        tasks.spawn(converse(reporter, client));
    }
    Ok(())
}

async fn converse(reporter: Reporter, mut client: ClusterClient<Channel>) -> Result<()> {
    let (node, position) = (reporter.shared.node.clone(), reporter.position);
    let namenode = &node.config.namenodes[position];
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
            blocking(move || own.lock().obey(orders, version)).await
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
            // Running out of time is the usual case: a call without news.
            let _ =
                timeout(node.config.heartbeat, node.store.changes[position].news.notified()).await;
        } else {
            reporter.lock().start_over();
            pause = (pause * 2).min(RETRY_PAUSE_MAX).min(node.config.heartbeat);
        }
        sleep(pause).await;
    }
}

impl Reporter {
    fn changes(&self) -> &Changes {
        &self.shared.node.store.changes[self.position]
    }

    /// The next call, and the version of the store that it describes.
    fn compose(&mut self) -> (Beat, u64) {
        let Node { config, store, .. } = &*self.shared.node;
        // Read first: whatever earlier terms' orders did is then among the changes.
        let term = *self.shared.term.lock();
        let (version, used, writers) = store.totals();
        match self.changes().take() {
            Some(changed) if self.unconfirmed.len() < REPORT_PAGE => {
                self.unconfirmed.extend(changed)
            }
            _ => {
                (self.full_report, self.unconfirmed) = (Some(BlockId(0)), BTreeSet::new());
                self.owes_full_report = true;
            }
        }
        let mut replicas: Vec<_> =
            self.unconfirmed.iter().map(|block| store.report(*block)).collect();
        let first = self.full_report;
        if let Some(first) = first {
            let page = store.report_from(first, REPORT_PAGE);
            self.full_report = page.get(REPORT_PAGE - 1).map(|last| BlockId(last.block + 1));
            replicas.extend(page);
        }
        self.sequence += 1;
        let label = store.volumes.label();
        let beat = Beat {
            identity: Some(Identity {
                uuid: Bytes::copy_from_slice(&label.node),
                name: config.name.clone(),
                address: config.advertise.clone(),
                host: config.host.clone(),
                location: config.location.as_ref().map_or(String::new(), ToString::to_string),
            }),
            namespace: label.namespace.iter().flatten().copied().collect(),
            boot: self.shared.boot,
            sequence: self.sequence,
            term,
            space: Some(store.volumes.space(used)),
            load: writers + self.shared.copying.lock().len() as u32,
            io_engine: store.volumes.engine().into(),
            failed_volumes: store.volumes.failed(),
            replicas,
            full_report_starts: first == Some(BlockId(0)),
            full_report_ends: first.is_some() && self.full_report.is_none(),
            fenced: std::mem::take(&mut self.fenced),
            failed_copies: std::mem::take(&mut self.failed_copies.lock()),
        };
        (beat, version)
    }

    /// After a call that may not have arrived. A NameNode that lacks the end of a full report asks
    /// for a new one, and orders again whatever it has no answer to.
    fn start_over(&mut self) {
        self.full_report = self.owes_full_report.then_some(BlockId(0));
    }

    /// Returns whether the NameNode took the call in.
    fn obey(&mut self, orders: Orders, version: u64) -> Result<bool> {
        let shared = self.shared.clone();
        let store = &shared.node.store;
        if !orders.namespace.is_empty() {
            store.volumes.join(&orders.namespace)?;
        }
        if !orders.accepted {
            return Ok(false);
        }
        self.unconfirmed.clear();
        self.owes_full_report &= self.full_report.is_some();
        if orders.wants_full_report {
            self.full_report.get_or_insert(BlockId(0));
        }
        let mut term = shared.term.lock();
        if orders.term > *term || self.full_report.is_some() || !orders.fences.is_empty() {
            self.changes().news.notify_one();
        }
        if orders.term < *term {
            return Ok(true);
        }
        *term = orders.term;
        self.fenced.extend(orders.fences.iter().map(|fence| shared.fence(fence)));
        let started = Instant::now();
        for block in orders.deletes.into_iter().take_while(|_| started.elapsed() < DELETING_MAX) {
            if let Err(error) = store.delete(BlockId(block), version) {
                warn!(block, %error, "cannot delete a replica");
            }
        }
        orders.copies.into_iter().for_each(|order| self.start_copy(order));
        Ok(true)
    }

    fn start_copy(&self, order: wire::Copy) {
        let (shared, failed, position) =
            (self.shared.clone(), self.failed_copies.clone(), self.position);
        if shared.copying.lock().insert(order.block) {
            tokio::task::spawn_blocking(move || {
                let result = copy::run(&shared.node, &order, &Handle::current());
                shared.copying.lock().remove(&order.block);
                if let Err(error) = result {
                    warn!(block = order.block, %error, "cannot copy a block");
                    failed.lock().push(order.block);
                    shared.node.store.changes[position].news.notify_one();
                }
            });
        }
    }
}

impl Shared {
    fn fence(&self, fence: &wire::Fence) -> Fenced {
        let (store, block) = (&self.node.store, BlockId(fence.block));
        let replica = store.finish(block).ok();
        Fenced {
            replica: Some(
                replica
                    .as_ref()
                    .map_or_else(|| store.report(block), |replica| replica.report(block)),
            ),
            generation: fence.generation,
            visible: replica.as_ref().map_or(0, |replica| replica.visible.min(replica.synced)),
            interrupted: replica.is_none_or(|replica| replica.interrupted),
        }
    }
}
