//! The steps of one run, in their order. `prune` explains why there can be a second round.

use std::io::BufReader;

use keelfs_client::{Client, CreateOptions, Error, ErrorKind, Result};
use keelfs_driver::driver::Driver;
use keelfs_driver::interruption;
use keelfs_driver::progress::Progress;
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::status::{JobState, JobStatus};
use keelfs_job_protocol::wire::{Spec, Submission};
use keelfs_proto::fail;
use prost::Message;

use crate::delete_policy::EmptyDirectory;
use crate::disk_list::{DiskList, messages};
use crate::finish::Finish;
use crate::mirror_record::Record;
use crate::modes::DEFAULT_DIR_MODE;
use crate::moves::Moves;
use crate::prune::Pruner;
use crate::report::Report;
use crate::request::Request;
use crate::scope::Scope;
use crate::source_listing::SourceListing;
use crate::split_plan;
use crate::store::Stores;
use crate::store::access::Access;
use crate::target_path::Placement;
use crate::task::{LOGIC, SETTINGS_KEY};
use crate::walk::{Walk, WalkResult};
use crate::wire::{Blocker, Outcome, Settings, Warning};
use crate::work_dirs::WorkDirs;

/// Joining parts moves no bytes, so a few reduces are enough.
const REDUCES_MAX: u32 = 16;

/// One run of a copy. A command that is interrupted and repeated has several runs.
pub(crate) struct CopyRun<'a, 'r> {
    pub(crate) driver: &'a Driver,
    pub(crate) request: &'a Request,
    pub(crate) settings: &'a Settings,
    pub(crate) properties: &'a Properties,
    pub(crate) stores: &'a Stores,
    pub(crate) access: &'a Access,
    pub(crate) source_listing: &'a SourceListing,
    pub(crate) work_dirs: &'a WorkDirs,
    pub(crate) report: &'a Report<'r>,
    /// `-delete` is given, and applies to these sources.
    pub(crate) deletes: bool,
    /// For `-diff`: the only paths to look at, and the renames to make first.
    pub(crate) scope: Option<&'a Scope>,
    pub(crate) moves: Option<&'a Moves<'a>>,
}

impl<'a, 'r> CopyRun<'a, 'r> {
    /// Runs every step. `job` gets the status of the last job that was started.
    pub(crate) fn all(&self, job: &mut Option<JobStatus>) -> Result<()> {
        let CopyRun {
            request, settings, stores, source_listing, work_dirs, report, deletes, ..
        } = *self;
        let (client, pruner) = (self.driver.client()?, &self.pruner());
        let is_guarded = request.delete && deletes && !request.force_delete;
        let empty_source = is_guarded
            .then(|| client.block_on(async |_| pruner.empty_source(source_listing).await))
            .flatten();
        if !request.dry_run {
            self.end_earlier_runs()?;
            client.block_on(async |here| self.create_work_dirs(here).await)?;
        }
        // In a bucket, the target may have no attributes yet, and then there are none to leave
        // alone.
        let top_has_mode =
            source_listing.present.as_ref().is_some_and(|top| top.rights().is_some());
        let spares_top = request.spares_top() && top_has_mode;
        let mut walk = Walk {
            stores,
            settings,
            filters: &source_listing.filters,
            report,
            seeks_extraneous: deletes || settings.is_staged(),
            may_postpone: deletes,
            trash: pruner.trash_dir(),
            // An empty source may be a bare mount point, whose owner and mode must not reach the
            // target.
            spares_top: spares_top || empty_source.is_some(),
            narrows_top: spares_top && empty_source.is_none(),
            if_empty: if is_guarded { pruner.guard_of_empty() } else { EmptyDirectory::Follow },
            // A run without `-p` must not add an open directory to a backup that `-p` has made.
            adds_markers: settings.preserve.is_some() || top_has_mode,
            is_new: source_listing.present.is_none() && !settings.is_staged(),
            scope: self.scope,
        };
        if let Some(moves) = self.moves
            && self.wait(moves.run(&walk))?
        {
            // In a dry run nothing has moved, so the walk must not look at the target.
            (walk.scope, walk.is_new) = (Some(&moves.scope), request.dry_run);
        }
        let mut found = client
            .block_on(async |_| walk.run(&source_listing.sources, work_dirs.placement).await)?;
        self.warn_of_idle_options();
        if is_guarded
            && found.has_deletions()
            && let Err(refusal) = pruner.require_evidence(empty_source)
        {
            if !request.dry_run {
                client.block_on(async |here| work_dirs.clear(stores, here).await)?;
            }
            return Err(refusal);
        }
        let is_in_directory = source_listing.present.as_ref().is_some_and(|top| top.is_dir());
        if is_in_directory && request.diff.is_none() && !request.dry_run {
            self.wait(Record::withdraw(stores, &source_listing.target))?;
        }
        // Ctrl-C ends the process only once the obstacles are back and the hidden files gone.
        let guard = interruption::enter()?;
        let copied = self.copy(&found, found.has_deletions(), job).and_then(|()| {
            self.second_round(&Walk { may_postpone: false, ..walk }, pruner, &mut found, job)
        });
        if copied.is_err() && !request.dry_run {
            // If this fails, the next run removes the directory. The job's error is the one to
            // report.
            let _ = client.block_on(async |_| work_dirs.remove_scratch(stores).await);
        }
        drop(guard);
        copied?;
        let finish = Finish {
            request,
            settings,
            stores,
            work_dirs,
            found: &found,
            pruner,
            report,
            spares_top,
            deletes,
            moves: self.moves,
        };
        client.block_on(async |here| finish.run(here).await)?;
        self.check_strictness()
    }

