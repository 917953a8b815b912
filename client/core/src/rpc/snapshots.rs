//! The typed calls about snapshots, and their wire messages. In each, `root` is the directory.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use keelfs_proto::wire::{self, change, query};
use keelfs_proto::{Error, ErrorKind, Result};

use super::channel::{NameNodeChannel, NameNodeClient};
use super::convert::{FromWire, field, required};
use crate::types::*;

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Takes a snapshot. For the directory's owner or an administrator.
    pub async fn create_snapshot(
        &self,
        root: Target,
        name: SnapshotName<'_>,
    ) -> Result<Snapshot, C::Error> {
        let (name, is_prefix) = match name {
            SnapshotName::Default => ("", true),
            SnapshotName::Exactly(name) => (name, false),
            SnapshotName::Stamped(prefix) => (prefix, true),
        };
        let create = wire::CreateSnapshot { target: field(root), name: name.into(), is_prefix };
        self.change(change::Body::CreateSnapshot(create)).await.map(Snapshot::from_wire)
    }

    /// Deletes a snapshot. What only it held is freed in the background.
    pub async fn delete_snapshot(&self, root: Target, name: &str) -> Result<(), C::Error> {
        let delete = wire::DeleteSnapshot { target: field(root), name: name.into() };
        self.change(change::Body::DeleteSnapshot(delete)).await
    }

    /// Renames a snapshot, which also takes it out of its schedule's hands.
    pub async fn rename_snapshot(
        &self,
        root: Target,
        from: &str,
        to: &str,
    ) -> Result<(), C::Error> {
        let rename = wire::RenameSnapshot { target: field(root), from: from.into(), to: to.into() };
        self.change(change::Body::RenameSnapshot(rename)).await
    }

    /// Replaces a directory's schedule, or with `None` removes it.
    pub async fn schedule_snapshots(
        &self,
        root: Target,
        schedule: Option<SnapshotSchedule>,
    ) -> Result<(), C::Error> {
        let schedule = schedule.map(|SnapshotSchedule { every, keep }| wire::SnapshotSchedule {
            every_ms: every.as_millis().try_into().unwrap_or(u64::MAX),
            keep,
            failure: String::new(),
        });
        let set = wire::ScheduleSnapshots { target: field(root), schedule };
        self.change(change::Body::ScheduleSnapshots(set)).await
    }

    /// Hadoop's `allowSnapshot` and `disallowSnapshot`. For administrators.
    pub async fn allow_snapshots(&self, root: Target, is_allowed: bool) -> Result<(), C::Error> {
        let allow = wire::AllowSnapshots { target: field(root), is_allowed };
        self.change(change::Body::AllowSnapshots(allow)).await
    }

    /// A directory's snapshots. Finding what each alone holds, `with_space`, takes time in
    /// proportion to the files that have changed.
    pub async fn list_snapshots(
        &self,
        root: Target,
        with_space: bool,
    ) -> Result<SnapshotList, C::Error> {
        let list =
            query::Body::ListSnapshots(wire::ListSnapshots { target: field(root), with_space });
        let wire::SnapshotList { root, snapshots } = match with_space {
            true => self.walk(list).await?,
            false => self.query(list).await?,
        };
        Ok(SnapshotList { root: required(root), snapshots: Vec::from_wire(snapshots) })
    }

    /// The caller's directories that have snapshots or a schedule, or that are marked, in order of
    /// path. An administrator gets everybody's.
    pub async fn snapshot_roots(&self) -> Result<Vec<(PathBuf, SnapshotRoot)>, C::Error> {
        let mut all = Vec::<(PathBuf, SnapshotRoot)>::new();
        loop {
            let after = all.last().map_or(0, |(_, root)| root.status.inode);
            let wire::SnapshotRootList { roots } =
                self.walk(query::Body::ListSnapshotRoots(after)).await?;
            if roots.is_empty() {
                all.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                return Ok(all);
            }
            all.extend(
                roots.into_iter().map(|root| (path(&root.path), SnapshotRoot::from_wire(root))),
            );
        }
    }

    /// What turns the snapshot `from` into `to`, in byte order of the paths. Either may be the
    /// older, and `None` is the directory as it is now. A directory of which only the modification
    /// time differs is left out, unless `with_directory_times` is set.
    pub async fn diff_snapshots(
        &self,
        root: Target,
        ends: [Option<&str>; 2],
        with_directory_times: bool,
    ) -> Result<Vec<SnapshotChange>, C::Error> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let (changes, next) =
                self.diff_snapshots_page(root.clone(), ends, with_directory_times, after).await?;
            all.extend(changes);
            after = next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// One page of [`Self::diff_snapshots`]: the changes that follow the one with this path and
    /// kind. If more follow, it also returns the `after` of the next page.
    pub async fn diff_snapshots_page(
        &self,
        root: Target,
        ends: [Option<&str>; 2],
        with_directory_times: bool,
        after: Option<(Bytes, ChangeKind)>,
    ) -> Result<(Vec<SnapshotChange>, Option<(Bytes, ChangeKind)>), C::Error> {
        let [from, to] = ends.map(|name| name.unwrap_or_default().to_owned());
        let after = after.map(|(path, kind)| {
            let kind = match kind {
                ChangeKind::Created => wire::SnapshotChangeKind::Created,
                ChangeKind::Deleted => wire::SnapshotChangeKind::Deleted,
                ChangeKind::Modified(_) => wire::SnapshotChangeKind::Modified,
                ChangeKind::Renamed => wire::SnapshotChangeKind::Renamed,
            };
            wire::SnapshotChange { kind: kind.into(), path, ..wire::SnapshotChange::default() }
        });
        let ask =
            wire::DiffSnapshots { target: field(root), from, to, with_directory_times, after };
        let wire::SnapshotDiff { changes, more } =
            self.walk(query::Body::DiffSnapshots(ask)).await?;
        let changes = Vec::<SnapshotChange>::from_wire(changes);
        let last = changes.last().filter(|_| more);
        let next =
            last.map(|last| (Bytes::copy_from_slice(last.path.as_os_str().as_bytes()), last.kind));
        Ok((changes, next))
    }
}

