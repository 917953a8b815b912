//! What `-delete` removes from the target, and the cases in which it must not.
//!
//! Deleting comes last, and only if nothing has failed: a file that was renamed at the source and
//! then fails to copy would otherwise lose its only copy. But some files cannot be copied until
//! something has gone: an entry of another kind (an *obstacle*) has their name, or the extraneous
//! entries fill a quota. Those files wait for a second round, which runs only if nothing else has
//! failed. Before that round, the extraneous entries are deleted if a quota was met, and each
//! obstacle is set aside. An obstacle comes back if its replacement fails.

use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Client, Error, ErrorKind, Result};
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::as_path;
use keelfs_proto::fail;

use crate::delete_policy::EmptyDirectory;
use crate::disk_list::DiskList;
use crate::limits::CALLS_AT_ONCE;
use crate::report::Report;
use crate::request::Request;
use crate::source_listing::SourceListing;
use crate::store::Stores;
use crate::temp_names::random_name_in;
use crate::walk::WalkResult;
use crate::wire::{Item, Origin, Settings};

pub(crate) struct Pruner<'a, 'r> {
    pub(crate) request: &'a Request,
    pub(crate) settings: &'a Settings,
    pub(crate) stores: &'a Stores,
    pub(crate) report: &'a Report<'r>,
}

/// An obstacle that has been moved away from its name.
pub(crate) struct SetAside {
    name: PathBuf,
    /// Where the obstacle is now: in the trash or in the scratch directory. It is `None` in a
    /// bucket, which cannot rename, and in a dry run.
    place: Option<PathBuf>,
}

impl Pruner<'_, '_> {
    /// The user's trash in the target's cluster, unless the target lies within it.
    pub(crate) fn trash_dir(&self) -> Option<PathBuf> {
        let dir = self.stores.target().keelfs_client()?.trash_dir();
        (!as_path(&self.settings.target).starts_with(&dir)).then_some(dir)
    }

    /// The target's cluster, if what is deleted goes to its trash.
    fn trash(&self) -> Option<&Client> {
        let is_wanted = !self.request.skip_trash && self.trash_dir().is_some();
        self.stores
            .target()
            .keelfs_client()
            .filter(|client| is_wanted && client.trash_lifetime().is_some())
    }

    /// How a run that deletes without `--force-delete` treats the copy of an empty local directory.
    pub(crate) fn guard_of_empty(&self) -> EmptyDirectory {
        if self.trash().is_some() { EmptyDirectory::Warn } else { EmptyDirectory::Withhold }
    }

    pub(crate) fn report_withheld(&self, found: &WalkResult) {
        let error = Error::new(
            ErrorKind::InvalidInput,
            "-delete: the source is empty and no trash would keep what the target has in it, so that \
             stays; if that is no mistake, such as a disk that is not mounted, add --force-delete",
        );
        for (to, from) in found.withheld.borrow().iter() {
            self.report.other_failure(Some(from), as_path(to), &error);
        }
    }

    /// Finds a source directory without entries, which is how the mount point of an absent disk
    /// looks.
    pub(crate) async fn empty_source<'s>(
        &'s self,
        source_listing: &'s SourceListing,
    ) -> Option<&'s Origin> {
        let is_empty = async |from: &'s Origin| {
            let mut listing = self.stores.store(from.system).list(from.path());
            listing.next().await.is_none().then_some(from)
        };
        let checks = stream::iter(source_listing.directories(self.stores)).map(is_empty);
        checks.buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().next()
    }

    /// Refuses to delete if a source is empty or no file was found, which is more often a fault
    /// than a wish.
    pub(crate) fn require_evidence(&self, empty_source: Option<&Origin>) -> Result<()> {
        let totals = self.report.totals();
        let cause = match empty_source {
            Some(from) => format!("the source {:?} is empty", self.stores.address(from)),
            None if totals.found.files == 0 && totals.failures() == 0 => {
                "the sources have no files".into()
            }
            None => return Ok(()),
        };
        fail!(
            InvalidInput,
            "-delete: {cause}, so nothing was copied or deleted; if that is no mistake, such as a \
             disk that is not mounted, add --force-delete"
        )
    }

    pub(crate) async fn delete(&self, extraneous: &DiskList<Item>) -> Result<()> {
        let delete = async |candidate: Item| {
            let path = as_path(&candidate.to);
            match self.remove(&candidate).await {
                Ok(trash) => self.report.deleted(path, trash.as_deref()),
                Err(error) => self.report.other_failure(None, path, &error),
            }
            Ok(())
        };
        stream::iter(extraneous.all()?).try_for_each_concurrent(CALLS_AT_ONCE, delete).await
    }

    /// Deletes one entry, and returns its path in the trash if it went there.
    async fn remove(&self, candidate: &Item) -> Result<Option<PathBuf>> {
        let path = as_path(&candidate.to);
        match self.trash() {
            _ if self.settings.dry_run => Ok(None),
            Some(client) => unless_gone(client.move_to_trash(path).await),
            None => self.stores.target().remove(path, candidate.entry()).await.map(|()| None),
        }
    }

    /// Deletes the entry at `place`, which had the path `name` until it was in a rename's way.
    pub(crate) async fn delete_displaced(&self, place: &Path, name: &Path) -> Result<()> {
        let trash = match self.trash() {
            Some(client) => Some(client.move_to_trash_as(place, name).await?),
            None => self.stores.target().remove_all(place).await.map(|()| None)?,
        };
        self.report.deleted(name, trash.as_deref());
        Ok(())
    }

    pub(crate) async fn set_aside(&self, obstacles: &DiskList<Item>) -> Result<Vec<SetAside>> {
        let set_aside = async |obstacle: Item| {
            let name = as_path(&obstacle.to);
            let moved = if self.trash().is_none() && self.stores.has_scratch(self.settings) {
                let place = random_name_in(as_path(&self.settings.scratch));
                self.stores.target().rename(name, &place, false).await.map(|()| Some(place))
            } else {
                self.remove(&obstacle).await
            };
            let place = moved.map_err(|error| self.report.other_failure(None, name, &error));
            Ok(place.ok().map(|place| SetAside { name: name.into(), place }))
        };
        let moves = stream::iter(obstacles.all()?).map_ok(set_aside).try_buffered(CALLS_AT_ONCE);
        moves.try_filter_map(async |moved| Ok(moved)).try_collect().await
    }

    /// Puts back each obstacle whose replacement has failed, and reports the others as deleted.
    /// `has_ended` is false if the second round's job failed or was killed, and then all are put
    /// back.
    pub(crate) async fn restore_unreplaced(&self, set_aside: Vec<SetAside>, has_ended: bool) {
        let target = self.stores.target();
        for SetAside { name, place } in set_aside {
            let is_replaced = has_ended && !self.report.has_failure_within(&name);
            let Some(place) = place.as_ref().filter(|_| !is_replaced) else {
                self.report.deleted(&name, place.as_deref().filter(|_| self.trash().is_some()));
                continue;
            };
            let put_back = async {
                target.remove_all(&name).await?;
                target.rename(place, &name, false).await
            };
            let error = match put_back.await {
                Ok(()) => Error::new(
                    ErrorKind::Other,
                    "it is as it was before, since its replacement could not be copied whole",
                ),
                Err(error) => error.context("put it back"),
            };
            self.report.other_failure(None, &name, &error);
        }
    }
}
