//! Freeing pending deletes, overlays, ended sessions and deleted snapshots, a bounded amount in
//! each edit.

use keelfs_proto::InodeId;

use crate::blocks::ReleaseCause;
use crate::state::State;

/// What keeping a row for a snapshot costs, in rows of the budget.
const KEEPING_COST: usize = 2;

impl State {
    /// Whether a `Reap` edit has anything to do.
    pub fn has_rows_to_reap(&self) -> bool {
        self.inodes.has_pending_deletes()
            || self.extents.has_any_overlays()
            || self.sessions.any_are_ending()
            || self.has_history_to_reap()
    }

    /// Whether an `ExpireBackups` edit has anything to do at the uptime `now`.
    pub fn has_expired_backups(&self, now: u64) -> bool {
        let of_snapshots = self.snapshots.first_backup_expiry().map(|(until, _)| until);
        let expiries =
            [self.blocks.first_backup_expiry(), self.backups.first_expiry(), of_snapshots];
        expiries.into_iter().flatten().any(|until| until <= now)
    }

    pub(crate) fn reap(&mut self, budget: usize) {
        let mut left = budget;
        while left > 0 {
            let mut used = 1;
            // Writers may be waiting for an ending session's leases or for a file's overlays, so
            // those come before pending deletes.
            if let Some(session) = self.sessions.newest_ending() {
                self.release_session_rows(session, 1);
            } else if let Some(id) = self.extents.last_overlaid_file() {
                let (mut file, latest) = (self.inode(id), self.keep(id));
                self.change_extents(latest, |extents, ledger| {
                    extents.merge_overlay_step(ledger, &mut file)
                });
                self.save(&file);
            } else if let Some(id) = self.inodes.newest_pending_delete() {
                // Take the newest first. Children are mostly newer than their directory, so a tree
                // is freed depth first, and the table of pending deletes stays small.
                self.reap_one_row(id);
                // What a snapshot covers is not just removed, but also kept.
                used += if self.snapshots.may_cover(id) { KEEPING_COST } else { 0 };
            } else {
                used = self.reap_history(left);
                if used == 0 {
                    return;
                }
            }
            left = left.saturating_sub(used);
        }
    }

    /// Frees one row of a pending delete that has no overlays, and last the inode itself.
    fn reap_one_row(&mut self, id: InodeId) {
        let mut inode = self.inode(id);
        let entry = self.directories.list(id).next().map(|(name, child)| (name.to_vec(), child));
        if let Some((name, child)) = entry {
            return self.unlink(id, &name, child, None);
        }
        let extent = self.extents_from(id, 0).next();
        if let Some(extent) = extent {
            // This row counts against the reaper's budget, so exempt it from the edit's limit on
            // cuts.
            self.extents.allow_one_cut();
            self.cut(
                &mut inode,
                extent.offset..extent.offset + extent.length,
                ReleaseCause::Deleted,
            );
            return self.save(&inode);
        }
        for name in self.xattrs.names(id).map(<[u8]>::to_vec).collect::<Vec<_>>() {
            self.change_xattr(id, &name, None);
            if self.is_at_level(2) {
                return;
            }
        }
        self.quotas.forget(id);
        self.snapshots.forget_root(id);
        self.schedules.remove(id);
        self.versions.forget_arrival(id);
        self.access_changes.forget(id);
        self.acls.release_acl(&inode);
        self.inodes.remove(id);
    }
}
