//! Listing snapshots and their roots, and the space that snapshots hold.

use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::paths::SNAPSHOT_DIR;
use keelfs_proto::wire::{
    ListSnapshots, Snapshot, SnapshotList, SnapshotRoot, SnapshotSchedule, Status, Target,
};
use keelfs_proto::{InodeId, Result, fail};

use super::tree_paths::TreePaths;
use crate::checks::check_snapshot_name_length;
use crate::namespace::{Credentials, HOLE, LIST, LoadedInode, clip};
use crate::schema::{ScheduleRow, Version};
use crate::snapshots::{VersionId, View, slot_of};
use crate::state::State;

impl State {
    /// A directory's snapshots. With `with_space` this can take long, so call it on a copy of the
    /// state.
    pub fn list_snapshots(&self, who: &Credentials, op: &ListSnapshots) -> Result<SnapshotList> {
        let root = self.possible_root(who, &op.target)?;
        who.require(LIST, &root)?;
        let mut snapshots = Vec::new();
        for epoch in self.snapshots.of_root(root.id).filter(|epoch| self.is_shown_to(who, *epoch)) {
            let mut snapshot = self.describe_snapshot(epoch);
            // The sizes would tell others of files that they may not see.
            if op.with_space && who.owns(&root) {
                let [bytes, space] = self.held_alone(epoch)?;
                (snapshot.own_bytes, snapshot.own_space) = (Some(bytes), Some(space));
            }
            snapshots.push(snapshot);
        }
        Ok(SnapshotList { root: Some(self.describe_root(who, &root)), snapshots })
    }

    /// A page of the snapshot roots that the caller owns and can reach. Finding their paths can
    /// take long, so call this on a copy of the state.
    pub fn list_snapshot_roots(&self, who: &Credentials, after: InodeId) -> Vec<SnapshotRoot> {
        let owned = self.snapshots.roots_after(after).filter(|id| who.owns(&self.inode(*id)));
        let listed = |root: LoadedInode| SnapshotRoot {
            path: self.path_of(root.id),
            ..self.describe_root(who, &root)
        };
        let reachable = owned.filter_map(|id| self.by_id(who, id).ok());
        reachable.take(PAGE_ITEMS_MAX / 10).map(listed).collect()
    }

    /// How many snapshots the cluster has, and the bytes that only they hold, with replicas.
    pub fn snapshot_totals(&self) -> (u64, u64) {
        let space = self.quotas.beneath(InodeId::ROOT).kept_space;
        (self.snapshots.count(), space.try_into().unwrap_or(u64::MAX))
    }

    /// Whether a path leads into a snapshot. Reading there can take longer than a lock should be
    /// held, as when a million names have been added to a directory since.
    pub fn leads_into_snapshot(&self, who: &Credentials, target: &Option<Target>) -> bool {
        self.snapshots.count() > 0
            && self.lookup(who, target).is_ok_and(|found| found.id.is_in_snapshot())
    }

    /// The files with bytes that only snapshots hold, of the snapshots of `top` and of the
    /// directories beneath it. Each has its number in one such snapshot.
    pub fn files_kept_beneath(&self, top: InodeId) -> impl Iterator<Item = InodeId> {
        let is_beneath = move |root: &InodeId| self.inodes.upwards(Some(*root)).any(|id| id == top);
        let roots = self.snapshots.roots_after(InodeId(0)).filter(is_beneath);
        roots.flat_map(|root| self.snapshots.of_root(root)).flat_map(move |epoch| {
            let with_bytes = |id: &VersionId| self.versions.get(*id).kept_bytes > 0;
            let versions = self.versions.held_by(epoch).filter(with_bytes);
            versions.map(move |(file, _)| file.in_slot(slot_of(epoch)))
        })
    }

