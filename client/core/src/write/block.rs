//! An open block with its pipeline, for streams and packs alike: getting one, noticing when other
//! nodes would serve better, and deciding after a fault whether to go on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use keelfs_net::data::{Fault, Op, Pipeline};
use keelfs_net::retry::Retry;
use keelfs_os::clock;
use keelfs_proto::wire::BlockRange;
use keelfs_proto::{BlockId, Error, ErrorKind, InodeId, NodeId, Result, fail};
use tokio::time::{sleep, timeout};

use super::liveness::LivenessProbe;
use crate::backoff::BACKOFF;
use crate::context::ClusterContext;
use crate::session::Session;
use crate::types::{Allocate, Allocation, Commit, Seal};

/// How long the node blamed for a fault gets to show that its replica is good after all.
const CULPRIT_GRACE: Duration = Duration::from_millis(250);
/// A writer that is kept waiting asks the leader this often whether to leave a node.
const STALL_REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// A writer with too few nodes asks the leader at most this often whether there are more. It waits
/// no longer than this for the answer, since a flush must not depend on the NameNodes.
const GROWTH_REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct OpenBlock {
    pub(super) allocation: Allocation,
    pub(super) pipeline: Pipeline,
    /// When the leader was last asked for nodes.
    reviewed: Instant,
    is_outgrown: bool,
}

/// Why a pipeline has ended.
pub(super) struct PipelineFailure {
    /// The position of the node that is most likely to blame.
    pub(super) culprit: usize,
    error: Error,
    /// The failure came without a wait, as when a node has been restarted.
    is_sudden: bool,
}

/// The backoff over a writer's consecutive pipeline failures. The streak ends with the first byte
/// that gets through.
#[derive(Default)]
pub(super) struct FailureStreak(Option<Retry>);

impl OpenBlock {
    /// Allocates a block for the leased `file`, or without one a pack, and sets up its
    /// pipeline. Nodes that fail are left out of the next attempt.
    pub(super) async fn open(
        session: &Session,
        file: Option<InodeId>,
        replication: u32,
        failures: &mut FailureStreak,
    ) -> Result<OpenBlock> {
        let nodes = &session.cluster.nodes;
        loop {
            let excluded = nodes.exclusions.nodes();
            let request =
                Allocate { file, replication: Some(replication), excluded, ..Allocate::default() };
            let allocation = session.namenode().allocate(session.id, request).await?;
            let Some(first) = allocation.pipeline.first() else {
                fail!(Unsupported, "the NameNode allocated a block on no node");
            };
            let (grant, count) = (allocation.grant.clone(), allocation.pipeline.len());
            let open =
                Pipeline::open(&nodes.transport, &first.address, grant, count, nodes.io_timeout);
            match watch(&session.cluster, &allocation, Box::pin(open)).await {
                Ok(pipeline) => {
                    let reviewed = clock::now();
                    return Ok(OpenBlock { allocation, pipeline, reviewed, is_outgrown: false });
                }
                Err(fault) => {
                    session.commit::<()>(discard_beyond(allocation.block, 0)).await?;
                    failures.note(&session.cluster, &allocation, fault).await?;
                }
            }
        }
    }

    /// Whether the block has too few nodes and a new one would get more. The writer then ends it,
    /// so that repair completes it and further bytes get all their replicas from the start.
    pub(super) async fn is_outgrown(&mut self, cluster: &ClusterContext) -> bool {
        let (nodes, count) = (self.allocation.pipeline.len(), self.allocation.replication);
        if nodes < count as usize
            && !self.is_outgrown
            && clock::since(self.reviewed) >= GROWTH_REVIEW_INTERVAL
        {
            let excluded = cluster.nodes.exclusions.nodes();
            let offer = Box::pin(cluster.namenode.suggest_nodes(count, excluded, true));
            // A failure counts as no advice: the writer goes on with the nodes that it has.
            let offer = timeout(GROWTH_REVIEW_INTERVAL, offer).await;
            self.is_outgrown = matches!(offer, Ok(Ok(offer)) if offer.len() > nodes);
            self.reviewed = clock::now();
        }
        self.is_outgrown
    }
}

/// Runs one step of a block's pipeline. If that stalls, and the leader knows one of the nodes to be
/// silent or slow, the step ends with that node's fault rather than wait for `io_timeout`.
pub(super) async fn watch<T>(
    cluster: &ClusterContext,
    allocation: &Allocation,
    step: impl Future<Output = Result<T, Fault>>,
) -> Result<T, PipelineFailure> {
    let started = clock::now();
    tokio::select! {
        // The step comes first, so that the pipeline has taken its bytes before it can be
        // cancelled.
        biased;
        outcome = step => outcome.map_err(|Fault { culprit, error }| {
            PipelineFailure { culprit, error, is_sudden: clock::since(started) < STALL_REVIEW_INTERVAL }
        }),
        culprit = await_slow_node(cluster, allocation) => {
            let error = Error::new(ErrorKind::Unavailable, "the node is silent or slow");
            Err(PipelineFailure { culprit, error, is_sudden: false })
        }
    }
}

