//! Finds the extraneous entries: those that a directory of the target has and no source does.
//! Entries that the filters leave out, and the trash, are spared.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};

use futures::StreamExt;
use keelfs_client::Result;
use keelfs_job_protocol::ids::{as_path, path_bytes};

use super::state::{Walk, WalkResult};
use crate::address::System;
use crate::delete_policy::EmptyDirectory;
use crate::store::s3::FOLDER_SUFFIX;
use crate::wire::{Directory, Entry, Item, Origin};

/// The names that one directory of the target is to have, and whether each is a directory. A name
/// whose sources are all filtered out stays, whatever it is.
pub(crate) type Wanted = HashMap<OsString, Option<bool>>;

impl Walk<'_, '_> {
    /// Finds a local source of `dir` that has no entries, which is how the mount point of an absent
    /// disk looks. The sources that the user has named have [their own
    /// check](crate::prune::Pruner::empty_source).
    pub(crate) async fn empty_local_source<'d>(&self, dir: &'d Directory) -> Option<&'d Origin> {
        if self.if_empty == EmptyDirectory::Follow || dir.is_new || dir.to == self.settings.target {
            return None;
        }
        for from in dir.from.iter().filter(|from| *self.stores.system(from.system) == System::Local)
        {
            // This reads the directory itself, since the store's listing would also look up each
            // entry. The walk's listing reports any error.
            let path = from.path().to_owned();
            let is_empty =
                move || std::fs::read_dir(path).is_ok_and(|mut all| all.next().is_none());
            if tokio::task::spawn_blocking(is_empty).await.unwrap_or(true) {
                return Some(from);
            }
        }
        None
    }

    /// Notes the extraneous entries of `dir` for deletion, and returns whether there are any. If
    /// `withholds` is set, none is noted. With `names`, only those are looked at.
    pub(crate) async fn find_extraneous(
        &self,
        found: &WalkResult,
        dir: &Directory,
        (names, wanted): (Option<&BTreeSet<OsString>>, &Wanted),
        withholds: bool,
    ) -> Result<bool> {
        let (staged, mut has_extraneous) = (self.settings.staged(&dir.to), false);
        let mut listing = self.list(0, &staged, names);
        while let Some(next) = listing.next().await {
            let Some((name, entry)) = self.note_listing_error(found, None, as_path(&dir.to), next)
            else {
                break;
            };
            // A source's empty file `d_$folder$` shows in a bucket as the directory `d`.
            let marker = OsString::from_iter([&*name, FOLDER_SUFFIX.as_ref()]);
            if entry.object.is_some() && wanted.contains_key(&marker) {
                continue;
            }
            let (candidate, wanted) = (child(dir, &name, &entry), wanted.get(&name).copied());
            let is_wanted =
                wanted.is_some_and(|is_dir| is_dir.is_none_or(|it| it == entry.is_dir()));
            if self.settings.is_staged() {
                // Whatever is in the staged tree comes from an earlier run, so nothing is spared,
                // and nothing may stand in the way.
                if !is_wanted && !self.settings.dry_run {
                    self.stores.target().remove_all(&staged.join(name)).await?;
                }
            } else if is_wanted || self.is_spared(&candidate) {
                continue;
            } else if entry.is_dir() && self.holds_spared(found, &candidate).await {
                has_extraneous |= Box::pin(self.find_extraneous(
                    found,
                    &candidate,
                    (None, &Wanted::new()),
                    withholds,
                ))
                .await?;
            } else if withholds {
                return Ok(true);
            } else {
                has_extraneous = true;
                let listed = Origin { system: 0, path: candidate.to.clone(), entry: Some(entry) };
                let list = if wanted.is_some() { &found.obstacles } else { &found.extraneous };
                list.push(&Item { from: Some(listed), to: candidate.to, ..Item::default() })?;
            }
        }
        Ok(has_extraneous)
    }

    /// Whether an entry is in the trash, or is left out by its own path or by the path that it
    /// would have in a source.
    fn is_spared(&self, candidate: &Directory) -> bool {
        self.trash.as_ref().is_some_and(|trash| as_path(&candidate.to).starts_with(trash))
            || self.is_left_out(0, as_path(&candidate.to))
            || candidate.from.iter().any(|from| self.is_left_out(from.system, from.path()))
    }

    async fn holds_spared(&self, found: &WalkResult, candidate: &Directory) -> bool {
        if self.trash.as_ref().is_some_and(|trash| trash.starts_with(as_path(&candidate.to))) {
            return true;
        } else if !self.filters.may_exclude_beneath(self.stores.system(0), as_path(&candidate.to)) {
            return false;
        }
        let mut listing = self.stores.target().list(as_path(&candidate.to));
        while let Some(next) = listing.next().await {
            let Some((name, entry)) =
                self.note_listing_error(found, None, as_path(&candidate.to), next)
            else {
                break;
            };
            let below = child(candidate, &name, &entry);
            if self.is_spared(&below)
                || (entry.is_dir() && Box::pin(self.holds_spared(found, &below)).await)
            {
                return true;
            }
        }
        false
    }
}

/// The paths of an entry of the target's directory `dir`. An odd key keeps its own spelling.
fn child(dir: &Directory, name: &OsStr, entry: &Entry) -> Directory {
    let child = dir.child(name);
    Directory { to: entry.odd_path().map_or(child.to, path_bytes), ..child }
}
