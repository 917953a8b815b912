//! Pictures of trees, as a reader finds them, and checking a diff against two of them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use keelfs_proto::InodeId;
use keelfs_proto::wire::{self, Kind, SnapshotChange, SnapshotChangeKind, Status};

use super::model::{Byte, paint};
use super::world::{World, at};

/// Each path of a tree, from its root, which is the empty path.
pub(crate) type Picture = BTreeMap<String, Pictured>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pictured {
    /// With the number of the live inode, and without what is not the inode's own.
    pub(crate) status: Status,
    pub(crate) bytes: Vec<Byte>,
    xattrs: Vec<(Bytes, Bytes)>,
}

/// For each byte that a relocation has written: where it was first written.
pub(crate) type Origins = BTreeMap<(u64, u64), (u64, u64)>;

impl World {
    /// Reads the tree at `top` through the queries that clients use.
    pub(crate) fn picture(&self, top: &str, origins: &Origins) -> Picture {
        let (state, who) = (&self.state, self.state.credentials(&self.caller));
        let (mut picture, mut ahead) = (Picture::new(), vec![String::new()]);
        while let Some(path) = ahead.pop() {
            let whole = format!("{top}/{path}");
            let (status, target) = (self.stat(&whole).unwrap(), at(&whole));
            let by_number = wire::Target { base: status.inode, ..Default::default() };
            assert_eq!(state.stat(&who, by_number).unwrap(), status, "{whole}");
            let mut bytes = Vec::new();
            if status.kind() == Kind::File {
                bytes.resize(status.length as usize, None);
                let locate = wire::Locate { target: target.clone(), ..Default::default() };
                let extents = state.extent_page(&who, &locate).unwrap().extents;
                extents.iter().for_each(|extent| paint(&mut bytes, extent));
                let middle = status.length / 2;
                let mut rest = vec![None; bytes.len()];
                state
                    .extents_from(InodeId(status.inode), middle)
                    .for_each(|e| paint(&mut rest, &e));
                assert_eq!(rest[middle as usize..], bytes[middle as usize..], "{whole}");
                bytes
                    .iter_mut()
                    .flatten()
                    .for_each(|byte| *byte = *origins.get(byte).unwrap_or(byte));
            }
            let mut list = wire::List { target: target.clone(), limit: 3, ..Default::default() };
            while status.kind() == Kind::Directory {
                let page = state.list(&who, &list).unwrap();
                for entry in page.entries {
                    ahead.push(join(&path, str::from_utf8(&entry.name).unwrap()));
                    list.after = entry.name;
                }
                if !page.more {
                    break;
                }
            }
            let get =
                |name| state.get_xattrs(&who, &wire::GetXattrs { target: target.clone(), name });
            let names = get(Bytes::new()).unwrap().names;
            let xattrs = names.into_iter().map(|name| (name.clone(), get(name).unwrap().value));
            let status = Status {
                inode: InodeId(status.inode).live().0,
                // The root of a snapshot has the time at which that was taken.
                modified: if path.is_empty() { 0 } else { status.modified },
                extents: 0,
                as_of: 0,
                leased: false,
                recovering: false,
                is_snapshot_root: false,
                ..status
            };
            picture.insert(path, Pictured { status, bytes, xattrs: xattrs.collect() });
        }
        picture
    }
}

impl Pictured {
    /// Without what a diff does not report: what changes with an inode's names, and the access
    /// time.
    fn compared(&self) -> Pictured {
        let status = Status { links: 0, changed: 0, accessed: 0, ..self.status.clone() };
        Pictured { status, ..self.clone() }
    }
}

/// Checks that making `changes` to the tree `from` gives the tree `to`, and that each is needed.
pub(crate) fn check_diff(from: &Picture, to: &Picture, changes: &[SnapshotChange], context: &str) {
    let text = |path: &Bytes| String::from_utf8(path.to_vec()).unwrap();
    let of_kind = |kind| {
        let changes = changes.iter().filter(|change| change.kind() == kind);
        let paths =
            |one: &SnapshotChange| (text(&one.path), text(one.to.as_ref().unwrap_or(&one.path)));
        BTreeMap::from_iter(changes.map(paths))
    };
    let (renamed, deleted) =
        (of_kind(SnapshotChangeKind::Renamed), of_kind(SnapshotChangeKind::Deleted));
    let (created, modified) =
        (of_kind(SnapshotChangeKind::Created), of_kind(SnapshotChangeKind::Modified));
    assert_eq!(
        renamed.len() + deleted.len() + created.len() + modified.len(),
        changes.len(),
        "{context}"
    );
    assert!(renamed.keys().chain(deleted.keys()).all(|path| from.contains_key(path)), "{context}");

    // Parents sort before their children, so each path finds where its parent has gone.
    let (mut made, mut places) = (Picture::new(), BTreeMap::<&str, String>::new());
    for (path, old) in from.iter().filter(|(path, _)| !deleted.contains_key(*path)) {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let Some(parent) = places.get(parent).cloned().or(path.is_empty().then(String::new)) else {
            continue;
        };
        let place = renamed.get(path).cloned().unwrap_or(join(&parent, name));
        assert!(modified.get(path).is_none_or(|to| *to == place), "{context}: {path}");
        let new = to.get(&place).unwrap_or_else(|| panic!("{context}: {path} is not at {place}"));
        assert_eq!(old.status.inode, new.status.inode, "{context}: {path}");
        let is_needed = old.compared() != new.compared() || old.status.kind() == Kind::Directory;
        assert!(is_needed || !modified.contains_key(path), "{context}: {path} is the same");
        let result = if modified.contains_key(path) { new } else { old };
        assert!(made.insert(place.clone(), result.compared()).is_none(), "{context}: {place}");
        places.insert(path, place);
    }
    assert!(modified.keys().all(|path| places.contains_key(&path[..])), "{context}");
    let (moved_in, mut new_trees) = (BTreeSet::from_iter(renamed.values()), BTreeSet::new());
    for (path, new) in to {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let is_created = created.values().any(|place| place == path);
        if is_created || (new_trees.contains(parent) && !moved_in.contains(path)) {
            assert!(made.insert(path.clone(), new.compared()).is_none(), "{context}: {path}");
            new_trees.insert(&path[..]);
        }
    }
    let expected = Picture::from_iter(to.iter().map(|(path, new)| (path.clone(), new.compared())));
    assert_same(&made, &expected, &format!("{context}: {changes:?}"));
}

/// Like `assert_eq`, but shows only the first path that differs.
pub(crate) fn assert_same(actual: &Picture, expected: &Picture, context: &str) {
    for path in actual.keys().chain(expected.keys()) {
        assert_eq!(actual.get(path), expected.get(path), "{context}: {path:?}");
    }
}

fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}