    pub(crate) fn pruner(&self) -> Pruner<'a, 'r> {
        let CopyRun { request, settings, stores, report, .. } = *self;
        Pruner { request, settings, stores, report }
    }

    /// Runs `work` on the client's runtime.
    pub(crate) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.driver.client()?.block_on(async |_| work.await)
    }

    /// Fails if a copy that has reached its end is still less than was asked for.
    fn check_strictness(&self) -> Result<()> {
        let (totals, kept) = (self.report.totals(), self.settings.preserve);
        if totals.lacking > 0 && kept.is_some_and(|kept| kept.is_explicit) {
            fail!(
                Other,
                "some copies lack an ACL or an extended attribute that the letters of -p ask for"
            );
        }
        if self.request.strict && totals.open + totals.warned > 0 {
            fail!(Other, "--strict: a source is open for writing, or there is a warning");
        }
        Ok(())
    }

    async fn create_work_dirs(&self, here: &Client) -> Result<()> {
        let CopyRun { settings, stores, source_listing, work_dirs, .. } = *self;
        let top = source_listing.sources.first().map(|source| source.origin.entry());
        let becomes_target = work_dirs.placement == Placement::Contents && !settings.is_staged();
        let mode = match top.filter(|top| becomes_target && top.is_dir()) {
            Some(top) => stores.dir_mode(settings, top, &source_listing.target).await?,
            None => DEFAULT_DIR_MODE,
        };
        work_dirs.create_work_dirs(stores, here, source_listing, mode).await
    }

    fn warn_of_idle_options(&self) {
        let CopyRun { request, source_listing, report, .. } = *self;
        // Under `-diff`, a filter sees only the paths that have changed.
        if let Some(file) = request.filters.as_ref().filter(|_| request.diff.is_none()) {
            let warnings = source_listing.filters.unmatched().into_iter().map(Warning::new);
            report.warn(None, file.into(), warnings.collect());
        }
        let has_neighbours =
            self.work_dirs.placement != Placement::File && source_listing.present.is_some();
        if request.delete && !self.deletes && has_neighbours {
            let text = "-delete removes nothing, as no source is a directory; \
                        --force-delete removes all but the copies";
            report.warn(
                None,
                self.stores.system(0).address(&source_listing.target),
                vec![Warning::new(text)],
            );
        }
    }

    /// Copies the items as one job.
    fn copy(
        &self,
        found: &WalkResult,
        may_postpone: bool,
        job: &mut Option<JobStatus>,
    ) -> Result<()> {
        if found.items.end() == 0 {
            return Ok(());
        }
        let (client, (stop, _guard)) = (self.driver.client()?, interruption::enter()?);
        let settings = Settings { may_postpone, ..self.settings.clone() };
        let submission = client.block_on(async |here| self.plan(here, found, &settings).await);
        // A job succeeds even if its files have failed, so its summary would mislead.
        let progress = Progress::new(!self.request.quiet).without_summary();
        let copied = submission.and_then(|submission| {
            let status = job.insert(self.driver.run_planned(submission, progress, Some(&stop))?);
            self.read_outcomes(status, found)
        });
        client.block_on(async |here| self.work_dirs.remove_work(here).await);
        copied
    }

    /// Clears the way for the blocked files and directories, and copies them. If anything else has
    /// failed, nothing is cleared and they are reported as failures too.
    fn second_round(
        &self,
        walk: &Walk<'_, '_>,
        pruner: &Pruner<'_, '_>,
        found: &mut WalkResult,
        job: &mut Option<JobStatus>,
    ) -> Result<()> {
        let (client, report) = (self.driver.client()?, self.report);
        if !(found.has_deletions() && found.is_complete.get() && report.totals().failures() == 0) {
            for dir in found.blocked_directories.all()? {
                let dir = dir?;
                let error = Error::new(ErrorKind::Other, dir.error);
                report.other_failure(dir.from.first(), as_path(&dir.to), &error);
            }
            return found
                .blocked_files
                .all()?
                .try_for_each(|file| file.map(|it| report.outcome(it)));
        } else if !found.has_blocked() && found.obstacles.end() == 0 {
            return Ok(());
        }
        if found.needs_room.get() {
            let extraneous = std::mem::replace(&mut found.extraneous, DiskList::new()?);
            client.block_on(async |_| pruner.delete(&extraneous).await)?;
        }
        report.watch_failures();
        let set_aside = client.block_on(async |_| pruner.set_aside(&found.obstacles).await)?;
        let copied = client.block_on(async |_| walk.resume(found).await);
        let copied = copied.and_then(|()| self.copy(found, false, job));
        client.block_on(async |_| pruner.restore_unreplaced(set_aside, copied.is_ok()).await);
        copied
    }

    /// Kills the jobs of earlier runs of this copy, since a job outlives a driver that is killed.
    fn end_earlier_runs(&self) -> Result<()> {
        if self.driver.client()?.exists(&self.work_dirs.runs)? {
            let is_earlier = |job: &JobStatus| {
                job.state == JobState::Running && job.output.starts_with(&self.work_dirs.runs)
            };
            for job in self.driver.list()?.into_iter().filter(is_earlier) {
                self.driver.kill(&job.id)?;
            }
        }
        Ok(())
    }

    async fn plan(
        &self,
        here: &Client,
        found: &WalkResult,
        settings: &Settings,
    ) -> Result<Submission> {
        let (work, mut properties) = (&self.work_dirs.work, self.properties.clone());
        here.create_dir_all(&self.work_dirs.runs, 0o755).await?;
        here.create_dir(work, 0o700).await?;
        here.write(work.join("settings"), settings.encode_to_vec(), &CreateOptions::new()).await?;
        properties.set(SETTINGS_KEY, work.join("settings").display());
        let plan =
            split_plan::plan(found, self.request, settings, self.stores, here, &work.join("plan"))
                .await?;
        let spec = Spec {
            logic: LOGIC.into(),
            properties: properties.0,
            output: path_bytes(work.join("out")),
            maps: plan.splits.len() as u32,
            reduces: plan.joins.min(self.request.tasks_at_once()).min(REDUCES_MAX),
            ..Spec::default()
        };
        Ok(Submission {
            nonce: rand::random(),
            spec: Some(spec),
            splits: plan.splits,
            credentials: self.access.0.clone(),
        })
    }

    fn read_outcomes(&self, job: &JobStatus, found: &WalkResult) -> Result<()> {
        if let Some(error) = &job.error {
            fail!(Other, "{} {}: {error}", job.id, job.state);
        }
        let client = self.driver.client()?;
        for part in client.list(&job.output)?.into_iter().filter(|part| part.status.length > 0) {
            for outcome in messages(BufReader::new(client.open(job.output.join(part.name))?)) {
                let outcome: Outcome = outcome?;
                found.note_blocker(outcome.blocker());
                match outcome.blocker() {
                    Blocker::None => self.report.outcome(outcome),
                    _ => found.blocked_files.push(&outcome)?,
                }
            }
        }
        Ok(())
    }
}
