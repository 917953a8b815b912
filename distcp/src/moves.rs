//! Repeats a source's renames in its mirror, so that a renamed tree is not copied again.
//!
//! Renames can form chains and cycles, and can turn a directory's child into its parent. So all
//! that moves is first gathered in a hidden directory, the deepest first, and is then put in its
//! new place, the shallowest first. What is in the way there has been deleted in the source. It
//! waits in the hidden directory until the copy has succeeded.
//!
//! ```text
//! TARGET/.distcp-moves/gathering-RUN/7      what the rename number 7 moves
//!                      placing-RUN/7        the same directory, once all is gathered
//!                                  7-0      what was at the new path of 7
//!                                  7-2      what was in the place of a directory, 2 levels above
//! ```
//!
//! A rerun gives that directory its own `RUN`, which fences the earlier run, and goes on where that
//! one stopped. The mirror is right whatever has come of the renames: unless one run has made them
//! all, the walk compares the whole trees at both ends of each.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Result;
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_proto::fail;

use crate::limits::CALLS_AT_ONCE;
use crate::prune::Pruner;
use crate::rights::OWNER_BITS;
use crate::scope::Scope;
use crate::snapshots::{Change, ChangeKind, Renames, below};
use crate::store::Stores;
use crate::temp_names::MOVES_DIR;
use crate::walk::Walk;
use crate::wire::{Directory, FileAttributes, Kind, Origin};

const GATHERING: &str = "gathering";
const PLACING: &str = "placing";

/// The renames of one `-diff`. Every run of it must have the same, in the same order.
pub(crate) struct Moves<'a> {
    /// The second snapshot.
    source: &'a Origin,
    changes: &'a [Change],
    moves: Vec<&'a Change>,
    /// What is left to compare once they are all made.
    pub(crate) scope: Scope,
    /// An earlier run may have made some of them.
    is_resumed: bool,
}

