//! Joining the group: how a member with an empty directory comes to vote.
//!
//! # The problem
//!
//! Raft assumes that a member never forgets. Take members A, B and C, where an edit is synced on A
//! and B, and so acknowledged, while C lags. B's disk is replaced, and A is cut off. If the empty B
//! voted, it would elect C, which lacks the edit, and the edit would be lost. B may also have voted
//! in the present term already, and a second vote could give that term two leaders.
//!
//! But an empty directory is also how every member of a new cluster starts, and those must vote. A
//! member cannot tell the two cases apart by itself.
//!
//! # How it works
//!
//! An empty member first writes a marker file, and neither votes nor stands while that exists. It
//! asks the other members for their status, again and again, and [`decide`] judges the answers:
//!
//! | The answers | The member |
//! | --- | --- |
//! | Every configured member answers, and none has more than the first entry | Founds the group |
//! | A majority of each set of voters answers, counting only members that vote | Follows |
//! | Anything else | Waits |
//!
//! To follow, the member takes the highest term among those answers. Any majority that it was ever
//! part of shares a member with those that answered, so it has helped no leader of a later term. It
//! accepts entries only from leaders of that term or later, which keeps a deposed leader from
//! counting it towards a majority. Once it has applied all that the leader had when it was asked,
//! it again holds every edit that it may have acknowledged. It then removes the marker, and votes.
//!
//! In the example only C answers, which is no majority of three, so B waits for A. The cluster is
//! unavailable meanwhile, and loses nothing.
//!
//! # Invariants
//!
//! - The marker is written before the log is made and removed only after the member has caught up,
//!   so a crash in between leaves a member that still does not vote.
//! - Who the voters are is taken from the newest log among the answers, and not from the
//!   configuration.
//! - Founding takes all members, and not a majority. Two empty members of three could otherwise
//!   found a new file system while the third, which has the real one, is down.
//!
//! # Why not a flag for the first start
//!
//! A flag that says "this is a new cluster" tends to stay in a start script. It would then format
//! an empty file system on the day that a disk is replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use keelfs_proto::Result;
use openraft::BasicNode;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use tracing::{info, warn};

use super::errors::other;
use super::group::Group;
use super::network::ask_peers;
use crate::config::Config;
use crate::schema::{PeerStatus, Voters};

const PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug, PartialEq)]
enum JoinDecision {
    Wait,
    FoundGroup,
    /// Follow leaders of this term or later, and vote once this entry is applied.
    Follow(u64, Option<u64>),
}

/// Decides what a member that started empty does next. `members` is how many NameNodes the
/// configuration lists, and `others` has the statuses of those that answered.
fn decide(members: usize, own: &PeerStatus, others: &[PeerStatus]) -> JoinDecision {
    // Entry 0 names the members, and only a leader writes more.
    if others.len() + 1 == members && others.iter().chain([own]).all(|one| one.last_index == 0) {
        return JoinDecision::FoundGroup;
    }
    // If these peers are a majority, they overlap every majority that this member was part of
    // before it lost its disk.
    let voting_peers = || others.iter().filter(|one| one.votes);
    let Some(newest) = voting_peers().max_by_key(|one| (one.term, one.last_index)) else {
        return JoinDecision::Wait;
    };
    let (term, voters) = (newest.term, newest.membership.clone().unwrap_or_default().voters);
    let has_majority = |Voters { ids }: &Voters| {
        voting_peers().filter(|one| ids.contains(&one.id)).count() > ids.len() / 2
    };
    if voters.is_empty() || !voters.iter().all(has_majority) {
        return JoinDecision::Wait;
    }
    let leader = voting_peers().find(|one| one.leads && one.term == term);
    JoinDecision::Follow(term, leader.map(|leader| leader.last_index))
}

/// The answers of the members in the configuration, and of any others that they know.
async fn ask_around(config: &Config) -> Vec<PeerStatus> {
    let mut answers = ask_peers(config, &config.members).await;
    let known = answers.iter().flat_map(|one| &one.membership).flat_map(|group| &group.members);
    let unlisted = known.filter(|member| !config.members.contains_key(&member.id));
    let unlisted = unlisted.map(|member| (member.id, member.address.clone())).collect();
    answers.extend(ask_peers(config, &unlisted).await);
    answers
}

/// Whether the other members have a leader and a majority without this member, so that it could
/// catch up from them if it started empty.
pub(super) async fn is_led_without_us(config: &Config) -> bool {
    let others = ask_around(config).await;
    matches!(
        decide(config.members.len(), &PeerStatus::default(), &others),
        JoinDecision::Follow(_, Some(_))
    )
}

