//! Unknown blocks: reported replicas whose ids the log has never given out.
//!
//! A follower that is behind sees such a block for a moment. But if the NameNodes were restored
//! from an old backup, the blocks written since then stay unknown, and they are the only copy of
//! someone's data. So the cluster is read-only until an operator restores a later backup or
//! discards them.

use keelfs_meta::State;
use keelfs_proto::{BlockId, Result, fail};

use super::manager::ReplicaManager;

impl ReplicaManager {
    /// Fails while no replica may be made or deleted.
    pub(crate) fn check_writable(&mut self, state: &State) -> Result<()> {
        self.check_log_is_whole(state).and(state.check_writable())
    }

    /// The highest id of a block that the log does not know.
    pub(crate) fn last_unknown_block(&self) -> Option<BlockId> {
        self.unknown_blocks.last().copied()
    }

    /// Fails if a node has a block that the log has not reached, as when the NameNodes were
    /// restored from an old backup. Then we must neither delete replicas nor give out ids again.
    pub(crate) fn check_log_is_whole(&mut self, state: &State) -> Result<()> {
        let mut found = None;
        while found.is_none()
            && let Some(&block) = self.unknown_blocks.first()
        {
            let holder = self
                .replicas
                .unsound(block)
                .next()
                .filter(|_| !state.block_ids().was_issued(block));
            found = holder.map(|(node, _)| (block, node));
            if found.is_none() {
                self.unknown_blocks.pop_first();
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
