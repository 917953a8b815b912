//! Lists the sources level by level, and makes the target's directories on the way.
//!
//! What is found goes to local files. Memory holds at most the names of the directories being
//! listed.

mod extraneous;
mod state;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use extraneous::Wanted;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_proto::fail;
pub(crate) use state::{Walk, WalkResult};

use crate::delete_policy::{EmptyDirectory, HINT_OF_OTHER_KIND, WARNING_OF_EMPTY};
use crate::disk_list::DiskList;
use crate::limits::CALLS_AT_ONCE;
use crate::modes::DEFAULT_DIR_MODE;
use crate::target_path::{Placement, Source};
use crate::wire::{
    Action, Blocker, Directory, Entry, Expected, Item, Kind, Origin, Outcome, Warning,
};

/// Sources by the name that they get in one directory.
type Named = BTreeMap<OsString, Vec<Origin>>;

impl Walk<'_, '_> {
    pub(crate) async fn run(&self, sources: &[Source], placement: Placement) -> Result<WalkResult> {
        let mut found = WalkResult {
            items: DiskList::new()?,
            directories: DiskList::new()?,
            extraneous: DiskList::new()?,
            obstacles: DiskList::new()?,
            withheld: RefCell::default(),
            unmade: RefCell::default(),
            blocked_directories: DiskList::new()?,
            blocked_files: DiskList::new()?,
            needs_room: false.into(),
            weight: 0.into(),
            levels: Vec::new(),
            is_complete: true.into(),
        };
        let (mut top, mut named) =
            (Directory { to: self.settings.target.clone(), ..Directory::default() }, Named::new());
        for source in sources {
            // A name with no origins is neither copied nor deleted.
            let origins = placement
                .name(source)
                .map_or(&mut top.from, |name| named.entry(name.clone()).or_default());
            let is_wanted = !self.is_left_out(source.origin.system, source.origin.path());
            origins.extend(is_wanted.then(|| source.origin.clone()));
        }
        if placement == Placement::File {
            let to = as_path(&top.to);
            if let Some(parent) = to.parent().filter(|_| self.is_new && !self.settings.dry_run) {
                self.stores.target().make_dir(parent, DEFAULT_DIR_MODE).await?;
            }
            return self.place(&found, to, false, top.from).map(|()| found);
        }

        found.directories.push(&top)?;
        found.levels.push(0..found.directories.end());
        self.report.found_directory();
        self.visit(&found, Directory { is_new: self.is_new, ..top }, named).await?;
        self.descend(&mut found).await.map(|()| found)
    }

