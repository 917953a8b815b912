//! The random changes that concern snapshots. Each snapshot must for ever read as its tree did when
//! it was taken, which is a tree that was compared with the model.

use std::collections::BTreeSet;

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, Extent};
use keelfs_proto::{ErrorKind, InodeId, Result};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::model::ModelInode;
use super::pictures::{assert_same, check_diff};
use super::run::{ModelRun, Taken};
use super::world::{World, at};
use crate::query::ExtentOwner;

/// More would only make the test slow.
const SNAPSHOTS_MAX: usize = 7;

impl ModelRun {
    /// The paths of all directories, with their nodes.
    fn directories(&self) -> Vec<(String, usize)> {
        let mut paths = vec![(String::new(), 0)];
        self.model.paths("", 0, &mut paths);
        paths.retain(|(_, node)| matches!(self.model.nodes[*node], ModelInode::Directory(_)));
        paths
    }

    fn path_of_root(&self, root: usize) -> String {
        self.directories().into_iter().find(|(_, node)| *node == root).unwrap().0
    }

    pub(super) fn take_snapshot(&mut self) {
        if self.snapshots.len() == SNAPSHOTS_MAX {
            self.delete_snapshot();
        }
        // Mostly of a directory that has one already, so that there is something to compare.
        let again =
            self.snapshots.choose(&mut self.random).filter(|_| self.random.random_bool(0.6));
        let root = match again {
            Some(taken) => taken.root,
            None => self.directories().choose(&mut self.random).unwrap().1,
        };
        let (path, name) = (self.path_of_root(root), format!("n{}", self.world.state.edits()));
        self.world.snapshot(&format!("{path}/"), &name).unwrap();
        self.model.snapshot_roots.push(root);
        self.snapshots.push(Taken {
            root,
            name,
            picture: self.world.picture(&path, &self.origins),
        });
    }

    pub(crate) fn delete_snapshot(&mut self) {
        let index = self.random.random_range(0..self.snapshots.len());
        let Taken { root, name, .. } = self.snapshots.remove(index);
        self.model.snapshot_roots.remove(index);
        self.world.delete_snapshot(&format!("{}/", self.path_of_root(root)), &name).unwrap();
    }

    /// Sets or removes one of a few extended attributes, or changes the mode.
    pub(super) fn change_attribute(&mut self, path: &str) -> Result<()> {
        let number: u32 = self.random.random_range(0..12);
        let change = match number {
            0..3 => Body::SetAttrs(wire::SetAttrs {
                target: at(path),
                mode: Some(0o750 + number),
                ..Default::default()
            }),
            _ => Body::SetXattr(wire::SetXattr {
                target: at(path),
                name: format!("user.{}", number % 2).into(),
                value: (number > 5).then(|| vec![7; number as usize % 3].into()),
                exists: None,
            }),
        };
        self.world.change(change).map(drop)
    }

    /// Carries out the last plan for a version, which other steps may have outdated, and makes the
    /// next. Returns whether there was a plan.
    pub(super) fn relocate_version(&mut self) -> bool {
        let state = &self.world.state;
        let kept = state.extent_owners().filter(|owner| owner.version.is_some());
        let next =
            kept.choose(&mut self.random).map(|owner| (owner, state.extents_of(&owner).collect()));
        let Some((owner, extents)) = std::mem::replace(&mut self.planned_version, next) else {
            return false;
        };
        let (session, ExtentOwner { inode, version, .. }) = (self.session, owner);
        let (block, end, moves) = self.copy(extents);
        let version = version.unwrap();
        let relocate = wire::Relocate { session, inode: inode.0, moves, replication: 0, version };
        self.world.change(Body::Relocate(relocate)).unwrap();
        self.world.relocate(session, (block, end), []);
        true
    }

    /// Makes a block as if these extents had been copied into it. Returns the block, its length and
    /// the moves.
    pub(super) fn copy(&mut self, extents: Vec<Extent>) -> (u64, u64, Vec<wire::Move>) {
        let (block, mut end, mut moves) =
            (self.world.allocate(self.session, 0, &[1]), 0, Vec::new());
        for from in extents {
            for n in 0..from.length {
                let old = (from.block, from.block_offset + n);
                self.origins.insert((block, end + n), *self.origins.get(&old).unwrap_or(&old));
            }
            moves.push(wire::Move { from: Some(from), block, block_offset: end });
            end += from.length;
        }
        (block, end, moves)
    }

    pub(super) fn compare_snapshots(&mut self, context: &str) {
        let (state, who) = (&self.world.state, self.world.state.credentials(&self.world.caller));
        for Taken { root, name, picture } in &self.snapshots {
            let path = format!("{}/.snapshot/{name}", self.path_of_root(*root));
            let context = format!("{context}: {path}");
            assert_same(&self.world.picture(&path, &self.origins), picture, &context);
            // No other inode can be reached by guessing its number in the snapshot.
            let slot = InodeId(self.world.stat(&path).unwrap().inode).slot();
            let covered = BTreeSet::from_iter(picture.values().map(|one| one.status.inode));
            for id in (1..=state.header().last_inode).filter(|id| !covered.contains(id)) {
                let found = state.by_id(&who, InodeId(id).in_slot(slot)).map(|_| id);
                assert_eq!(
                    found.map_err(|error| error.kind()),
                    Err(ErrorKind::NotFound),
                    "{context}"
                );
            }
        }
        let Some(root) = self.snapshots.choose(&mut self.random).map(|taken| taken.root) else {
            return;
        };
        let path = self.path_of_root(root);
        let now = self.world.picture(&path, &self.origins);
        let own = self.snapshots.iter().filter(|taken| taken.root == root);
        let mut trees = vec![("", &now)];
        trees.extend(own.map(|taken| (&taken.name[..], &taken.picture)));
        let pair = Vec::from_iter(trees.choose_multiple(&mut self.random, 2));
        let diff = wire::DiffSnapshots {
            target: at(&format!("{path}/")),
            from: pair[0].0.into(),
            to: pair[1].0.into(),
            with_directory_times: true,
            after: None,
        };
        let changes = state.diff_snapshots(&who, &diff).unwrap().changes;
        check_diff(pair[0].1, pair[1].1, &changes, &format!("{context}: {diff:?}"));
    }

    /// Checks that snapshots keep nothing that they do not show, and that each says rightly what it
    /// alone holds.
    pub(crate) fn compare_snapshot_space(&self, context: &str) {
        let mut world = self.world.clone();
        world.settle();
        let state = &world.state;
        for ((id, _), version) in state.versions.iter() {
            let holder = state.snapshots.get(version.holder).name;
            let taken = self.snapshots.iter().find(|taken| taken.name == holder).unwrap();
            assert!(taken.picture.values().any(|one| one.status.inode == id.0), "{context}: {id}");
        }
        let kept_bytes = |world: &World| {
            world.state.versions.iter().map(|(_, version)| version.kept_bytes).sum::<u64>()
        };
        for Taken { root, name, .. } in &self.snapshots {
            let path = format!("{}/", self.path_of_root(*root));
            let list = wire::ListSnapshots { target: at(&path), with_space: true };
            let listed = state.list_snapshots(&state.credentials(&world.caller), &list).unwrap();
            let own = listed.snapshots.iter().find(|one| one.name == *name).unwrap().own_bytes;
            let mut without = world.clone();
            without.delete_snapshot(&path, name).unwrap();
            without.settle();
            assert_eq!(own, Some(kept_bytes(&world) - kept_bytes(&without)), "{context}: {name}");
        }
    }
}