impl Group {
    pub(crate) fn status(&self) -> PeerStatus {
        let metrics = self.raft.metrics().borrow_watched().clone();
        PeerStatus {
            votes: self.joining.votes(),
            leads: self.leading_term() == Some(metrics.current_term),
            term: metrics.current_term,
            last_index: metrics.last_log_index.unwrap_or(0),
            id: self.config.id,
            level_max: keelfs_proto::level::LEVEL_MAX,
            log_available: self.log_monitor.available(),
            membership: Some(metrics.membership_config.membership().into()),
        }
    }

    /// Returns once this member votes.
    pub(crate) async fn join(&self) -> Result<()> {
        if !self.joining.votes() {
            self.earn_vote().await?;
        }
        // A member that may vote and still has an empty log is a founder, and writes the first
        // membership.
        if !self.raft.is_initialized().await.map_err(other)? {
            let member = |(id, address): (&u64, &String)| (*id, BasicNode::new(address));
            let members: BTreeMap<_, _> = self.config.members.iter().map(member).collect();
            match self.raft.initialize(members).await {
                // Another founder has just got here first.
                Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
                Err(error) => return Err(other(error)),
            }
        }
        Ok(())
    }

    async fn earn_vote(&self) -> Result<()> {
        let (members, joining) = (&self.config.members, &self.joining);
        let mut rounds = 0u32;
        let founds = loop {
            let others = ask_around(&self.config).await;
            match decide(members.len(), &self.status(), &others) {
                JoinDecision::FoundGroup => break true,
                JoinDecision::Follow(term, target) => {
                    joining.follow_from(term);
                    let wait = self.raft.wait(Some(40 * PAUSE));
                    if target.is_some() && wait.applied_index_at_least(target, "join").await.is_ok()
                    {
                        break false;
                    }
                }
                JoinDecision::Wait => {}
            }
            rounds += 1;
            if rounds >= 128 && rounds.is_power_of_two() {
                let answer = others.len();
                warn!(
                    answer,
                    "this NameNode started empty; it needs the other members, or `keelfs admin namenode add` if it is new"
                );
            }
            tokio::time::sleep(PAUSE).await;
        };

        joining.finish(&self.config.dir).await?;
        self.raft.runtime_config().elect(true);
        info!("{}", if founds { "founded a new file system" } else { "caught up; now voting" });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_member_founds_only_with_everyone_and_follows_only_on_a_majoritys_word() {
        let empty = || PeerStatus::default();
        let member = |id, term, leads, sets: &[&[u64]]| {
            let voters = sets.iter().map(|ids| Voters { ids: ids.to_vec() }).collect();
            let membership = Some(crate::schema::Membership { voters, members: vec![] });
            let last_index = 8 + u64::from(leads);
            PeerStatus { votes: true, leads, term, last_index, id, membership, ..empty() }
        };
        let (three, five): (&[&[u64]], &[&[u64]]) = (&[&[1, 2, 3]], &[&[1, 2, 3, 4, 5]]);
        let (follower, leader) =
            (|id, sets| member(id, 3, false, sets), |sets| member(1, 3, true, sets));
        let joint: &[&[u64]] = &[&[1, 2, 3], &[1, 2, 3, 4]];
        for (members, others, decision) in [
            (1, vec![], JoinDecision::FoundGroup),
            (3, vec![empty(), empty()], JoinDecision::FoundGroup),
            (3, vec![empty()], JoinDecision::Wait),
            (3, vec![leader(three)], JoinDecision::Wait),
            (3, vec![empty(), leader(three)], JoinDecision::Wait),
            (3, vec![follower(2, three), leader(three)], JoinDecision::Follow(3, Some(9))),
            (3, vec![follower(2, three), member(1, 2, true, three)], JoinDecision::Follow(3, None)),
            (
                5,
                vec![follower(2, five), follower(3, five), leader(five)],
                JoinDecision::Follow(3, Some(9)),
            ),
            // The log says who is in the group, whatever the configuration does.
            (3, vec![empty(), leader(&[&[1]])], JoinDecision::Follow(3, Some(9))),
            (3, vec![follower(2, five), leader(five)], JoinDecision::Wait),
            (3, vec![follower(2, joint), leader(joint)], JoinDecision::Wait),
            (3, vec![follower(7, three), leader(three)], JoinDecision::Wait),
        ] {
            assert_eq!(decide(members, &empty(), &others), decision, "{others:?}");
        }
    }
}
