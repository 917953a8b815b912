//! Who is in the group, and changing that while it runs.
//!
//! A new member is first a learner, which the leader makes a voter once it has caught up. Whoever
//! leads finishes a change that its predecessor began.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keelfs_net::grpc;
use keelfs_proto::limits::MEMBERS_MAX;
use keelfs_proto::wire::{AddedMembers, Member, MemberState};
use keelfs_proto::{Error, ErrorKind, Result, fail, level};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Membership};
use tokio::time::timeout;
use tracing::info;

use super::group::Group;
use super::network::{RaftPeer, ask_peers};

/// How long one step of a membership change may take before it is given up, to be tried again.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// A member that is no more entries behind than this counts as caught up.
const LAG_MAX: u64 = 1000;

impl Group {
    /// The newest membership in the log, which is in force whether or not it is committed.
    pub(super) fn membership(&self) -> Membership<u64, BasicNode> {
        self.raft.metrics().borrow_watched().membership_config.membership().clone()
    }

    /// Each member's address, by id. The configuration overrules the addresses in the log, so that
    /// a member can be moved.
    pub(crate) fn addresses(&self) -> BTreeMap<u64, String> {
        let address = |(id, node): (&u64, &BasicNode)| {
            (*id, self.config.members.get(id).unwrap_or(&node.addr).clone())
        };
        self.membership().nodes().map(address).collect()
    }

    pub(crate) fn founders(&self) -> Vec<String> {
        self.membership().nodes().map(|(_, node)| node.addr.clone()).collect()
    }

    pub(crate) fn added_members(&self) -> AddedMembers {
        let applied = self.machine.read();
        let founders = applied.state.founders();
        let all = applied.membership.nodes().map(|(_, node)| &node.addr);
        let later = all.filter(|address| !founders.is_empty() && !founders.contains(address));
        let (term, index) =
            applied.membership.log_id().map_or((0, 0), |id| (id.leader_id.term, id.index));
        AddedMembers { addresses: later.cloned().collect(), term, index }
    }

    /// Each member, as the leader finds it now.
    pub(crate) async fn members(&self) -> Vec<Member> {
        let (addresses, voters) =
            (self.addresses(), BTreeSet::from_iter(self.membership().voter_ids()));
        let statuses = ask_peers(&self.config, &addresses).await;
        let member = |(id, address): (u64, String)| {
            let (leader, voter) = (id == self.config.id, voters.contains(&id));
            let status = statuses.iter().find(|status| status.id == id);
            let level_max = match status {
                _ if leader => level::LEVEL_MAX,
                Some(status) => status.level_max.max(level::FIRST),
                None => 0,
            };
            let state = match status {
                None if !leader => MemberState::Unreachable,
                Some(status) if !(status.votes && voter) => MemberState::Joining,
                _ => MemberState::Voting,
            };
            let log_available = match leader {
                true => self.log_monitor.available(),
                false => status.and_then(|status| status.log_available),
            };
            Member { id, address, leader, state: state.into(), voter, level_max, log_available }
        };
        addresses.into_iter().map(member).collect()
    }

    pub(crate) async fn add_member(&self, id: u64, address: String) -> Result<()> {
        grpc::endpoint(&address)?;
        let _turn = self.membership_change.lock().await;
        let members = self.addresses();
        match members.get(&id).or(self.config.members.get(&id)) {
            Some(own) if *own != address => {
                fail!(
                    AlreadyExists,
                    "the id {id} is that of the NameNode at {own}; choose one that was never used"
                )
            }
            _ if members.contains_key(&id) => return Ok(()),
            _ if self.config.members.len() == 1 => fail!(
                InvalidInput,
                "list the new NameNodes in this one's [members] and restart it first; as it is, it would \
                 found a new file system if it ever lost its directory"
            ),
            _ if members.len() >= MEMBERS_MAX => {
                fail!(LimitExceeded, "a group has at most {MEMBERS_MAX} NameNodes")
            }
            _ => {}
        }
        match RaftPeer::new(&address, &self.config).status().await {
            Err(error) => fail!(
                InvalidInput,
                "no NameNode of this cluster answers at {address}; start it first ({error})"
            ),
            Ok(status) if status.id != id => {
                fail!(InvalidInput, "the NameNode at {address} has the id {}, not {id}", status.id)
            }
            Ok(status) if status.votes => fail!(
                InvalidInput,
                "the NameNode at {address} has a log of its own; start it with an empty directory, \
                 and with this group in its [members]"
            ),
            Ok(status) if status.level_max.max(level::FIRST) < self.machine.level() => fail!(
                InvalidInput,
                "the NameNode at {address} runs a release that is too old for this cluster; upgrade it"
            ),
            Ok(_) => {}
        }
        if let Some((other, _)) = members.iter().find(|(_, own)| **own == address) {
            fail!(AlreadyExists, "{address} is the address of NameNode {other}; remove that first");
        }
        info!(id, address, "adding a NameNode");
        change_step(self.raft.add_learner(id, BasicNode::new(address), false)).await
    }

