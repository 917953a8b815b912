//! One search for compaction work, on a copy of the state, and the edits that it leads to.

use std::collections::HashSet;
use std::sync::Arc;

use keelfs_meta::schema::{Retarget, edit};
use keelfs_os::clock;
use keelfs_proto::BlockId;
use keelfs_proto::limits::CHANGE_ITEMS_MAX;

use crate::clocks::time_of_day;
use crate::compaction::{self, SearchScope};
use crate::node::NameNode;

impl NameNode {
    pub(crate) async fn search_for_rewrites(
        self: Arc<NameNode>,
        search: u64,
        claimed: HashSet<BlockId>,
        is_full: bool,
    ) {
        let (began, block_size) = (clock::now(), self.config.block_size);
        let busy_since = time_of_day() - self.config.compaction_interval.as_nanos() as i64;
        let available = self.with_replicas(|_, manager| manager.space(began).available);
        let scope = SearchScope { block_size, busy_since, claimed, search, is_full, available };
        let (plan, planned_at) =
            self.on_copy(move |state| (compaction::plan(state, &scope), state.edits())).await;
        let retargets = plan.retargets.clone();
        self.rewrites.lock().end_search(plan, planned_at, began, clock::now());
        for (replication, blocks) in retargets {
            for blocks in blocks.chunks(CHANGE_ITEMS_MAX) {
                let blocks = blocks.iter().map(|block| block.0).collect();
                let retarget = Retarget { replication, blocks, planned_at };
                if self.group.propose(edit::Body::Retarget(retarget)).await.is_err() {
                    // The next search finds the rest again.
                    return;
                }
            }
        }
    }
}
