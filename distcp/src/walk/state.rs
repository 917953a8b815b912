//! What a walk is given, and what it collects.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, Result};
use keelfs_job_protocol::ids::as_path;

use crate::delete_policy::EmptyDirectory;
use crate::disk_list::DiskList;
use crate::limits::CALLS_AT_ONCE;
use crate::lists::Filters;
use crate::report::Report;
use crate::scope::Scope;
use crate::store::Stores;
use crate::store::interface::Listing;
use crate::wire::{Blocker, Directory, Expected, Item, Origin, Outcome, Settings};

/// The work that a walk has found. Lists that grow with the tree are on the local disk.
pub(crate) struct WalkResult {
    pub(crate) items: DiskList<Item>,
    /// The sum of the items' weights.
    pub(crate) weight: Cell<u64>,
    pub(crate) directories: DiskList<Directory>,
    /// Where each level lies in `directories`, from the top down.
    pub(crate) levels: Vec<Range<u64>>,
    /// What the target has and no source does.
    pub(crate) extraneous: DiskList<Item>,
    /// What the target has under the name of a source of another kind.
    pub(crate) obstacles: DiskList<Item>,
    /// The directories that are [left as they are](EmptyDirectory::Withhold), with their empty
    /// sources.
    pub(crate) withheld: RefCell<BTreeMap<Bytes, Origin>>,
    /// The directories that could not be made or marked, which are reported already.
    pub(crate) unmade: RefCell<HashSet<Bytes>>,
    /// What must wait for the second round, since `-delete` may clear its way.
    pub(crate) blocked_directories: DiskList<Directory>,
    pub(crate) blocked_files: DiskList<Outcome>,
    /// Whether any of the blocked files or directories has met a quota.
    pub(crate) needs_room: Cell<bool>,
    /// Whether every listing came to its end.
    pub(crate) is_complete: Cell<bool>,
}

impl WalkResult {
    pub(crate) fn has_deletions(&self) -> bool {
        self.extraneous.end() > 0 || self.obstacles.end() > 0
    }

    pub(crate) fn has_blocked(&self) -> bool {
        self.blocked_directories.end() > 0 || self.blocked_files.end() > 0
    }

    pub(crate) fn note_blocker(&self, blocker: Blocker) {
        self.needs_room.set(self.needs_room.get() || blocker == Blocker::Quota);
    }

    pub(super) fn add(&self, item: &Item) -> Result<()> {
        self.weight.set(self.weight.get() + item.weight());
        self.items.push(item)
    }
}

/// The inputs and options of a walk.
pub(crate) struct Walk<'a, 'r> {
    pub(crate) stores: &'a Stores,
    pub(crate) settings: &'a Settings,
    pub(crate) filters: &'a Filters,
    pub(crate) report: &'a Report<'r>,
    pub(crate) seeks_extraneous: bool,
    /// Whether a blocked directory waits for the second round, rather than fail.
    pub(crate) may_postpone: bool,
    /// The user's trash in the target's cluster, which `-delete` fills and so must not empty.
    pub(crate) trash: Option<PathBuf>,
    /// `-p` leaves the target directory itself alone.
    pub(crate) spares_top: bool,
    /// Though it is spared, a mirror's top directory loses the rights that its source does not
    /// give.
    pub(crate) narrows_top: bool,
    pub(crate) if_empty: EmptyDirectory,
    /// Whether each directory in a bucket gets a marker with its mode.
    pub(crate) adds_markers: bool,
    /// Whether this run has made the target.
    pub(crate) is_new: bool,
    /// The only paths to look at, for `-diff`.
    pub(crate) scope: Option<&'a Scope>,
}

impl Walk<'_, '_> {
    /// Unwraps one result of a listing. An error is reported, and marks the walk as incomplete.
    pub(crate) fn note_listing_error<T>(
        &self,
        found: &WalkResult,
        from: Option<&Origin>,
        to: &Path,
        next: Result<T>,
    ) -> Option<T> {
        let note = |error: Error| {
            found.is_complete.set(false);
            self.report.other_failure(from, to, &error.context("the listing is incomplete"));
        };
        next.map_err(note).ok()
    }

    /// The only names to look at in the target's directory `to`, if it need not be listed.
    pub(super) fn names_in(&self, to: &Path) -> Option<&BTreeSet<OsString>> {
        self.scope?.names_in(to.strip_prefix(as_path(&self.settings.target)).ok()?)
    }

    pub(super) fn expected(&self, to: &Path) -> Expected {
        let within = self.scope.zip(to.strip_prefix(as_path(&self.settings.target)).ok());
        within.map_or(Expected::WithoutDiff, |(scope, path)| scope.expected(path))
    }

    /// Lists a directory, or looks up only `names` in it.
    pub(super) fn list<'s>(
        &'s self,
        system: u32,
        dir: &'s Path,
        names: Option<&'s BTreeSet<OsString>>,
    ) -> Listing<'s> {
        let store = self.stores.store(system);
        let Some(names) = names else { return store.list(dir) };
        let look_up = move |name: &'s OsString| async move {
            let entry = match store.stat(&dir.join(name), false).await? {
                // An empty directory may show only by a marker beside it.
                None if store.bucket().is_some() => store.stat_directory(&dir.join(name)).await?,
                found => found,
            };
            Ok(entry.map(|entry| (name.clone(), entry)))
        };
        let found = stream::iter(names).map(look_up).buffered(CALLS_AT_ONCE);
        found.try_filter_map(|named| async { Ok(named) }).boxed_local()
    }

    pub(crate) fn is_left_out(&self, system: u32, path: &Path) -> bool {
        self.filters.exclude(self.stores.system(system), path)
    }
}
