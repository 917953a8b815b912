//! Keeping the blocks that a backup names, for as long as the backup is promised to restore.
//!
//! A backup is an image of the namespace, so it names blocks by id. Compaction moves the bytes of
//! files that nobody has changed into new blocks, which the backup does not know. So while a backup
//! lives, a block that existed when it was taken is marked when bytes are relocated out of it, and
//! it is kept and repaired until the backup expires. What users delete or overwrite is held by
//! the backup's snapshot, which ends at the same time.
//!
//! Times here are the cluster's uptime, so no wrong clock ends a backup's life early.

use keelfs_proto::BlockId;

use crate::store::{Sections, table_group};

table_group! {
    /// The backups that are still promised to restore.
    pub struct Backups {}
    tables {
        /// By the uptime at which a backup expires: the last block id that it can name.
        34 backups: u64 => u64,
    }
}

impl Backups {
    pub(crate) fn load(sections: &mut Sections) -> Backups {
        Backups::from_sections(sections)
    }

    /// When the last of the backups that may name the block expires.
    pub fn expiry_for(&self, block: BlockId) -> Option<u64> {
        let naming = self.backups.iter().filter(|(_, last_block)| block.0 <= *last_block);
        naming.map(|(until, _)| until).last()
    }

    pub fn last_expiry(&self) -> Option<u64> {
        self.backups.last_key()
    }

    pub(crate) fn first_expiry(&self) -> Option<u64> {
        self.backups.keys().next()
    }

    /// Keeps the blocks up to `last_block` until `until`.
    pub(crate) fn hold(&mut self, until: u64, last_block: BlockId) {
        // This backup covers all the blocks of any backup that expires sooner, so those rows can
        // go.
        self.remove_while(|expiry| expiry < until);
        self.backups.insert(until, &last_block.0);
    }

    pub(crate) fn expire(&mut self, now: u64) {
        self.remove_while(|expiry| expiry <= now);
    }

    fn remove_while(&mut self, is_due: impl Fn(u64) -> bool) {
        while let Some(expiry) = self.first_expiry().filter(|expiry| is_due(*expiry)) {
            self.backups.remove(expiry);
        }
    }
}
