//! Heartbeats, and the block reports in them, from which a NameNode learns where replicas are.
//!
//! # The problem
//!
//! The log says which blocks exist, but not where they are: disks fail and replicas move without
//! any edit. Only a DataNode knows what it has, and it may have millions of replicas. Its calls can
//! be lost or overtaken, and it can restart between two of them.
//!
//! # Incremental and full reports
//!
//! Each DataNode calls every NameNode, so a follower is ready to lead. An ordinary heartbeat
//! carries an *incremental block report*: the replicas that have changed, including those that are
//! gone.
//!
//! A NameNode asks for a *full block report* when it first hears from a DataNode, and after each
//! restart of that node. That report comes in pages, over as many heartbeats as it needs, so that
//! no call holds the lock for long. At the first page the manager notes the blocks that it believes
//! the node to have. Each page strikes off those that it names, and whatever is left after the last
//! page is no longer on the node:
//!
//! ```text
//! believed before     1 2 3
//! page 1 names 1, 4   still unnamed: 2 3     4 is added
//! page 2 names 3      still unnamed: 2       the last page, so 2 is removed and checked for repair
//! ```
//!
//! Until its report is complete a node counts as stale, so repair sends it no copies. It does get
//! new blocks, which it names in the incremental reports that go with the pages.
//!
//! # What a reported replica means
//!
//! | The block in the state | The replica is |
//! | --- | --- |
//! | Sealed, and the replica is whole and at least that long | Good |
//! | Open, or the replica is short or damaged | Unsound: kept, and judged again at the seal |
//! | Gone, and its id was given out | To be deleted |
//! | Never given out | An [unknown block](super::unknown_blocks), which is not deleted |
//!
//! # Invariants
//!
//! - Heartbeats are processed in order. Each has a `boot` id, which is random for each start of the
//!   DataNode, and a rising `sequence`. A heartbeat that was overtaken is ignored. A new boot must
//!   name the boot that it follows, so that a delayed call from an earlier run cannot pass for a
//!   restart.
//! - A replica is forgotten for its absence only at the end of a full report.
//! - A block counts as named in a full report only if one of the node's heartbeats names it. A seal
//!   between two pages judges the node's older entry again, but the node may have lost that disk.
//!
//! # Why not clear the node's replicas when a full report starts
//!
//! Readers would lose those replicas until the last page came, and repair would copy blocks that
//! were never lost.

use std::time::Instant;

use keelfs_meta::State;
use keelfs_meta::schema::NodeRow;
use keelfs_proto::wire::{DataNodeIdentity, HeartbeatRequest, Replica, ReplicaState};
use keelfs_proto::{BlockId, NodeId, Result, fail};

use super::backlog::WaitReason;
use super::datanode::FullReportProgress;
use super::manager::ReplicaManager;

impl ReplicaManager {
    /// The node's id and location, if the registry has the name, address and host in `identity`.
    /// `None` means that the node must be registered first. Fails if another process is live at
    /// another address with the same volumes.
    pub(crate) fn find_registration(
        &self,
        identity: &DataNodeIdentity,
        boot: u64,
        now: Instant,
    ) -> Result<Option<(NodeId, String)>> {
        let Some((id, node)) = self.by_uuid.get(&identity.uuid).map(|id| (*id, &self.nodes[id]))
        else {
            return Ok(None);
        };
        let NodeRow { name, address, host, location, .. } = &node.row;
        let other_boot = node.last.as_ref().is_some_and(|last| last.boot != boot);
        if other_boot && *address != identity.address && node.answers(&self.policy, now) {
            fail!(InvalidInput, "its volumes are those of {name}, which is running at {address}");
        }
        let same = (name, address, host) == (&identity.name, &identity.address, &identity.host);
        Ok(same.then(|| (id, location.clone())))
    }

