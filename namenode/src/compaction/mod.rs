//! Compaction, as far as the leader is concerned: finding ranges to rewrite, and handing them to
//! the DataNodes that ask. None of it is stored. A rewrite that is lost is found again, and one that
//! is done twice does no harm.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_proto::wire::Rewrite;
use plan::{Plan, Scope};

use crate::Node;
use crate::server::time_of_day;

/// After this, the files of a DataNode that has not asked again may go to another.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(300);
/// The pause after a search is at least this many times as long as the search took.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub(crate) struct Queue {
    waiting: VecDeque<Rewrite>,
    /// The files that each DataNode is working on, and since when.
    claimed: HashMap<String, (Instant, Vec<u64>)>,
    searching: bool,
    rests_until: Option<Instant>,
    /// The edit number at which a search left nothing to come back for.
    settled_at: Option<u64>,
}

impl Queue {
    /// Drops what an earlier term of this leader planned.
    pub(crate) fn discard(&mut self) {
        self.waiting.clear();
    }

    fn claim(&mut self, worker: String, now: Instant) -> Option<Rewrite> {
        self.claimed.remove(&worker);
        let rewrite = self.waiting.pop_front()?;
        let files = rewrite.ranges.iter().map(|range| range.inode).collect();
        self.claimed.insert(worker, (now, files));
        Some(rewrite)
    }

    /// If a search is due, notes that it has begun and returns the files that it must leave alone.
    fn begin_search(&mut self, edits: u64, now: Instant) -> Option<HashSet<u64>> {
        let rests = self.rests_until.is_some_and(|until| now < until);
        if self.searching || rests || self.settled_at == Some(edits) {
            return None;
        }
        self.searching = true;
        self.claimed.retain(|_, (since, _)| now < *since + CLAIM_TIMEOUT);
        Some(self.claimed.values().flat_map(|(_, files)| files).copied().collect())
    }

    fn end_search(&mut self, plan: Plan, edits: u64, rests_until: Instant) {
        self.settled_at = (plan.rewrites.is_empty() && !plan.deferred).then_some(edits);
        self.waiting = plan.rewrites.into();
        (self.searching, self.rests_until) = (false, Some(rests_until));
    }
}

impl Node {
    /// The next rewrite, or an empty one. Running out starts a search, so a cluster in which no
    /// DataNode compacts never searches.
    pub(crate) fn claim_rewrite(self: &Arc<Node>, worker: String) -> Rewrite {
        if self.machine.with_cluster(|state, cluster| cluster.check_writable(state)).is_err() {
            return Rewrite::default();
        }
        let (edits, now) = (self.machine.read().state.meta.edits, Instant::now());
        let mut queue = self.rewrites.lock();
        if let Some(rewrite) = queue.claim(worker, now) {
            return rewrite;
        }
        if let Some(claimed) = queue.begin_search(edits, now) {
            let (node, interval) = (self.clone(), self.config.compaction_interval);
            let busy_since = time_of_day() - interval.as_nanos() as i64;
            let scope = Scope { block_size: self.config.block_size, busy_since, claimed };
            tokio::spawn(async move {
                let plan = node.on_snapshot(move |state| plan::plan(state, &scope)).await;
                let rest = interval.max(REST_FACTOR * now.elapsed());
                node.rewrites.lock().end_search(plan, edits, Instant::now() + rest);
            });
        }
        Rewrite::default()
    }
}
