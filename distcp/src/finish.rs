//! What the driver does once the files are copied.

use std::path::Path;

use futures::{TryStreamExt, stream};
use keelfs_client::{Client, QuotaLimits, Result};
use keelfs_job_protocol::ids::as_path;
use keelfs_proto::fail;

use crate::limits::CALLS_AT_ONCE;
use crate::modes::DEFAULT_DIR_MODE;
use crate::moves::{self, Moves};
use crate::prune::Pruner;
use crate::report::Report;
use crate::request::Request;
use crate::rights::OWNER_WRITES;
use crate::store::Stores;
use crate::walk::WalkResult;
use crate::wire::{Directory, Entry, FileAttributes, Origin, Settings, Warning};
use crate::work_dirs::WorkDirs;

pub(crate) struct Finish<'a, 'r> {
    pub(crate) request: &'a Request,
    pub(crate) settings: &'a Settings,
    pub(crate) stores: &'a Stores,
    pub(crate) work_dirs: &'a WorkDirs,
    pub(crate) found: &'a WalkResult,
    pub(crate) pruner: &'a Pruner<'a, 'r>,
    pub(crate) report: &'a Report<'r>,
    /// `-p` leaves the target directory itself alone.
    pub(crate) spares_top: bool,
    /// The target is to lose what the sources do not have.
    pub(crate) deletes: bool,
    pub(crate) moves: Option<&'a Moves<'a>>,
}

impl Finish<'_, '_> {
    /// Deletes, cleans up, sets the directories' attributes and publishes a staged tree. An error
    /// says what was left undone.
    pub(crate) async fn run(&self, here: &Client) -> Result<()> {
        let (work_dirs, target, settings) = (self.work_dirs, self.stores.target(), self.settings);
        let is_clean = self.report.totals().failures() == 0;
        // A failure stops deletion even under `-i`. Otherwise a file that was renamed at the
        // source, and then fails to copy, would lose its only copy in the target.
        let may_commit = self.found.is_complete.get() && is_clean;
        if self.stores.has_scratch(settings)
            && target.stat(&work_dirs.scratch, false).await?.is_none()
        {
            fail!(Busy, "another run of this copy has taken over");
        }
        // These failures are reported after `may_commit` is decided, since they must not hold back
        // the other deletions.
        self.pruner.report_withheld(self.found);
        if may_commit {
            self.pruner.delete(&self.found.extraneous).await?;
            if self.deletes {
                moves::clear(self.moves, self.pruner).await?;
            }
        }
        if !settings.dry_run {
            // After a failure, the mark and the staged tree stay, so that a rerun puts the missing
            // files beside the others.
            let is_over = !settings.is_staged() && (is_clean || !work_dirs.needs_mark);
            if is_over {
                work_dirs.clear(self.stores, here).await?
            } else {
                work_dirs.remove_scratch(self.stores).await?
            }
            // If deletions were held back, directories keep their present rights. An entry that
            // should have been deleted may be protected only by a directory that its source has
            // since opened up.
            let may_have_extraneous = self.found.has_deletions() || !self.found.is_complete.get();
            if may_commit || !(self.request.mirrors() && may_have_extraneous) {
                self.preserve_directories().await?;
            }
            if settings.is_staged() && may_commit {
                self.publish().await?;
                work_dirs.clear(self.stores, here).await?;
            }
        }
        if !may_commit && settings.is_staged() {
            fail!(Other, "the target was not made, because of the failures");
        }
        if !may_commit && self.request.mirrors() {
            let amount = if self.report.totals().deleted == 0 { "nothing" } else { "nothing more" };
            fail!(Other, "{amount} was deleted, because of the failures");
        }
        Ok(())
    }

