//! Describing the inodes that a change touched, so that a caching client need not ask for them.

use keelfs_proto::Result;
use keelfs_proto::wire::{Changed, ChangedInode, outcome};

use crate::namespace::LoadedInode;
use crate::schema::Inode;
use crate::state::State;

/// The most inodes that the reply to a change describes. A rename touches four. Ending a session
/// can touch any number, but needs no description.
const TOUCHED_MAX: usize = 16;

impl State {
    /// Remembers the row of `inode` before the change, if the client has asked for the change to be
    /// described. Call this before saving the inode.
    pub(crate) fn note_touched(&mut self, inode: &LoadedInode) {
        if let Some(touched) = &mut self.touched
            && touched.len() < TOUCHED_MAX
            && touched.iter().all(|(id, _)| *id != inode.id)
        {
            touched.push((
                inode.id,
                self.inodes.get(inode.id).map_or_else(Inode::default, |old| *old),
            ));
        }
    }

    /// The answer to a change, with what it touched if that was being noted.
    pub(crate) fn describe(&mut self, result: Result<outcome::Body>) -> Result<outcome::Body> {
        let Some(touched) = self.touched.take() else { return result };
        let mut changed = match result? {
            outcome::Body::Changed(changed) => changed,
            _ => Changed::default(),
        };
        changed.inodes.extend(touched.into_iter().map(|(id, before)| ChangedInode {
            status: Some(self.status(&self.inode(id))),
            length_before: if before.is_directory() { 0 } else { before.length },
            overwrites_before: before.overwrites,
        }));
        Ok(outcome::Body::Changed(changed))
    }
}
