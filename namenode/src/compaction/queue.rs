//! The rewrites that are planned, who is doing which, and when to search again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_proto::BlockId;
use keelfs_proto::wire::Rewrite;

use super::plan::Plan;
use super::rewrite::padded_bytes;
use crate::replication::Room;

/// How long a claim lasts. If its DataNode has not asked for more work by then, the claimed blocks
/// may go to another DataNode.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(300);
/// The pause after a search is at least this many times as long as the search took.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub(crate) struct RewriteQueue {
    waiting: VecDeque<Rewrite>,
    /// The last edit of the copy of the state on which the waiting rewrites were planned.
    planned_at: u64,
    /// The waiting rewrites were planned for a full cluster, so each frees more space than it
    /// takes.
    may_use_reserve: bool,
    /// The rewrites in progress, by the name of the DataNode that claimed each.
    claimed: HashMap<String, Claim>,
    searches: u64,
    searching: bool,
    /// DataNodes were at work when the last search began.
    began_amid_rewrites: bool,
    /// When the last search ended, and how long it took.
    searched: Option<(Instant, Duration)>,
    /// The next search should not wait for the interval. Either the last search found work and
    /// could not examine everything, or a change of replication is under way, which a user may be
    /// waiting for.
    is_behind: bool,
    /// Set while searches find no work: the edit number that they searched at, and how many more
    /// searches it takes to have examined everything. At 0, searching stops until the next edit.
    quiet: Option<(u64, u64)>,
    /// A file's replication was set since the last search began.
    replication_was_set: bool,
    /// The last search found every byte with the replication that its files ask for.
    replication_is_settled: bool,
    /// The last search found bytes with a lower replication than a file asks for.
    lacks_copies: bool,
}

/// A rewrite that a DataNode is doing.
struct Claim {
    /// The client id under which the DataNode's compactor calls.
    client: Bytes,
    since: Instant,
    blocks: HashSet<BlockId>,
    work: ClaimedRewrite,
}

/// What the leader needs to know when a compactor allocates a block or relocates extents.
#[derive(Clone, Copy)]
pub(crate) struct ClaimedRewrite {
    /// The free space that a DataNode needs in order to take the rewrite's new block.
    pub(crate) room: Room,
    /// The last edit of the copy of the state on which the rewrite was planned.
    pub(crate) planned_at: u64,
}

impl RewriteQueue {
    /// Drops what an earlier term of this leader planned.
    pub(crate) fn discard(&mut self) {
        self.waiting.clear();
        (self.quiet, self.replication_is_settled, self.lacks_copies) = (None, false, false);
    }

    /// Has the next search come soon, since a user may be waiting for it.
    pub(crate) fn note_replication_set(&mut self) {
        (self.replication_was_set, self.replication_is_settled) = (true, false);
    }

    pub(crate) fn replication_is_settled(&self) -> bool {
        self.replication_is_settled
    }

    pub(crate) fn lacks_copies(&self) -> bool {
        self.lacks_copies
    }

    pub(crate) fn work_of(&self, client: &[u8]) -> Option<ClaimedRewrite> {
        self.claimed.values().find(|claim| claim.client == client).map(|claim| claim.work)
    }

    /// Ends the worker's last claim. Returns whether another worker has one.
    pub(crate) fn finish(&mut self, worker: &str, now: Instant) -> bool {
        self.claimed.retain(|name, claim| name != worker && now < claim.since + CLAIM_TIMEOUT);
        !self.claimed.is_empty()
    }

    pub(crate) fn claim(&mut self, worker: String, client: Bytes, now: Instant) -> Option<Rewrite> {
        let rewrite = self.waiting.pop_front()?;
        let blocks = rewrite.pieces.iter().map(|piece| BlockId(piece.block)).collect();
        let room = match self.may_use_reserve {
            true => Room::Reserve(padded_bytes(&rewrite)),
            false => Room::WholeBlock,
        };
        let work = ClaimedRewrite { room, planned_at: self.planned_at };
        self.claimed.insert(worker, Claim { client, since: now, blocks, work });
        Some(rewrite)
    }

    /// If a search is due, notes that it has begun. Returns its number, and the blocks that it must
    /// leave alone.
    pub(crate) fn begin_search(
        &mut self,
        edits: u64,
        interval: Duration,
        now: Instant,
    ) -> Option<(u64, HashSet<BlockId>)> {
        // Wait out the interval, unless the search is urgent. Even an urgent search rests in
        // proportion to how long the last search took.
        let is_urgent = self.replication_was_set || self.is_behind;
        let interval = if is_urgent { Duration::ZERO } else { interval };
        let rests =
            self.searched.is_some_and(|(at, took)| now < at + interval.max(REST_FACTOR * took));
        // Skip the search if everything was examined without finding work, and no edit has come
        // since.
        let is_settled = self.quiet == Some((edits, 0)) && !self.replication_was_set;
        if self.searching || rests || is_settled {
            return None;
        }
        (self.searching, self.replication_was_set) = (true, false);
        self.searches += 1;
        self.began_amid_rewrites = !self.claimed.is_empty();
        let claimed = self.claimed.values().flat_map(|claim| &claim.blocks);
        Some((self.searches, claimed.copied().collect()))
    }

    /// Queues the rewrites that a search has planned, and notes how soon to search again. `edits`
    /// is the last edit of the copy of the state that was searched.
    pub(crate) fn end_search(&mut self, plan: Plan, edits: u64, began: Instant, now: Instant) {
        let has_work = !(plan.rewrites.is_empty() && plan.retargets.is_empty());
        // Count down the searches that find nothing while the state is unchanged. Work, whether
        // planned or deferred, ends the countdown.
        let turns_left = self.quiet.filter(|(at, _)| *at == edits).map_or(plan.turns, |(_, n)| n);
        self.quiet = (!has_work && !plan.deferred).then_some((edits, turns_left.saturating_sub(1)));
        // Decide whether the next search is urgent, and what to tell users who wait for a change of
        // replication.
        let is_changing_replication = plan.misreplicated && (has_work || self.began_amid_rewrites);
        self.is_behind = (has_work && plan.turns > 1) || is_changing_replication;
        self.lacks_copies = plan.lacks_copies;
        self.replication_is_settled = !plan.misreplicated && !self.replication_was_set;
        self.may_use_reserve = plan.is_for_full_cluster;
        (self.waiting, self.planned_at) = (plan.rewrites.into(), edits);
        (self.searching, self.searched) = (false, Some((now, now - began)));
    }
}
