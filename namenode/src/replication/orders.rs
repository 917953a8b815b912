//! The orders with which a DataNode's heartbeat is answered: fences, copies and pending deletes.

use std::time::Instant;

use keelfs_meta::State;
use keelfs_proto::wire::{AdminState, Fence, HeartbeatResponse};
use keelfs_proto::{BlockId, NodeId};

use super::datanode::FullReportProgress;
use super::manager::ReplicaManager;

const DELETES_PER_BEAT: usize = 1000;

impl ReplicaManager {
    /// The reply to a node's heartbeat. A follower passes no `term`, and can only ask for a full
    /// block report. The leader also orders fences, closes, copies and deletes.
    pub(crate) fn orders(
        &mut self,
        state: &State,
        id: NodeId,
        term: Option<u64>,
        now: Instant,
    ) -> HeartbeatResponse {
        let wants_full_report = !matches!(self.nodes[&id].report, FullReportProgress::Complete);
        let mut orders =
            HeartbeatResponse { accepted: true, wants_full_report, ..HeartbeatResponse::default() };
        let Some(term) = term else { return orders };
        for (block, _) in self.recoveries.iter().filter(|(_, answers)| !answers.contains_key(&id)) {
            if state.blocks().get_open(*block).is_some_and(|open| open.is_on(id)) {
                orders
                    .fences
                    .push(Fence { block: block.0, generation: state.block(*block).generation });
            }
        }
        if self.nodes[&id].row.admin_state() != AdminState::InService {
            let open = state.blocks().iter_open().filter(|(_, open)| open.is_on(id));
            orders.closes = open.map(|(block, _)| block.0).collect();
        } else {
            orders.closes = self.blocks_to_leave(state, id, now);
        }
        orders.silent_peers = self.silent_peers(now);
        if self.check_writable(state).is_ok() {
            orders.copies = self.copy_orders(state, id, now);
            orders.deletes =
                self.nodes[&id].replicas_to_delete.iter().take(DELETES_PER_BEAT).collect();
            // Check each delete again: other replicas may have been lost since this node's was
            // found to be in excess.
            let withheld = orders
                .deletes
                .extract_if(.., |block| !self.has_enough(state, BlockId(*block), term, now));
            let is_needed = |block: u64| {
                let counts = self.replica_counts(BlockId(block), now);
                let target = self.replica_target(state.block(BlockId(block)).replication);
                counts.live == 0 || counts.in_service.len() < target as usize
            };
            // If a block needs a replica whose delete was withheld, a full block report makes that
            // replica count again. If the other replicas are only unconfirmed, waiting will do.
            if Vec::from_iter(withheld).into_iter().any(is_needed) {
                (self.node_mut(id).report, orders.wants_full_report) =
                    (FullReportProgress::Wanted, true);
            }
        }
        orders
    }
}
