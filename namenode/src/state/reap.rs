//! Freeing what has been deleted or overwritten, a bounded amount in each edit.

use keelfs_proto::InodeId;

use super::State;
use super::extents::Fate;
use super::inode::Found;

/// Rows that an edit of its own may free: a few milliseconds of work.
pub(super) const EDIT_BUDGET: usize = 2000;
/// Rows that any successful change frees on the side.
pub(super) const INLINE_BUDGET: usize = 16;

impl State {
    pub(crate) fn has_doomed(&self) -> bool {
        self.doomed.len() > 0
    }

    /// Whether any block was superseded by edit number `edit` or earlier.
    pub(crate) fn has_superseded(&self, edit: u64) -> bool {
        self.superseded.iter().next().is_some_and(|((by, _), ())| by <= edit)
    }

    pub(super) fn save_or_doom(&mut self, inode: &Found) {
        self.save(inode);
        if inode.links == 0 && inode.holds == 0 {
            self.doomed.insert(inode.id, &());
        }
    }

    pub(super) fn reap(&mut self, budget: usize) {
        for _ in 0..budget {
            // Newest first: children are mostly newer than their directory, so few wait at a time.
            let Some(id) = self.doomed.last_key() else { return };
            self.reap_one_row(id);
        }
    }

    fn reap_one_row(&mut self, id: InodeId) {
        let mut inode = self.inode(id);
        let entry = self.entries.under(id).next().map(|(name, child)| (name.to_vec(), child));
        if let Some((name, child)) = entry {
            return self.unlink(id, &name, InodeId(child), None);
        }
        let extent = self.extents_from(id, 0).next();
        if let Some(extent) = extent {
            self.cut(&mut inode, extent.offset..extent.offset + extent.length, Fate::Deleted);
            return self.save(&inode);
        }
        for name in self.xattrs.keys_under(id).map(<[u8]>::to_vec).collect::<Vec<_>>() {
            self.xattrs.remove((id, &name));
        }
        self.symlinks.remove(id);
        self.totals.remove(id);
        self.quotas.remove(id);
        self.drafts.remove(id);
        self.inodes.remove(id);
        self.doomed.remove(id);
    }

    pub(super) fn drop_superseded(&mut self, edit: u64) {
        let due = self.superseded.iter().map(|(key, ())| key).take_while(|(by, _)| *by <= edit);
        for (by, block) in due.take(EDIT_BUDGET).collect::<Vec<_>>() {
            self.superseded.remove((by, block));
            self.drop_block(block);
        }
    }
}
