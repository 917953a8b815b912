//! Keeping the rows that snapshots show, and freeing them when no snapshot does.
//! [`crate::snapshots`] has the design.
//!
//! Every change to an inode's rows first calls [`State::keep`]. The few functions that write such
//! rows do that, so an operation need not know of snapshots.

use bytes::Bytes;
use keelfs_proto::InodeId;

use crate::namespace::{Charge, Extents, LoadedInode};
use crate::schema::{Inode, KeptRow, Version};
use crate::snapshots::{ExtentKeeper, RangeSet, RowKind, VersionId};
use crate::state::State;

/// What dealing with one version or one of its rows costs, in rows of the reaper's budget.
const STEP_COST: usize = 4;

/// An inode's latest version, in which its rows are kept as they change.
#[derive(Clone, Copy)]
pub(crate) struct LatestVersion {
    id: VersionId,
    length_max: u64,
    has_links: bool,
}

impl State {
    /// Prepares for a change of an inode, which must not be saved yet. If a snapshot shows the
    /// inode as it is, this makes a version. Returns the inode's latest version, if it has any.
    pub(crate) fn keep(&mut self, id: InodeId) -> Option<LatestVersion> {
        if !self.snapshots.may_cover(id) {
            return None;
        }
        let latest = self.versions.latest(id).map(|(number, version)| LatestVersion {
            id: (id, number),
            length_max: version.length_max,
            has_links: version.has_links,
        });
        if latest.is_some_and(|latest| latest.id.1 == self.snapshots.last_epoch()) {
            return latest;
        }
        let inode = self.inodes.get(id)?;
        let has_links = !inode.is_directory() && inode.links > 1;
        let Some(holder) = self.newest_covering(id) else {
            // The climb from each of a file's names is long, so the next change is spared it.
            if has_links {
                self.versions.note_arrival(id, self.snapshots.last_epoch());
            }
            return latest;
        };
        let version = Version {
            inode: Some(*inode),
            holder,
            arrived: self.versions.arrival(id),
            symlink: self.inodes.symlink_target(id).unwrap_or_default(),
            length_max: inode.length.max(latest.map_or(0, |latest| latest.length_max)),
            has_links: has_links || latest.is_some_and(|latest| latest.has_links),
            kept_bytes: 0,
            kept_names: 0,
            has_xattrs: self.xattrs.has_any(id),
        };
        self.acls.share_acl(&inode);
        self.versions.add((id, holder), &version);
        let Version { length_max, has_links, .. } = version;
        Some(LatestVersion { id: (id, holder), length_max, has_links })
    }

    /// Prepares for saving an inode. Opening a file and compacting it change its row, but nothing
    /// that a snapshot shows.
    pub(crate) fn keep_before_saving(&mut self, inode: &LoadedInode) {
        let shown = |row: &Inode| Inode { open_count: 0, extents: 0, stored: 0, ..*row };
        if self.snapshots.may_cover(inode.id)
            && self.inodes.get(inode.id).is_some_and(|old| shown(&old) != shown(inode))
        {
            self.keep(inode.id);
        }
    }

    /// Has `change` give `inode` a name in `directory`, or take it away, and keeps what was there.
    pub(crate) fn change_name(
        &mut self,
        (directory, name): (InodeId, &[u8]),
        inode: &mut LoadedInode,
        change: impl FnOnce(&mut State, &mut LoadedInode),
    ) {
        let (of_directory, of_inode) = (self.keep(directory), self.keep(inode.id));
        let of_inode = of_inode.filter(|latest| latest.has_links);
        let look = |state: &State, inode: &LoadedInode| {
            let entry = of_directory.and_then(|_| state.directories.get(directory, name));
            (entry, of_inode.is_some() && state.directories.is_parent(directory, inode))
        };
        let before = look(self, inode);
        change(self, inode);
        let after = look(self, inode);
        if let Some(latest) = of_directory {
            self.keep_row(latest, RowKind::Entry, name, [before.0, after.0].map(KeptRow::of_entry));
            if after.0.is_some() && self.snapshots.may_cover(inode.id) {
                self.versions.note_arrival(inode.id, self.snapshots.last_epoch());
            }
        }
        if let Some(latest) = of_inode {
            let rows = [before.1, after.1].map(KeptRow::of_parent);
            self.keep_row(latest, RowKind::Parent, &directory.0.to_be_bytes(), rows);
        }
    }

    /// Sets an extended attribute, or with `None` removes it, and keeps what was there.
    pub(crate) fn change_xattr(&mut self, id: InodeId, name: &[u8], value: Option<Bytes>) {
        if let Some(latest) = self.keep(id) {
            let rows = [self.xattrs.get((id, name)), value.clone()].map(KeptRow::of_xattr);
            self.keep_row(latest, RowKind::Xattr, name, rows);
        }
        match value {
            Some(value) => self.xattrs.insert((id, name), &value),
            None => self.xattrs.remove((id, name)),
        }
    }

