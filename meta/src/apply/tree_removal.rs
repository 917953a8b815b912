//! Whether a user may remove a whole tree, decided as of the edit that removes it.
//!
//! A small tree is walked inside that edit. A walk of a large one would hold up every other edit,
//! so the leader walks a copy first and sends the verdict with the request. The tree can change
//! in between: Alice may move her private directory into the tree that Bob is deleting, after the
//! walk has passed. So every change that could turn the verdict notes its edit's number in
//! `access_changes`, for each directory above it. If the tree's number is later than the copy,
//! the edit refuses, and the leader walks again.
//!
//! Most changes cannot turn a verdict, and note nothing. The right to remove a name depends only on
//! the owner, group, mode and ACL of its directory, and in a sticky directory on the name's owner.
//! So a job that keeps making files and directories like those around them delays no delete.

use keelfs_proto::knobs::Knob;
use keelfs_proto::wire::Target;
use keelfs_proto::{InodeId, Result, fail};

use crate::namespace::{Credentials, LoadedInode, READ, SEARCH, STICKY, WRITE};
use crate::optional::non_zero;
use crate::schema::{Inode, Request};
use crate::state::State;

/// A tree of up to this many names is walked inside the edit, in about a millisecond.
pub(crate) const INLINE_NAMES_MAX: u64 = 1000;

/// What the leader found on its walk of a copy of the state.
#[derive(Clone, Copy)]
pub(crate) struct RemovalCheck {
    /// The directory in which the caller may remove everything, if there is one.
    tree: Option<InodeId>,
    /// The copy's last edit, if the leader walked one.
    edit: Option<u64>,
}

impl From<&Request> for RemovalCheck {
    fn from(request: &Request) -> RemovalCheck {
        RemovalCheck {
            tree: non_zero(request.checked_tree).map(InodeId),
            edit: non_zero(request.checked_edit),
        }
    }
}

impl State {
    /// Whether removing `target` needs the leader's walk.
    pub fn needs_removal_walk(&self, who: &Credentials, target: &Option<Target>) -> bool {
        !self.is_at_level(2) || self.lookup(who, target).is_ok_and(|tree| self.is_large(&tree))
    }

    /// Checks that the caller may remove everything beneath `target`, and returns its inode.
    pub fn check_tree_removal(&self, who: &Credentials, target: Target) -> Result<InodeId> {
        self.walk(who, target, |entry| match entry.directory {
            Some(directory) => {
                who.require(READ | WRITE | SEARCH, directory)?;
                who.require_removable(directory, entry.inode)
            }
            None => Ok(()),
        })
    }

    /// Makes the check of [`State::check_tree_removal`] inside an edit, for the inode `tree` that
    /// `target` names.
    pub(crate) fn require_removable_tree(
        &self,
        who: &Credentials,
        (tree, target): (&LoadedInode, &Option<Target>),
        checked_by_leader: RemovalCheck,
    ) -> Result<()> {
        if !tree.is_directory() || tree.length == 0 || who.is_admin() {
            return Ok(());
        }
        let mut removable = checked_by_leader.tree;
        if self.is_at_level(2) && !self.is_large(tree) {
            let checked = self.check_tree_removal(who, target.clone().unwrap_or_default());
            removable = checked.ok();
        } else if self.is_at_level(2) {
            who.require(READ | WRITE | SEARCH, tree)?;
            let was_refused = checked_by_leader.edit.is_some() && checked_by_leader.tree.is_none();
            let has_changed =
                self.access_changes.has_changed_since(tree.id, checked_by_leader.edit.unwrap_or(0));
            if !was_refused && (checked_by_leader.tree != Some(tree.id) || has_changed) {
                fail!(Unavailable, "the tree has changed while its permissions were checked");
            }
        }
        if removable != Some(tree.id) {
            let user = who.name();
            fail!(
                PermissionDenied,
                "Permission denied: user {user:?} may not remove all that is in it"
            );
        }
        Ok(())
    }

    fn is_large(&self, tree: &LoadedInode) -> bool {
        self.quotas.beneath(tree.id).names > Knob::InlineNames.or(INLINE_NAMES_MAX as usize) as i64
    }

    /// Call this before adding a name to `directory`. The leader's walk does not check the mode of
    /// an empty directory, so adding its first name can change the walk's verdict, unless the
    /// directory has the same permissions as its parent. Any new name in a sticky directory can
    /// change the verdict too.
    pub(crate) fn note_new_name(&mut self, directory: &LoadedInode) {
        let is_like_parent = || {
            self.inodes
                .parent_of(directory)
                .is_some_and(|parent| access_of(&parent) == access_of(directory))
        };
        if directory.mode & STICKY != 0 || (directory.length == 0 && !is_like_parent()) {
            self.note_access_change(directory.id, Some(InodeId::ROOT));
        }
    }

    /// Call this before moving `moved` into the directory `to`. Trees that contain `moved` already
    /// need no note, since a walk of those has checked it.
    pub(crate) fn note_move(&mut self, moved: &LoadedInode, to: InodeId) {
        if moved.is_directory() && moved.length > 0 && moved.parent() != Some(to) {
            self.note_access_change(to, moved.parent());
        }
    }

    /// Call this after any change that may have set an inode's mode, ACL, owner or group.
    pub(crate) fn note_attributes(&mut self, before: &Inode, inode: &LoadedInode) {
        if inode.is_directory() && inode.length > 0 && access_of(before) != access_of(inode) {
            self.note_access_change(inode.id, Some(InodeId::ROOT));
        }
        if before.owner != inode.owner {
            let others =
                self.directories.other_parents_of(inode.id).take(INLINE_NAMES_MAX as usize);
            for parent in Vec::from_iter(others.chain(inode.parent())) {
                if self.find(parent).is_some_and(|parent| parent.mode & STICKY != 0) {
                    self.note_access_change(parent, Some(InodeId::ROOT));
                }
            }
        }
    }

    /// Notes this edit for `directory` and its ancestors, except `spared` and its ancestors.
    fn note_access_change(&mut self, directory: InodeId, spared: Option<InodeId>) {
        if self.is_at_level(2) {
            self.access_changes.note(&self.inodes, directory, spared, self.edit.number);
        }
    }
}

fn access_of(inode: &Inode) -> (u32, u32, u32, u64) {
    (inode.owner, inode.group, inode.mode, inode.acl)
}
