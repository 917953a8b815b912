//! Mirrors of snapshots: `-diff FROM TO`, and the `-update -delete` that starts a mirror.
//!
//! `-diff` asks the source what has changed, repeats the renames in the target (`moves`), and then
//! runs an ordinary `-update -delete` of `TO` that looks only at the changed paths (`scope`). It
//! does not replay the changes, so every step can be repeated, and the walk's rules for kinds,
//! rights, filters and failures hold as they do in any copy.
//!
//! That gives a mirror of `TO` only if the target was a mirror of `FROM`. The evidence for that is
//! the target's record (`mirror_record`), and its own snapshot `FROM` with no change since:
//!
//! | Record | The target's snapshot `FROM` | What is compared first (`evidence`) |
//! | --- | --- | --- |
//! | Names `FROM` | Taken by distcp | A sample |
//! | Names `FROM` | Cannot be taken | All that the copy will touch, and a sample |
//! | None | Taken by the user, as for Hadoop | The same |
//! | Names `FROM`, or none | Missing | Both trees, whole |
//!
//! The record says `unfinished` from before the first change until after the last. In that state
//! only the same `-diff` is accepted, which finishes the work, or a copy that lists everything.

mod evidence;
mod snapshot;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use keelfs_client::{ErrorKind, Result};
use keelfs_job_protocol::status::JobStatus;
use keelfs_proto::fail;
pub(crate) use snapshot::{Snapshot, SnapshotPair};

use crate::mirror_record::{Record, State};
use crate::moves::Moves;
use crate::run::CopyRun;
use crate::scope::Scope;
use crate::snapshots::{Change, ChangeKind, Renames, below};
use crate::wire::Warning;

/// The bits that let the group and others list and enter a directory.
const OPEN_TO_ALL: u32 = 0o055;

impl CopyRun<'_, '_> {
    /// Copies the whole of `snapshot`, and records the mirror. Returns whether the target has got a
    /// snapshot of the same name.
    pub(crate) fn mirror(&self, snapshot: &Snapshot, job: &mut Option<JobStatus>) -> Result<bool> {
        self.all(job)?;
        if self.request.dry_run || self.report.totals().failures() > 0 {
            return Ok(false);
        }
        let sealed = self.wait(self.seal(snapshot, snapshot));
        // The copy is all that was asked for, and `-diff` can do without the rest.
        Ok(sealed.unwrap_or_else(|error| {
            let warning = Warning::new(self.access.redact(&error));
            self.report.warn(None, self.target_address(), vec![warning]);
            false
        }))
    }

    /// Brings a mirror of one snapshot up to the other. Returns whether the target has got a
    /// snapshot of the same name.
    pub(crate) fn mirror_changes(
        &self,
        pair: &SnapshotPair,
        job: &mut Option<JobStatus>,
    ) -> Result<bool> {
        let (SnapshotPair { from, to, .. }, top) = (pair, &self.source_listing.target);
        if self.source_listing.present.is_none() {
            return Err(self.refusal(from, "it does not exist"));
        }
        let record = self.wait(Record::read(self.stores, top))?;
        let has = |one: &Snapshot| self.wait(self.stores.target().snapshot(top, &one.name));
        let (has_from, has_to) = (has(from)?.is_some(), has(to)?.is_some());
        let begun = self.record(State::Unfinished, from, to);
        let is_resumed = match record.as_ref().filter(|record| record.to == begun.to) {
            Some(done)
                if done.state == State::Finished || (done.state == State::Guarded && has_to) =>
            {
                self.require_same_options(done, to)?;
                return self.wait(self.confirm(to, has_to)).map(|()| false);
            }
            // A run that ended just before it took its snapshot is unfinished too.
            Some(last) if from.name != to.name && last.from == begun.from => {
                last.state == State::Unfinished || has_from
            }
            _ => false,
        };
        if has_to && from.name != to.name {
            fail!(
                AlreadyExists,
                "-diff: the target has a snapshot {:?} already; rename or delete it, since this \
                 copy ends by taking that snapshot",
                to.name
            );
        }

        let source = self.stores.store(to.source.origin.system);
        let is_thorough = !self.request.trust_diff;
        let changes =
            self.wait(source.changes(&pair.dir, &from.name, Some(&to.name), is_thorough))?;
        let mut planned = self.plan_renames(pair, &changes);
        if !self.settings.keeps_modes() {
            self.wait(self.drop_exposing_renames(from, &changes, &mut planned))?;
        }
        let scope = Scope::after(&changes, &<_>::default());
        let moves = Moves::new(&to.source.origin, &changes, &planned, is_resumed);
        let mut is_guarded = has_from;
        if let Some(last) = record.as_ref().filter(|_| is_resumed) {
            if (&last.kept, &last.filters) != (&begun.kept, &begun.filters) {
                fail!(
                    InvalidInput,
                    "-diff: finish this copy with the -p and -filters that began it"
                );
            }
            if has_from {
                self.wait(self.require_unchanged(from, Some(&scope)))?;
            }
        } else {
            let touched = Scope::before(&changes, &planned);
            is_guarded = self.require_mirror(from, record.as_ref(), has_from, &touched)?;
            if from.name == to.name {
                return Ok(is_guarded && !has_from);
            } else if !is_guarded && !self.request.force_delete {
                self.wait(self.require_entries(to, &changes))?;
            }
            if !self.request.dry_run {
                self.wait(self.require_not_begun())?;
                self.wait(moves.prepare(self.stores, top))?;
                self.wait(begun.write(self.stores, top))?;
            }
        }

        CopyRun { scope: Some(&scope), moves: Some(&moves), ..*self }.all(job)?;
        if self.request.dry_run || self.report.totals().failures() > 0 {
            return Ok(false);
        }
        if is_guarded {
            self.wait(self.require_unchanged(from, Some(&scope)))?;
        }
        self.wait(self.seal(from, to))
    }

