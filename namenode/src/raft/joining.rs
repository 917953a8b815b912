//! How a member with an empty directory comes to vote.
//!
//! It cannot know whether the group is new, or whether it has lost edits and votes that others rely
//! on. So it asks. If every member is empty, they found the group. Otherwise it follows a leader
//! without voting, until it has all that the leader had. A file marks it as joining across restarts.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use keelfs_disk::Disk;
use keelfs_proto::Result;
use openraft::BasicNode;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use tracing::{info, warn};

use super::network::ask_standings;
use super::{IMAGES, LOG, other};
use crate::stored::{Standing, Voters};
use crate::{Config, Node, blocking};

const MARKER: &str = "joining";
const PAUSE: Duration = Duration::from_millis(25);

pub(crate) struct Joining {
    disk: Disk,
    marker: PathBuf,
    votes: AtomicBool,
    /// The earliest term whose leader it follows. It may have voted in any term that it has lost.
    term_min: AtomicU64,
}

#[derive(Debug, PartialEq)]
enum Step {
    Wait,
    Found,
    /// Follow leaders of this term or later, and vote once this entry is applied.
    Follow(u64, Option<u64>),
}

impl Joining {
    /// Must come before the log is made.
    pub(super) fn open(disk: &Disk, dir: &Path) -> io::Result<Joining> {
        let marker = dir.join(MARKER);
        let holds_files = |part| disk.list(&dir.join(part)).is_ok_and(|names| !names.is_empty());
        if !holds_files(LOG) && !holds_files(IMAGES) {
            Joining::mark(disk, dir)?;
        }
        let votes = !Joining::is_marked(dir)?;
        let term_min = AtomicU64::new(if votes { 0 } else { u64::MAX });
        Ok(Joining { disk: disk.clone(), marker, votes: votes.into(), term_min })
    }

    pub(super) fn mark(disk: &Disk, dir: &Path) -> io::Result<()> {
        disk.replace(&dir.join(MARKER), &[])
    }

    pub(super) fn is_marked(dir: &Path) -> io::Result<bool> {
        dir.join(MARKER).try_exists()
    }

    pub(super) fn votes(&self) -> bool {
        self.votes.load(Ordering::SeqCst)
    }

    pub(super) fn follows(&self, term: u64) -> bool {
        term >= self.term_min.load(Ordering::SeqCst)
    }
}

/// `members` is how many the configuration lists, and `others` has the answers that came.
fn decide(members: usize, own: &Standing, others: &[Standing]) -> Step {
    // Entry 0 names the members, and only a leader writes more.
    if others.len() + 1 == members && others.iter().chain([own]).all(|one| one.last_index == 0) {
        return Step::Found;
    }
    // Every majority that this member was ever part of has a member among these.
    let witnesses = || others.iter().filter(|one| one.votes);
    let Some(newest) = witnesses().max_by_key(|one| (one.term, one.last_index)) else {
        return Step::Wait;
    };
    let (term, voters) = (newest.term, newest.membership.clone().unwrap_or_default().voters);
    let has_majority = |Voters { ids }: &Voters| {
        witnesses().filter(|one| ids.contains(&one.id)).count() > ids.len() / 2
    };
    if voters.is_empty() || !voters.iter().all(has_majority) {
        return Step::Wait;
    }
    let leader = witnesses().find(|one| one.leads && one.term == term);
    Step::Follow(term, leader.map(|leader| leader.last_index))
}

/// The answers of the members in the configuration, and of any others that they know.
async fn ask_around(config: &Config) -> Vec<Standing> {
    let mut answers = ask_standings(config, &config.members).await;
    let known = answers.iter().flat_map(|one| &one.membership).flat_map(|group| &group.members);
    let unlisted = known.filter(|member| !config.members.contains_key(&member.id));
    let unlisted = unlisted.map(|member| (member.id, member.address.clone())).collect();
    answers.extend(ask_standings(config, &unlisted).await);
    answers
}

/// Whether this member could catch up now, were it empty.
pub(super) async fn is_led_without_us(config: &Config) -> bool {
    let others = ask_around(config).await;
    matches!(decide(config.members.len(), &Standing::default(), &others), Step::Follow(_, Some(_)))
}

impl Node {
    pub(crate) fn standing(&self) -> Standing {
        let metrics = self.raft.metrics().borrow_watched().clone();
        Standing {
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
        // Only a founder can vote with an empty log.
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
            match decide(members.len(), &self.standing(), &others) {
                Step::Found => break true,
                Step::Follow(term, target) => {
                    joining.term_min.store(term, Ordering::SeqCst);
                    let wait = self.raft.wait(Some(40 * PAUSE));
                    if target.is_some() && wait.applied_index_at_least(target, "join").await.is_ok()
                    {
                        break false;
                    }
                }
                Step::Wait => {}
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

        let (disk, marker, dir) =
            (joining.disk.clone(), joining.marker.clone(), self.config.dir.clone());
        blocking(move || disk.remove(&marker).and_then(|()| disk.sync_dir(&dir))).await?;
        joining.term_min.store(0, Ordering::SeqCst);
        joining.votes.store(true, Ordering::SeqCst);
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
        let empty = || Standing::default();
        let member = |id, term, leads, sets: &[&[u64]]| {
            let voters = sets.iter().map(|ids| Voters { ids: ids.to_vec() }).collect();
            let membership = Some(crate::stored::Membership { voters, members: vec![] });
            let last_index = 8 + u64::from(leads);
            Standing { votes: true, leads, term, last_index, id, membership, ..empty() }
        };
        let (three, five): (&[&[u64]], &[&[u64]]) = (&[&[1, 2, 3]], &[&[1, 2, 3, 4, 5]]);
        let (follower, leader) =
            (|id, sets| member(id, 3, false, sets), |sets| member(1, 3, true, sets));
        let joint: &[&[u64]] = &[&[1, 2, 3], &[1, 2, 3, 4]];
        for (members, others, step) in [
            (1, vec![], Step::Found),
            (3, vec![empty(), empty()], Step::Found),
            (3, vec![empty()], Step::Wait),
            (3, vec![leader(three)], Step::Wait),
            (3, vec![empty(), leader(three)], Step::Wait),
            (3, vec![follower(2, three), leader(three)], Step::Follow(3, Some(9))),
            (3, vec![follower(2, three), member(1, 2, true, three)], Step::Follow(3, None)),
            (5, vec![follower(2, five), follower(3, five), leader(five)], Step::Follow(3, Some(9))),
            // The log says who is in the group, whatever the configuration does.
            (3, vec![empty(), leader(&[&[1]])], Step::Follow(3, Some(9))),
            (3, vec![follower(2, five), leader(five)], Step::Wait),
            (3, vec![follower(2, joint), leader(joint)], Step::Wait),
            (3, vec![follower(7, three), leader(three)], Step::Wait),
        ] {
            assert_eq!(decide(members, &empty(), &others), step, "{others:?}");
        }
    }
}
