//! The table of snapshots, their names, and the directories that have them.

use keelfs_proto::InodeId;
use keelfs_proto::wire::SnapshotOrigin;

use super::LIVE;
use crate::namespace::Charge;
use crate::schema::{Meta, RootRow, SnapshotRow};
use crate::store::{Name, Sections, table_group};

/// The slot in the number of a `.snapshot` directory. No snapshot has it.
pub(crate) const LISTING_SLOT: u64 = InodeId::SLOT_MAX;

/// The slot in the numbers of a snapshot's inodes. A slot is used again only after a million more
/// snapshots, by when no cache still has the numbers of the last.
pub(crate) fn slot_of(epoch: u64) -> u64 {
    epoch & InodeId::SLOT_MAX
}

/// A tree at one moment: a snapshot, or a directory as it is now.
#[derive(Clone, Copy)]
pub(crate) struct View {
    pub(crate) root: InodeId,
    pub(crate) epoch: u64,
    /// No inode with a higher id is in the view.
    pub(crate) last_inode: InodeId,
}

impl View {
    pub(crate) fn live(root: InodeId) -> View {
        View { root, epoch: LIVE, last_inode: InodeId::LIVE_MAX }
    }

    pub(crate) fn of(epoch: u64, snapshot: &SnapshotRow) -> View {
        View { root: InodeId(snapshot.root), epoch, last_inode: InodeId(snapshot.last_inode) }
    }
}

impl SnapshotRow {
    pub(crate) fn origin(&self) -> SnapshotOrigin {
        SnapshotOrigin::try_from(self.origin).expect("a row holds only origins of its level")
    }

    pub(crate) fn kept_charge(&self) -> Charge {
        self.kept.unwrap_or_default().into()
    }
}

table_group! {
    /// A snapshot is either dying, or in each index that applies to it.
    pub(crate) struct Snapshots {
        last_epoch: u64,
        /// The last inode id when the last snapshot was taken.
        last_epoch_inode: InodeId,
    }
    tables {
        /// By epoch.
        40 snapshots: u64 => SnapshotRow,
        /// The epoch of the snapshot in each slot.
        41 snapshot_slots: u64 => u64,
        42 root_snapshots: (InodeId, u64) => (),
        /// The epoch of each snapshot, by its root and its name.
        43 snapshot_names: (InodeId, Name) => u64,
        44 snapshot_roots: InodeId => RootRow,
        /// Snapshots that are deleted, and that may still hold versions.
        45 dying_snapshots: u64 => (),
        /// The epochs of backups' snapshots, by the uptime at which they end.
        46 backup_snapshots: (u64, u64) => (),
    }
}

impl Snapshots {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Snapshots {
        let (last_epoch, last_epoch_inode) = (header.last_epoch, InodeId(header.last_epoch_inode));
        Snapshots { last_epoch, last_epoch_inode, ..Snapshots::from_sections(sections) }
    }

    pub(crate) fn last_epoch(&self) -> u64 {
        self.last_epoch
    }

    pub(crate) fn last_epoch_inode(&self) -> InodeId {
        self.last_epoch_inode
    }

    /// How many snapshots there are, without the dying.
    pub(crate) fn count(&self) -> u64 {
        self.snapshot_slots.len()
    }

    /// False if the inode is newer than every snapshot, as when there is none. Callers ask this
    /// first, so that those who take no snapshots pay nothing for them.
    pub(crate) fn may_cover(&self, id: InodeId) -> bool {
        self.snapshots.len() > 0 && id <= self.last_epoch_inode
    }

    /// A snapshot that something in the state refers to. It may be dying.
    pub(crate) fn get(&self, epoch: u64) -> SnapshotRow {
        self.snapshots.get(epoch).expect("a snapshot outlives every reference to it")
    }

    /// The epoch of the snapshot that an inode's number points into, unless that is deleted.
    pub(crate) fn epoch_of(&self, id: InodeId) -> Option<u64> {
        self.snapshot_slots.get(id.slot())
    }

    pub(crate) fn named(&self, root: InodeId, name: &[u8]) -> Option<u64> {
        self.snapshot_names.get((root, name))
    }

