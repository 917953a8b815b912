//! The blocks whose replicas have changed since one NameNode was last told.

use std::collections::BTreeSet;

use keelfs_proto::BlockId;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A NameNode that misses more than this gets a full report instead.
const BLOCKS_MAX: usize = 100_000;

#[derive(Default)]
pub(crate) struct Changes {
    /// `None` once there have been too many.
    blocks: Mutex<Option<BTreeSet<BlockId>>>,
    /// There is news for the NameNode.
    pub(crate) news: Notify,
}

impl Changes {
    pub(crate) fn add(&self, blocks: impl IntoIterator<Item = BlockId>) {
        let mut known = self.blocks.lock();
        if let Some(known) = &mut *known {
            known.extend(blocks);
        }
        known.take_if(|known| known.len() > BLOCKS_MAX);
        self.news.notify_one();
    }

    /// The changes so far, or `None` if only a full report will do, as at the start.
    pub(crate) fn take(&self) -> Option<BTreeSet<BlockId>> {
        self.blocks.lock().replace(BTreeSet::new())
    }
}
