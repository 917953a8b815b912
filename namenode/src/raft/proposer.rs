//! The task that takes edits into the log.
//!
//! Much of what a small edit costs is its entry's way through `openraft`, the log and the other
//! members. So clients' changes that are waiting at the same moment share one entry. No edit waits
//! for company: a lone one is proposed at once.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use keelfs_proto::wire::Outcome;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::log_monitor::COMMIT_TIMEOUT;
use super::machine::{Raft, StateMachine};
use super::types::Command;

/// The most bytes of edits that may be proposed and not yet applied. Further changes wait, so that
/// a slow disk slows clients down instead of filling memory.
const PROPOSED_BYTES_MAX: usize = 16 << 20;
/// About what a proposal takes in memory besides its edit.
const PROPOSAL_BYTES: usize = 512;
/// Queries wait while an entry is applied, so it holds few edits, and only short ones.
const SHARED_EDITS_MAX: usize = 16;
const SHARED_EDIT_BYTES_MAX: usize = 4096;

/// The way to the task, which ends when this is dropped.
pub(super) struct Proposer {
    raft: Raft,
    /// The permits bound its length.
    queue: mpsc::UnboundedSender<Proposal>,
    /// A permit for each byte of the edits that are proposed and not yet applied.
    room: Arc<Semaphore>,
}

/// An edit on its way through the log. It goes on if its caller stops waiting, and counts against
/// the limit on proposed bytes until it is applied.
struct Proposal {
    edit: Bytes,
    may_share: bool,
    room: OwnedSemaphorePermit,
    answer: oneshot::Sender<Outcome>,
}

/// Why an edit has no outcome.
pub(super) enum Uncommitted {
    /// It never went into the log.
    NotProposed,
    /// It may yet be committed.
    InDoubt,
}

impl Proposer {
    pub(super) fn start(raft: Raft, machine: StateMachine) -> Proposer {
        let (queue, proposals) = mpsc::unbounded_channel();
        tokio::spawn(run(raft.clone(), machine, proposals));
        Proposer { raft, queue, room: Arc::new(Semaphore::new(PROPOSED_BYTES_MAX)) }
    }

    /// Commits an edit, and returns what applying it gave. Housekeeping edits take milliseconds to
    /// apply, so only a client's request may share an entry.
    pub(super) async fn commit(
        &self,
        edit: Bytes,
        is_request: bool,
    ) -> Result<Outcome, Uncommitted> {
        let bytes = (edit.len() + PROPOSAL_BYTES) as u32;
        let room = match self.room.clone().try_acquire_many_owned(bytes) {
            Ok(room) => room,
            Err(_) => {
                let wait =
                    while_log_advances(&self.raft, self.room.clone().acquire_many_owned(bytes));
                Box::pin(wait).await.and_then(Result::ok).ok_or(Uncommitted::NotProposed)?
            }
        };
        let may_share = is_request && edit.len() <= SHARED_EDIT_BYTES_MAX;
        let (answer, answered) = oneshot::channel();
        let proposal = Proposal { edit, may_share, room, answer };
        self.queue.send(proposal).map_err(|_| Uncommitted::NotProposed)?;
        answered.await.map_err(|_| Uncommitted::InDoubt)
    }
}

async fn run(raft: Raft, machine: StateMachine, mut queue: mpsc::UnboundedReceiver<Proposal>) {
    let (mut waiting, mut writes) = (Vec::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            biased;
            Some(()) = writes.next() => {}
            count = queue.recv_many(&mut waiting, SHARED_EDITS_MAX) => {
                if count == 0 {
                    return;
                }
                // At level 1, a member may be of a release that knows only one edit to an entry.
                let is_sharing = count > 1 && machine.level() >= 2;
                let mut proposals = waiting.drain(..).peekable();
                while let Some(first) = proposals.next() {
                    let is_open = is_sharing && first.may_share;
                    let more = std::iter::from_fn(|| proposals.next_if(|next| is_open && next.may_share));
                    writes.push(write(&raft, [first].into_iter().chain(more).collect()));
                }
            }
        }
    }
}

/// Commits one entry, and answers its callers. An answer that is dropped means "in doubt".
async fn write(raft: &Raft, proposals: Vec<Proposal>) {
    let split = |Proposal { edit, room, answer, .. }| (edit, room, answer);
    let (edits, _room, answers): (Vec<_>, Vec<_>, Vec<_>) =
        proposals.into_iter().map(split).collect();
    let mut write = std::pin::pin!(raft.client_write(Command(edits)));
    let Some(written) = while_log_advances(raft, &mut write).await else {
        drop(answers);
        return drop(write.await);
    };
    for (answer, outcome) in answers.into_iter().zip(written.map_or(Vec::new(), |all| all.data)) {
        // The caller may have stopped waiting.
        let _ = answer.send(outcome);
    }
}

/// Awaits `wait`, and gives up with `None` only if no edit is applied for a whole
/// `COMMIT_TIMEOUT`. If a log that is merely slow refused its callers, they would send the same
/// edits again, and slow it further.
async fn while_log_advances<T>(raft: &Raft, wait: impl Future<Output = T>) -> Option<T> {
    let applied = || raft.metrics().borrow_watched().last_applied;
    let mut wait = std::pin::pin!(wait);
    loop {
        let before = applied();
        match timeout(COMMIT_TIMEOUT, &mut wait).await {
            Err(_) if applied() > before => {}
            outcome => return outcome.ok(),
        }
    }
}
