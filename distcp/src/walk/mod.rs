//! Listing the sources level by level, and making the target's directories on the way.
//!
//! What is found goes to local files. Memory holds at most the names of the directories being listed.

mod extras;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use extras::Wanted;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_proto::fail;

use crate::delete_policy::{EmptyDirectory, HINT_OF_OTHER_KIND, WARNING_OF_EMPTY};
use crate::limits::CALLS_AT_ONCE;
use crate::lists::Filters;
use crate::modes::USUAL_DIR_MODE;
use crate::report::Report;
use crate::spool::Spool;
use crate::store::Stores;
use crate::target_path::{Landing, Source};
use crate::wire::{Blocker, Directory, Entry, Item, Kind, Origin, Outcome, Settings, Warning};

/// Sources by the name that they get in one directory.
type Named = BTreeMap<OsString, Vec<Origin>>;

pub(crate) struct Found {
    pub(crate) items: Spool<Item>,
    /// The sum of the items' weights.
    pub(crate) weight: Cell<u64>,
    pub(crate) directories: Spool<Directory>,
    /// Where each level lies in `directories`, from the top down.
    pub(crate) levels: Vec<Range<u64>>,
    /// What the target has and no source does.
    pub(crate) extras: Spool<Item>,
    /// What the target has under the name of a source of another kind.
    pub(crate) obstacles: Spool<Item>,
    /// The directories that are [left as they are](EmptyDirectory::Withhold), with their empty sources.
    pub(crate) withheld: RefCell<BTreeMap<Bytes, Origin>>,
    /// The directories that could not be made or marked, which are reported already.
    pub(crate) unmade: RefCell<HashSet<Bytes>>,
    /// What must wait for the second round, since `-delete` may clear its way.
    pub(crate) blocked_directories: Spool<Directory>,
    pub(crate) blocked_files: Spool<Outcome>,
    /// Some of those have met a quota.
    pub(crate) needs_room: Cell<bool>,
    /// Whether every listing came to its end.
    pub(crate) is_complete: Cell<bool>,
}

impl Found {
    pub(crate) fn has_deletions(&self) -> bool {
        self.extras.end() > 0 || self.obstacles.end() > 0
    }

    pub(crate) fn has_blocked(&self) -> bool {
        self.blocked_directories.end() > 0 || self.blocked_files.end() > 0
    }

    pub(crate) fn note_blocker(&self, blocker: Blocker) {
        self.needs_room.set(self.needs_room.get() || blocker == Blocker::Quota);
    }

    fn add(&self, item: &Item) -> Result<()> {
        self.weight.set(self.weight.get() + item.weight());
        self.items.push(item)
    }
}

pub(crate) struct Walk<'a, 'r> {
    pub(crate) stores: &'a Stores,
    pub(crate) settings: &'a Settings,
    pub(crate) filters: &'a Filters,
    pub(crate) report: &'a Report<'r>,
    pub(crate) seeks_extras: bool,
    /// A directory that is blocked waits for the second round.
    pub(crate) may_postpone: bool,
    /// The user's trash in the target's cluster, which `-delete` fills and so must not empty.
    pub(crate) trash: Option<PathBuf>,
    /// `-p` leaves the target directory itself alone.
    pub(crate) spares_top: bool,
    pub(crate) if_empty: EmptyDirectory,
    /// In a bucket, each directory gets a marker with its mode.
    pub(crate) adds_markers: bool,
    /// This run has made the target.
    pub(crate) is_new: bool,
}

impl Walk<'_, '_> {
    pub(crate) async fn run(&self, sources: &[Source], landing: Landing) -> Result<Found> {
        let mut found = Found {
            items: Spool::new()?,
            directories: Spool::new()?,
            extras: Spool::new()?,
            obstacles: Spool::new()?,
            withheld: RefCell::default(),
            unmade: RefCell::default(),
            blocked_directories: Spool::new()?,
            blocked_files: Spool::new()?,
            needs_room: false.into(),
            weight: 0.into(),
            levels: Vec::new(),
            is_complete: true.into(),
        };
        let (mut top, mut named) =
            (Directory { to: self.settings.target.clone(), ..Directory::default() }, Named::new());
        for source in sources {
            // A name with no origins is neither copied nor deleted.
            let origins = landing
                .name(source)
                .map_or(&mut top.from, |name| named.entry(name.clone()).or_default());
            let is_wanted = !self.is_left_out(source.origin.system, source.origin.path());
            origins.extend(is_wanted.then(|| source.origin.clone()));
        }
        if landing == Landing::File {
            let to = as_path(&top.to);
            if let Some(parent) = to.parent().filter(|_| self.is_new && !self.settings.dry_run) {
                self.stores.target().make_dir(parent, USUAL_DIR_MODE).await?;
            }
            return self.place(&found, to, false, top.from).map(|()| found);
        }

        found.directories.push(&top)?;
        found.levels.push(0..found.directories.end());
        self.report.found_directory();
        self.visit(&found, Directory { is_new: self.is_new, ..top }, named).await?;
        self.descend(&mut found).await.map(|()| found)
    }

