//! What has changed between two snapshots of a directory, or between one and the directory now.
//!
//! An inode that differs between the two has a version that a snapshot between them holds, so the
//! index by holder finds all of them without a walk of the tree.
//!
//! The changes are those that HDFS reports. An inode is *followed* if it is in both trees, and its
//! directory in `from` is followed too. Only followed inodes are compared, so a tree that was
//! created or deleted is one change. A name that has left a followed directory is a rename if its
//! inode has a new name anywhere in `to`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::{DIFF_BYTES_MAX, DIFF_CHANGES_MAX, MESSAGE_BYTES_MAX};
use keelfs_proto::wire::{
    DiffSnapshots, Modification, SnapshotChange, SnapshotChangeKind, SnapshotDiff,
};
use keelfs_proto::{InodeId, Result, fail};
use prost::Message;

use super::history::is_system_dir;
use super::tree_paths::TreePaths;
use crate::namespace::{Credentials, LIST};
use crate::schema::Inode;
use crate::snapshots::{RowKind, View};
use crate::state::State;

/// Each page takes the whole comparison again, so pages are large.
const PAGE_BYTES: usize = MESSAGE_BYTES_MAX / 2;

/// A directory, and a name in it.
type Place<'a> = (InodeId, &'a [u8]);

/// The names of one inode that only one of the trees has, in followed directories.
#[derive(Default)]
struct ChangedNames<'a> {
    removed: Vec<Place<'a>>,
    added: Vec<Place<'a>>,
}

struct Comparison<'a> {
    state: &'a State,
    from: TreePaths<'a>,
    to: TreePaths<'a>,
    /// Whether each directory that was looked at is followed.
    followed: HashMap<InodeId, bool>,
    names: BTreeMap<InodeId, ChangedNames<'a>>,
    modified: BTreeMap<InodeId, Modification>,
    /// The directories whose entries differ, or that have a name of a modified inode.
    opened: BTreeSet<InodeId>,
}

/// The changes so far, and the bytes of their paths.
#[derive(Default)]
struct Changes(Vec<SnapshotChange>, usize);

impl State {
    /// A page of a diff. It can take long, so call it on a copy of the state.
    pub fn diff_snapshots(&self, who: &Credentials, op: &DiffSnapshots) -> Result<SnapshotDiff> {
        let root = self.possible_root(who, &op.target)?;
        who.require(LIST, &root)?;
        let tree = |name: &str| -> Result<TreePaths> {
            let epoch = (!name.is_empty()).then(|| self.named_snapshot(who, root.id, name));
            let view = |epoch| View::of(epoch, &self.snapshots.get(epoch));
            Ok(TreePaths::new(self, epoch.transpose()?.map_or(View::live(root.id), view)))
        };
        let mut comparison = Comparison {
            state: self,
            from: tree(&op.from)?,
            to: tree(&op.to)?,
            followed: HashMap::from([(root.id, true)]),
            names: BTreeMap::new(),
            modified: BTreeMap::new(),
            opened: BTreeSet::new(),
        };
        comparison.compare_inodes(op.with_directory_times)?;
        comparison.search_names(who)?;
        let mut changes = comparison.changes()?;

        let order = |change: &SnapshotChange| (change.path.clone(), change.kind);
        changes.retain(|change| op.after.as_ref().is_none_or(|last| order(change) > order(last)));
        changes
            .sort_unstable_by(|one, other| (&one.path, one.kind).cmp(&(&other.path, other.kind)));
        let mut bytes = 0;
        let past_page = changes.iter().position(|change| {
            let is_full = bytes > PAGE_BYTES;
            bytes += change.encoded_len() + 4;
            is_full
        });
        changes.truncate(past_page.unwrap_or(usize::MAX));
        Ok(SnapshotDiff { changes, more: past_page.is_some() })
    }
}

impl<'a> Comparison<'a> {
    /// The epochs of the older and of the newer tree.
    fn epochs(&self) -> (u64, u64) {
        let (one, other) = (self.from.view.epoch, self.to.view.epoch);
        (one.min(other), one.max(other))
    }

    fn rows(&self, id: InodeId) -> Option<(Inode, Inode)> {
        let row = |tree: &TreePaths| self.state.inode_at(id, tree.view.epoch);
        row(&self.to).and_then(|new| Some((row(&self.from)?, new)))
    }