    /// Gives the staged tree the target's name.
    async fn publish(&self) -> Result<()> {
        let (target, settings) = (self.stores.target(), self.settings);
        let (stage, name) = (as_path(&settings.stage), as_path(&settings.target));
        let set_mode = async |path, mode| {
            target
                .set_attributes(
                    path,
                    &FileAttributes { mode: Some(mode), ..FileAttributes::default() },
                )
                .await
        };
        target.make_dir(name.parent().unwrap_or(name), DEFAULT_DIR_MODE).await?;
        match target.stat(stage, false).await?.and_then(|top| top.attributes().mode) {
            // Linux moves a directory to another parent only for those who may write in it.
            Some(mode) if mode & OWNER_WRITES == 0 => {
                set_mode(stage, mode | OWNER_WRITES).await?;
                target.rename(stage, name, false).await?;
                set_mode(name, mode).await
            }
            _ => target.rename(stage, name, false).await,
        }
    }

    /// Sets the attributes of all directories, the deepest first, since a directory may become
    /// closed to the user who copies.
    async fn preserve_directories(&self) -> Result<()> {
        if self.settings.preserve.is_none() && !self.request.quotas {
            return Ok(());
        }
        let visit = async |dir: Directory| {
            let (Some(from), to) = (dir.from.first(), as_path(&dir.to)) else { return Ok(()) };
            let WalkResult { withheld, unmade, .. } = self.found;
            if withheld.borrow().contains_key(&dir.to) || unmade.borrow().contains(&dir.to) {
                return Ok(());
            }
            match self.preserve_directory(from, &dir.to).await {
                Ok(warnings) => self.report.warn_of_directory(from, to, warnings),
                Err(error) => self.report.other_failure(Some(from), to, &error),
            }
            Ok(())
        };
        for level in self.found.levels.iter().rev() {
            let dirs = stream::iter(self.found.directories.read(level.clone())?);
            dirs.try_for_each_concurrent(CALLS_AT_ONCE, &visit).await?;
        }
        Ok(())
    }

    /// Sets the attributes and the quota of one directory, and returns the warnings.
    async fn preserve_directory(&self, from: &Origin, to: &[u8]) -> Result<Vec<Warning>> {
        let (stores, settings, path) = (self.stores, self.settings, self.settings.staged(to));
        let present = match stores.target().stat_directory(&path).await? {
            Some(present) if present.is_dir() => Some(present),
            None if stores.system(0).is_bucket() => None,
            // The walk has already reported why this directory is missing.
            _ => return Ok(Vec::new()),
        };
        let warnings = match &present {
            Some(top) if to == settings.target && self.spares_top => {
                Vec::from_iter(self.spared_top_warning(from, top))
            }
            _ => stores.preserve(settings, from, &path, present.as_ref()).await?,
        };
        if self.request.quotas {
            self.copy_quota(from, &path).await.map_err(|error| error.context("the quota"))?;
        }
        Ok(warnings)
    }

    fn spared_top_warning(&self, from: &Origin, top: &Entry) -> Option<Warning> {
        let lacking = self.settings.preserved(from.entry()).lacking_in(&top.attributes());
        let differs = lacking.mode.is_some() || lacking.owner.is_some() || lacking.group.is_some();
        let warning =
            "its owner, group or permissions are not the source's; -updateRoot copies them";
        differs.then(|| Warning::new(warning))
    }

    /// A quota is copied at the end, since the hidden files would have counted against it.
    async fn copy_quota(&self, from: &Origin, path: &Path) -> Result<()> {
        let (target, source) = (self.stores.target(), self.stores.store(from.system));
        // A snapshot holds no quotas, so they come from the directory that has its path today.
        let wanted @ [names, space] = match self.stores.live_path(from) {
            Some(live) if !source.stat(&live, false).await?.is_some_and(|it| it.is_dir()) => {
                [None; 2]
            }
            live => source.quota(live.as_deref().unwrap_or(from.path())).await?,
        };
        match target.keelfs_client() {
            Some(client) if target.quota(path).await? != wanted => {
                client.set_quota(path, &QuotaLimits::new().names(names).space(space)).await
            }
            _ => Ok(()),
        }
    }
}