    pub(crate) async fn remove_member(&self, id: u64) -> Result<()> {
        let _turn = self.membership_change.lock().await;
        self.leave_joint_membership().await?;
        let (gone, rest): (Vec<_>, Vec<_>) =
            self.members().await.into_iter().partition(|member| member.id == id);
        let Some(gone) = gone.first() else { return Ok(()) };
        let voters = rest.iter().filter(|member| member.voter).count();
        let well = rest.iter().filter(|member| member.state() == MemberState::Voting).count();
        if gone.voter && well <= voters / 2 {
            fail!(
                InvalidInput,
                "without NameNode {id}, {well} of {voters} would be voting, which is no majority"
            );
        }
        info!(id, "removing a NameNode");
        let change =
            if gone.voter { ChangeMembers::RemoveVoters } else { ChangeMembers::RemoveNodes };
        change_step(self.raft.change_membership(change([id].into()), false)).await
    }

    /// Takes the next step of any membership change that is under way: leaves a joint membership,
    /// and promotes the learners that have caught up.
    pub(crate) async fn advance_membership_change(&self) -> Result<()> {
        let _turn = self.membership_change.lock().await;
        self.leave_joint_membership().await?;
        let learners = BTreeSet::from_iter(self.membership().learner_ids());
        let mut addresses = self.addresses();
        addresses.retain(|id, _| learners.contains(id) && self.has_caught_up(*id));
        for status in ask_peers(&self.config, &addresses).await.iter().filter(|one| one.votes) {
            info!(id = status.id, "a new NameNode has caught up, and becomes a voter");
            change_step(
                self.raft.change_membership(ChangeMembers::AddVoterIds([status.id].into()), false),
            )
            .await?;
        }
        Ok(())
    }

    /// Hands the lead to member `to`. This succeeds only when it runs on `to` itself. The old
    /// leader starts the handover and fails with `Unavailable`, so that the caller retries at the
    /// new leader.
    pub(crate) async fn transfer_leadership(&self, to: u64) -> Result<()> {
        if to == self.config.id {
            return Ok(());
        }
        match self.members().await.iter().find(|member| member.id == to) {
            None => fail!(NotFound, "the group has no NameNode {to}"),
            Some(member) if member.state() != MemberState::Voting => {
                fail!(
                    InvalidInput,
                    "NameNode {to} cannot lead: it does not answer, or is still joining"
                )
            }
            Some(_) if self.has_caught_up(to) => self.hand_over(to).await,
            Some(_) => {}
        }
        fail!(Unavailable, "NameNode {to} has not taken over yet")
    }

    /// If this node leads, hands the lead to a member that has caught up, which spares the group
    /// the wait for an election. It is used before stopping, and when the disk is full.
    pub(crate) async fn resign(&self) {
        if self.leading_term().is_some() {
            let is_fit = |member: &Member| {
                !member.leader
                    && member.state() == MemberState::Voting
                    && self.has_caught_up(member.id)
            };
            if let Some(successor) = self.members().await.into_iter().find(is_fit) {
                self.hand_over(successor.id).await;
            }
        }
    }

    async fn hand_over(&self, to: u64) {
        info!(to, "handing over");
        // If the handover fails or times out, an ordinary election follows.
        let _ = self.raft.trigger().transfer_leader(to).await;
        let _ = self
            .raft
            .wait(Some(2 * self.config.election_timeout))
            .current_leader(to, "handover")
            .await;
    }

    async fn leave_joint_membership(&self) -> Result<()> {
        match &self.membership().get_joint_config()[..] {
            [_, .., last] => {
                change_step(
                    self.raft
                        .change_membership(ChangeMembers::ReplaceAllVoters(last.clone()), false),
                )
                .await
            }
            _ => Ok(()),
        }
    }

    fn has_caught_up(&self, id: u64) -> bool {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let matched = metrics.replication.and_then(|all| *all.get(&id)?);
        matched.is_some_and(|matched| Some(matched.index + LAG_MAX) >= metrics.last_log_index)
    }
}

async fn change_step<T, E: ToString>(change: impl Future<Output = Result<T, E>>) -> Result<()> {
    let outcome = timeout(STEP_TIMEOUT, change).await.map_err(|_| "no majority answers".to_owned());
    let outcome = outcome.and_then(|result| result.map(drop).map_err(|error| error.to_string()));
    outcome.map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("the group cannot change now: {cause}"))
    })
}