    /// Starts the second round: the items are then the blocked files, and those in blocked directories.
    pub(crate) async fn resume(&self, found: &mut Found) -> Result<()> {
        (found.items, found.weight) = (Spool::new()?, 0.into());
        // A dry run has cleared nothing away, and so must not look.
        let is_new = self.settings.dry_run;
        for outcome in found.blocked_files.all()? {
            found.add(&Item {
                is_new,
                part_bytes: 0,
                part: 0,
                ..outcome?.item.unwrap_or_default()
            })?;
        }
        let visit = |dir| self.visit(found, Directory { is_new, ..dir }, Named::new());
        let blocked = stream::iter(found.blocked_directories.all()?);
        blocked.try_for_each_concurrent(CALLS_AT_ONCE, visit).await?;
        self.descend(found).await
    }

    /// Visits the directories that are in no level yet, and all beneath them.
    async fn descend(&self, found: &mut Found) -> Result<()> {
        loop {
            let level = found.levels.last().map_or(0, |last| last.end)..found.directories.end();
            if level.is_empty() {
                return Ok(());
            }
            let visit = |dir| {
                self.report.found_directory();
                self.visit(found, dir, Named::new())
            };
            let dirs = stream::iter(found.directories.read(level.clone())?);
            dirs.try_for_each_concurrent(CALLS_AT_ONCE, visit).await?;
            found.levels.push(level);
        }
    }

    /// It is an error only if the walk cannot go on.
    async fn visit(&self, found: &Found, dir: Directory, mut named: Named) -> Result<()> {
        let to = as_path(&dir.to);
        let empty_source = self.empty_local_source(&dir).await;
        let withholds = empty_source.is_some() && self.if_empty == EmptyDirectory::Withhold;
        // The owner and the mode of a bare mount point must not reach the tree that stays.
        let is_spared = (withholds && dir.from.len() == 1)
            || (self.spares_top && dir.to == self.settings.target);
        let is_new = match self.make(&dir, is_spared).await {
            Ok(is_new) => is_new,
            Err(error) if dir.to == self.settings.target => return Err(error),
            Err(error) if self.may_postpone && Blocker::of(&error) != Blocker::None => {
                found.note_blocker(Blocker::of(&error));
                return found
                    .blocked_directories
                    .push(&Directory { error: error.to_string(), ..dir });
            }
            Err(error) => {
                self.report.other_failure(dir.from.first(), to, &error);
                found.unmade.borrow_mut().insert(dir.to.clone());
                return Ok(());
            }
        };
        let (is_alone, seeks_extras) =
            (dir.from.len() == 1 && named.is_empty(), self.seeks_extras && !is_new);
        let mut wanted = Wanted::new();
        for from in &dir.from {
            let mut listing = self.stores.store(from.system).list(from.path());
            while let Some(next) = listing.next().await {
                let Some((name, entry)) = self.unless_broken(found, Some(from), to, next) else {
                    break;
                };
                let path = entry.odd_path().unwrap_or_else(|| from.path().join(&name));
                if self.is_left_out(from.system, &path) {
                    continue;
                }
                let is_dir = entry.is_dir();
                let origin =
                    Origin { system: from.system, path: path_bytes(path), entry: Some(entry) };
                if let Some(fault) = &origin.entry().fault {
                    let error = Error::new(ErrorKind::Unsupported, fault);
                    let item = Item {
                        from: Some(origin),
                        to: path_bytes(to.join(name)),
                        ..<_>::default()
                    };
                    self.report.refused(item, &error);
                } else if is_alone {
                    self.place(found, &to.join(&name), is_new, vec![origin])?;
                    wanted.extend(seeks_extras.then_some((name, Some(is_dir))));
                } else {
                    named.entry(name).or_default().push(origin);
                }
            }
        }
        for (name, origins) in named {
            if !(origins.is_empty() && self.settings.is_staged()) {
                let is_dir = origins.iter().any(|from| from.entry().is_dir());
                wanted.insert(name.clone(), (!origins.is_empty()).then_some(is_dir));
            }
            self.place(found, &to.join(name), is_new, origins)?;
        }
        let has_extras = seeks_extras && self.seek_extras(found, &dir, &wanted, withholds).await?;
        match empty_source.filter(|_| has_extras) {
            Some(from) if withholds => {
                found.withheld.borrow_mut().insert(dir.to.clone(), from.clone());
            }
            Some(from) => {
                self.report.warn_of_directory(from, to, vec![Warning::new(WARNING_OF_EMPTY)])
            }
            None => {}
        }
        Ok(())
    }

