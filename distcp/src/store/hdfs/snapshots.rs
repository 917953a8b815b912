//! The changes between two snapshots in HDFS.
//!
//! HDFS's diff compares a file's length and attributes, but not its time. So it misses a file that
//! was truncated and filled to the same length again. It also misses a file that was open in the
//! first snapshot: by default such a file goes on growing *in* that snapshot, so the two agree,
//! while a copy of the first is short. Once that file is closed, both snapshots show a modification
//! time that is later than the first snapshot itself. So both cases can be found, but only by
//! listing the snapshots. That asks nothing of the DataNodes or of the target.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Result;
use keelfs_proto::fail;
use keelfs_proto::paths::snapshot_path;

use super::clients::Hdfs;
use super::files::DIRECTORY;
use super::wire::{DiffReply, DiffRequest, ListingRequest, PageReply, Status};
use crate::entry::NANOSECONDS_PER_MS;
use crate::limits::CALLS_AT_ONCE;
use crate::snapshots::{Change, ChangeKind, Renames, below};
use crate::store::interface::as_text;
use crate::wire::Expected;

/// The deadline for a diff, for which HDFS visits every inode of the tree.
const DIFF_MAX: Duration = Duration::from_secs(1800);

impl Hdfs {
    /// HDFS's own diff. Without `to`, it compares with the directory as it is now.
    pub(super) async fn diff(
        &self,
        dir: &Path,
        from: &str,
        to: Option<&str>,
    ) -> Result<Vec<Change>> {
        let (from, to) = (from.into(), to.unwrap_or_default().into());
        let request = DiffRequest { dir: as_text(dir)?.into(), from, to };
        let DiffReply { diff } =
            self.namenodes.call_within(DIFF_MAX, "getSnapshotDiffReport", &request).await?;
        let mut listed = Vec::new();
        for entry in diff.entries {
            let kind = match &*entry.label {
                "+" => ChangeKind::Created,
                "-" => ChangeKind::Deleted,
                "R" => ChangeKind::Renamed,
                "M" => ChangeKind::Modified(Expected::Unknown),
                other => fail!(Unsupported, "HDFS reports a change of the unknown kind {other:?}"),
            };
            let new = relative(&entry.renamed_to.unwrap_or_default());
            listed.push(Change { kind, old: relative(&entry.path), new });
        }
        // HDFS gives only a rename its path in the second snapshot.
        let renames = listed.iter().filter(|change| change.kind == ChangeKind::Renamed);
        let renames = Renames(renames.map(|change| (&*change.old, &*change.new)).collect());
        let complete = |Change { kind, old, new }: &Change| {
            let new = match kind {
                ChangeKind::Renamed => new.clone(),
                ChangeKind::Modified(_) => renames.follow(old),
                _ => renames.follow_parent(old),
            };
            Change { kind: *kind, old: old.clone(), new }
        };
        Ok(listed.iter().map(complete).collect())
    }

    /// Lists all that both snapshots have, and returns the differences that `known` may lack.
    pub(super) async fn unreported(
        &self,
        dir: &Path,
        names: [&str; 2],
        known: &[Change],
    ) -> Result<Vec<Change>> {
        let of_kinds =
            |kind| known.iter().filter(move |it| [kind, ChangeKind::Renamed].contains(&it.kind));
        let gone: HashSet<_> = of_kinds(ChangeKind::Deleted).map(|change| &change.old).collect();
        let come: HashSet<_> = of_kinds(ChangeKind::Created).map(|change| &change.new).collect();
        let mut level = vec![[PathBuf::new(), PathBuf::new()]];
        level.extend(of_kinds(ChangeKind::Renamed).map(|it| [it.old.clone(), it.new.clone()]));
        let (tops, mut found) = (names.map(|name| snapshot_path(dir, name)), Vec::new());
        let top = self.look(as_text(&tops[0])?).await?.and_then(|top| top.modified());
        let taken_ms = top.unwrap_or_default() / NANOSECONDS_PER_MS;
        while !level.is_empty() {
            let list = async |pair: [PathBuf; 2]| {
                let paths = [0, 1].map(|side| below(&tops[side], &pair[side]));
                let both = futures::try_join!(self.statuses(&paths[0]), self.statuses(&paths[1]));
                both.map(|both| (pair, both))
            };
            let pairs = stream::iter(std::mem::take(&mut level));
            let mut listings = pairs.map(list).buffer_unordered(CALLS_AT_ONCE);
            while let Some((pair, (mut earlier, later))) = listings.try_next().await? {
                let change = |kind, name: &Bytes| {
                    let [old, new] = pair.each_ref().map(|path| below(path, &relative(name)));
                    Change { kind, old, new }
                };
                for (name, now) in later {
                    let created = change(ChangeKind::Created, &name);
                    let is_known = come.contains(&created.new) && !name.is_empty();
                    if is_known || earlier.get(&name).is_none_or(|then| then.inode != now.inode) {
                        found.extend((!is_known).then_some(created));
                        continue;
                    }
                    let then = earlier.remove(&name).expect("it was just found");
                    if (then.modified_ms, then.length) != (now.modified_ms, now.length)
                        || then.modified_ms >= taken_ms
                    {
                        found.push(change(ChangeKind::Modified(Expected::Unknown), &name));
                    }
                    level.extend((now.kind == DIRECTORY).then_some([created.old, created.new]));
                }
                let deleted = earlier.keys().map(|name| change(ChangeKind::Deleted, name));
                found.extend(deleted.filter(|change| !gone.contains(&change.old)));
            }
        }
        Ok(found)
    }

    /// The entries of a directory by name. A file is listed as its own entry, with an empty name.
    async fn statuses(&self, path: &Path) -> Result<HashMap<Bytes, Status>> {
        let (path, after) = (as_text(path)?.into(), Bytes::new());
        let (mut request, mut all) =
            (ListingRequest { path, after, with_blocks: false }, HashMap::new());
        loop {
            let Some(page) = self.namenodes.call::<PageReply>("getListing", &request).await?.page
            else {
                fail!(NotFound, "HDFS: {:?} is gone", request.path);
            };
            let next = page.entries.last().filter(|_| page.more > 0).map(|last| last.name.clone());
            all.extend(page.entries.into_iter().map(|status| (status.name.clone(), status)));
            match next {
                Some(after) => request.after = after,
                None => return Ok(all),
            }
        }
    }
}

/// A path from the top of a snapshot, which cannot lead out of it.
fn relative(bytes: &[u8]) -> PathBuf {
    let parts = Path::new(OsStr::from_bytes(bytes)).components();
    parts.filter(|part| matches!(part, Component::Normal(_))).collect()
}
