//! What one NameNode has yet to be told: the blocks of its next incremental block report, and the
//! copies that have failed.

use std::collections::BTreeSet;

use keelfs_os::sync::Mutex;
use keelfs_proto::{BlockId, Error};
use tokio::sync::Notify;

/// With more changed blocks than this, the NameNode gets a full block report instead.
const BLOCKS_MAX: usize = 100_000;

#[derive(Default)]
pub(crate) struct PendingReport {
    /// The blocks whose replicas have changed. `None` means that only a full report will do, as at
    /// the start.
    blocks: Mutex<Option<BTreeSet<BlockId>>>,
    /// The failed copies that this NameNode had ordered, and the error of the last.
    failed_copies: Mutex<(Vec<BlockId>, String)>,
    /// Wakes the heartbeat task, so that a change is reported before the interval is over.
    pub(crate) wake: Notify,
}

impl PendingReport {
    pub(crate) fn add(&self, blocks: impl IntoIterator<Item = BlockId>) {
        let mut known = self.blocks.lock();
        if let Some(known) = &mut *known {
            known.extend(blocks);
        }
        known.take_if(|known| known.len() > BLOCKS_MAX);
        self.wake.notify_one();
    }

    /// Drops the changes in favour of a full block report.
    pub(crate) fn require_full_report(&self) {
        *self.blocks.lock() = None;
        self.wake.notify_one();
    }

    pub(crate) fn add_failed_copy(&self, block: BlockId, error: &Error) {
        let (blocks, cause) = &mut *self.failed_copies.lock();
        blocks.push(block);
        *cause = error.to_string();
        self.wake.notify_one();
    }

    pub(crate) fn take_failed_copies(&self) -> (Vec<BlockId>, String) {
        std::mem::take(&mut self.failed_copies.lock())
    }

    /// Takes the changed blocks. `None` means that only a full block report will do.
    pub(crate) fn take(&self) -> Option<BTreeSet<BlockId>> {
        self.blocks.lock().replace(BTreeSet::new())
    }
}
