//! The entries of directories, and the link counts and parents that follow from them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use keelfs_proto::InodeId;

use super::inode::LoadedInode;
use crate::store::{Name, Sections, table_group};

table_group! {
    /// A directory's `length` is the number of its entries, and an inode's `links` and `parent`
    /// agree with the entries that name it.
    pub(crate) struct Directories {}
    tables {
        /// Each directory's names, and the inode of each.
        2 entries: (InodeId, Name) => u64,
        /// For a file with hard links: how many names it has in each directory, not counting the
        /// one name that the inode's `parent` stands for.
        8 other_parents: (InodeId, InodeId) => u64,
    }
}

impl Directories {
    pub(crate) fn load(sections: &mut Sections) -> Directories {
        Directories::from_sections(sections)
    }

    pub(crate) fn get(&self, directory: InodeId, name: &[u8]) -> Option<InodeId> {
        self.entries.get((directory, name)).map(InodeId)
    }

    /// The entries of a directory, in order of name.
    pub(crate) fn list(&self, directory: InodeId) -> impl Iterator<Item = (&[u8], InodeId)> {
        self.entries.under(directory).map(|(name, id)| (name, InodeId(id)))
    }

    /// The entries of a directory from the name `start` on.
    pub(crate) fn list_from<'a>(
        &'a self,
        directory: InodeId,
        start: &[u8],
    ) -> impl Iterator<Item = (&'a [u8], InodeId)> + use<'a> {
        self.entries.under_from(directory, start).map(|(name, id)| (name, InodeId(id)))
    }

    /// Shows `visit` the entries of a directory that name one of `inodes`, until it breaks. This
    /// reads through the directory.
    pub(crate) fn find_names<'a>(
        &'a self,
        directory: InodeId,
        inodes: &BTreeSet<InodeId>,
        mut visit: impl FnMut(&'a [u8], InodeId) -> ControlFlow<()>,
    ) {
        let wanted = inodes.iter().map(|id| id.0);
        self.entries.find_under(directory, wanted, |name, id| visit(name, InodeId(id)));
    }

    /// The directories that hold a file's further names.
    pub(crate) fn other_parents_of(&self, file: InodeId) -> impl Iterator<Item = InodeId> {
        self.other_parents.keys_under(file)
    }

    /// Whether a file has a name in `directory`.
    pub(crate) fn is_parent(&self, directory: InodeId, file: &LoadedInode) -> bool {
        file.parent == directory.0 || self.other_parents.contains((file.id, directory))
    }

    /// Enters `inode` in `directory`. The caller saves both.
    pub(crate) fn attach(
        &mut self,
        directory: &mut LoadedInode,
        name: &[u8],
        inode: &mut LoadedInode,
        time: i64,
    ) {
        directory.length += 1;
        directory.touch_contents(time);
        if inode.is_directory() {
            directory.links += 1;
            inode.links = inode.links.max(2);
        } else {
            inode.links += 1;
        }
        if inode.parent().is_none() {
            inode.parent = directory.id.0;
        } else {
            let names = self.other_parents.get((inode.id, directory.id)).unwrap_or(0);
            self.other_parents.insert((inode.id, directory.id), &(names + 1));
        }
        inode.touch_attributes(time);
        self.entries.insert((directory.id, name), &inode.id.0);
    }

    /// Takes a name of `inode` out of `directory`. The caller saves both. If `time` is `None`, no
    /// timestamps change.
    pub(crate) fn detach(
        &mut self,
        directory: &mut LoadedInode,
        name: &[u8],
        inode: &mut LoadedInode,
        time: Option<i64>,
    ) {
        let id = inode.id;
        directory.length -= 1;
        if inode.is_directory() {
            // A deleted directory's link count is already 0, and stays there while it is reaped.
            directory.links = directory.links.saturating_sub(1);
        } else {
            inode.links -= 1;
        }
        let mut other = Some(directory.id);
        if inode.parent == directory.id.0 {
            other = self.other_parents.keys_under(id).next();
            inode.parent = other.map_or(0, |parent| parent.0);
        }
        if let Some(parent) = other {
            match self.other_parents.get((id, parent)).expect("each name is counted") {
                1 => drop(self.other_parents.remove((id, parent))),
                names => self.other_parents.insert((id, parent), &(names - 1)),
            }
        }
        if let Some(time) = time {
            directory.touch_contents(time);
            inode.touch_attributes(time);
        }
        self.entries.remove((directory.id, name));
    }
}
