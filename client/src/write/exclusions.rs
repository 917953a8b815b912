//! The DataNodes that have lately failed this client's writes, which its new blocks leave out.
//!
//! A node that was down is taken back as soon as it answers again. Otherwise a rolling restart would
//! leave a writer with every node excluded in turn, and its blocks with too few replicas.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keelfs_net::data::Op;
use keelfs_proto::ErrorKind;
use keelfs_proto::wire::{BlockRange, Node};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::client::Cluster;

/// Longer than it takes the NameNode to notice a silent node and stop offering it.
const EXCLUSION: Duration = Duration::from_secs(15);
/// A node that is up answers a probe within this time, and one that is down is probed this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// When each node last failed.
#[derive(Default)]
pub(crate) struct Exclusions(Mutex<HashMap<u32, Instant>>);

impl Exclusions {
    pub(super) fn nodes(&self) -> Vec<u32> {
        let mut nodes = self.0.lock();
        nodes.retain(|_, since| since.elapsed() < EXCLUSION);
        nodes.keys().copied().collect()
    }

    /// Returns whether the node was excluded already.
    pub(super) fn add(&self, node: u32, now: Instant) -> bool {
        self.0.lock().insert(node, now).is_some_and(|since| since.elapsed() < EXCLUSION)
    }

    fn stands(&self, node: u32, since: Instant) -> bool {
        since.elapsed() < EXCLUSION && self.0.lock().get(&node) == Some(&since)
    }

    /// Does nothing if the node has failed again after `since`.
    fn lift(&self, node: u32, since: Instant) {
        self.0.lock().retain(|other, at| (*other, *at) != (node, since));
    }
}

/// Finds out when a node that could not be reached is back.
pub(super) struct Probe {
    pub(super) node: Node,
    /// Any request with a valid grant for the node.
    pub(super) request: BlockRange,
    /// When the node was excluded.
    pub(super) since: Instant,
}

impl Probe {
    /// A node that answers at once is taken back only if it `may_have_restarted` since the pipeline
    /// was last used. Otherwise it is up and yet fails writes, as when its peers cannot reach it.
    pub(super) async fn start(self, cluster: &Arc<Cluster>, may_have_restarted: bool) {
        if timeout(PROBE_INTERVAL, self.is_answered(cluster)).await != Ok(true) {
            cluster.runtime.spawn(self.repeat(Arc::downgrade(cluster)));
        } else if may_have_restarted {
            cluster.nodes.exclusions.lift(self.node.id, self.since);
        }
    }

    async fn repeat(self, cluster: Weak<Cluster>) {
        let stands =
            |cluster: &Arc<Cluster>| cluster.nodes.exclusions.stands(self.node.id, self.since);
        loop {
            sleep(PROBE_INTERVAL).await;
            let Some(cluster) = cluster.upgrade().filter(stands) else { return };
            if self.is_answered(&cluster).await {
                return cluster.nodes.exclusions.lift(self.node.id, self.since);
            }
        }
    }

    /// To hear that the node has no such replica is an answer too.
    async fn is_answered(&self, cluster: &Cluster) -> bool {
        let reply = cluster.nodes.call(&self.node, Op::Visible, &self.request).await;
        !reply.is_err_and(|error| error.kind() == ErrorKind::Unavailable)
    }
}
