//! Seeded random changes, made to the state and to the model alike.

use std::collections::{BTreeMap, BTreeSet};

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, DeleteMode, Extent, Kind, OpenMode, outcome};
use keelfs_proto::{InodeId, Result};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::model::{Model, ModelInode, paint};
use super::run::{KINDS, ModelRun};
use super::world::{World, at};
use crate::query::WalkEntry;
use crate::schema::edit;

impl World {
    /// A world after `count` random changes, each of which was checked against the model.
    pub fn after_random_changes(seed: u64, count: usize) -> World {
        ModelRun::of(seed, count).world
    }
}

impl ModelRun {
    pub(crate) fn of(seed: u64, count: usize) -> ModelRun {
        let mut world = if seed % 5 == 4 { World::at_level(1) } else { World::new() };
        let (session, random) = (world.session(), StdRng::seed_from_u64(seed));
        let (model, streams, successes) = (Model::new(), Vec::new(), [0; KINDS]);
        let mut run = ModelRun {
            world,
            model,
            random,
            session,
            streams,
            planned: None,
            planned_version: None,
            origins: BTreeMap::new(),
            snapshots: Vec::new(),
            successes,
        };
        for step in 0..count {
            let context = format!("seed {seed}, step {step}");
            run.step(&context);
            run.compare(&context);
            // Reading every snapshot is slow, and what one step has broken mostly stays broken.
            if step % 4 == 0 {
                run.compare_snapshots(&context);
            }
            if step % 32 == 0 {
                run.compare_snapshot_space(&context);
            }
        }
        run
    }

    /// Mostly a path that exists, or one just beneath it.
    fn path(&mut self) -> String {
        let mut paths = Vec::new();
        self.model.paths("", 0, &mut paths);
        let mut path = paths
            .choose(&mut self.random)
            .filter(|_| self.random.random_bool(0.9))
            .map_or(String::new(), |found| found.0.clone());
        while path.is_empty() || self.random.random_bool(0.35) {
            path += ["/a", "/b", "/c d", "/é", "/%"].choose(&mut self.random).unwrap();
        }
        path
    }

    fn step(&mut self, context: &str) {
        let (path, other, flag) = (self.path(), self.path(), self.random.random_bool(0.5));
        let kind = *[
            0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7, 7, 7, 7, 7, 7, 7, 7, 8, 8, 8,
            8, 9, 10, 11, 11, 11, 12, 13, 14, 14, 15, 16, 16, 17, 18, 19, 19, 20, 21, 21, 22,
        ]
        .choose(&mut self.random)
        .unwrap();
        let (world, model, target) = (&mut self.world, &mut self.model, at(&path));
        let (actual, expected) = match kind {
            0 => (
                world.mkdir(&path, 0o755).map(drop),
                model.make(&path, ModelInode::Directory(BTreeMap::new()), false),
            ),
            1 => (
                world.create(&path, 0, OpenMode::None, flag).map(drop),
                model.make(&path, ModelInode::File(Vec::new()), flag),
            ),
            2 => {
                let points_to = other[usize::from(flag)..].to_owned();
                let link =
                    wire::Symlink { target, points_to: points_to.clone().into(), ownership: None };
                (
                    world.change(Body::Symlink(link)).map(drop),
                    model.make(&path, ModelInode::Symlink(points_to), false),
                )
            }
            3 => (
                world.change(Body::Link(wire::Link { existing: at(&other), target })).map(drop),
                model.link(&other, &path),
            ),
            4 => {
                let mode = *[DeleteMode::File, DeleteMode::EmptyDirectory, DeleteMode::Tree]
                    .choose(&mut self.random)
                    .unwrap();
                (world.delete(&path, mode).map(drop), model.delete(&path, mode))
            }
            5 => {
                let rename = wire::Rename {
                    from: at(&other),
                    to: target,
                    mode: flag.into(),
                    ..Default::default()
                };
                (world.change(Body::Rename(rename)).map(drop), model.rename(&other, &path, flag))
            }
            6 => {
                let length = self.random.random_range(0..120);
                let expected = model
                    .unleased_file(&path)
                    .map(|(_, bytes)| bytes.resize(length as usize, None));
                (
                    world
                        .change(Body::Truncate(wire::Truncate { target, length, shortens: false }))
                        .map(drop),
                    expected,
                )
            }
            7 => {
                let concat = wire::Concat { target, sources: Vec::from_iter(at(&other)) };
                (world.change(Body::Concat(concat)).map(drop), model.concat(&path, &other))
            }
            8 => (self.overwrite(&path, flag), self.model.unleased_file(&path).map(drop)),
            9 => {
                let mode = wire::RenameMode::Exchange.into();
                let rename =
                    wire::Rename { from: at(&other), to: target, mode, ..Default::default() };
                (world.change(Body::Rename(rename)).map(drop), model.exchange(&other, &path))
            }
            10 => {
                let [offset, length, length_min] = [0; 3].map(|_| self.random.random_range(0..60));
                let expected = model.unleased_file(&path).map(|(_, bytes)| {
                    bytes
                        .iter_mut()
                        .skip(offset as usize)
                        .take(length as usize)
                        .for_each(|b| *b = None);
                    bytes.resize(bytes.len().max(length_min as usize), None);
                });
                let punch = wire::Punch { target, offset, length, length_min };
                (world.change(Body::Punch(punch)).map(drop), expected)
            }
            12 => {
                let expected = model.unleased_file(&path).map(|(node, _)| node);
                (self.open_stream(&path, expected.ok()), expected.map(drop))
            }
            13 | 14 if self.streams.is_empty() => return,
            13 => {
                self.write_stream(flag);
                (Ok(()), Ok(()))
            }
            14 => {
                self.break_stream();
                (Ok(()), Ok(()))
            }
            15 => {
                let replication = self.random.random_range(2..=4);
                let node = model.file(&path).map(|(node, _)| node);
                model.replications.extend(node.map(|node| (node, replication)));
                (world.set_replication(&path, replication), node.map(drop))
            }
            16 => match self.relocate(&path) {
                true => (Ok(()), Ok(())),
                false => return,
            },
            17 => {
                self.apply_leader_edit();
                (Ok(()), Ok(()))
            }
            // The model knows no ACLs. They are here for `verify`, and to be left behind by no
            // step.
            18 => {
                let entries = ["user:ann:r", "default:user:bob:w", "group:staff:x", "mask::r"];
                let entry = entries.choose(&mut self.random).unwrap();
                if !world.state.is_at_level(2) || world.modify_acl(&path, entry).is_err() {
                    return;
                }
                (Ok(()), Ok(()))
            }
            19 if !world.state.is_at_level(2) => return,
            19 => {
                self.take_snapshot();
                (Ok(()), Ok(()))
            }
            20 if self.snapshots.is_empty() => return,
            20 => {
                self.delete_snapshot();
                (Ok(()), Ok(()))
            }
            // Nor does the model know these, but snapshots must keep them.
            21 => match self.change_attribute(&path) {
                Ok(()) => (Ok(()), Ok(())),
                Err(_) => return,
            },
            22 => match self.relocate_version() {
                true => (Ok(()), Ok(())),
                false => return,
            },
            _ => {
                let numbers = [0; 3].map(|_| self.random.random_range(0..60));
                let [from_offset, to_offset, length] = numbers;
                let clone = wire::CloneRange {
                    from: at(&other),
                    from_offset,
                    to: target,
                    to_offset,
                    length,
                };
                (
                    world.change(Body::CloneRange(clone)).map(drop),
                    model.clone_range(&other, &path, numbers),
                )
            }
        };
        assert_eq!(
            actual.map_err(|error| error.kind()),
            expected,
            "{context}: kind {kind}, {path:?}, {other:?}, {flag}"
        );
        self.successes[kind] += u32::from(expected.is_ok());
    }

