//! The rows of a live inode as they were at an epoch.
//!
//! The answers are right for an inode that the snapshot of that epoch covers, and for any inode at
//! the epoch [`LIVE`]. Ids here are those of live inodes; `views.rs` translates.

use bytes::Bytes;
use keelfs_proto::InodeId;
use keelfs_proto::paths::SYSTEM_DIR;
use keelfs_proto::wire::Extent;

use crate::schema::{Inode, KeptRow};
use crate::snapshots::{LIVE, RowKind};
use crate::state::State;

impl State {
    pub(crate) fn inode_at(&self, id: InodeId, epoch: u64) -> Option<Inode> {
        match self.versions.seen_at(id, epoch) {
            Some(version) => Some(version.row()),
            None => self.inodes.get(id).map(|live| *live),
        }
    }

    pub(crate) fn entry_at(&self, directory: InodeId, name: &[u8], epoch: u64) -> Option<InodeId> {
        let layers = self.versions.layers(directory, epoch);
        match self.kept_rows.get(layers, RowKind::Entry, name) {
            _ if epoch != LIVE && is_system_dir(directory, name) => None,
            Some(kept) => (kept.inode != 0).then_some(InodeId(kept.inode)),
            None => self.directories.get(directory, name),
        }
    }

    /// A directory's entries in a snapshot, from the name `start` on.
    pub(crate) fn entries_at<'a>(
        &'a self,
        directory: InodeId,
        start: &[u8],
        epoch: u64,
    ) -> impl Iterator<Item = (&'a [u8], InodeId)> + use<'a> {
        let live = self.directories.list_from(directory, start);
        let live = live.map(|(name, id)| (name, KeptRow::of_entry(Some(id))));
        let layers = self.versions.layers(directory, epoch);
        (self.kept_rows.merge(layers, RowKind::Entry, start, live))
            .filter(move |(name, _)| !is_system_dir(directory, name))
            .map(|(name, row)| (name, InodeId(row.inode)))
    }

    pub(crate) fn xattr_at(&self, id: InodeId, name: &[u8], epoch: u64) -> Option<Bytes> {
        match self.kept_rows.get(self.versions.layers(id, epoch), RowKind::Xattr, name) {
            Some(kept) => kept.value,
            None => self.xattrs.get((id, name)),
        }
    }

    pub(crate) fn xattr_names_at(&self, id: InodeId, epoch: u64) -> impl Iterator<Item = &[u8]> {
        let live = self.xattrs.names(id).map(|name| (name, KeptRow::of_xattr(Some(Bytes::new()))));
        let layers = self.versions.layers(id, epoch);
        self.kept_rows.merge(layers, RowKind::Xattr, &[], live).map(|(name, _)| name)
    }

    pub(crate) fn symlink_target_at(&self, link: InodeId, epoch: u64) -> Option<Bytes> {
        let kept = self.versions.seen_at(link, epoch).map(|version| version.symlink);
        kept.or_else(|| self.inodes.symlink_target(link))
    }

    /// The extents of a file in a snapshot that end after `offset`. The first may be cut there.
    pub(crate) fn extents_at(
        &self,
        file: InodeId,
        offset: u64,
        epoch: u64,
    ) -> impl Iterator<Item = Extent> {
        let length = self.inode_at(file, epoch).map_or(0, |file| file.length);
        let live = move |offset| self.extents.row_beneath_overlays(file, offset);
        self.kept_extents.merge(self.versions.layers(file, epoch).collect(), offset..length, live)
    }

    /// The directories that had a name of an inode, whose row at that epoch is `inode`.
    pub(crate) fn parents_at(&self, id: InodeId, inode: &Inode, epoch: u64) -> Vec<InodeId> {
        if inode.is_directory() || inode.links <= 1 {
            return Vec::from_iter(inode.parent());
        }
        let first = self.inodes.get(id).and_then(|live| live.parent());
        let live = self.directories.other_parents_of(id).chain(first);
        let mut names = Vec::from_iter(live.map(|parent| parent.0.to_be_bytes()));
        names.sort_unstable();
        let live = names.iter().map(|name| (&name[..], KeptRow::of_parent(true)));
        let to_id =
            |name: &[u8]| InodeId(u64::from_be_bytes(name.try_into().expect("it is an id")));
        let layers = self.versions.layers(id, epoch);
        let parents = self.kept_rows.merge(layers, RowKind::Parent, &[], live);
        parents.map(|(name, _)| to_id(name)).collect()
    }
}

/// Whether a name is that of the directory of the cluster's own files. No snapshot of the root has
/// it, since it holds the tokens and the scratch files of jobs.
pub(crate) fn is_system_dir(directory: InodeId, name: &[u8]) -> bool {
    directory == InodeId::ROOT && name == SYSTEM_DIR.as_bytes()
}
