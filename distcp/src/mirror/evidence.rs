//! The checks that a target is a mirror of a snapshot. The table in `mirror` says which apply.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;

use super::snapshot::Snapshot;
use crate::address::System;
use crate::mirror_record::{Record, State};
use crate::report::{Event, Report};
use crate::request::Request;
use crate::run::CopyRun;
use crate::scope::Scope;
use crate::snapshots::{Change, ChangeKind, below};
use crate::source_listing::SourceListing;
use crate::wire::{Action, Settings};

/// A sample takes up to this many entries, from each of up to this many directories.
const SAMPLE_WIDTH: usize = 4;

impl CopyRun<'_, '_> {
    /// Fails unless the target is a mirror of `from`, and returns whether it has a snapshot of that
    /// name. `touched` is what the copy is going to change.
    pub(super) fn require_mirror(
        &self,
        from: &Snapshot,
        record: Option<&Record>,
        has_snapshot: bool,
        touched: &Scope,
    ) -> Result<bool> {
        match record {
            Some(Record { state: State::Unfinished, name, .. }) => {
                let cause = format!("a copy up to {name:?} is unfinished; repeat that -diff first");
                return Err(self.refusal(from, &cause));
            }
            Some(Record { to, name, .. }) if *to != from.id() => {
                let other = if *name == from.name { "another snapshot" } else { "the snapshot" };
                return Err(self.refusal(from, &format!("it holds {other} {name:?}")));
            }
            Some(record) => self.require_same_options(record, from)?,
            None => {}
        }
        if has_snapshot {
            self.wait(self.require_unchanged(from, None))?;
        }
        record.map(|record| self.require_all_letters(record, from)).transpose()?;
        match (record.map(|record| record.state), has_snapshot) {
            // Somebody may have deleted that snapshot, and taken another of the same name.
            (Some(State::Guarded), true) => self.wait(self.require_sample(from)).map(|()| true),
            (Some(State::Finished), _) | (None, true) => {
                self.wait(self.require_sample(from))?;
                self.compare(from, Some(touched)).map(|()| has_snapshot)
            }
            _ => {
                self.compare(from, None)?;
                if self.request.dry_run {
                    return Ok(false);
                }
                // The comparison is of names and bytes. An earlier copy may have other attributes.
                self.run_aside(from, None, false)?;
                self.wait(self.seal(from, from))
            }
        }
    }

    /// Checks a target whose record says that there is nothing left to copy.
    pub(super) async fn confirm(&self, to: &Snapshot, has_snapshot: bool) -> Result<()> {
        match has_snapshot {
            true => self.require_unchanged(to, None).await,
            false => self.require_sample(to).await,
        }
    }

    /// Fails if the files that have not changed lack something that this copy asks for.
    pub(super) fn require_same_options(&self, record: &Record, held: &Snapshot) -> Result<()> {
        let asked = self.record(record.state, held, held);
        if asked.filters != record.filters {
            return Err(self.refusal(held, "it was copied with other -filters"));
        } else if !asked.kept.chars().all(|letter| record.kept.contains(letter)) {
            return Err(self.refusal(held, "it was copied without some of what -p now asks for"));
        }
        Ok(())
    }

    /// Fails if this copy would leave the changed files without something that all the others have.
    fn require_all_letters(&self, record: &Record, held: &Snapshot) -> Result<()> {
        let (asked, kept) = (self.record(record.state, held, held).kept, &record.kept);
        if !kept.chars().all(|letter| asked.contains(letter)) {
            fail!(InvalidInput, "-diff: this mirror was made with -p{kept}, so add that");
        }
        Ok(())
    }

    /// Fails if the target has changed since its own snapshot, other than within `ours`.
    pub(super) async fn require_unchanged(
        &self,
        held: &Snapshot,
        ours: Option<&Scope>,
    ) -> Result<()> {
        let (target, top) = (self.stores.target(), &self.source_listing.target);
        let changes = match target.changes(top, &held.name, None, false).await {
            // A copy can make more changes than its source had, and must still be able to finish.
            Err(error) if error.kind() == ErrorKind::LimitExceeded && ours.is_some() => {
                return Ok(());
            }
            changes => changes?,
        };
        let (filters, trash) = (&self.source_listing.filters, self.pruner().trash_dir());
        let is_left_out = |path: &Path| {
            let (origin, whole) = (&held.source.origin, top.join(path));
            trash.as_ref().is_some_and(|trash| whole.starts_with(trash))
                || path.ancestors().any(|above| {
                    filters.exclude(self.stores.system(0), &below(top, above))
                        || filters.exclude(
                            self.stores.system(origin.system),
                            &below(origin.path(), above),
                        )
                })
        };
        let is_allowed = |path: &Path| ours.is_some_and(|it| it.covers(path)) || is_left_out(path);
        // A directory counts as modified for each entry that comes or goes, which has its own
        // change.
        let of_entries = changes.iter().filter(|one| !matches!(one.kind, ChangeKind::Modified(_)));
        let parents: HashSet<_> =
            of_entries.flat_map(|one| [one.old.parent(), one.new.parent()]).flatten().collect();
        let is_foreign = |Change { kind, old, new }: &&Change| match kind {
            ChangeKind::Modified(_) => {
                !(is_allowed(new) || parents.contains(&**old) || parents.contains(&**new))
            }
            ChangeKind::Renamed => !(is_allowed(old) && is_allowed(new)),
            _ => !is_allowed(new),
        };
        let Some(Change { kind, old, .. }) = changes.iter().find(is_foreign) else { return Ok(()) };
        let verb = match kind {
            ChangeKind::Created => "created",
            ChangeKind::Deleted => "deleted",
            ChangeKind::Renamed => "renamed",
            ChangeKind::Modified(_) => "modified",
        };
        let (path, name) = (below(top, old), &held.name);
        Err(self
            .refusal(held, &format!("{path:?} has been {verb} since its own snapshot {name:?}")))
    }

