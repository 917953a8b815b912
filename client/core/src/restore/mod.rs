//! Putting a tree, or a part of it, back as a snapshot has it.
//!
//! A restore compares the snapshot with the live tree, a directory at a time, and makes ordinary
//! changes with the caller's own rights. A file that differs is replaced by a clone of the
//! snapshot's, so no byte is copied, and each file appears whole. The tree as a whole does not: a
//! restore that is interrupted is finished by running it again.
//!
//! Everything is named by inode, so that no symbolic link or rename leads a change out of the tree.

mod attributes;
mod tree;
mod undo;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use keelfs_proto::paths::snapshot_path;
use keelfs_proto::{ErrorKind, InodeId, Result, fail};

use self::tree::{Item, Restorer};
use crate::client::CoreClient;
use crate::rpc::check_snapshot_name;
use crate::types::{FileKind, InodeStatus, Snapshot, SnapshotName, Target, Timestamp};

/// How the name of the snapshot that a restore takes first begins.
const UNDO_PREFIX: &str = "before-restore-";

/// What a restore has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The directory and the name of the snapshot that was taken first. Restoring that one undoes
    /// the restore. There is none if the caller owns no directory on the way, which is allowed only
    /// when nothing was in the way.
    pub undo: Option<(PathBuf, String)>,
    /// How many files, links and directories were put back, or got their attributes back.
    pub restored: u64,
    /// How many names were removed, because the snapshot lacks them. A tree counts as one.
    pub removed: u64,
}

/// One name on the way from the snapshot's directory to what is restored.
struct Step {
    name: Bytes,
    path: PathBuf,
    old: Option<InodeStatus>,
    now: Option<InodeStatus>,
}

impl CoreClient {
    /// Puts `part` of the directory `root` back as the snapshot `name` has it. `part` is relative
    /// to `root`, or an absolute path in it, and may be empty.
    pub async fn restore_snapshot(&self, root: &Path, name: &str, part: &Path) -> Result<Restored> {
        let mut way = self.way_to(root, check_snapshot_name(name)?, part).await?;
        let end = way.last().expect("it starts at the root");
        // Only an undo removes the path that was asked for. Otherwise a wrong snapshot's name
        // would.
        if end.old.is_none() && !(name.starts_with(UNDO_PREFIX) && end.now.is_some()) {
            fail!(NotFound, "the snapshot {name:?} does not have {part:?}");
        }
        if let Some(blocked) =
            way[..way.len() - 1].iter().find(|step| !is_directory_or_absent(step))
        {
            fail!(
                NotADirectory,
                "{:?} is no longer a directory; restore that instead",
                blocked.path
            );
        }
        let undo = self.take_undo_snapshot(&way).await?;
        let mut restorer = Restorer::new(self, undo.as_ref().map(|(_, snapshot)| snapshot));
        // Start at the first name that is missing, and make only the way from there.
        let start = way.iter().position(|step| step.now.is_none()).unwrap_or(way.len() - 1);
        let only = way[start + 1..].iter().map(|step| step.name.clone()).collect();
        let directory = way[..start].last().and_then(|above| Some(above.now.as_ref()?.inode));
        let Step { name, path, old, now } = way.swap_remove(start);
        let outcome = restorer.run(Item { directory, name, path, old, now, only }).await;
        let undo = undo.map(|(path, snapshot)| (path, snapshot.name));
        match (outcome, undo) {
            (Ok((restored, removed)), undo) => Ok(Restored { undo, restored, removed }),
            (Err(error), Some((path, name))) => Err(error.context(format_args!(
                "it is not complete, and the snapshot {name:?} of {path:?} has what was there before"
            ))),
            (Err(error), None) => Err(error),
        }
    }

