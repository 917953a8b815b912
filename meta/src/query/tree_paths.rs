//! Finding the paths of many inodes in one view.
//!
//! An inode knows its directory but not its name, so a name is found by reading the directory. A
//! caller first says which names it [wants](TreePaths::want), and one [search](TreePaths::search)
//! then reads each directory once, for all of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::{InodeId, Result};

use crate::snapshots::{RowKind, View};
use crate::state::State;

pub(crate) struct TreePaths<'a> {
    state: &'a State,
    pub(crate) view: View,
    /// For each directory that was looked at: its parent, or `None` if it is not in the view.
    directories: HashMap<InodeId, Option<InodeId>>,
    /// By directory: the inodes whose names the next search finds.
    wanted: BTreeMap<InodeId, BTreeSet<InodeId>>,
    /// By directory and inode. The list is empty until the search.
    names: HashMap<(InodeId, InodeId), Vec<&'a [u8]>>,
}

impl<'a> TreePaths<'a> {
    pub(crate) fn new(state: &'a State, view: View) -> TreePaths<'a> {
        let directories = HashMap::from([(view.root, Some(view.root))]);
        TreePaths { state, view, directories, wanted: BTreeMap::new(), names: HashMap::new() }
    }

    /// The parent of a directory, or `None` if the directory is not in the view. The root is its
    /// own parent.
    pub(crate) fn parent(&mut self, directory: InodeId) -> Option<InodeId> {
        let (mut unknown, mut here) = (Vec::new(), Some(directory));
        let is_in_view = loop {
            let Some(id) = here else { break false };
            if let Some(known) = self.directories.get(&id) {
                break known.is_some();
            }
            here = self.state.parents_in(&self.view, id).pop();
            self.directories.insert(id, None);
            unknown.push((id, here));
        };
        self.directories.extend(unknown.into_iter().filter(|_| is_in_view));
        self.directories[&directory]
    }

    /// The directories of the view that have a name of an inode. The root has none.
    pub(crate) fn parents(&mut self, id: InodeId) -> Vec<InodeId> {
        let mut parents = self.state.parents_in(&self.view, id);
        parents.retain(|parent| id != self.view.root && self.parent(*parent).is_some());
        parents
    }

    /// Asks for an inode's names in a directory of the view, and for the directory's path.
    pub(crate) fn want(&mut self, mut directory: InodeId, mut id: InodeId) {
        while id != self.view.root && !self.names.contains_key(&(directory, id)) {
            self.names.insert((directory, id), Vec::new());
            self.wanted.entry(directory).or_default().insert(id);
            (directory, id) = (self.parent(directory).expect("it is in the view"), directory);
        }
    }

    /// Asks for the path of a directory of the view.
    pub(crate) fn want_path(&mut self, directory: InodeId) {
        let parent = self.parent(directory).expect("it is in the view");
        self.want(parent, directory);
    }

    /// Finds the names that are wanted. Returns the directories that were read.
    pub(crate) fn search(&mut self) -> Result<BTreeSet<InodeId>> {
        let (state, epoch) = (self.state, self.view.epoch);
        let wanted = std::mem::take(&mut self.wanted);
        for (&directory, ids) in &wanted {
            check_cancelled()?;
            // Unless a file has several names, the search ends when each inode has one.
            let has_one_name = |id: &InodeId| {
                self.directories.contains_key(id)
                    || (state.inode_at(*id, epoch))
                        .is_some_and(|row| row.is_directory() || row.links == 1)
            };
            let mut missing = if ids.iter().all(has_one_name) { ids.len() } else { usize::MAX };
            let layers = Vec::from_iter(state.versions.layers(directory, epoch));
            let mut kept = (layers.iter())
                .flat_map(|layer| state.kept_rows.list_from(*layer, RowKind::Entry, &[]))
                .map(|(name, row)| (name, InodeId(row.inode)))
                .filter(|(_, id)| ids.contains(id));
            let mut found = BTreeSet::new();
            let mut note = |name: &'a [u8], id| {
                // A directory without layers has not changed since the view's epoch.
                if layers.is_empty()
                    || (state.entry_at(directory, name, epoch) == Some(id) && found.insert(name))
                {
                    self.names.entry((directory, id)).or_default().push(name);
                    missing -= 1;
                }
                if missing == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            if kept.try_for_each(|(name, id)| note(name, id)).is_continue() {
                state.directories.find_names(directory, ids, note);
            }
        }
        Ok(wanted.into_keys().collect())
    }

    /// An inode's names in a directory, once they have been searched for.
    pub(crate) fn names(&self, directory: InodeId, id: InodeId) -> &[&'a [u8]] {
        &self.names[&(directory, id)]
    }

    /// The path from the root of a name in a directory whose own path has been searched for.
    pub(crate) fn path(&self, mut directory: InodeId, name: &[u8]) -> Vec<u8> {
        let mut names = vec![name];
        while directory != self.view.root {
            let parent = self.directories[&directory].expect("it is in the view");
            names.extend(self.names(parent, directory).first());
            directory = parent;
        }
        names.reverse();
        names.join(&b'/')
    }
}