    /// The names and epochs of a root's snapshots, from the name `start` on.
    pub(crate) fn names_from<'a>(
        &'a self,
        root: InodeId,
        start: &[u8],
    ) -> impl Iterator<Item = (&'a [u8], u64)> + use<'a> {
        self.snapshot_names.under_from(root, start)
    }

    /// The epochs of a root's snapshots, the oldest first.
    pub(crate) fn of_root(&self, root: InodeId) -> impl Iterator<Item = u64> {
        self.root_snapshots.keys_under(root)
    }

    pub(crate) fn newest_of_root(&self, root: InodeId, before: u64) -> Option<u64> {
        self.root_snapshots.before(root, before).map(|(epoch, ())| epoch)
    }

    pub(crate) fn root(&self, directory: InodeId) -> Option<RootRow> {
        (self.snapshot_roots.len() > 0).then(|| self.snapshot_roots.get(directory)).flatten()
    }

    pub(crate) fn roots_after(&self, after: InodeId) -> impl Iterator<Item = InodeId> {
        self.snapshot_roots.keys_from(after).filter(move |id| *id != after)
    }

    /// The epoch of the oldest snapshot, which may be dying.
    pub(crate) fn oldest(&self) -> Option<u64> {
        (self.snapshots.len() > 0).then(|| self.snapshots.keys().next()).flatten()
    }

    pub(crate) fn oldest_dying(&self) -> Option<u64> {
        (self.dying_snapshots.len() > 0).then(|| self.dying_snapshots.keys().next()).flatten()
    }

    /// The uptime at which the next backup's snapshot ends, and its epoch.
    pub(crate) fn first_backup_expiry(&self) -> Option<(u64, u64)> {
        self.backup_snapshots.keys().next()
    }

    /// Adds a snapshot, and returns its epoch.
    pub(crate) fn add(&mut self, snapshot: &SnapshotRow) -> u64 {
        let is_free = |epoch: &u64| {
            ![0, LISTING_SLOT].contains(&slot_of(*epoch))
                && !self.snapshot_slots.contains(slot_of(*epoch))
        };
        let epoch = (self.last_epoch + 1..LIVE).find(is_free).expect("most slots are free");
        let root = InodeId(snapshot.root);
        (self.last_epoch, self.last_epoch_inode) = (epoch, InodeId(snapshot.last_inode));
        self.snapshots.insert(epoch, snapshot);
        self.snapshot_slots.insert(slot_of(epoch), &epoch);
        self.root_snapshots.insert((root, epoch), &());
        self.snapshot_names.insert((root, snapshot.name.as_bytes()), &epoch);
        if snapshot.origin() == SnapshotOrigin::Backup {
            self.backup_snapshots.insert((snapshot.expires, epoch), &());
        }
        self.edit_root(root, snapshot.created, |row| {
            (row.count, row.last_created) = (row.count + 1, snapshot.created);
        });
        epoch
    }

    /// Renames a snapshot. If a schedule took it, it is from now on the user's to delete.
    pub(crate) fn rename(&mut self, epoch: u64, name: String, time: i64) {
        let mut snapshot = self.get(epoch);
        let root = InodeId(snapshot.root);
        self.snapshot_names.remove((root, snapshot.name.as_bytes()));
        self.snapshot_names.insert((root, name.as_bytes()), &epoch);
        snapshot.origin = SnapshotOrigin::User.into();
        self.snapshots.insert(epoch, &SnapshotRow { name, ..snapshot });
        self.edit_root(root, time, |_| {});
    }

    /// Makes a snapshot dying, which hides it at once, and returns its row.
    pub(crate) fn delete(&mut self, epoch: u64, time: i64) -> SnapshotRow {
        let snapshot = self.get(epoch);
        let root = InodeId(snapshot.root);
        self.snapshot_slots.remove(slot_of(epoch));
        self.root_snapshots.remove((root, epoch));
        self.snapshot_names.remove((root, snapshot.name.as_bytes()));
        self.backup_snapshots.remove((snapshot.expires, epoch));
        self.dying_snapshots.insert(epoch, &());
        self.edit_root(root, time, |row| row.count -= 1);
        snapshot
    }

    /// Drops the row of a dying snapshot that holds no version any more.
    pub(crate) fn remove(&mut self, epoch: u64) {
        self.dying_snapshots.remove(epoch);
        self.snapshots.remove(epoch);
    }

    /// Adds to what a snapshot keeps, and returns the root to charge.
    pub(crate) fn add_kept(&mut self, epoch: u64, charge: Charge) -> Option<InodeId> {
        let mut snapshot = self.get(epoch);
        snapshot.kept = Some((snapshot.kept_charge() + charge).into());
        self.snapshots.insert(epoch, &snapshot);
        self.root_of_living(epoch, &snapshot)
    }

    /// The root that is charged for what a snapshot keeps. A dying snapshot has none.
    pub(crate) fn root_to_charge(&self, epoch: u64) -> Option<InodeId> {
        self.root_of_living(epoch, &self.get(epoch))
    }

    fn root_of_living(&self, epoch: u64, snapshot: &SnapshotRow) -> Option<InodeId> {
        (!self.dying_snapshots.contains(epoch)).then_some(InodeId(snapshot.root))
    }

    /// Makes a directory a root if it is not one, and changes its row.
    pub(crate) fn edit_root(&mut self, root: InodeId, time: i64, edit: impl FnOnce(&mut RootRow)) {
        let mut row = self.root(root).unwrap_or_default();
        // Mounts tell from this time that a listing of `.snapshot` is out of date.
        row.changed = time.max(row.changed.saturating_add(1));
        edit(&mut row);
        self.snapshot_roots.insert(root, &row);
    }

    /// Drops the row of a root that has no snapshots.
    pub(crate) fn forget_root(&mut self, root: InodeId) {
        if self.snapshot_roots.len() > 0 {
            self.snapshot_roots.remove(root);
        }
    }
}
