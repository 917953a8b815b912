//! An open block with its pipeline, for streams and packs alike: getting one, and deciding after a
//! fault whether to go on.

use std::time::{Duration, Instant};

use futures::future::join_all;
use keelfs_proto::data::{Fault, Op, Pipeline};
use keelfs_proto::wire::{Allocate, Allocation, BlockRange, Commit, Seal, change};
use keelfs_proto::{Error, ErrorKind, Result, fail};

use crate::client::Cluster;
use crate::retry::Retry;
use crate::session::Session;

/// How long the node blamed for a fault gets to show that its replica is good after all.
const CULPRIT_GRACE: Duration = Duration::from_millis(250);

pub(super) struct OpenBlock {
    pub(super) allocation: Allocation,
    pub(super) pipeline: Pipeline,
}

/// Follows a writer's run of faults. It ends with the first byte that gets through.
#[derive(Default)]
pub(super) struct Setbacks(Option<Retry>);

impl OpenBlock {
    /// Allocates a block for the leased file `inode`, or a pack if that is 0, and sets up its
    /// pipeline. Nodes that fail are left out of the next attempt.
    pub(super) async fn open(
        session: &Session,
        inode: u64,
        replication: u32,
        setbacks: &mut Setbacks,
    ) -> Result<OpenBlock> {
        let nodes = &session.cluster.nodes;
        loop {
            let excluded = nodes.suspects();
            let allocate = Allocate { session: session.id, inode, replication, excluded };
            let allocation: Allocation = session.change(change::Body::Allocate(allocate)).await?;
            let Some(first) = allocation.pipeline.first() else {
                fail!(Unsupported, "the NameNode allocated a block on no node");
            };
            let (grant, count) = (allocation.grant.clone(), allocation.pipeline.len());
            match Pipeline::open(&nodes.transport, &first.address, grant, count, nodes.io_timeout)
                .await
            {
                Ok(pipeline) => return Ok(OpenBlock { allocation, pipeline }),
                Err(fault) => {
                    let seals = vec![Seal { block: allocation.block, ..Seal::default() }];
                    let releases = vec![allocation.block];
                    let drop = Commit { session: session.id, seals, releases, ..Commit::default() };
                    session.change::<()>(change::Body::Commit(drop)).await?;
                    setbacks.note(&session.cluster, &allocation, fault).await?;
                }
            }
        }
    }
}

/// A seal at `length` that names every node of the pipeline but `except`.
pub(super) fn seal(allocation: &Allocation, length: u64, except: Option<usize>) -> Seal {
    let nodes = allocation.pipeline.iter().enumerate();
    let holders = nodes.filter(|(at, _)| Some(*at) != except).map(|(_, node)| node.id).collect();
    Seal { block: allocation.block, length, holders }
}

/// Has each node of a broken pipeline sync its replica, and returns those with `length` bytes. Where
/// fewer than `needed` answer in time, it asks again, since the write ends without them.
pub(super) async fn survivors(
    cluster: &Cluster,
    allocation: &Allocation,
    (length, needed): (u64, usize),
    culprit: usize,
) -> Vec<u32> {
    let mut retry = Retry::new(cluster.rpc.config().timeout);
    loop {
        let asked = Instant::now();
        let holders = finish_replicas(cluster, allocation, (length, needed), culprit).await;
        let met_silence = asked.elapsed() >= cluster.nodes.io_timeout;
        if holders.len() >= needed || !met_silence || !retry.pause().await {
            return holders;
        }
    }
}

async fn finish_replicas(
    cluster: &Cluster,
    allocation: &Allocation,
    (length, needed): (u64, usize),
    culprit: usize,
) -> Vec<u32> {
    let range = &BlockRange { grant: allocation.grant.clone(), ..BlockRange::default() };
    let finish = |at: usize| async move {
        let node = &allocation.pipeline[at];
        let reply = cluster.nodes.call(node, Op::Finish, range).await;
        reply.is_ok_and(|reply| reply.length() >= length).then_some(node.id)
    };
    let others = (0..allocation.pipeline.len()).filter(|at| *at != culprit);
    let mut holders: Vec<u32> = join_all(others.map(finish)).await.into_iter().flatten().collect();
    // A frozen culprit is not worth waiting for, unless there is no other way.
    let patience = if holders.len() < needed { cluster.nodes.io_timeout } else { CULPRIT_GRACE };
    holders.extend(tokio::time::timeout(patience, finish(culprit)).await.ok().flatten());
    holders
}

/// A fault as an error that names the node.
pub(super) fn describe(allocation: &Allocation, fault: &Fault) -> Error {
    let node = &allocation.pipeline[fault.culprit].name;
    fault.error.clone().context(format_args!("block {} on DataNode {node}", allocation.block))
}

impl Setbacks {
    pub(super) fn clear(&mut self) {
        self.0 = None;
    }

    /// Blames a node. Returns when it is time to try again, or the fault if that is pointless.
    pub(super) async fn note(
        &mut self,
        cluster: &Cluster,
        allocation: &Allocation,
        fault: Fault,
    ) -> Result<()> {
        let error = describe(allocation, &fault);
        tracing::warn!(%error, "a pipeline failed");
        let again = cluster.nodes.suspect(allocation.pipeline[fault.culprit].id);
        // The NameNode offers a suspect only when it has no other node.
        let hopeless = again && self.0.is_some() && error.kind() == ErrorKind::NoSpace;
        let retry = self.0.get_or_insert_with(|| Retry::new(cluster.rpc.config().timeout));
        if hopeless || !retry.pause().await { Err(error) } else { Ok(()) }
    }
}
