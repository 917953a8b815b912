//! Taking in a DataNode's heartbeat, and answering it with orders.

use std::time::Instant;

use keelfs_proto::wire::{
    AdminState, Beat, Fence, Identity, NodeState, Orders, Replica, ReplicaState,
};
use keelfs_proto::{BlockId, NodeId, Result, fail};

use super::backlog::Wait;
use super::{Cluster, Report};
use crate::state::State;
use crate::stored::NodeRow;

const DELETES_PER_BEAT: usize = 1000;

impl Cluster {
    /// The node's id and location, if the register has it as it describes itself.
    pub(crate) fn admit(
        &self,
        identity: &Identity,
        boot: u64,
        now: Instant,
    ) -> Result<Option<(NodeId, String)>> {
        let Some((id, node)) = self.by_uuid.get(&identity.uuid).map(|id| (*id, &self.nodes[id]))
        else {
            return Ok(None);
        };
        let NodeRow { name, address, host, location, .. } = &node.row;
        let other_boot = node.last.as_ref().is_some_and(|last| last.boot != boot);
        if other_boot
            && *address != identity.address
            && node.state(&self.policy, now) == NodeState::Live
        {
            fail!(InvalidInput, "its volumes are those of {name}, which is running at {address}");
        }
        let same = (name, address, host) == (&identity.name, &identity.address, &identity.host);
        Ok(same.then(|| (id, location.clone())))
    }

    /// A call that a later one has overtaken is not taken in, and the error is the boot that is known.
    pub(crate) fn take_beat(
        &mut self,
        state: &State,
        id: NodeId,
        mut beat: Beat,
        now: Instant,
    ) -> Result<(), u64> {
        let node = self.node_mut(id);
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
                node.report = Report::Wanted;
                self.backlog.unchecked.extend(self.copies.end_all(id));
            }
        }
        let node = self.node_mut(id);
        (node.heard, node.new_blocks) = (now, 0);
        if beat.full_report_starts {
            node.garbage.clear();
            self.node_mut(id).report = Report::Partial(self.replicas.blocks_on(id));
        }
        for replica in std::mem::take(&mut beat.replicas) {
            self.file_replica(state, id, replica);
        }
        let node = self.node_mut(id);
        if let (Report::Partial(unnamed), true) = (&mut node.report, beat.full_report_ends) {
            let unnamed = std::mem::take(unnamed);
            (node.report, node.has_reported) = (Report::Whole, true);
            unnamed.iter().for_each(|block| self.replicas.remove(BlockId(block), id));
            self.backlog.unchecked |= unnamed;
        }
        for block in beat.failed_copies.drain(..) {
            if self.copies.end(BlockId(block), id) {
                self.node_mut(id).failed_copy = Some(now);
                self.backlog.set(BlockId(block), Some(Wait::Retry));
                self.copy_failure =
                    format!("on DataNode {}: {}", self.nodes[&id].row.name, beat.copy_failure);
            }
        }
        for fenced in beat.fenced.drain(..) {
            let block = BlockId(fenced.replica.unwrap_or_default().block);
            self.recoveries.entry(block).and_modify(|answers| _ = answers.insert(id, fenced));
        }
        let misses_volume = beat.misses_volume;
        if self
            .node_mut(id)
            .last
            .replace(beat)
            .is_some_and(|last| misses_volume && !last.misses_volume)
        {
            self.doubt(id);
        }
        Ok(())
    }

    /// A replica is good exactly when its block is sealed and it has synced that many bytes: byte `n`
    /// of a block has one value for ever, so neither its generation nor any surplus matters.
    pub(super) fn file_replica(&mut self, state: &State, id: NodeId, replica: Replica) {
        let block = BlockId(replica.block);
        let node = self.nodes.get_mut(&id).expect("a node is never forgotten");
        if let Report::Partial(unnamed) = &mut node.report {
            unnamed.remove(block.0);
        }
        node.garbage.remove(block.0);
        let stored = state.blocks.get(block);
        match stored {
            _ if replica.state() == ReplicaState::Absent => self.replicas.remove(block, id),
            // Ids are never reused, so this is evidence that the block was deleted.
            None if state.was_issued(block) => {
                self.replicas.remove(block, id);
                node.garbage.insert(block.0);
            }
            Some(sealed)
                if !sealed.open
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
        } else if !state.was_issued(block) {
            self.strangers.insert(block);
        }
    }

    /// What a node should do. Only the leader, which passes its `term`, orders more than a report.
    pub(crate) fn orders(
        &mut self,
        state: &State,
        id: NodeId,
        term: Option<u64>,
        now: Instant,
    ) -> Orders {
        let wants_full_report = !matches!(self.nodes[&id].report, Report::Whole);
        let mut orders = Orders { accepted: true, wants_full_report, ..Orders::default() };
        let Some(term) = term else { return orders };
        for (block, _) in self.recoveries.iter().filter(|(_, answers)| !answers.contains_key(&id)) {
            if state.open_blocks.get(*block).is_some_and(|open| open.pipeline.contains(&id.0)) {
                orders
                    .fences
                    .push(Fence { block: block.0, generation: state.block(*block).generation });
            }
        }
        if self.nodes[&id].row.admin_state() != AdminState::InService {
            let open = state.open_blocks.iter().filter(|(_, open)| open.pipeline.contains(&id.0));
            orders.closes = open.map(|(block, _)| block.0).collect();
        } else {
            orders.closes = self.blocks_to_leave(state, id, now);
        }
        orders.silent_peers = self.silent_peers(now);
        if self.check_writable(state).is_ok() {
            orders.copies = self.copy_orders(state, id, now);
            orders.deletes = self.nodes[&id].garbage.iter().take(DELETES_PER_BEAT).collect();
            // Other replicas may have been lost since this one was found to be spare.
            let withheld = orders
                .deletes
                .extract_if(.., |block| !self.has_enough(state, BlockId(*block), term, now));
            let is_needed = |block: u64| {
                let census = self.census(BlockId(block), now);
                let target = self.replica_target(state.block(BlockId(block)).replication);
                census.live == 0 || census.serving.len() < target as usize
            };
            // A report puts it back on the books. For one that is only in doubt, waiting will do.
            if Vec::from_iter(withheld).into_iter().any(is_needed) {
                (self.node_mut(id).report, orders.wants_full_report) = (Report::Wanted, true);
            }
        }
        orders
    }

    /// Fails while no replica may be made or deleted.
    pub(crate) fn check_writable(&mut self, state: &State) -> Result<()> {
        self.check_log_is_whole(state).and(state.check_writable())
    }

    /// The highest id of a block that the log does not know.
    pub(crate) fn last_stranger(&self) -> u64 {
        self.strangers.last().map_or(0, |block| block.0)
    }

    /// Fails if a node has a block that the log has not reached, as when the NameNodes were restored
    /// from an old backup. Then we must neither delete replicas nor give out ids again.
    pub(crate) fn check_log_is_whole(&mut self, state: &State) -> Result<()> {
        let mut found = None;
        while found.is_none()
            && let Some(&block) = self.strangers.first()
        {
            let holder = self.replicas.unsound(block).next().filter(|_| !state.was_issued(block));
            found = holder.map(|(node, _)| (block, node));
            if found.is_none() {
                self.strangers.pop_first();
            }
        }
        match found {
            None => Ok(()),
            Some((block, node)) => fail!(
                ReadOnly,
                "DataNode {} holds block {block}, which is newer than the NameNodes' log; restore a \
                 later backup, or run `keelfs admin safemode leave --discard-unknown-blocks`",
                self.nodes[&node].row.name
            ),
        }
    }
}
