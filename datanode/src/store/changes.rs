//! The blocks whose replicas have changed since one NameNode was last told.

use std::collections::BTreeSet;

use keelfs_proto::{BlockId, Error};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A NameNode that misses more than this gets a full report instead.
const BLOCKS_MAX: usize = 100_000;

#[derive(Default)]
pub(crate) struct Changes {
    /// `None` once there have been too many.
    blocks: Mutex<Option<BTreeSet<BlockId>>>,
    /// The copies that it ordered and that failed, and why the last did.
    failed_copies: Mutex<(Vec<u64>, String)>,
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

    /// Only a full report will do.
    pub(crate) fn add_all(&self) {
        *self.blocks.lock() = None;
        self.news.notify_one();
    }

    pub(crate) fn add_failed_copy(&self, block: u64, error: &Error) {
        let (blocks, cause) = &mut *self.failed_copies.lock();
        blocks.push(block);
        *cause = error.to_string();
        self.news.notify_one();
    }

    pub(crate) fn take_failed_copies(&self) -> (Vec<u64>, String) {
        std::mem::take(&mut self.failed_copies.lock())
    }

    /// The changes so far, or `None` if only a full report will do, as at the start.
    pub(crate) fn take(&self) -> Option<BTreeSet<BlockId>> {
        self.blocks.lock().replace(BTreeSet::new())
    }
}