    fn compare_inodes(&mut self, with_directory_times: bool) -> Result<()> {
        let ((older, newer), mut seen) = (self.epochs(), HashSet::new());
        for id in self.state.versions.changed_between(older, newer) {
            check_cancelled()?;
            let Some((old, new)) = self.rows(id) else { continue };
            if !self.is_followed(id, &old) || !seen.insert(id) {
                continue;
            }
            match self.compare_inode(id, &old, &new) {
                Modification::None => {}
                Modification::Time if old.is_directory() && !with_directory_times => {}
                modification => _ = self.modified.insert(id, modification),
            }
            check_size(self.modified.len().max(self.names.len()), 0)?;
        }
        Ok(())
    }

    fn is_followed(&mut self, id: InodeId, row: &Inode) -> bool {
        match row.is_directory() {
            true => self.is_followed_directory(id),
            false => !self.followed_parents(id).is_empty() && !self.to.parents(id).is_empty(),
        }
    }

    fn is_followed_directory(&mut self, directory: InodeId) -> bool {
        // Climb in `from` to a directory that is known, and then decide on the way down.
        let (mut unknown, mut here) = (Vec::new(), directory);
        let mut is_followed = loop {
            if let Some(known) = self.followed.get(&here) {
                break *known;
            }
            unknown.push(here);
            let Some(parent) = self.from.parent(here) else { break false };
            here = parent;
        };
        for id in unknown.into_iter().rev() {
            is_followed = is_followed && self.to.parent(id).is_some();
            self.followed.insert(id, is_followed);
        }
        is_followed
    }

    /// The followed directories that have a name of an inode in `from`.
    fn followed_parents(&mut self, id: InodeId) -> Vec<InodeId> {
        let mut parents = self.from.parents(id);
        parents.retain(|parent| self.is_followed_directory(*parent));
        parents
    }

    fn compare_inode(&mut self, id: InodeId, old: &Inode, new: &Inode) -> Modification {
        let (state, from, to) = (self.state, self.from.view.epoch, self.to.view.epoch);
        let attributes = |row: &Inode| (row.mode, row.owner, row.group, row.acl, row.replication);
        let xattr_differs = |name| state.xattr_at(id, name, from) != state.xattr_at(id, name, to);
        let has_other_contents = match old.is_directory() {
            true => self.compare_entries(id),
            false => old.overwrites != new.overwrites || old.length > new.length,
        };
        if has_other_contents {
            Modification::Contents
        } else if !old.is_directory() && old.length < new.length {
            Modification::Appended
        } else if attributes(old) != attributes(new)
            || self.kept_names(id, RowKind::Xattr).into_iter().any(xattr_differs)
        {
            Modification::Attributes
        } else if old.modified != new.modified {
            Modification::Time
        } else {
            Modification::None
        }
    }

    /// Notes the entries of a directory that differ, and returns whether there are any.
    fn compare_entries(&mut self, directory: InodeId) -> bool {
        let mut differs = false;
        for name in self.kept_names(directory, RowKind::Entry) {
            let entry = |tree: &TreePaths| self.state.entry_at(directory, name, tree.view.epoch);
            let (old, new) = (entry(&self.from), entry(&self.to));
            if old == new || is_system_dir(directory, name) {
                continue;
            }
            differs = true;
            if let Some(id) = old {
                self.names.entry(id).or_default().removed.push((directory, name));
            }
            if let Some(id) = new {
                self.names.entry(id).or_default().added.push((directory, name));
            }
        }
        self.opened.extend(differs.then_some(directory));
        differs
    }

