//! The leader's two ways into the log: the read barrier, and proposing an edit.

use keelfs_meta::schema::{Edit, edit};
use keelfs_proto::Result;
use keelfs_proto::wire::{Code, Failure, Outcome};
use openraft::ReadPolicy;
use prost::Message;
use tokio::time::timeout;

use super::group::Group;
use super::log_monitor::COMMIT_TIMEOUT;
use super::proposer::Uncommitted;
use crate::clocks::time_of_day;

const TIME_BYTES_MAX: usize = 11;

/// An edit without its time, which it is given each time that it is proposed.
pub(crate) struct EncodedEdit {
    body: Vec<u8>,
    is_request: bool,
}

impl From<edit::Body> for EncodedEdit {
    fn from(body: edit::Body) -> EncodedEdit {
        let is_request = matches!(body, edit::Body::Request(_));
        EncodedEdit { body: Edit { time: 0, body: Some(body) }.encode_to_vec(), is_request }
    }
}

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
        self.propose_encoded(&body.into()).await
    }

    /// Like [`Group::propose`], for an edit that may be proposed again.
    pub(crate) async fn propose_encoded(&self, edit: &EncodedEdit) -> Result<Outcome, Failure> {
        let mut bytes = Vec::with_capacity(TIME_BYTES_MAX + edit.body.len());
        Edit { time: time_of_day(), body: None }.encode(&mut bytes).expect("a vector grows");
        bytes.extend_from_slice(&edit.body);
        self.proposer.commit(bytes.into(), edit.is_request).await.map_err(|why| match why {
            Uncommitted::NotProposed => not_leader(),
            Uncommitted::InDoubt => {
                failure(Code::OutcomeUnknown, "the leader cannot reach a majority of the NameNodes")
            }
        })
    }
}

fn failure(code: Code, message: &str) -> Failure {
    Failure { code: code.into(), message: message.into(), operand: None }
}

pub(crate) fn not_leader() -> Failure {
    failure(Code::NotLeader, "no NameNode leads; a majority of them must be running")
}
