//! The old versions of inodes, the index of them by holder, and the arrivals.

use keelfs_proto::InodeId;

use super::LIVE;
use crate::namespace::Charge;
use crate::schema::{Inode, Version};
use crate::store::{Sections, table_group};

/// An inode, and the number of one of its versions.
pub(crate) type VersionId = (InodeId, u64);

table_group! {
    /// Each version and each arrival has one row in its index.
    pub(crate) struct Versions {}
    tables {
        48 versions: (InodeId, u64) => Version,
        /// The number of each version, by its holder and its inode.
        49 held_versions: (u64, InodeId) => u64,
        /// The last epoch at the time when an inode got its present names.
        50 arrivals: InodeId => u64,
        51 arrival_order: (u64, InodeId) => (),
    }
}

impl Version {
    pub(crate) fn row(&self) -> Inode {
        self.inode.expect("a version has an inode")
    }

    /// What the version's holder is charged for it.
    pub(crate) fn charge(&self) -> Charge {
        Charge::kept(self.kept_names as i64, self.kept_bytes.into(), self.row().replication)
    }
}

impl Versions {
    pub(crate) fn load(sections: &mut Sections) -> Versions {
        Versions::from_sections(sections)
    }

    pub(crate) fn get(&self, id: VersionId) -> Version {
        self.versions.get(id).expect("a version outlives every reference to it")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (VersionId, Version)> {
        self.versions.iter()
    }

    pub(crate) fn all_of(&self, id: InodeId) -> impl Iterator<Item = (u64, Version)> {
        (self.versions.len() > 0).then(|| self.versions.under(id)).into_iter().flatten()
    }

    /// The version that a reader at `epoch` sees, or `None` if that reader sees the live inode.
    pub(crate) fn seen_at(&self, id: InodeId, epoch: u64) -> Option<Version> {
        let mut later = (epoch != LIVE).then(|| self.versions.under_from(id, epoch))?;
        later.next().map(|(_, version)| version)
    }

    /// The versions in which a reader at `epoch` looks for kept rows, in that order.
    pub(crate) fn layers(&self, id: InodeId, epoch: u64) -> impl Iterator<Item = VersionId> {
        let later = (epoch != LIVE).then(|| self.versions.keys_under_from(id, epoch));
        later.into_iter().flatten().map(move |number| (id, number))
    }

    pub(crate) fn last_before(&self, id: InodeId, epoch: u64) -> Option<(u64, Version)> {
        (self.versions.len() > 0).then(|| self.versions.before(id, epoch)).flatten()
    }

    pub(crate) fn latest(&self, id: InodeId) -> Option<(u64, Version)> {
        self.last_before(id, LIVE)
    }

    pub(crate) fn held_by(&self, holder: u64) -> impl Iterator<Item = VersionId> {
        self.held_versions.under(holder)
    }

    /// The inodes that have a version with a holder from `first` up to but not including `end`.
    pub(crate) fn changed_between(&self, first: u64, end: u64) -> impl Iterator<Item = InodeId> {
        let held = self.held_versions.keys_from((first, InodeId(0)));
        held.take_while(move |(holder, _)| *holder < end).map(|(_, id)| id)
    }

    pub(crate) fn add(&mut self, (id, number): VersionId, version: &Version) {
        self.versions.insert((id, number), version);
        self.held_versions.insert((version.holder, id), &number);
    }

    /// Saves a version whose holder has not changed.
    pub(crate) fn save(&mut self, id: VersionId, version: &Version) {
        self.versions.insert(id, version);
    }

    pub(crate) fn remove(&mut self, id: VersionId, version: &Version) {
        self.held_versions.remove((version.holder, id.0));
        self.versions.remove(id);
    }

    /// An inode's arrival, or 0 if no snapshot is old enough for it to matter.
    pub(crate) fn arrival(&self, id: InodeId) -> u64 {
        (self.arrivals.len() > 0).then(|| self.arrivals.get(id)).flatten().unwrap_or(0)
    }

    pub(crate) fn first_arrival(&self) -> Option<(u64, InodeId)> {
        (self.arrival_order.len() > 0).then(|| self.arrival_order.keys().next()).flatten()
    }

    pub(crate) fn note_arrival(&mut self, id: InodeId, epoch: u64) {
        self.forget_arrival(id);
        self.arrivals.insert(id, &epoch);
        self.arrival_order.insert((epoch, id), &());
    }

    pub(crate) fn forget_arrival(&mut self, id: InodeId) {
        if let epoch @ 1.. = self.arrival(id) {
            self.arrivals.remove(id);
            self.arrival_order.remove((epoch, id));
        }
    }
}
