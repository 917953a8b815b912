//! The table of inodes, the targets of symbolic links, and the pending deletes.

use bytes::Bytes;
use keelfs_proto::InodeId;

use super::inode::LoadedInode;
use crate::schema::{Inode, Meta};
use crate::store::{OmitDefaults, Sections, table_group};

table_group! {
    /// An inode is a pending delete exactly when it has no name and is not open.
    pub struct Inodes {
        last_id: u64,
    }
    tables {
        1 inodes: InodeId => Inode as OmitDefaults,
        6 symlinks: InodeId => Bytes,
        /// Inodes that are deleted, and whose contents are still to be freed.
        16 pending_deletes: InodeId => (),
    }
}

impl Inodes {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Inodes {
        Inodes { last_id: header.last_inode, ..Inodes::from_sections(sections) }
    }

    pub fn count(&self) -> u64 {
        self.inodes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (InodeId, Inode)> {
        self.inodes.iter()
    }

    pub fn get(&self, id: InodeId) -> Option<LoadedInode> {
        self.inodes.get(id).map(|row| LoadedInode::new(id, row))
    }

    pub(crate) fn parent_of(&self, inode: &Inode) -> Option<LoadedInode> {
        self.get(inode.parent()?)
    }

    /// An inode and the directories above it, up to the root or to the top of a deleted tree.
    pub(crate) fn upwards(&self, from: Option<InodeId>) -> impl Iterator<Item = InodeId> {
        let parent =
            |inode: &LoadedInode| self.parent_of(inode).filter(|_| inode.id != InodeId::ROOT);
        std::iter::successors(from.and_then(|id| self.get(id)), parent).map(|inode| inode.id)
    }

    pub(crate) fn symlink_target(&self, link: InodeId) -> Option<Bytes> {
        self.symlinks.get(link)
    }

    pub(crate) fn newest_pending_delete(&self) -> Option<InodeId> {
        self.pending_deletes.last_key()
    }

    pub(crate) fn has_pending_deletes(&self) -> bool {
        self.pending_deletes.len() > 0
    }

    pub(crate) fn last_id(&self) -> InodeId {
        InodeId(self.last_id)
    }

    pub(crate) fn create_root(&mut self, root: &Inode) {
        self.last_id = InodeId::ROOT.0;
        self.inodes.insert(InodeId::ROOT, root);
    }

    /// Gives a new row its id. The caller saves the inode.
    pub(crate) fn allocate(&mut self, row: Inode) -> LoadedInode {
        self.last_id += 1;
        LoadedInode::new(self.last_id(), row)
    }

    pub(crate) fn skip_ids(&mut self, count: u64) {
        self.last_id += count;
    }

    /// Has the next inodes numbered from `last + 1` on, and returns the last id before that.
    pub(crate) fn number_after(&mut self, last: u64) -> u64 {
        std::mem::replace(&mut self.last_id, last)
    }

    pub(crate) fn save(&mut self, inode: &LoadedInode) {
        self.inodes.insert(inode.id, inode);
    }

    /// Stores a symbolic link's target, and sets the link's length. The caller saves the link.
    pub(crate) fn set_symlink_target(&mut self, link: &mut LoadedInode, target: &Bytes) {
        link.length = target.len() as u64;
        self.symlinks.insert(link.id, target);
    }

    pub(crate) fn queue_delete_if_unreachable(&mut self, inode: &LoadedInode) {
        if inode.is_unreachable() {
            self.pending_deletes.insert(inode.id, &());
        }
    }

    /// Finishes a pending delete, once no other table has rows of the inode.
    pub(crate) fn remove(&mut self, id: InodeId) {
        self.symlinks.remove(id);
        self.inodes.remove(id);
        self.pending_deletes.remove(id);
    }
}