    /// Starts the second round: the items are then the blocked files, and those in blocked
    /// directories.
    pub(crate) async fn resume(&self, found: &mut WalkResult) -> Result<()> {
        (found.items, found.weight) = (DiskList::new()?, 0.into());
        // A dry run has not removed the obstacles. Treat the targets as new, so that no lookup
        // finds the obstacles again.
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
    async fn descend(&self, found: &mut WalkResult) -> Result<()> {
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

    /// Makes one directory of the target, and lists its sources. Failures are reported, and an
    /// error is returned only if the walk cannot go on.
    async fn visit(&self, found: &WalkResult, dir: Directory, mut named: Named) -> Result<()> {
        let to = as_path(&dir.to);
        let empty_source = self.empty_local_source(&dir).await;
        let withholds = empty_source.is_some() && self.if_empty == EmptyDirectory::Withhold;
        // An empty source may be a mount point whose disk is absent. Its owner and mode must not be
        // copied to a target directory that keeps its files.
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
        let (is_alone, seeks_extraneous) =
            (dir.from.len() == 1 && named.is_empty(), self.seeks_extraneous && !is_new);
        let mut wanted = Wanted::new();
        // A directory that had to be made needs all its entries. A dry run only takes it for new.
        let names = self.names_in(to).filter(|_| !is_new || (self.is_new && self.settings.dry_run));
        for from in &dir.from {
            let mut listing = self.list(from.system, from.path(), names);
            while let Some(next) = listing.next().await {
                let Some((name, entry)) = self.note_listing_error(found, Some(from), to, next)
                else {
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
                    wanted.extend(seeks_extraneous.then_some((name, Some(is_dir))));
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
        let has_extraneous = seeks_extraneous
            && self.find_extraneous(found, &dir, (names, &wanted), withholds).await?;
        match empty_source.filter(|_| has_extraneous) {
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

    /// Makes the directory unless it exists, and returns whether it is new. If `is_spared` is set,
    /// an existing directory keeps its attributes.
    pub(crate) async fn make(&self, dir: &Directory, is_spared: bool) -> Result<bool> {
        let (target, path) = (self.stores.target(), self.settings.staged(&dir.to));
        let present = if dir.is_new { None } else { target.stat_directory(&path).await? };
        match present {
            Some(present) if present.is_dir() => {
                let is_top = dir.to == self.settings.target;
                if (is_top && self.narrows_top) || !(is_spared || self.settings.keeps_modes()) {
                    self.narrow(dir, &path, &present).await;
                }
                if !is_spared {
                    self.protect(dir, &path, Some(&present)).await?;
                }
                return Ok(false);
            }
            // The source listing has found that an empty object stands for the target directory.
            Some(_) if target.bucket().is_some() && dir.to == self.settings.target => {}
            Some(_) => fail!(
                NotADirectory,
                "the source is a directory, and the target is not; {HINT_OF_OTHER_KIND}"
            ),
            // In a bucket, a directory without files may not show.
            None if self.settings.dry_run && target.bucket().is_some() => {}
            None if self.settings.dry_run => self.report.would_make_directory(&path),
            None => {
                let mode = match dir.from.first() {
                    Some(from) => self.stores.dir_mode(self.settings, from.entry(), &path).await?,
                    None => DEFAULT_DIR_MODE,
                };
                target.make_dir(&path, mode).await?
            }
        }
        self.protect(dir, &path, None).await.map(|()| true)
    }

    /// Closes a mirror's directory as far as its source is closed. Only its owner can do that, and
    /// a mirror that a team shares must go on working, so a refusal is a warning.
    async fn narrow(&self, dir: &Directory, path: &Path, present: &Entry) {
        if let Some(from) = dir.from.first()
            && let Err(error) = self.stores.narrow(self.settings, from.entry(), path, present).await
        {
            let warning = Warning::new(format!("it stays more open than its source: {error}"));
            self.report.warn_of_directory(from, as_path(&dir.to), vec![warning]);
        }
    }

    /// Takes from the directory at `path` the rights that its source does not give. Outside a
    /// bucket, a new directory was made without them.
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

    /// Plans the copy of all the sources that would get the name `to`. Directories merge, but a
    /// file that shares its name with another source is refused.
    fn place(
        &self,
        found: &WalkResult,
        to: &Path,
        is_new: bool,
        origins: Vec<Origin>,
    ) -> Result<()> {
        let (expected, to) = (self.expected(to), path_bytes(to));
        let collision = (origins.len() > 1).then(|| {
            let [first, second] = [0, 1].map(|at| self.stores.address(&origins[at]));
            Error::new(
                ErrorKind::AlreadyExists,
                format!("{first:?} and {second:?} would get the same name"),
            )
        });
        let (dirs, files): (Vec<_>, Vec<_>) =
            origins.into_iter().partition(|origin| origin.entry().is_dir());
        for origin in files {
            let (to, expected) = (to.clone(), expected.into());
            let item = Item { from: Some(origin), to, is_new, expected, ..Item::default() };
            if let Some(collision) = &collision {
                self.report.refused(item, collision);
            } else if item.entry().kind() == Kind::Special {
                self.report.refused(
                    item,
                    &Error::new(ErrorKind::Unsupported, "it is a device, a pipe or a socket"),
                );
            } else if self.is_new && item.expected() == Expected::Same {
                // A dry run has left this file at its old path, where no task would find it.
                self.report.found(&item);
                let action = Action::Skipped.into();
                self.report.outcome(Outcome { item: Some(item), action, ..Outcome::default() });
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
}