    /// Returns whether nothing was there before this run. If `is_spared`, a directory that is there
    /// keeps its attributes.
    async fn make(&self, dir: &Directory, is_spared: bool) -> Result<bool> {
        let (target, path) = (self.stores.target(), self.settings.staged(&dir.to));
        let present = if dir.is_new { None } else { target.stat_directory(&path).await? };
        match present {
            Some(present) if present.is_dir() => {
                if !is_spared {
                    self.protect(dir, &path, Some(&present)).await?;
                }
                return Ok(false);
            }
            // The survey has found that an empty object stands for the target.
            Some(_) if target.bucket().is_some() && dir.to == self.settings.target => {}
            Some(_) => fail!(
                NotADirectory,
                "the source is a directory, and the target is not; {HINT_OF_OTHER_KIND}"
            ),
            None if self.settings.dry_run => {}
            None => {
                let mode = match dir.from.first() {
                    Some(from) => self.stores.dir_mode(self.settings, from.entry(), &path).await?,
                    None => USUAL_DIR_MODE,
                };
                target.make_dir(&path, mode).await?
            }
        }
        self.protect(dir, &path, None).await.map(|()| true)
    }

    /// Closes the directory at `path` as far as its source is closed. Outside a bucket, a new one was
    /// made so.
    async fn protect(&self, dir: &Directory, path: &Path, present: Option<&Entry>) -> Result<()> {
        let Walk { stores, settings, adds_markers, .. } = *self;
        let Some(from) = dir.from.first().filter(|_| !settings.dry_run) else { return Ok(()) };
        if let Some(bucket) = stores.target().bucket() {
            let marked =
                stores.protect_in_bucket(bucket, settings, (from, path), present, adds_markers);
            return marked.await.map_err(|error| error.context("store the directory's mode"));
        } else if let Some(present) = present {
            stores.protect(settings, from, path, present).await;
        }
        Ok(())
    }

    /// Takes all the sources that would get the name `to`.
    fn place(&self, found: &Found, to: &Path, is_new: bool, origins: Vec<Origin>) -> Result<()> {
        let to = path_bytes(to);
        let rivals = (origins.len() > 1).then(|| {
            let [first, second] = [0, 1].map(|at| self.stores.address(&origins[at]));
            Error::new(
                ErrorKind::AlreadyExists,
                format!("{first:?} and {second:?} would get the same name"),
            )
        });
        let (dirs, files): (Vec<_>, Vec<_>) =
            origins.into_iter().partition(|origin| origin.entry().is_dir());
        for origin in files {
            let item = Item { from: Some(origin), to: to.clone(), is_new, ..Item::default() };
            if let Some(rivals) = &rivals {
                self.report.refused(item, rivals);
            } else if item.entry().kind() == Kind::Special {
                self.report.refused(
                    item,
                    &Error::new(ErrorKind::Unsupported, "it is a device, a pipe or a socket"),
                );
            } else {
                self.report.found(&item);
                found.add(&item)?;
            }
        }
        if dirs.is_empty() {
            Ok(())
        } else {
            found.directories.push(&Directory { to, from: dirs, is_new, ..Directory::default() })
        }
    }

    pub(crate) fn unless_broken<T>(
        &self,
        found: &Found,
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

    pub(crate) fn is_left_out(&self, system: u32, path: &Path) -> bool {
        self.filters.exclude(self.stores.system(system), path)
    }
}