    /// The guard of `-delete` against an empty source, for a target that keeps no older version.
    pub(super) async fn require_entries(&self, to: &Snapshot, changes: &[Change]) -> Result<()> {
        let origin = &to.source.origin;
        if changes.iter().any(|change| change.kind == ChangeKind::Deleted)
            && self.stores.store(origin.system).list(origin.path()).try_next().await?.is_none()
        {
            fail!(
                InvalidInput,
                "-diff: the snapshot {:?} is empty, so nothing was copied or deleted; if that is no \
                 mistake, add --force-delete",
                to.name
            );
        }
        Ok(())
    }

    /// Looks for a few of the snapshot's files in the target. A record can outlive the files, as
    /// after `rm -r TARGET/*`.
    async fn require_sample(&self, held: &Snapshot) -> Result<()> {
        let (origin, filters) = (&held.source.origin, &self.source_listing.filters);
        let mut dirs = vec![PathBuf::new()];
        for _ in 0..SAMPLE_WIDTH {
            let Some(dir) = dirs.pop() else { break };
            let path = below(origin.path(), &dir);
            let mut listing = self.stores.store(origin.system).list(&path).take(SAMPLE_WIDTH);
            while let Some((name, entry)) = listing.try_next().await? {
                let copy = self.source_listing.target.join(&dir).join(&name);
                if filters.exclude(self.stores.system(origin.system), &path.join(&name)) {
                    continue;
                } else if entry.is_dir() {
                    dirs.push(dir.join(name));
                } else if self.stores.target().stat(&copy, false).await?.is_none() {
                    return Err(self.refusal(held, &format!("{copy:?} is missing")));
                }
            }
        }
        Ok(())
    }

    fn compare(&self, held: &Snapshot, scope: Option<&Scope>) -> Result<()> {
        match self.run_aside(held, scope, true)? {
            Some(difference) => Err(self.refusal(held, &difference)),
            None => Ok(()),
        }
    }

    /// Runs `-update -delete` from `snapshot` with a report of its own, and describes the first
    /// difference that it finds.
    fn run_aside(
        &self,
        snapshot: &Snapshot,
        scope: Option<&Scope>,
        dry_run: bool,
    ) -> Result<Option<String>> {
        // In HDFS, an open file grows within a snapshot, so its copy may be short. The copy that
        // follows replaces or deletes all that is in the scope.
        let system = self.stores.system(snapshot.source.origin.system);
        let may_be_short = scope.is_some() && matches!(system, System::Hdfs(_));
        let (mut differing, mut extra, mut failure) = (Vec::new(), None, None);
        let mut tell = |Event { action, target, bytes, error, .. }: &Event| match (action, error) {
            (_, Some(error)) => _ = failure.get_or_insert(format!("{target:?}: {error}")),
            (Action::Copied, _) if may_be_short || differing.is_empty() => {
                differing.push((target.clone(), bytes.filter(|_| may_be_short)))
            }
            (Action::Deleted, _) => {
                _ = extra.get_or_insert(format!("{target:?} is not in the snapshot"))
            }
            _ => {}
        };
        let report = Report::new(self.stores, self.access, &mut tell);
        let request =
            Request { dry_run, force_delete: true, strict: false, ..self.request.clone() };
        let sources = vec![snapshot.source.clone()];
        let outcome = CopyRun {
            request: &request,
            settings: &Settings { dry_run, append: false, ..self.settings.clone() },
            source_listing: &SourceListing { sources, ..self.source_listing.clone() },
            report: &report,
            scope,
            moves: None,
            driver: self.driver,
            properties: self.properties,
            stores: self.stores,
            access: self.access,
            work_dirs: self.work_dirs,
            deletes: true,
        }
        .all(&mut None);
        let lacking = report.lacking_directory().map(|path| format!("{path:?} is missing"));
        if let Some(failure) = failure {
            fail!(
                Other,
                "-diff: compare the target with the snapshot {:?}: {failure}",
                snapshot.name
            );
        }
        outcome?;
        for (address, length) in differing {
            let present =
                self.wait(self.stores.target().stat(System::split(&address)?.1, false))?;
            if !present.is_some_and(|copy| !copy.is_dir() && Some(copy.length) < length) {
                return Ok(Some(format!("{address:?} is missing or differs")));
            }
        }
        Ok(extra.or(lacking))
    }

    pub(super) fn refusal(&self, held: &Snapshot, cause: &str) -> Error {
        let (target, name) = (self.target_address(), &held.name);
        let text = format!(
            "the target {target:?} is not a mirror of the snapshot {name:?}: {cause}; to start \
             afresh, copy a newer snapshot to it with -update -delete"
        );
        Error::new(ErrorKind::InvalidInput, text)
    }

    pub(super) fn target_address(&self) -> OsString {
        self.stores.system(0).address(&self.source_listing.target)
    }
}
