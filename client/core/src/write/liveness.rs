//! Taking a DataNode back into a writer's pipelines as soon as it answers again.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keelfs_net::data::Op;
use keelfs_proto::ErrorKind;
use keelfs_proto::wire::BlockRange;
use tokio::time::{sleep, timeout};

use crate::context::ClusterContext;
use crate::types::DataNodeInfo;

/// A node that is up answers a probe within this time, and one that is down is probed this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// Finds out when a node that could not be reached is back.
pub(super) struct LivenessProbe {
    pub(super) node: DataNodeInfo,
    /// Any request with a valid grant for the node.
    pub(super) request: BlockRange,
    /// When the node was excluded.
    pub(super) since: Instant,
}

impl LivenessProbe {
    /// A node that answers at once is taken back only if it `may_have_restarted` since the pipeline
    /// was last used. Otherwise it is up and yet fails writes, as when its peers cannot reach it.
    pub(super) async fn start(self, cluster: &Arc<ClusterContext>, may_have_restarted: bool) {
        if timeout(PROBE_INTERVAL, self.is_answered(cluster)).await != Ok(true) {
            cluster.runtime.spawn(self.repeat(Arc::downgrade(cluster)));
        } else if may_have_restarted {
            cluster.nodes.exclusions.lift(self.node.id, self.since);
        }
    }

    async fn repeat(self, cluster: Weak<ClusterContext>) {
        let stands = |cluster: &Arc<ClusterContext>| {
            cluster.nodes.exclusions.stands(self.node.id, self.since)
        };
        loop {
            sleep(PROBE_INTERVAL).await;
            let Some(cluster) = cluster.upgrade().filter(stands) else { return };
            if self.is_answered(&cluster).await {
                return cluster.nodes.exclusions.lift(self.node.id, self.since);
            }
        }
    }

    /// Whether the node answers a probe. A reply that it has no such replica counts as an answer.
    async fn is_answered(&self, cluster: &ClusterContext) -> bool {
        let reply = cluster.nodes.call(&self.node, Op::Visible, &self.request).await;
        !reply.is_err_and(|error| error.kind() == ErrorKind::Unavailable)
    }
}
