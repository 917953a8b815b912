//! Freeing pending deletes, overlays and ended sessions, a bounded amount in each edit.

use keelfs_proto::InodeId;

use crate::blocks::ReleaseCause;
use crate::state::State;

impl State {
    /// Whether a `Reap` edit has anything to do.
    pub fn has_rows_to_reap(&self) -> bool {
        self.inodes.has_pending_deletes()
            || self.extents.has_any_overlays()
            || self.sessions.any_are_ending()
    }

    /// Whether an `ExpireBackups` edit has anything to do at the uptime `now`.
    pub fn has_expired_backups(&self, now: u64) -> bool {
        let expiries = [self.blocks.first_backup_expiry(), self.backups.first_expiry()];
        expiries.into_iter().flatten().any(|until| until <= now)
    }

    pub(crate) fn reap(&mut self, budget: usize) {
        for _ in 0..budget {
            // Writers may be waiting for an ending session's leases or for a file's overlays, so
            // those come before pending deletes.
            if let Some(session) = self.sessions.newest_ending() {
                self.release_session_rows(session, 1);
            } else if let Some(id) = self.extents.last_overlaid_file() {
                let mut file = self.inode(id);
                self.extents
                    .merge_overlay_step(&mut self.blocks.refcounts(&mut self.edit), &mut file);
                self.save(&file);
            } else if let Some(id) = self.inodes.newest_pending_delete() {
                // Take the newest first. Children are mostly newer than their directory, so a tree
                // is freed depth first, and the table of pending deletes stays small.
                self.reap_one_row(id);
            } else {
                return;
            }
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
            self.xattrs.remove((id, &name));
            if self.is_at_level(2) {
                return;
            }
        }
        self.quotas.forget(id);
        self.access_changes.forget(id);
        self.acls.release_acl(&inode);
        self.inodes.remove(id);
    }
}