    /// A path for each of these inodes, which snapshots cover.
    pub fn paths_in_snapshots(&self, ids: &[InodeId]) -> Result<Vec<Vec<u8>>> {
        let mut paths = Vec::new();
        for ids in ids.chunk_by(|one, other| one.slot() == other.slot()) {
            let epoch = self.epoch_of(ids[0]).expect("the snapshot exists");
            let snapshot = self.snapshots.get(epoch);
            let mut tree = TreePaths::new(self, View::of(epoch, &snapshot));
            let parents = Vec::from_iter(ids.iter().map(|id| tree.parents(id.live()).pop()));
            for (id, parent) in ids.iter().zip(&parents) {
                parent.iter().for_each(|parent| tree.want(*parent, id.live()));
            }
            tree.search()?;
            let root = self.path_of(InodeId(snapshot.root));
            let root = root.strip_suffix(b"/").unwrap_or(&root);
            let top = format!("/{SNAPSHOT_DIR}/{}/", snapshot.name);
            for (id, parent) in ids.iter().zip(parents) {
                let name = |parent| Some((parent, *tree.names(parent, id.live()).first()?));
                let below = parent.and_then(name).map(|(parent, name)| tree.path(parent, name));
                paths.push([root, top.as_bytes(), &below.unwrap_or_default()].concat());
            }
        }
        Ok(paths)
    }

    /// The directory that a call about snapshots names.
    pub(crate) fn possible_root(
        &self,
        who: &Credentials,
        target: &Option<Target>,
    ) -> Result<LoadedInode> {
        let root = self.lookup(who, target)?;
        root.require_directory()?;
        if root.id.is_in_snapshot() {
            fail!(InvalidInput, "it is in a snapshot; name the directory that has the snapshots");
        }
        Ok(root)
    }

    /// The epoch of one of a directory's snapshots.
    pub(crate) fn named_snapshot(
        &self,
        who: &Credentials,
        root: InodeId,
        name: &str,
    ) -> Result<u64> {
        check_snapshot_name_length(name)?;
        let found = self.snapshots.named(root, name.as_bytes());
        match found.filter(|epoch| self.is_shown_to(who, *epoch)) {
            Some(epoch) => Ok(epoch),
            None => fail!(NotFound, "the directory has no snapshot named {name:?}"),
        }
    }

    pub(crate) fn describe_snapshot(&self, epoch: u64) -> Snapshot {
        let row = self.snapshots.get(epoch);
        let root = InodeId(row.root);
        let status = self.status(&self.inode(root.in_slot(slot_of(epoch))));
        Snapshot {
            name: row.name,
            number: epoch,
            // With their ACLs, a directory's snapshots might not fit into one message.
            status: Some(Status { acl: None, ..status }),
            directory_modified: self.inode_at(root, epoch).expect("it is covered").modified,
            origin: row.origin,
            own_bytes: None,
            own_space: None,
        }
    }

    fn describe_root(&self, who: &Credentials, root: &LoadedInode) -> SnapshotRoot {
        let shown = self.snapshots.of_root(root.id).filter(|epoch| self.is_shown_to(who, *epoch));
        let schedule = |ScheduleRow { every_ms, keep, failure, .. }| SnapshotSchedule {
            every_ms,
            keep,
            failure,
        };
        SnapshotRoot {
            status: Some(self.status(root)),
            count: shown.count() as u32,
            schedule: self.schedules.get(root.id).map(schedule),
            ..SnapshotRoot::default()
        }
    }

    /// The bytes that deleting a snapshot would free, and the same with replicas.
    fn held_alone(&self, epoch: u64) -> Result<[u64; 2]> {
        let (mut bytes, mut space) = (0u64, 0u64);
        for id in self.versions.held_by(epoch) {
            check_cancelled()?;
            let version = self.versions.get(id);
            if version.kept_bytes > 0 && self.newest_showing(id.0, epoch).is_none() {
                let own = version.kept_bytes - self.bytes_for_heir(id);
                bytes = bytes.saturating_add(own);
                space = space.saturating_add(own.saturating_mul(version.row().replication.into()));
            }
        }
        Ok([bytes, space])
    }

    /// How many of a version's bytes the version before it needs.
    fn bytes_for_heir(&self, (file, number): VersionId) -> u64 {
        let Some((heir, Version { length_max, .. })) = self.versions.last_before(file, number)
        else {
            return 0;
        };
        let rows = self.kept_extents.rows_from((file, number), 0).filter(|row| row.block != HOLE);
        (rows.filter_map(|row| clip(row, 0..length_max)))
            .flat_map(|row| {
                self.kept_extents.gaps((file, heir), row.offset..row.offset + row.length)
            })
            .map(|gap| gap.end - gap.start)
            .sum()
    }
}
