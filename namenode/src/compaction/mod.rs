//! Compaction, as far as the leader is concerned: finding ranges to rewrite, and handing them to
//! the DataNodes that ask. It also finishes every change of a file's replication, whoever asked.
//!
//! None of it is stored. A rewrite that is lost is found again, and one that is done twice does no
//! harm. A DataNode copies the bytes and sends a `Relocate` for each file, and the leader stops
//! the moves that would leave bytes less safe or less shared than they were.

mod fragments;
mod plan;
mod queue;
mod references;
mod rewrite;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use keelfs_proto::limits::CHANGE_ITEMS_MAX;
use keelfs_proto::wire::{Extent, Grant, Located, Move, Relocate, Rewrite};
use keelfs_proto::{BlockId, InodeId, Result};
use plan::Scope;
pub(crate) use queue::Queue;

use crate::Node;
use crate::cluster::Whereabouts;
use crate::server::time_of_day;
use crate::stored::{Retarget, edit};

impl Node {
    /// The next rewrite, or an empty one. Running out starts a search, so a cluster in which no
    /// DataNode compacts never searches.
    pub(crate) fn claim_rewrite(
        self: &Arc<Node>,
        (worker, client): (String, Bytes),
        whereabouts: &Whereabouts,
    ) -> Rewrite {
        let now = Instant::now();
        let (is_writable, is_full, edits) = self.machine.with_cluster(|state, cluster| {
            let is_full = cluster.is_full(self.config.replication, now);
            (cluster.check_writable(state).is_ok(), is_full, state.meta.edits)
        });
        let mut queue = self.rewrites.lock();
        let is_another_at_work = queue.finish(&worker, now);
        // Two rewrites at once could use up the last of the room, and neither would free a block.
        if !is_writable || (is_full && is_another_at_work) {
            return Rewrite::default();
        }
        if let Some(rewrite) = queue.claim(worker, client, now) {
            drop(queue);
            return self.locate_sources(rewrite, whereabouts);
        }
        let interval = self.config.compaction_interval;
        if let Some((search, claimed)) = queue.begin_search(edits, interval, now) {
            tokio::spawn(self.clone().search(search, claimed, is_full));
        }
        Rewrite::default()
    }

    async fn search(self: Arc<Node>, search: u64, claimed: HashSet<u64>, is_full: bool) {
        let (began, block_size) = (Instant::now(), self.config.block_size);
        let busy_since = time_of_day() - self.config.compaction_interval.as_nanos() as i64;
        let available = self.machine.with_cluster(|_, cluster| cluster.space(began).available);
        let scope = Scope { block_size, busy_since, claimed, search, is_full, available };
        let (plan, planned_at) =
            self.on_snapshot(move |state| (plan::plan(state, &scope), state.meta.edits)).await;
        let retargets = plan.retargets.clone();
        self.rewrites.lock().end_search(plan, planned_at, began, Instant::now());
        for (replication, blocks) in retargets {
            for blocks in blocks.chunks(CHANGE_ITEMS_MAX).map(Vec::from) {
                let retarget = Retarget { replication, blocks, planned_at };
                if self.propose(edit::Body::Retarget(retarget)).await.is_err() {
                    // The next search finds the rest again.
                    return;
                }
            }
        }
    }

    /// Adds where each block that the rewrite reads is. A block that has gone since the plan, or that
    /// has no good replica now, is left out, and the compactor passes over its pieces.
    fn locate_sources(&self, mut rewrite: Rewrite, reader: &Whereabouts) -> Rewrite {
        let blocks = BTreeSet::from_iter(rewrite.pieces.iter().map(|piece| piece.block));
        let (mut nodes, now) = (BTreeSet::new(), Instant::now());
        for id in blocks {
            let found = self.machine.with_cluster(|state, cluster| {
                let block = state.blocks.get(BlockId(id)).filter(|block| block.references > 0)?;
                let [good, _] = cluster.locate(state, BlockId(id), reader, now).ok()?;
                good.iter().any(|node| cluster.has_live(*node, now)).then_some((block, good))
            });
            let Some((block, good)) = found else { continue };
            let grant =
                Grant { block: id, end: block.length, sealed: !block.open, ..Grant::default() };
            nodes.extend(good.iter().copied());
            rewrite.blocks.push(Located {
                extent: Some(Extent { block: id, length: block.length, ..Extent::default() }),
                grant: self.config.secret.sign_grant(grant),
                nodes: good,
                ..Located::default()
            });
        }
        rewrite.nodes = self
            .machine
            .with_cluster(|_, cluster| nodes.iter().map(|id| cluster.describe(*id)).collect());
        rewrite
    }

    /// Refuses a relocation that would make bytes less safe, whichever client sends it.
    ///
    /// It also drops the moves out of blocks that were cloned after the rewrite was planned, since the
    /// new clone would keep the old bytes. The other moves go ahead: to refuse them would part the
    /// file from those of its clones that have moved already.
    pub(crate) fn vet_relocation(&self, client: &[u8], op: &mut Relocate) -> Result<()> {
        let planned_at = self.rewrites.lock().work_of(client).map(|work| work.planned_at);
        let source = |one: &Move| BlockId(one.from.unwrap_or_default().block);
        self.machine.with_cluster(|state, cluster| {
            let Some(file) = state.find(InodeId(op.inode)) else { return Ok(()) };
            if let Some(edit) = planned_at {
                op.moves.retain(|one| !cluster.may_be_shared_since(source(one), edit));
            }
            let pairs = op.moves.iter().map(|one| (source(one), BlockId(one.block)));
            for pair in BTreeSet::from_iter(pairs.take(CHANGE_ITEMS_MAX)) {
                cluster.check_as_safe(state, pair, file.replication, Instant::now())?;
            }
            Ok(())
        })
    }
}