    /// Processes a heartbeat and its block report. A heartbeat that a later one has overtaken is
    /// ignored. The error is then the boot id that this NameNode knows for the node, which the
    /// reply passes on as `known_boot`.
    pub(crate) fn process_heartbeat(
        &mut self,
        state: &State,
        id: NodeId,
        mut beat: HeartbeatRequest,
        now: Instant,
    ) -> Result<(), u64> {
        let node = self.node_mut(id);
        // Check the order. The heartbeat is the next of a known run, or it is out of date, or it
        // starts a new run of the DataNode, which needs a full block report.
        match &node.last {
            Some(last) if last.boot == beat.boot && last.sequence < beat.sequence => {
                let [before, now] = [last.traffic, beat.traffic].map(Option::unwrap_or_default);
                self.traffic.read += now.read.saturating_sub(before.read);
                self.traffic.written += now.written.saturating_sub(before.written);
            }
            Some(last) if last.boot == beat.boot || last.boot != beat.follows_boot => {
                return Err(last.boot);
            }
            _ => {
                node.report = FullReportProgress::Wanted;
                self.backlog.unchecked.extend(self.copies.end_all(id));
            }
        }
        let node = self.node_mut(id);
        (node.heard, node.new_blocks) = (now, 0);
        // Take in the block report. After the last page of a full report, forget the replicas that
        // no page named.
        if beat.full_report_starts {
            node.replicas_to_delete.clear();
            self.node_mut(id).report = FullReportProgress::Partial(self.replicas.blocks_on(id));
        }
        for replica in std::mem::take(&mut beat.replicas) {
            if let FullReportProgress::Partial(unnamed) = &mut self.node_mut(id).report {
                unnamed.remove(replica.block);
            }
            self.process_replica(state, id, replica);
        }
        let node = self.node_mut(id);
        if let (FullReportProgress::Partial(unnamed), true) =
            (&mut node.report, beat.full_report_ends)
        {
            let unnamed = std::mem::take(unnamed);
            (node.report, node.has_reported) = (FullReportProgress::Complete, true);
            unnamed.iter().for_each(|block| self.replicas.remove(BlockId(block), id));
            self.backlog.unchecked |= unnamed;
        }
        // Record the results of earlier orders: copies that failed, and answers to fences.
        for block in beat.failed_copies.drain(..) {
            if self.copies.end(BlockId(block), id) {
                self.node_mut(id).failed_copy = Some(now);
                self.backlog.set(BlockId(block), Some(WaitReason::Retry));
                self.copy_failure =
                    format!("on DataNode {}: {}", self.nodes[&id].row.name, beat.copy_failure);
            }
        }
        for fenced in beat.fenced.drain(..) {
            let block = BlockId(fenced.replica.unwrap_or_default().block);
            self.recoveries.entry(block).and_modify(|answers| _ = answers.insert(id, fenced));
        }
        // Keep the heartbeat. If a volume has just gone missing, drains of other nodes may no
        // longer be able to count on this node's replicas.
        let misses_volume = beat.misses_volume;
        if self
            .node_mut(id)
            .last
            .replace(beat)
            .is_some_and(|last| misses_volume && !last.misses_volume)
        {
            self.recheck_drains(id);
        }
        Ok(())
    }

    /// Records one entry of a block report. A replica is good if it is not corrupt, its block is
    /// sealed, and it has synced at least the sealed length. Byte `n` of a block has one value for
    /// ever, so neither the replica's generation nor any extra bytes matter.
    pub(super) fn process_replica(&mut self, state: &State, id: NodeId, replica: Replica) {
        let block = BlockId(replica.block);
        let node = self.nodes.get_mut(&id).expect("a node is never forgotten");
        node.replicas_to_delete.remove(block.0);
        let stored = state.blocks().get(block);
        match stored {
            _ if replica.state() == ReplicaState::Absent => self.replicas.remove(block, id),
            // Ids are never reused, so this is evidence that the block was deleted.
            None if state.block_ids().was_issued(block) => {
                self.replicas.remove(block, id);
                node.replicas_to_delete.insert(block.0);
            }
            Some(sealed)
                if sealed.is_sealed()
                    && replica.length >= sealed.length
                    && replica.state() != ReplicaState::Corrupt =>
            {
                if !(self.copies.end(block, id) | self.replicas.add_good(block, id)) {
                    return;
                }
            }
            _ => self.replicas.add_unsound(id, replica),
        }
        if stored.is_some() {
            self.backlog.unchecked.insert(block.0);
        } else if !state.block_ids().was_issued(block) {
            self.unknown_blocks.insert(block);
        }
    }
}
