//! Linearizable reads on a follower.
//!
//! A follower's state may lag. So before it answers, it asks the leader for the *read index*: the
//! last entry that was committed at a moment after the query had arrived. It answers once it has
//! applied that entry. All the queries that wait share one such request.
//!
//! The leader may have been deposed without knowing it, so it must first hear from a majority. The
//! follower's request counts for that, since it says whom the follower has voted for. In a group of
//! three those two are a majority, and the leader answers at once.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use keelfs_proto::wire::Failure;
use openraft::ReadPolicy;
use tokio::time::timeout;

use super::codec::Vote;
use super::group::{Group, ReadIndexRounds};
use super::network::RaftPeer;
use super::proposals::not_leader;
use crate::schema::ReadIndexRequest;

/// How long a follower tries. Its client then asks the leader, which is faster than waiting.
const PATIENCE: Duration = Duration::from_millis(200);

impl Group {
    /// The read barrier of a follower: returns once its state holds every change that was
    /// acknowledged before the call.
    pub(crate) async fn barrier_on_follower(self: Arc<Self>) -> Result<(), Failure> {
        let catch_up = async move {
            let index = self.shared_read_index().await?;
            if self.machine.read().last.is_none_or(|last| last.index < index) {
                self.raft.wait(None).applied_index_at_least(Some(index), "read").await.ok()?;
            }
            Some(())
        };
        // In a task, because a caller whose client is slow is not polled, and would keep the lock.
        match tokio::spawn(timeout(PATIENCE, catch_up)).await {
            Ok(Ok(Some(()))) => Ok(()),
            _ => Err(not_leader()),
        }
    }

    /// The answer to a request that began after this call did.
    async fn shared_read_index(&self) -> Option<u64> {
        let ReadIndexRounds { begun, last } = &self.read_index_rounds;
        let earlier = begun.load(Ordering::SeqCst);
        let round = &mut *last.lock().await;
        if round.number <= earlier {
            let number = begun.fetch_add(1, Ordering::SeqCst) + 1;
            round.index = self.ask_for_read_index(&mut round.leader).await;
            round.number = number;
        }
        round.index
    }

    async fn ask_for_read_index(&self, known: &mut Option<(u64, RaftPeer)>) -> Option<u64> {
        // The metrics would not do, since they may lag behind a vote that has been granted.
        let vote: Vote = self.raft.with_raft_state(|state| *state.vote_ref()).await.ok()?;
        let (leader, member) = (vote.leader_id.voted_for, self.config.id);
        // A member that has lost its disk may have forgotten a later vote.
        if !vote.committed || leader == member || !self.joining.votes() {
            return None;
        }
        if known.as_ref().is_none_or(|(id, _)| *id != leader) {
            let peer = RaftPeer::new(self.addresses().get(&leader)?, &self.config);
            *known = Some((leader, peer.in_lineage_of(&self.machine)));
        }
        known
            .as_ref()?
            .1
            .read_index(ReadIndexRequest { member, vote: Some(vote.into()) })
            .await
            .ok()
    }

    /// The leader's answer to a follower, or `None` if this member does not lead.
    pub(super) async fn read_index_for(&self, request: ReadIndexRequest) -> Option<u64> {
        let (term, theirs) = (self.leading_term()?, Vote::from(request.vote?));
        let both = [self.config.id, request.member];
        let confirmed = self.raft.with_raft_state(move |state| {
            let mut sets =
                state.membership_state.effective().membership().get_joint_config().iter();
            let is_majority = sets.all(|voters| {
                2 * voters.iter().filter(|voter| both.contains(voter)).count() > voters.len()
            });
            let agree = *state.vote_ref() == theirs && theirs.leader_id.term == term;
            state.local_committed().filter(|_| agree && is_majority).map(|last| last.index)
        });
        match confirmed.await.ok()? {
            Some(index) => Some(index),
            None => {
                let asked = timeout(PATIENCE, self.raft.get_read_linearizer(ReadPolicy::ReadIndex));
                Some(asked.await.ok()?.ok()?.read_log_id().index())
            }
        }
    }
}