/// Refuses the empty name, which on the wire stands for the default name or for the live tree. A
/// script's unset variable would otherwise pass for one of those.
pub fn check_snapshot_name(name: &str) -> Result<&str> {
    match name {
        "" => Err(Error::new(ErrorKind::InvalidInput, "a snapshot's name cannot be empty")),
        name => Ok(name),
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

impl FromWire<wire::Snapshot> for Snapshot {
    fn from_wire(snapshot: wire::Snapshot) -> Snapshot {
        let origin = match snapshot.origin() {
            wire::SnapshotOrigin::User => SnapshotOrigin::User,
            wire::SnapshotOrigin::Schedule => SnapshotOrigin::Schedule,
            wire::SnapshotOrigin::Backup => SnapshotOrigin::Backup,
        };
        let status = Status::from(required::<_, InodeStatus>(snapshot.status));
        Snapshot {
            name: snapshot.name,
            number: snapshot.number,
            created: status.modified,
            origin,
            status,
            directory_modified: Timestamp(snapshot.directory_modified).into(),
            own_bytes: snapshot.own_bytes,
            own_space: snapshot.own_space,
        }
    }
}

impl FromWire<wire::SnapshotRoot> for SnapshotRoot {
    fn from_wire(
        wire::SnapshotRoot { status, count, schedule, .. }: wire::SnapshotRoot,
    ) -> SnapshotRoot {
        let convert = |wire::SnapshotSchedule { every_ms, keep, failure }| {
            let schedule = SnapshotSchedule { every: Duration::from_millis(every_ms), keep };
            (schedule, Some(failure).filter(|failure| !failure.is_empty()))
        };
        let (schedule, failure) = schedule.map(convert).unzip();
        let status = required::<_, InodeStatus>(status).into();
        SnapshotRoot { status, count, schedule, schedule_failure: failure.flatten() }
    }
}

impl FromWire<wire::SnapshotChange> for SnapshotChange {
    fn from_wire(change: wire::SnapshotChange) -> SnapshotChange {
        let kind = match change.kind() {
            wire::SnapshotChangeKind::Created => ChangeKind::Created,
            wire::SnapshotChangeKind::Deleted => ChangeKind::Deleted,
            wire::SnapshotChangeKind::Renamed => ChangeKind::Renamed,
            wire::SnapshotChangeKind::Modified => {
                ChangeKind::Modified(match change.modification() {
                    wire::Modification::Time => Modification::Time,
                    wire::Modification::Attributes => Modification::Attributes,
                    wire::Modification::Appended => Modification::Appended,
                    // A way that this release does not know is taken for the greatest.
                    wire::Modification::Contents | wire::Modification::None => {
                        Modification::Contents
                    }
                })
            }
        };
        SnapshotChange {
            kind,
            path: path(&change.path),
            to: path(change.to.as_ref().unwrap_or(&change.path)),
            file_kind: FileKind::from_wire(change.file_kind()),
        }
    }
}