/// Returns the position of a node that the leader advises the writer to leave.
async fn await_slow_node(cluster: &ClusterContext, allocation: &Allocation) -> usize {
    loop {
        sleep(STALL_REVIEW_INTERVAL).await;
        // A failure counts as no advice: the writer goes on with the nodes that it has.
        let slow = Box::pin(cluster.namenode.slow_nodes(allocation)).await.unwrap_or_default();
        if let Some(at) = allocation.pipeline.iter().position(|node| slow.contains(&node.id)) {
            return at;
        }
    }
}

/// The commit that ends an open block at its committed `length`, and releases the block.
pub(super) fn discard_beyond(block: BlockId, length: u64) -> Commit {
    let seals = vec![Seal { block, length, holders: Vec::new() }];
    Commit { seals, releases: vec![block], ..Commit::default() }
}

/// A seal at `length` that names every node of the pipeline but `except`.
pub(super) fn seal(allocation: &Allocation, length: u64, except: Option<usize>) -> Seal {
    let nodes = allocation.pipeline.iter().enumerate();
    let holders = nodes.filter(|(at, _)| Some(*at) != except).map(|(_, node)| node.id).collect();
    Seal { block: allocation.block, length, holders }
}

/// Has each node of a broken pipeline sync its replica, and returns those with `length` bytes.
/// Where fewer than `needed` answer in time, it asks again, since the write ends without them.
pub(super) async fn survivors(
    cluster: &ClusterContext,
    allocation: &Allocation,
    (length, needed): (u64, usize),
    culprit: usize,
) -> Vec<NodeId> {
    let mut retry = Retry::new(BACKOFF, cluster.config().timeout);
    loop {
        let asked = clock::now();
        let holders = finish_replicas(cluster, allocation, (length, needed), culprit).await;
        let met_silence = clock::since(asked) >= cluster.nodes.io_timeout;
        if holders.len() >= needed || !met_silence || !retry.pause().await {
            return holders;
        }
    }
}

async fn finish_replicas(
    cluster: &ClusterContext,
    allocation: &Allocation,
    (length, needed): (u64, usize),
    culprit: usize,
) -> Vec<NodeId> {
    let range = &BlockRange { grant: allocation.grant.clone(), ..BlockRange::default() };
    let finish = |at: usize| async move {
        let node = &allocation.pipeline[at];
        let reply = cluster.nodes.call(node, Op::Finish, range).await;
        reply.is_ok_and(|reply| reply.length() >= length).then_some(node.id)
    };
    let others = (0..allocation.pipeline.len()).filter(|at| *at != culprit);
    let mut holders: Vec<NodeId> =
        join_all(others.map(finish)).await.into_iter().flatten().collect();
    // The node that was blamed may be frozen. Wait the full `io_timeout` for it only if the others
    // are too few.
    let time_limit = if holders.len() < needed { cluster.nodes.io_timeout } else { CULPRIT_GRACE };
    holders.extend(timeout(time_limit, finish(culprit)).await.ok().flatten());
    holders
}

/// A fault as an error that names the node.
pub(super) fn describe(allocation: &Allocation, fault: &PipelineFailure) -> Error {
    let node = &allocation.pipeline[fault.culprit].name;
    // These kinds speak of the node's own files. A caller would take them for news of its file.
    let error = match fault.error.kind() {
        ErrorKind::NotFound | ErrorKind::AlreadyExists => {
            Error::new(ErrorKind::Other, fault.error.to_string())
        }
        _ => fault.error.clone(),
    };
    error.context(format_args!("block {} on DataNode {node}", allocation.block))
}

impl FailureStreak {
    pub(super) fn clear(&mut self) {
        self.0 = None;
    }

    /// Has readers and writers avoid the culprit. Returns when it is time to try again, or the
    /// fault if that is pointless.
    pub(super) async fn note(
        &mut self,
        cluster: &Arc<ClusterContext>,
        allocation: &Allocation,
        fault: PipelineFailure,
    ) -> Result<()> {
        let error = describe(allocation, &fault);
        tracing::warn!(%error, "a pipeline failed");
        let (node, since) = (allocation.pipeline[fault.culprit].clone(), clock::now());
        cluster.nodes.suspect(node.id);
        let again = cluster.nodes.exclusions.add(node.id, since);
        if error.kind() == ErrorKind::Unavailable {
            let request = BlockRange { grant: allocation.grant.clone(), ..BlockRange::default() };
            let may_have_restarted = fault.is_sudden && self.0.is_none();
            Box::pin(LivenessProbe { node, request, since }.start(cluster, may_have_restarted))
                .await;
        }
        // The NameNode offers an excluded node only when it has no other.
        let hopeless = again && self.0.is_some() && error.kind() == ErrorKind::NoSpace;
        let retry = self.0.get_or_insert_with(|| Retry::new(BACKOFF, cluster.config().timeout));
        if hopeless || !retry.pause().await { Err(error) } else { Ok(()) }
    }
}