    /// Has `change` edit a file's extents. What the file loses is kept in `latest`.
    pub(crate) fn change_extents(
        &mut self,
        latest: Option<LatestVersion>,
        change: impl FnOnce(&mut Extents, &mut ExtentKeeper),
    ) {
        let mut keeper = ExtentKeeper {
            refcounts: self.blocks.refcounts(&mut self.edit),
            kept: &mut self.kept_extents,
            version: latest.map(|latest| (latest.id, latest.length_max)),
            bytes: 0,
            filled: RangeSet::default(),
        };
        change(&mut self.extents, &mut keeper);
        let bytes = keeper.bytes as i64;
        if let Some(latest) = latest {
            self.count_kept(latest.id, 0, bytes);
        }
    }

    /// Whether [`State::reap_history`] has anything to do.
    pub(crate) fn has_history_to_reap(&self) -> bool {
        self.snapshots.oldest_dying().is_some() || self.spent_arrival().is_some()
    }

    /// Frees some of what only deleted snapshots need. Returns how much of `budget` it has used,
    /// which is 0 if there is nothing to free.
    pub(crate) fn reap_history(&mut self, budget: usize) -> usize {
        // The oldest goes first, so that no version passes to a snapshot that is dying too.
        let Some(dying) = self.snapshots.oldest_dying() else {
            let Some(id) = self.spent_arrival() else { return 0 };
            self.versions.forget_arrival(id);
            return 1;
        };
        let Some(id) = self.versions.held_by(dying).next() else {
            self.snapshots.remove(dying);
            return 1;
        };
        let mut used = STEP_COST;
        let holder = self.newest_showing(id.0, dying);
        if holder.is_none() {
            let heir = self.versions.last_before(id.0, id.1);
            let heir = heir.map(|(number, version)| ((id.0, number), version.length_max));
            while self.hand_down_row(id, heir) {
                used += STEP_COST;
                if used >= budget {
                    return used;
                }
            }
        }
        let version = self.versions.get(id);
        self.versions.remove(id, &version);
        self.charge_holder(dying, -version.charge());
        match holder {
            Some(holder) => {
                self.charge_holder(holder, version.charge());
                self.versions.add(id, &Version { holder, ..version });
            }
            None => self.acls.release_acl(&version.row()),
        }
        used
    }

    /// An inode whose arrival is older than every snapshot, and so excludes none.
    fn spent_arrival(&self) -> Option<InodeId> {
        let (epoch, id) = self.versions.first_arrival()?;
        self.snapshots.oldest().is_none_or(|oldest| epoch < oldest).then_some(id)
    }

    /// Moves one row of a version to its heir, or frees it. Returns whether there was a row.
    fn hand_down_row(&mut self, id: VersionId, heir: Option<(VersionId, u64)>) -> bool {
        let mut refcounts = self.blocks.refcounts(&mut self.edit);
        let (names, bytes) = match self.kept_extents.hand_down(&mut refcounts, id, heir) {
            Some(bytes) => ([0; 2], bytes.map(|bytes| bytes as i64)),
            None => match self.kept_rows.hand_down(id, heir.map(|(heir, _)| heir)) {
                Some(names) => (names, [0; 2]),
                None => return false,
            },
        };
        self.count_kept(id, -names[0], -bytes[0]);
        if let Some((heir, _)) = heir {
            self.count_kept(heir, names[1], bytes[1]);
        }
        true
    }

    fn keep_row(&mut self, latest: LatestVersion, kind: RowKind, name: &[u8], rows: [KeptRow; 2]) {
        let names = self.kept_rows.note(latest.id, kind, name, rows);
        self.count_kept(latest.id, names, 0);
    }

    /// Adds to the names and bytes that a version keeps, and charges its holder for them.
    fn count_kept(&mut self, id: VersionId, names: i64, bytes: i64) {
        if (names, bytes) != (0, 0) {
            let sum =
                |count: u64, more| count.checked_add_signed(more).expect("each row is counted");
            let mut version = self.versions.get(id);
            version.kept_names = sum(version.kept_names, names);
            version.kept_bytes = sum(version.kept_bytes, bytes);
            self.versions.save(id, &version);
            let charge = Charge::kept(names, bytes.into(), version.row().replication);
            self.charge_holder(version.holder, charge);
        }
    }

    fn charge_holder(&mut self, holder: u64, charge: Charge) {
        if charge != Charge::default() {
            let root = self.snapshots.add_kept(holder, charge);
            self.quotas.charge(root, charge);
        }
    }
}