    /// The names of an inode's rows that have changed between the two trees, maybe back again.
    fn kept_names(&self, id: InodeId, kind: RowKind) -> BTreeSet<&'a [u8]> {
        let (state, (older, newer)) = (self.state, self.epochs());
        let layers = state.versions.layers(id, older).take_while(|(_, number)| *number < newer);
        let rows = layers.flat_map(|layer| state.kept_rows.list_from(layer, kind, &[]));
        rows.map(|(name, _)| name).collect()
    }

    /// The directories of `to` that are not followed, and that have a name of an inode.
    fn unfollowed_parents(&mut self, id: InodeId) -> Vec<InodeId> {
        let mut parents = self.to.parents(id);
        parents.retain(|parent| !self.is_followed_directory(*parent));
        parents
    }

    /// Finds every name that the changes will show. The caller must be able to list each directory
    /// that such a name is in.
    fn search_names(&mut self, who: &Credentials) -> Result<()> {
        for id in Vec::from_iter(self.modified.keys().copied()) {
            for parent in self.followed_parents(id) {
                self.from.want(parent, id);
                self.opened.insert(parent);
            }
        }
        let moved_far = self.names.iter().filter(|(_, one)| one.removed.len() > one.added.len());
        for id in Vec::from_iter(moved_far.map(|(id, _)| *id)) {
            self.unfollowed_parents(id).into_iter().for_each(|parent| self.to.want(parent, id));
        }
        for tree in [&mut self.from, &mut self.to] {
            self.opened.iter().for_each(|directory| tree.want_path(*directory));
            for directory in tree.search()?.union(&self.opened) {
                let row = self.state.inode_at(*directory, tree.view.epoch).expect("it is covered");
                if !who.may(LIST, &row) {
                    let user = who.name();
                    fail!(
                        PermissionDenied,
                        "Permission denied: user {user:?} may not list all that has changed"
                    );
                }
            }
        }
        Ok(())
    }

    fn changes(&mut self) -> Result<Vec<SnapshotChange>> {
        let mut changes = Changes::default();
        // For each name that is not in `to`: the name that it has become, if any.
        let mut successors = HashMap::new();
        for (id, ChangedNames { removed, mut added }) in std::mem::take(&mut self.names) {
            check_cancelled()?;
            let created = added.split_off(removed.len().min(added.len()));
            if removed.len() > added.len() {
                added.extend(self.new_names_elsewhere(id));
            }
            let mut added = added.into_iter();
            for old in removed {
                let new = added.next();
                successors.insert(old, new);
                let kind = new.map_or(SnapshotChangeKind::Deleted, |_| SnapshotChangeKind::Renamed);
                changes.add(self.change(kind, id, old, new.unwrap_or(old)))?;
            }
            for new in created {
                changes.add(self.change(SnapshotChangeKind::Created, id, new, new))?;
            }
        }
        for (id, modification) in std::mem::take(&mut self.modified) {
            let mut places = Vec::from_iter((id == self.from.view.root).then_some((id, &b""[..])));
            for parent in self.followed_parents(id) {
                places.extend(self.from.names(parent, id).iter().map(|name| (parent, *name)));
            }
            for old in places {
                let Some(new) = successors.get(&old).copied().unwrap_or(Some(old)) else {
                    continue;
                };
                let change = self.change(SnapshotChangeKind::Modified, id, old, new);
                changes.add(SnapshotChange { modification: modification.into(), ..change })?;
            }
        }
        Ok(changes.0)
    }

    /// The names that an inode has gained in directories which are not followed, such as new ones.
    fn new_names_elsewhere(&mut self, id: InodeId) -> Vec<Place<'a>> {
        let mut places = Vec::new();
        for parent in self.unfollowed_parents(id) {
            let was_there = self.from.parent(parent).is_some();
            let old_entry = |name| self.state.entry_at(parent, name, self.from.view.epoch);
            let names = self.to.names(parent, id).iter().copied();
            let new = names.filter(|name| !was_there || old_entry(name) != Some(id));
            places.extend(new.map(|name| (parent, name)));
        }
        places
    }

    fn change(
        &self,
        kind: SnapshotChangeKind,
        id: InodeId,
        old: Place,
        new: Place,
    ) -> SnapshotChange {
        let tree = if kind == SnapshotChangeKind::Created { &self.to } else { &self.from };
        let (path, to) = (self.from.path(old.0, old.1), self.to.path(new.0, new.1));
        SnapshotChange {
            kind: kind.into(),
            to: (to != path || kind == SnapshotChangeKind::Renamed).then(|| to.into()),
            path: path.into(),
            file_kind: self.state.inode_at(id, tree.view.epoch).expect("it is covered").kind,
            modification: Modification::None.into(),
        }
    }
}

impl Changes {
    fn add(&mut self, change: SnapshotChange) -> Result<()> {
        let bytes = change.path.len() + change.to.as_ref().map_or(0, Bytes::len);
        if bytes > PAGE_BYTES / 2 {
            fail!(NameTooLong, "renames have made a path of {bytes} bytes, which no diff can show");
        }
        self.1 += bytes;
        self.0.push(change);
        check_size(self.0.len(), self.1)
    }
}

fn check_size(changes: usize, bytes: usize) -> Result<()> {
    if changes > DIFF_CHANGES_MAX || bytes > DIFF_BYTES_MAX {
        fail!(
            LimitExceeded,
            "a diff has at most {DIFF_CHANGES_MAX} changes and {} MiB of paths; compare snapshots \
             that are closer together, or the whole trees",
            DIFF_BYTES_MAX >> 20
        );
    }
    Ok(())
}