    /// Commits a few pieces of a new pack at random offsets, from the file's start or its end.
    fn overwrite(&mut self, path: &str, append: bool) -> Result<()> {
        let (session, open_mode) = (self.session, OpenMode::Write.into());
        let outcome::Body::Status(file) =
            self.world.change(Body::Open(wire::Open { target: at(path), session, open_mode }))?
        else {
            unreachable!()
        };
        let block = self.world.allocate(session, 0, &[1]);
        let (mut extents, mut block_offset, mut offset) = (Vec::new(), 0, 0);
        for _ in 0..self.random.random_range(1..6) {
            let length = self.random.random_range(1..40);
            offset = if self.random.random_bool(0.3) {
                offset
            } else {
                self.random.random_range(0..100)
            };
            extents.push(Extent { offset, length, block, block_offset });
            (offset, block_offset) = (offset + length, block_offset + length);
        }
        let (bytes, base) =
            (self.model.file(path).unwrap().1, if append { file.length } else { 0 });
        extents.iter().for_each(|e| paint(bytes, &Extent { offset: base + e.offset, ..*e }));
        let seals = vec![wire::Seal { block, length: block_offset, holders: vec![1] }];
        let commit = wire::Commit {
            session,
            inode: file.inode,
            extents,
            seals,
            releases: vec![block],
            open_mode,
            close: true,
            append,
            ..Default::default()
        };
        self.world.change(Body::Commit(commit)).map(drop)
    }

    /// Carries out the last plan, which other steps may have outdated, and plans to move `path`.
    /// Returns whether any byte moved.
    fn relocate(&mut self, path: &str) -> bool {
        let next = self.model.file(path).ok().map(|(node, _)| {
            let inode = self.world.stat(path).unwrap().inode;
            (inode, node, Vec::from_iter(self.world.state.extents_from(InodeId(inode), 0)))
        });
        let Some((inode, node, extents)) = std::mem::replace(&mut self.planned, next) else {
            return false;
        };
        let mut paths = Vec::new();
        self.model.paths("", 0, &mut paths);
        if paths.iter().all(|(_, named)| *named != node) {
            return false;
        }
        let ((block, end, moves), mut has_moved) = (self.copy(extents), false);
        for wire::Move { from, block_offset, .. } in &moves {
            let from = from.unwrap();
            for n in 0..from.length {
                let byte = self.model.bytes(node).get_mut((from.offset + n) as usize);
                if let Some(byte) =
                    byte.filter(|now| **now == Some((from.block, from.block_offset + n)))
                {
                    (*byte, has_moved) = (Some((block, block_offset + n)), true);
                }
            }
        }
        self.world.relocate(self.session, (block, end), [(inode, moves)]);
        has_moved
    }