    /// Fails if another run has begun during the checks, which can take long.
    async fn require_not_begun(&self) -> Result<()> {
        let record = Record::read(self.stores, &self.source_listing.target).await?;
        if record.is_some_and(|record| record.state == State::Unfinished) {
            fail!(Busy, "-diff: another copy to this target has begun");
        }
        Ok(())
    }

    /// The renames that the target can repeat. A bucket has none, and what the filters leave out
    /// must neither move nor be missing afterwards.
    fn plan_renames<'c>(&self, pair: &SnapshotPair, changes: &'c [Change]) -> Renames<'c> {
        let (filters, source) = (&self.source_listing.filters, &pair.to.source.origin);
        let tops = [(source.system, source.path()), (0, &self.source_listing.target)];
        let is_plain = |path: &Path| {
            tops.iter().all(|(system, top)| {
                let system = self.stores.system(*system);
                !filters.may_exclude_beneath(system, &top.join(path))
                    && !path.ancestors().any(|above| filters.exclude(system, &below(top, above)))
            })
        };
        let renames = changes.iter().filter(|change| {
            change.kind == ChangeKind::Renamed
                && !self.stores.system(0).is_bucket()
                && is_plain(&change.old)
                && is_plain(&change.new)
        });
        Renames(renames.map(|change| (&*change.old, &*change.new)).collect())
    }

    /// Leaves out the renames that take something changed out of a closed directory, so that it is
    /// copied instead. Its source may have been rid of a secret before the move, and the mirror
    /// would show that secret until the run ends. Under `-p` it is private meanwhile.
    async fn drop_exposing_renames(
        &self,
        from: &Snapshot,
        changes: &[Change],
        planned: &mut Renames<'_>,
    ) -> Result<()> {
        let with_changes = HashSet::<&Path>::from_iter(changes.iter().flat_map(|change| {
            change.old.ancestors().skip((change.kind == ChangeKind::Renamed).into())
        }));
        let (origin, mut is_open) = (&from.source.origin, HashMap::new());
        for (old, new) in
            planned.0.clone().into_iter().filter(|(old, _)| with_changes.contains(old))
        {
            for left in old.ancestors().skip(1).take_while(|above| !new.starts_with(above)) {
                if !is_open.contains_key(left) {
                    let path = below(origin.path(), left);
                    let entry = self.stores.store(origin.system).stat(&path, false).await?;
                    let mode = entry.and_then(|entry| entry.rights()).map_or(0, |it| it.narrowed());
                    is_open.insert(left, mode & OPEN_TO_ALL == OPEN_TO_ALL);
                }
                if !is_open[left] {
                    planned.0.remove(old);
                }
            }
        }
        Ok(())
    }

    /// Records that the target is a mirror of `to`, and takes its snapshot if it can have one.
    async fn seal(&self, from: &Snapshot, to: &Snapshot) -> Result<bool> {
        let (target, top) = (self.stores.target(), &self.source_listing.target);
        if target.has_snapshots() {
            // The record comes first, so that the snapshot has it too.
            self.record(State::Guarded, from, to).write(self.stores, top).await?;
            if target.snapshot(top, &to.name).await?.is_some() {
                return self.require_unchanged(to, None).await.map(|()| false);
            }
            match target.create_snapshot(top, &to.name).await {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Unsupported | ErrorKind::PermissionDenied
                    ) => {}
                taken => return taken.map(|()| true),
            }
        }
        self.record(State::Finished, from, to).write(self.stores, top).await.map(|()| false)
    }

    fn record(&self, state: State, from: &Snapshot, to: &Snapshot) -> Record {
        Record {
            state,
            from: from.id(),
            to: to.id(),
            kept: self.settings.preserve.unwrap_or_default().letters(),
            filters: self.source_listing.filters.fingerprint(),
            name: to.name.clone(),
        }
    }
}