    /// Looks up the root and each name of `part`, in the snapshot and now.
    async fn way_to(&self, root: &Path, name: &str, part: &Path) -> Result<Vec<Step>> {
        let now = self.namenode().stat(Target::followed(root)?).await?;
        let listed = self.namenode().list_snapshots(Target::inode(now.inode), false).await?;
        let Some(snapshot) = listed.snapshots.iter().find(|snapshot| snapshot.name == name) else {
            fail!(NotFound, "the directory has no snapshot named {name:?}");
        };
        let mut old = self.namenode().stat(Target::inode(InodeId(snapshot.status.inode))).await?;
        old.modified = Timestamp::nearest(snapshot.directory_modified);
        let mut way =
            vec![Step { name: Bytes::new(), path: root.into(), old: Some(old), now: Some(now) }];
        for name in names_within(root, name, part)? {
            let above = way.last().expect("it starts at the root");
            let (path, name) = (above.path.join(name), Bytes::copy_from_slice(name.as_bytes()));
            let (old, now) =
                (self.child(&above.old, &name).await?, self.child(&above.now, &name).await?);
            way.push(Step { name, path, old, now });
        }
        Ok(way)
    }

    async fn child(
        &self,
        directory: &Option<InodeStatus>,
        name: &Bytes,
    ) -> Result<Option<InodeStatus>> {
        let Some(directory) = directory.as_ref().filter(|found| found.kind == FileKind::Directory)
        else {
            return Ok(None);
        };
        self.find(Target::beneath(directory.inode, name.clone())).await
    }

    async fn find(&self, target: Target) -> Result<Option<InodeStatus>> {
        match self.namenode().stat(target).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// Takes a snapshot of the first directory on the way that the caller owns. So a user can
    /// restore their own files from an administrator's snapshot of `/`.
    async fn take_undo_snapshot(&self, way: &[Step]) -> Result<Option<(PathBuf, Snapshot)>> {
        for Step { path, now, .. } in way {
            if let Some(now) = now.as_ref().filter(|now| now.kind == FileKind::Directory)
                && (self.defaults().admin || now.owner == self.defaults().user)
            {
                let name = SnapshotName::Stamped(UNDO_PREFIX);
                let taken = self.namenode().create_snapshot(Target::inode(now.inode), name).await;
                let taken = taken.map_err(|error| error.context("cannot take a snapshot first"))?;
                return Ok(Some((path.clone(), taken)));
            }
        }
        if way.last().is_some_and(|end| end.now.is_some()) {
            fail!(
                PermissionDenied,
                "Permission denied: a restore first takes a snapshot of what it replaces, and user \
                 {:?} owns no directory that holds it; copy it out of the snapshot instead",
                self.defaults().user
            );
        }
        Ok(None)
    }
}

fn is_directory_or_absent(step: &Step) -> bool {
    step.now.as_ref().is_none_or(|now| now.kind == FileKind::Directory)
}

/// The names of `part` from `root`. Users also paste the path that they found in the snapshot.
fn names_within<'a>(root: &Path, snapshot: &str, part: &'a Path) -> Result<Vec<&'a OsStr>> {
    let relative = part.strip_prefix(root).unwrap_or(part);
    let relative = relative.strip_prefix(snapshot_path("", snapshot)).unwrap_or(relative);
    let name = |component| match component {
        Component::Normal(name) => Ok(name),
        _ => fail!(InvalidInput, "{part:?} is not a path within the directory"),
    };
    relative.components().filter(|component| *component != Component::CurDir).map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_named_in_any_usual_way_and_never_leads_out() {
        let names = |part| names_within(Path::new("/d/"), "s", Path::new(part)).ok();
        for part in ["a/b", "./a//b/", "/d/a/b", "/d/.snapshot/s/a/b"] {
            assert_eq!(names(part), Some(["a", "b"].map(OsStr::new).into()), "{part}");
        }
        assert_eq!(["", ".", "/d"].map(names), [const { Some(Vec::new()) }; 3]);
        assert_eq!(["../a", "a/../../b", "/dd/a", "/a"].map(names), [const { None }; 4]);
    }
}
