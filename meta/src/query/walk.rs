//! Questions about a whole tree. They can take long, so they are asked of a copy of the state.

use std::collections::HashSet;

use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::wire::{Summary, Target};
use keelfs_proto::{InodeId, Result};

use crate::namespace::{Credentials, LIST, LoadedInode};
use crate::state::State;

/// One name met on a walk.
pub struct WalkEntry<'a> {
    pub path: &'a [u8],
    pub inode: &'a LoadedInode,
    /// The directory that holds the name; `None` at the top.
    pub(crate) directory: Option<&'a LoadedInode>,
    /// False for a file that was met before, under another name.
    pub first: bool,
}

impl State {
    /// Visits `target` and all that is beneath it, in order of path, without recursion.
    pub fn walk(
        &self,
        who: &Credentials,
        target: Target,
        mut visit: impl FnMut(WalkEntry) -> Result<()>,
    ) -> Result<InodeId> {
        let mut path = target.path.to_vec();
        let top = self.lookup(who, &Some(target))?;
        visit(WalkEntry { path: &path, inode: &top, directory: None, first: true })?;
        path.truncate(path.len() - usize::from(path.ends_with(b"/")));
        let mut open = vec![(top, self.entries(who, top.id, &[]), path.len())];
        let mut linked = HashSet::new();
        while let Some((directory, entries, path_len)) = open.last_mut() {
            check_cancelled()?;
            let Some((name, id)) = entries.next() else {
                open.pop();
                continue;
            };
            path.truncate(*path_len);
            path.push(b'/');
            path.extend_from_slice(name);
            let inode = self.inode(id);
            let first = inode.is_directory() || inode.links == 1 || linked.insert(id);
            visit(WalkEntry { path: &path, inode: &inode, directory: Some(directory), first })?;
            if inode.is_directory() {
                open.push((inode, self.entries(who, inode.id, &[]), path.len()));
            }
        }
        Ok(top.id)
    }

    pub fn summarize(&self, who: &Credentials, target: Target) -> Result<Summary> {
        let mut total = Summary::default();
        self.walk(who, target, |entry| {
            if entry.inode.is_directory() {
                let place = || format!("{:?}", String::from_utf8_lossy(entry.path));
                who.require(LIST, entry.inode).map_err(|error| error.context(place()))?;
            }
            entry.count(&mut total);
            Ok(())
        })?;
        Ok(total)
    }
}

impl WalkEntry<'_> {
    pub fn count(&self, total: &mut Summary) {
        if self.inode.is_directory() {
            total.directories += 1;
        } else if self.first {
            total.files += 1;
            // A symbolic link has no replication, and its length is not data.
            let length = if self.inode.replication == 0 { 0 } else { self.inode.length };
            let consumed = length.saturating_mul(self.inode.replication.into());
            total.length = total.length.saturating_add(length);
            total.space_consumed = total.space_consumed.saturating_add(consumed);
        }
    }
}
