//! Keeping the blocks that a backup names, for as long as the backup is promised to restore.
//!
//! A backup is an image of the namespace, so it names blocks by id. Compaction moves the bytes of
//! files that nobody has changed into new blocks, which the backup does not know. So while a backup
//! lives, a block that existed when it was taken is marked when bytes are relocated out of it, and
//! it is kept and repaired until the backup expires. Blocks that only users' own deletes and
//! overwrites have freed are not kept: a backup makes no promise for changed files.
//!
//! Times here are [uptime](crate::duties::Uptime), so no wrong clock ends a backup's life early.

use keelfs_proto::BlockId;

use super::State;
use super::extents::Fate;
use super::reap::EDIT_BUDGET;
use crate::stored::Block;

impl State {
    /// Keeps the blocks that exist now until `until`.
    pub(super) fn hold_backup(&mut self, until: u64) {
        // This backup covers every block that one which expires sooner does.
        for sooner in self.backups.keys_from(0).take_while(|end| *end < until).collect::<Vec<_>>() {
            self.backups.remove(sooner);
        }
        self.backups.insert(until, &self.meta.last_block);
    }

    /// When the last of the backups that may name the block expires.
    pub(crate) fn backup_expiry(&self, block: BlockId) -> Option<u64> {
        let naming = self.backups.iter().filter(|(_, last_block)| block.0 <= *last_block);
        naming.map(|(until, _)| until).last()
    }

    /// Comes before bytes are relocated out of a block.
    pub(super) fn keep_for_backups(&mut self, id: BlockId) {
        let Some(kept_until) = self.backup_expiry(id) else { return };
        let block = self.block(id);
        if kept_until > block.kept_until {
            self.kept_blocks.remove((block.kept_until, id));
            self.kept_blocks.insert((kept_until, id), &());
            self.blocks.insert(id, &Block { kept_until, ..block });
        }
    }

    /// Whether [`State::expire_backups`] has anything to do at `now`.
    pub(crate) fn has_expired_backups(&self, now: u64) -> bool {
        let kept = self.kept_blocks.iter().next().map(|((until, _), ())| until);
        kept.into_iter().chain(self.backups.keys_from(0).next()).any(|until| until <= now)
    }

    /// Ends the backups that expire by `now`, and lets go of a bounded number of their blocks.
    pub(super) fn expire_backups(&mut self, now: u64) {
        for until in self.backups.keys_from(0).take_while(|end| *end <= now).collect::<Vec<_>>() {
            self.backups.remove(until);
        }
        let due = self.kept_blocks.iter().map(|(key, ())| key).take_while(|(end, _)| *end <= now);
        for (until, id) in due.take(EDIT_BUDGET).collect::<Vec<_>>() {
            self.kept_blocks.remove((until, id));
            self.save_block(id, &Block { kept_until: 0, ..self.block(id) }, Fate::Superseded);
        }
    }

    /// When the last backup expires.
    pub(crate) fn last_backup_expiry(&self) -> Option<u64> {
        self.backups.last_key()
    }

    /// The blocks that no file uses and that are kept for backups, and their bytes in all replicas.
    pub(crate) fn kept_for_backups(&self) -> (u64, u64) {
        let kept = self.kept_blocks.iter().map(|((_, id), ())| self.block(id));
        kept.filter(|block| block.references == 0).fold((0, 0), |(blocks, bytes), block| {
            (blocks + 1, bytes + block.length * u64::from(block.replication))
        })
    }
}
