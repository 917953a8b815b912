//! The leader's two ways into the log: the read barrier, and proposing an edit.

use futures::FutureExt;
use futures::future::BoxFuture;
use keelfs_meta::schema::{Edit, edit};
use keelfs_proto::Result;
use keelfs_proto::wire::{Code, Failure, Outcome};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use tokio::time::timeout;

use super::group::Group;
use super::log_monitor::COMMIT_TIMEOUT;
use super::types::Command;
use crate::clocks::time_of_day;

/// About what a proposal takes in memory besides its edit.
const PROPOSAL_BYTES: usize = 512;

impl Group {
    pub(crate) fn require_leading(&self) -> Result<(), Failure> {
        match self.leading_term() {
            Some(_) => Ok(()),
            None if self.raft.is_leader() => {
                Err(failure(Code::Unavailable, "the leader is replaying its log"))
            }
            None => Err(not_leader()),
        }
    }

    /// The read barrier: returns once the state holds every change that was acknowledged before the
    /// call.
    pub(crate) async fn barrier(&self) -> Result<(), Failure> {
        let confirmed =
            timeout(COMMIT_TIMEOUT, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await;
        confirmed.ok().and_then(Result::ok).map(drop).ok_or_else(not_leader)
    }

    /// The read barrier, with a shortcut for a group of one. A sole member need not confirm its
    /// lead: no other node can lead until this node has applied the entry that adds a second
    /// member.
    pub(crate) async fn barrier_for_queries(&self) -> Result<(), Failure> {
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

    /// Awaits `wait`, and gives up with `None` only if no edit is applied for a whole
    /// `COMMIT_TIMEOUT`. If a log that is merely slow refused its callers, they would send the same
    /// edits again, and slow it further.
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
}

/// An edit on its way through the log. If its caller stops waiting, the write goes on in a task of
/// its own, so that the edit counts against the limit on proposed bytes until it is applied.
struct Proposal(Option<BoxFuture<'static, Option<Outcome>>>);

impl Drop for Proposal {
    fn drop(&mut self) {
        self.0.take().map(tokio::spawn);
    }
}

fn failure(code: Code, message: &str) -> Failure {
    Failure { code: code.into(), message: message.into(), operand: None }
}

fn not_leader() -> Failure {
    failure(Code::NotLeader, "no NameNode leads; a majority of them must be running")
}
