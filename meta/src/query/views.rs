//! Reading an inode by its number, whether it is live, in a snapshot, or a `.snapshot` directory.
//!
//! The number says which, as [`InodeId::slot`] explains. Every query reads rows through the methods
//! here, so every query, and with it every protocol, works in snapshots too.

use bytes::Bytes;
use keelfs_proto::InodeId;
use keelfs_proto::paths::SNAPSHOT_DIR;
use keelfs_proto::wire::{Extent, SnapshotOrigin};

use crate::namespace::{Credentials, LoadedInode};
use crate::schema::Inode;
use crate::snapshots::{LISTING_SLOT, LIVE, slot_of};
use crate::state::State;

type Entries<'a> = Box<dyn Iterator<Item = (&'a [u8], InodeId)> + 'a>;

impl State {
    /// An inode, if it exists. For a number in a snapshot, this does not check that the snapshot
    /// covers the inode; a number from a client goes through `by_id`, which does.
    pub fn find(&self, id: InodeId) -> Option<LoadedInode> {
        match id.slot() {
            0 => self.inodes.get(id),
            LISTING_SLOT => self.snapshot_dir_row(id.live()).map(|row| LoadedInode::new(id, row)),
            _ => self.row_in_snapshot(id).map(|row| LoadedInode::new(id, row)),
        }
    }

    /// An inode that something in the state refers to. Panics if it does not exist.
    pub fn inode(&self, id: InodeId) -> LoadedInode {
        self.find(id).expect("an inode outlives every reference to it")
    }

    /// The extents of a file that end after `offset`, in order, as readers see them.
    pub fn extents_from(&self, file: InodeId, offset: u64) -> impl Iterator<Item = Extent> {
        let live = (!file.is_in_snapshot()).then(|| self.extents.extents_from(file, offset));
        let kept = self.epoch_of(file).filter(|epoch| *epoch != LIVE);
        let kept = kept.map(|epoch| Box::new(self.extents_at(file.live(), offset, epoch)));
        live.into_iter().flatten().chain(kept.into_iter().flatten())
    }

    /// The inode that a name in `directory` leads to. A real entry named `.snapshot` comes first.
    pub(crate) fn entry(
        &self,
        who: &Credentials,
        directory: InodeId,
        name: &[u8],
    ) -> Option<InodeId> {
        match directory.slot() {
            0 => self.directories.get(directory, name).or_else(|| {
                (name == SNAPSHOT_DIR.as_bytes() && self.snapshots.root(directory).is_some())
                    .then(|| directory.in_slot(LISTING_SLOT))
            }),
            LISTING_SLOT => {
                let epoch = self.snapshots.named(directory.live(), name)?;
                self.is_shown_to(who, epoch).then(|| directory.in_slot(slot_of(epoch)))
            }
            slot => {
                let found = self.entry_at(directory.live(), name, self.epoch_of(directory)?);
                found.map(|id| id.in_slot(slot))
            }
        }
    }

    /// A directory's entries from the name `start` on. A file has none.
    pub(crate) fn entries<'a>(
        &'a self,
        who: &'a Credentials,
        directory: InodeId,
        start: &[u8],
    ) -> Entries<'a> {
        match (directory.slot(), self.epoch_of(directory)) {
            (0, _) => Box::new(self.directories.list_from(directory, start)),
            (LISTING_SLOT, _) => Box::new(
                (self.snapshots.names_from(directory.live(), start))
                    .filter(|(_, epoch)| self.is_shown_to(who, *epoch))
                    .map(move |(name, epoch)| (name, directory.in_slot(slot_of(epoch)))),
            ),
            (slot, Some(epoch)) => Box::new(
                self.entries_at(directory.live(), start, epoch)
                    .map(move |(name, id)| (name, id.in_slot(slot))),
            ),
            (_, None) => Box::new(std::iter::empty()),
        }
    }

    pub(crate) fn symlink_target(&self, link: InodeId) -> Option<Bytes> {
        self.symlink_target_at(link.live(), self.epoch_of(link)?)
    }

    pub(crate) fn xattr(&self, id: InodeId, name: &[u8]) -> Option<Bytes> {
        self.xattr_at(id.live(), name, self.epoch_of(id)?)
    }

    pub(crate) fn xattr_names(&self, id: InodeId) -> impl Iterator<Item = &[u8]> {
        self.epoch_of(id).into_iter().flat_map(move |epoch| self.xattr_names_at(id.live(), epoch))
    }

    pub(crate) fn has_xattrs(&self, id: InodeId) -> bool {
        self.epoch_of(id).is_some_and(|epoch| match self.versions.seen_at(id.live(), epoch) {
            Some(version) => version.has_xattrs,
            None => self.xattrs.has_any(id.live()),
        })
    }

    /// Whether the caller may know of a snapshot. Nobody has asked for a backup's snapshot, so it
    /// must not keep open to others what an owner has since deleted or made private.
    pub(crate) fn is_shown_to(&self, who: &Credentials, epoch: u64) -> bool {
        who.is_admin() || self.snapshots.get(epoch).origin() != SnapshotOrigin::Backup
    }

    /// The epoch at which an inode is read. A `.snapshot` directory has none, and nor has an inode
    /// of a deleted snapshot.
    pub(crate) fn epoch_of(&self, id: InodeId) -> Option<u64> {
        if id.is_in_snapshot() { self.snapshots.epoch_of(id) } else { Some(LIVE) }
    }

    /// A `.snapshot` directory has the owner and the permissions that its root has now.
    fn snapshot_dir_row(&self, root: InodeId) -> Option<Inode> {
        let (listed, mut row) = (self.snapshots.root(root)?, *self.inodes.get(root)?);
        (row.parent, row.length, row.links) = (root.0, listed.count.into(), 2 + listed.count);
        row.set_times(listed.changed, listed.changed, listed.changed);
        Some(row)
    }

    fn row_in_snapshot(&self, id: InodeId) -> Option<Inode> {
        let epoch = self.snapshots.epoch_of(id)?;
        let mut row = self.inode_at(id.live(), epoch)?;
        (row.parent, row.open_count) = (InodeId(row.parent).in_slot(id.slot()).0, 0);
        let snapshot = row.is_directory().then(|| self.snapshots.get(epoch));
        if let Some(snapshot) = snapshot.filter(|snapshot| snapshot.root == id.live().0) {
            // Hadoop's distcp orders two snapshots by these modification times.
            row.set_times(snapshot.created, row.accessed(), row.changed());
            row.parent = id.in_slot(LISTING_SLOT).0;
        }
        Some(row)
    }
}
