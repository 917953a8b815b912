//! The in-memory table of the node's replicas, which answers questions without asking a disk.

use std::collections::BTreeMap;

use keelfs_proto::BlockId;

use super::fencing::Fences;
use super::replica::{Replica, TableVersion};

#[derive(Default)]
pub(super) struct Table {
    pub(super) replicas: BTreeMap<BlockId, Replica>,
    pub(super) totals: Totals,
    pub(super) fences: Fences,
}

/// The whole table in a few numbers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) version: TableVersion,
    /// The synced bytes of all replicas.
    pub(crate) used_bytes: u64,
    /// How many replicas are being written.
    pub(crate) writers: u32,
}

impl Table {
    pub(super) fn being_written(&mut self, block: BlockId) -> Option<&mut Replica> {
        self.replicas.get_mut(&block).filter(|replica| replica.writer().is_some())
    }

    /// Adds or replaces the replica of `block`, or with `None` removes it. This raises the table's
    /// version, and stamps the new replica with it.
    pub(super) fn put(&mut self, block: BlockId, replica: Option<Replica>) {
        let totals = &mut self.totals;
        totals.version = totals.version.next();
        if let Some(old) = self.replicas.remove(&block) {
            totals.used_bytes -= old.synced;
            totals.writers -= u32::from(old.writer().is_some());
        }
        if let Some(new) = replica {
            totals.used_bytes += new.synced;
            totals.writers += u32::from(new.writer().is_some());
            self.replicas.insert(block, Replica { version: totals.version, ..new });
        }
    }
}