    /// One of the leader's own edits, none of which may change what users see.
    fn apply_leader_edit(&mut self) {
        let (edits, kinds) = (self.world.state.edits(), 2 * self.world.state.level());
        self.world.edit(match self.random.random_range(0..kinds) {
            0 => edit::Body::Reap(true),
            1 => edit::Body::DropSuperseded(edits.saturating_sub(50)),
            2 => edit::Body::HoldBackup(edits + self.random.random_range(1..300)),
            _ => edit::Body::ExpireBackups(edits),
        });
    }

    fn compare(&self, context: &str) {
        assert_eq!(self.world.state.verify(), [""; 0], "{context}");
        let (state, mut paths) = (&self.world.state, Vec::new());
        let who = state.credentials(&self.world.caller);
        self.model.paths("", 0, &mut paths);
        let mut inodes = BTreeMap::new();
        for (path, node) in [("/".to_owned(), 0)].iter().chain(&paths) {
            let status = self.world.stat(path).unwrap();
            assert_eq!(
                *inodes.entry(*node).or_insert(status.inode),
                status.inode,
                "{context}: {path}"
            );
            let names = paths.iter().filter(|(_, other)| other == node).count();
            let actual = match status.kind() {
                Kind::Symlink => {
                    ModelInode::Symlink(String::from_utf8(status.symlink.to_vec()).unwrap())
                }
                Kind::File => {
                    assert_eq!(status.links as usize, names, "{context}: {path}");
                    let expected =
                        (self.model.leased.contains(node), self.model.replication(*node));
                    assert_eq!((status.leased, status.replication), expected, "{context}: {path}");
                    let (mut bytes, mut end) = (vec![None; status.length as usize], 0);
                    for extent in state
                        .extent_page(&who, &wire::Locate { target: at(path), ..Default::default() })
                        .unwrap()
                        .extents
                    {
                        assert!(extent.offset >= end && extent.length > 0, "{context}: {path}");
                        end = extent.offset + extent.length;
                        paint(&mut bytes, &extent);
                    }
                    assert_eq!(status.stored as usize, bytes.iter().flatten().count(), "{context}");
                    ModelInode::File(bytes)
                }
                Kind::Directory => {
                    let ModelInode::Directory(entries) = &self.model.nodes[*node] else {
                        panic!("{context}: {path}")
                    };
                    let (mut list, mut listed) = (
                        wire::List { target: at(path), limit: 2, ..Default::default() },
                        Vec::new(),
                    );
                    loop {
                        let page = state.list(&who, &list).unwrap();
                        listed.extend(page.entries);
                        let Some(last) = listed.last().filter(|_| page.more) else { break };
                        list.after = last.name.clone();
                    }
                    assert!(
                        listed
                            .iter()
                            .map(|entry| &entry.name[..])
                            .eq(entries.keys().map(String::as_bytes)),
                        "{context}: {path}"
                    );
                    assert_eq!(status.entries as usize, entries.len(), "{context}: {path}");
                    continue;
                }
                other => panic!("{context}: {path} is a {other:?}"),
            };
            assert_eq!(actual, self.model.nodes[*node], "{context}: {path}");
        }
        assert_eq!(inodes.values().collect::<BTreeSet<_>>().len(), inodes.len(), "{context}");
        let summary = state.summarize(&who, at("/").unwrap()).unwrap();
        assert_eq!((summary.files + summary.directories) as usize, inodes.len(), "{context}");
        for (path, _) in [("/".to_owned(), 0)].iter().chain(&paths) {
            let (mut names, mut space, mut directories) = (0, 0, BTreeSet::new());
            let count = |entry: WalkEntry| {
                let inode = entry.inode;
                names += 1;
                directories.extend(inode.is_directory().then_some(inode.id.0));
                Ok(())
            };
            state.walk(&who, at(path).unwrap(), count).unwrap();
            for (_, file) in
                state.inodes.iter().filter(|(_, file)| directories.contains(&file.parent))
            {
                space += file.length * u64::from(file.replication);
            }
            if !directories.is_empty() {
                let quota = state.quota(&who, at(path).unwrap()).unwrap();
                let roots = directories.iter().map(|id| InodeId(*id));
                for epoch in roots.flat_map(|root| state.snapshots.of_root(root)) {
                    names += state.snapshots.get(epoch).kept_charge().names as u64;
                }
                let live = (quota.names, quota.space - quota.snapshot_space);
                assert_eq!(live, (names, space), "{context}: {path}");
            }
        }
    }
}
