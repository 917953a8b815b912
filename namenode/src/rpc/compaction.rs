//! Compactors' calls: claiming a rewrite, and the leader's check of a relocation.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_os::clock;
use keelfs_proto::limits::CHANGE_ITEMS_MAX;
use keelfs_proto::wire::{Extent, Grant, LocatedExtent, Move, Relocate, Rewrite};
use keelfs_proto::{BlockId, InodeId, NodeId, Result};

use crate::node::NameNode;
use crate::replication::ClientLocation;

impl NameNode {
    /// Hands a compactor the next rewrite, or an empty rewrite if there is no work. Only a claim
    /// that finds the queue empty starts a search, so a cluster in which no DataNode compacts never
    /// searches.
    pub(crate) fn claim_rewrite(
        self: &Arc<NameNode>,
        (worker, client): (String, Bytes),
        client_location: &ClientLocation,
    ) -> Rewrite {
        let now = clock::now();
        let (is_writable, is_full, edits) = self.with_replicas(|state, manager| {
            let is_full = manager.is_full(self.config.replication, now);
            (manager.check_writable(state).is_ok(), is_full, state.edits())
        });
        let mut queue = self.rewrites.lock();
        let is_another_at_work = queue.finish(&worker, now);
        // Two rewrites at once could use up the last of the room, and neither would free a block.
        if !is_writable || (is_full && is_another_at_work) {
            return Rewrite::default();
        }
        if let Some(rewrite) = queue.claim(worker, client, now) {
            drop(queue);
            return self.locate_sources(rewrite, client_location);
        }
        let interval = self.config.compaction_interval;
        if let Some((search, claimed)) = queue.begin_search(edits, interval, now) {
            tokio::spawn(self.clone().search_for_rewrites(search, claimed, is_full));
        }
        Rewrite::default()
    }

    /// Adds where each block that the rewrite reads is. A block that has gone since the plan, or
    /// that has no good replica now, is left out, and the compactor passes over its pieces.
    fn locate_sources(&self, mut rewrite: Rewrite, reader: &ClientLocation) -> Rewrite {
        let blocks = BTreeSet::from_iter(rewrite.pieces.iter().map(|piece| piece.block));
        let (mut nodes, now) = (BTreeSet::new(), clock::now());
        for id in blocks {
            let found = self.with_replicas(|state, manager| {
                let block = state.blocks().get(BlockId(id)).filter(|block| block.refcount > 0)?;
                let [good, _] = manager.locate(state, BlockId(id), reader, now).ok()?;
                good.iter().any(|node| manager.is_live(NodeId(*node), now)).then_some((block, good))
            });
            let Some((block, good)) = found else { continue };
            let grant = Grant {
                block: id,
                end: block.length,
                sealed: block.is_sealed(),
                ..Grant::default()
            };
            nodes.extend(good.iter().copied());
            rewrite.blocks.push(LocatedExtent {
                extent: Some(Extent { block: id, length: block.length, ..Extent::default() }),
                grant: self.config.secret.sign_grant(grant),
                nodes: good,
                ..LocatedExtent::default()
            });
        }
        rewrite.nodes = self.with_replicas(|_, manager| {
            nodes.iter().map(|id| manager.describe(NodeId(*id))).collect()
        });
        rewrite
    }

    /// Refuses a relocation that would make bytes less safe, whichever client sends it.
    ///
    /// It also drops the moves out of blocks that were cloned after the rewrite was planned, since
    /// the new clone would keep the old bytes. The other moves go ahead: to refuse them would part
    /// the file from those of its clones that have moved already.
    pub(crate) fn vet_relocation(&self, client: &[u8], op: &mut Relocate) -> Result<()> {
        let planned_at = self.rewrites.lock().work_of(client).map(|work| work.planned_at);
        let source = |one: &Move| BlockId(one.from.unwrap_or_default().block);
        self.with_replicas(|state, manager| {
            let Some(replication) = state.needed_replication(InodeId(op.inode)) else {
                return Ok(());
            };
            if let Some(edit) = planned_at {
                op.moves.retain(|one| !manager.may_be_shared_since(source(one), edit));
            }
            let pairs = op.moves.iter().map(|one| (source(one), BlockId(one.block)));
            for pair in BTreeSet::from_iter(pairs.take(CHANGE_ITEMS_MAX)) {
                manager.check_as_safe(state, pair, replication, clock::now())?;
            }
            Ok(())
        })
    }
}