impl<'a> Moves<'a> {
    pub(crate) fn new(
        source: &'a Origin,
        changes: &'a [Change],
        planned: &Renames,
        is_resumed: bool,
    ) -> Moves<'a> {
        let is_planned = |one: &&Change| {
            one.kind == ChangeKind::Renamed && planned.0.contains_key(one.old.as_path())
        };
        let mut moves = Vec::from_iter(changes.iter().filter(is_planned));
        moves.sort_unstable_by_key(|change| &change.old);
        Moves { source, changes, moves, scope: Scope::after(changes, planned), is_resumed }
    }

    /// Removes what an abandoned copy has left, and makes the hidden directory. This comes before
    /// the copy is recorded as begun, so a rerun that finds no such directory has nothing to move.
    pub(crate) async fn prepare(&self, stores: &Stores, top: &Path) -> Result<()> {
        if !stores.system(0).is_bucket() {
            stores.target().remove_all(&top.join(MOVES_DIR)).await?;
        }
        if !self.moves.is_empty() {
            stores.target().make_dir(&top.join(MOVES_DIR), OWNER_BITS).await?;
            stores.target().make_dir(&top.join(MOVES_DIR).join(GATHERING), OWNER_BITS).await?;
        }
        Ok(())
    }

    /// Makes the renames that are left, and returns whether `scope` applies. A rename that fails is
    /// no failure of the copy, since its tree is then copied instead.
    pub(crate) async fn run(&self, walk: &Walk<'_, '_>) -> Result<bool> {
        if self.moves.is_empty() || walk.settings.dry_run {
            return Ok(!self.moves.is_empty() && self.preview(walk));
        }
        let (target, top) = (walk.stores.target(), as_path(&walk.settings.target));
        let Some(found) = holding_dir(walk.stores, top).await? else { return Ok(false) };
        let run: u64 = rand::random();
        let [gathering, placing] =
            [GATHERING, PLACING].map(|step| top.join(MOVES_DIR).join(format!("{step}-{run:016x}")));
        let is_exact = Cell::new(!self.is_resumed);
        let note = |outcome: Result<()>| is_exact.set(is_exact.get() && outcome.is_ok());
        let name = found.file_name().unwrap_or_default().as_encoded_bytes();
        if name.starts_with(GATHERING.as_bytes()) {
            target.rename(&found, &gathering, false).await?;
            for level in self.levels(|change| &change.old).into_values().rev() {
                let gather = async |number: usize| {
                    // An earlier run may have gathered it, and this then fails as it should.
                    let old = top.join(&self.moves[number].old);
                    note(target.rename(&old, &gathering.join(number.to_string()), false).await);
                };
                stream::iter(level).for_each_concurrent(CALLS_AT_ONCE, gather).await;
            }
            target.rename(&gathering, &placing, false).await?;
        } else {
            target.rename(&found, &placing, false).await?;
        }

        let is_modified = |one: &&Change| matches!(one.kind, ChangeKind::Modified(_));
        let modified: HashSet<_> =
            self.changes.iter().filter(is_modified).map(|it| &it.new).collect();
        let mut made = HashSet::new();
        for level in self.levels(|change| &change.new).into_values() {
            let mut ready = Vec::new();
            for number in level {
                let way = self.make_way(walk, &placing, number, &mut made).await;
                ready.extend(way.is_ok().then_some(number));
                note(way);
            }
            let place = async |number: usize| {
                let new = &self.moves[number].new;
                let has_changed = modified.contains(new)
                    || self.scope.names_in(new).is_some_and(|names| !names.is_empty());
                note(self.place(walk, &placing, number, has_changed).await);
            };
            stream::iter(ready).for_each_concurrent(CALLS_AT_ONCE, place).await;
        }
        Ok(is_exact.get())
    }

    /// Reports the renames and the deletions of a dry run, whose walk cannot find those in a target
    /// in which nothing has moved. Returns whether it has.
    fn preview(&self, walk: &Walk<'_, '_>) -> bool {
        let top = as_path(&walk.settings.target);
        for change in self.changes.iter().filter(|_| !self.is_resumed) {
            let old = top.join(&change.old);
            let is_moved = self.moves.binary_search_by_key(&&change.old, |one| &one.old).is_ok();
            match change.kind {
                ChangeKind::Renamed if is_moved => {
                    walk.report.renamed(&old, &top.join(&change.new))
                }
                ChangeKind::Renamed | ChangeKind::Deleted
                    if !old.ancestors().any(|above| walk.is_left_out(0, above)) =>
                {
                    walk.report.deleted(&old, None)
                }
                _ => {}
            }
        }
        !self.is_resumed
    }

    /// The numbers of the renames, by the depth of one of their ends.
    fn levels(&self, end: fn(&Change) -> &PathBuf) -> BTreeMap<usize, Vec<usize>> {
        let mut levels = BTreeMap::<_, Vec<_>>::new();
        for (number, change) in self.moves.iter().enumerate() {
            levels.entry(end(change).components().count()).or_default().push(number);
        }
        levels
    }

    /// Makes the directories above a rename's new path as the walk would, from the top down, so
    /// that none is a link or is more open than its source.
    async fn make_way(
        &self,
        walk: &Walk<'_, '_>,
        placing: &Path,
        number: usize,
        made: &mut HashSet<&'a Path>,
    ) -> Result<()> {
        let (stores, top) = (walk.stores, as_path(&walk.settings.target));
        let above = Vec::from_iter(self.moves[number].new.ancestors().enumerate().skip(1));
        for (height, dir) in above.into_iter().rev() {
            if made.contains(dir) {
                continue;
            }
            let (path, to) = (below(self.source.path(), dir), below(top, dir));
            if stores.target().stat(&to, false).await?.is_some_and(|present| !present.is_dir()) {
                stores
                    .target()
                    .rename(&to, &placing.join(format!("{number}-{height}")), false)
                    .await?;
            }
            let entry = stores.store(self.source.system).stat(&path, false).await?;
            let from = vec![Origin { system: self.source.system, path: path_bytes(path), entry }];
            let is_spared = walk.spares_top && to == top;
            walk.make(&Directory { to: path_bytes(to), from, ..<_>::default() }, is_spared).await?;
            made.insert(dir);
        }
        Ok(())
    }

    async fn place(
        &self,
        walk: &Walk<'_, '_>,
        placing: &Path,
        number: usize,
        has_changed: bool,
    ) -> Result<()> {
        let (target, top) = (walk.stores.target(), as_path(&walk.settings.target));
        let (held, Change { old, new, .. }) =
            (placing.join(number.to_string()), self.moves[number]);
        let Some(entry) = target.stat(&held, false).await? else {
            fail!(NotFound, "it was not gathered, or an earlier run has placed it")
        };
        // The source may have been closed, or rid of a secret, before it was moved into the open.
        // So the copy is private until the walk has brought it up to date.
        if has_changed && walk.settings.keeps_modes() && entry.kind() != Kind::Symlink {
            let private = FileAttributes { mode: Some(OWNER_BITS), ..<_>::default() };
            target.set_attributes(&held, &private).await?;
        }
        let new = top.join(new);
        if target.stat(&new, false).await?.is_some() {
            target.rename(&new, &placing.join(format!("{number}-0")), false).await?;
        }
        target.rename(&held, &new, false).await?;
        walk.report.renamed(&top.join(old), &new);
        Ok(())
    }

    /// The path that the entry `name` of the hidden directory had, if it was in a rename's way.
    fn displaced_from(&self, name: &str) -> Option<&Path> {
        let (number, height) = name.split_once('-')?;
        self.moves.get(number.parse::<usize>().ok()?)?.new.ancestors().nth(height.parse().ok()?)
    }
}

/// Deletes what was in the way of `moves`, and removes the hidden directory. A mirror that is made
/// whole has no `moves`, but may find the directory of an abandoned `-diff`.
pub(crate) async fn clear(moves: Option<&Moves<'_>>, pruner: &Pruner<'_, '_>) -> Result<()> {
    let (stores, top) = (pruner.stores, as_path(&pruner.settings.target));
    if !stores.has_scratch(pruner.settings) {
        return Ok(());
    }
    if let Some(dir) = holding_dir(stores, top).await? {
        let left: Vec<_> = stores.target().list(&dir).try_collect().await?;
        for (name, _) in left {
            if let Some(path) = moves.and_then(|all| all.displaced_from(name.to_str()?)) {
                pruner.delete_displaced(&dir.join(name), &top.join(path)).await?;
            }
        }
        stores.target().remove_all(&top.join(MOVES_DIR)).await?;
    }
    Ok(())
}

async fn holding_dir(stores: &Stores, top: &Path) -> Result<Option<PathBuf>> {
    let dir = top.join(MOVES_DIR);
    if stores.target().stat(&dir, false).await?.is_none() {
        return Ok(None);
    }
    Ok(stores.target().list(&dir).try_next().await?.map(|(name, _)| dir.join(name)))
}
