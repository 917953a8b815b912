//! The NameNode's one port, and the way into the log that all its services share.

mod account;
mod backup;
mod calls;
mod changes;
mod commands;
mod fsck;
mod handle;
mod heartbeats;
mod log_monitor;
mod pipelines;
mod port;
mod queries;
mod removal;
mod tokens;
mod upgrade;
mod vitals;
pub(crate) mod watchers;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
pub use handle::{InProcessCaller, NameNodeHandle, RequestContext};
use keelfs_net::grpc;
use keelfs_net::services::cluster_server::ClusterServer;
use keelfs_net::services::namespace_server::NamespaceServer;
use keelfs_net::threads::cancellable;
use keelfs_net::transport::Port;
use keelfs_proto::limits::MESSAGE_BYTES_MAX;
use keelfs_proto::wire::{Code, Failure, Outcome};
use keelfs_proto::{Error, ErrorKind, Result};
pub(crate) use log_monitor::{LogMonitor, monitor_log};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Server;
pub use vitals::{ClusterView, Vitals};

use crate::raft::{Command, Peers};
use crate::state::State;
use crate::stored::raft_server::RaftServer;
use crate::stored::{Edit, edit};
use crate::{Divert, Node};

/// A client that answers no ping for this long is gone, and what is queued for it is dropped.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const STREAMS_PER_CONNECTION_MAX: u32 = 16;
/// With no majority for this long, a client is better off asking another member.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// About what a proposal takes in memory besides its edit.
const PROPOSAL_BYTES: usize = 512;

pub(crate) async fn serve(
    node: Arc<Node>,
    port: Port,
    hosted: tonic::service::Routes,
    divert: Divert,
) -> Result<()> {
    let handle = NameNodeHandle::new(&node);
    let (accept, incoming) = port::incoming(port, move |incoming| divert(&handle, incoming));
    let datanodes = ClusterServer::new(heartbeats::DataNodes(node.clone()));
    let routes = hosted
        .add_service(NamespaceServer::new(calls::Clients(node.clone())))
        .add_service(datanodes.max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(
            RaftServer::new(Peers(node.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX),
        );
    let serve = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL))
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .add_routes(port::guard(routes, &node.config.secret))
        .serve_with_incoming(incoming);
    tokio::select! {
        ended = accept => ended,
        ended = serve => ended.map_err(|error| Error::new(ErrorKind::Other, grpc::root_cause(&error))),
    }
}

impl Node {
    /// The term in which this node leads and is ready, as far as it knows.
    pub(crate) fn leading_term(&self) -> Option<u64> {
        let term = self.raft.as_leader().ok()?.leader_id().term;
        // A leader that has removed itself keeps its vote.
        (term == self.ready_term.load(Ordering::Relaxed) && self.raft.is_leader()).then_some(term)
    }

    fn require_leading(&self) -> Result<(), Failure> {
        match self.leading_term() {
            Some(_) => Ok(()),
            None if self.raft.is_leader() => {
                Err(failure(Code::Unavailable, "the leader is replaying its log"))
            }
            None => Err(not_leader()),
        }
    }

    /// Returns once the state holds every change that was acknowledged before the call.
    pub(crate) async fn barrier(&self) -> Result<(), Failure> {
        let confirmed =
            timeout(COMMIT_TIMEOUT, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await;
        confirmed.ok().and_then(Result::ok).map(drop).ok_or_else(not_leader)
    }

    /// The same, without a word to Raft where this node is the only member. Nobody else can lead
    /// until it has applied the entry that adds a second.
    async fn barrier_for_queries(&self) -> Result<(), Failure> {
        let is_alone =
            || self.machine.read().membership.nodes().map(|(id, _)| *id).eq([self.config.id]);
        if self.leading_term().is_some() && is_alone() { Ok(()) } else { self.barrier().await }
    }

    /// Commits an edit and returns what applying it gave. On failure it may yet be committed.
    pub(crate) async fn propose(&self, body: edit::Body) -> Result<Outcome, Failure> {
        let command =
            Command(Edit { time: time_of_day(), body: Some(body) }.encode_to_vec().into());
        let room =
            self.proposed.clone().acquire_many_owned((command.0.len() + PROPOSAL_BYTES) as u32);
        let Some(room) = self.while_log_advances(room).await else { return Err(not_leader()) };
        let raft = self.raft.clone();
        let write = async move {
            let _room = room;
            raft.client_write(command).await.ok().map(|written| written.data)
        };
        let mut proposal = Proposal(Some(write.boxed()));
        let written = self.while_log_advances(proposal.0.as_mut().expect("it was just set")).await;
        proposal.0.take_if(|_| written.is_some());
        let unknown =
            || failure(Code::OutcomeUnknown, "the leader cannot reach a majority of the NameNodes");
        written.flatten().ok_or_else(unknown)
    }

    /// Waits for as long as edits are being applied. Were a log that is only slow to refuse its
    /// callers, they would send the same edits again, and slow it further.
    async fn while_log_advances<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let applied = || self.raft.metrics().borrow_watched().last_applied;
        let mut wait = std::pin::pin!(wait);
        loop {
            let before = applied();
            match timeout(COMMIT_TIMEOUT, &mut wait).await {
                Err(_) if applied() > before => {}
                outcome => return outcome.ok(),
            }
        }
    }

    /// Runs long work on a snapshot and a thread of its own, so that edits go on. If the caller
    /// leaves, the work gives up its place in the queue, or is [cancelled](cancellable).
    pub(crate) async fn on_snapshot<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> T + Send + 'static,
    ) -> T {
        let (walks, machine) = (self.tree_walks.clone(), self.machine.clone());
        // In a task, because the caller is not polled while its client is slow, and would block the queue.
        let task = tokio::spawn(async move {
            let turn = walks.acquire_owned().await;
            let state = machine.read().state.clone();
            cancellable(move || (work(&state), turn).0).await
        });
        AbortOnDropHandle::new(task).await.expect("a panic stops the node")
    }
}

/// An edit on its way through the log. It keeps its room there even if its caller stops waiting.
struct Proposal(Option<BoxFuture<'static, Option<Outcome>>>);

impl Drop for Proposal {
    fn drop(&mut self) {
        self.0.take().map(tokio::spawn);
    }
}

/// Nanoseconds since 1970.
pub(crate) fn time_of_day() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

fn failure(code: Code, message: &str) -> Failure {
    Failure { code: code.into(), message: message.into() }
}

fn not_leader() -> Failure {
    failure(Code::NotLeader, "no NameNode leads; a majority of them must be running")
}
