//! Making and saving inodes, and the changes to extents that reach into the refcounts of blocks.

use std::ops::Range;

use keelfs_proto::limits::PATH_DEPTH_MAX;
use keelfs_proto::principals::{ADMIN_GROUP, CLUSTER_USER};
use keelfs_proto::wire::{Extent, Kind, Ownership};
use keelfs_proto::{InodeId, Result, fail};

use super::context::EditContext;
use crate::blocks::ReleaseCause;
use crate::namespace::{Credentials, LoadedInode, NewMode, SET_GROUP};
use crate::schema::{Format, Inode};
use crate::state::State;

impl State {
    /// Creates the root directory.
    pub(crate) fn format(&mut self, format: Format, time: i64) {
        // Ignore a second `Format` edit, which two successive leaders may each have proposed.
        if !self.is_formatted() {
            (self.namespace_id, self.level, self.founders) =
                (format.namespace, format.level, format.founders);
            let root = Inode {
                kind: Kind::Directory.into(),
                mode: 0o755,
                owner: self.principals.intern(CLUSTER_USER),
                group: self.principals.intern(ADMIN_GROUP),
                parent: InodeId::ROOT.0,
                links: 2,
                modified: time,
                ..Inode::default()
            };
            self.inodes.create_root(&root);
        }
    }

    pub(crate) fn save(&mut self, inode: &LoadedInode) {
        assert!(!inode.id.is_in_snapshot(), "no change finds an inode in a snapshot");
        self.keep_before_saving(inode);
        self.note_touched(inode);
        self.quotas.charge_bytes(&self.inodes, inode);
        self.inodes.save(inode);
    }

    /// Fails unless there are numbers left for a new inode and any missing directories above it.
    pub(crate) fn require_inode_numbers(&self) -> Result<()> {
        if self.inodes.last_id().0 > InodeId::LIVE_MAX.0 - 2 * PATH_DEPTH_MAX as u64 {
            fail!(LimitExceeded, "the cluster has used all {} inode numbers", InodeId::LIVE_MAX);
        }
        Ok(())
    }

    /// An inode that has no name and is not saved yet. As in HDFS, it takes its directory's group,
    /// unless `ownership`, which has passed [`check_ownership`], says otherwise.
    pub(crate) fn new_inode(
        &mut self,
        context: &EditContext,
        kind: Kind,
        mode: NewMode,
        directory: &Inode,
        ownership: &Option<Ownership>,
    ) -> LoadedInode {
        let row = Inode {
            kind: kind.into(),
            mode: mode.masked,
            owner: self.principals.intern(context.who.name()),
            group: directory.group,
            modified: context.time,
            ..Inode::default()
        };
        let mut inode = self.inodes.allocate(row);
        if let Some(Ownership { owner, group }) = ownership {
            inode.owner = self.principals.intern(owner);
            if directory.mode & SET_GROUP == 0 && context.who.is_in_group(group) {
                inode.group = self.principals.intern(group);
            }
        }
        // A new directory inherits its parent's set-group-id bit. At feature level 1 that holds
        // only for a mount, which is the one client that sends `ownership`.
        if inode.is_directory() && (ownership.is_some() || self.is_at_level(2)) {
            inode.mode |= directory.mode & SET_GROUP;
        }
        self.acls.inherit_acl(&mut inode, directory, mode);
        self.limit_set_group(&context.who, &mut inode);
        inode
    }

    /// Clears the set-group-id bit where it would let the caller make a program run in a group that
    /// the caller is not in.
    pub(crate) fn limit_set_group(&self, who: &Credentials, inode: &mut LoadedInode) {
        let is_set = inode.mode & SET_GROUP != 0 && !inode.is_directory();
        if is_set && !who.is_in_group(&self.principals.name_of(inode.group)) {
            inode.mode &= !SET_GROUP;
        }
    }

    /// Saves an inode that has lost a name or was closed, and so may have become a pending delete.
    pub(crate) fn save_or_queue_delete(&mut self, inode: &LoadedInode) {
        self.save(inode);
        self.inodes.queue_delete_if_unreachable(inode);
    }

    /// Puts extents in a file, in place of whatever was there. The caller saves the file.
    pub(crate) fn splice(&mut self, file: &mut LoadedInode, new: &[Extent]) {
        let latest = self.keep(file.id);
        self.change_extents(latest, |extents, ledger| {
            new.iter().for_each(|extent| extents.splice(ledger, file, *extent));
        });
    }

    /// Makes `range` of a file a hole. The caller saves the file.
    pub(crate) fn cut(&mut self, file: &mut LoadedInode, range: Range<u64>, cause: ReleaseCause) {
        let latest = self.keep(file.id);
        self.change_extents(latest, |extents, ledger| extents.cut(ledger, file, range, cause));
    }
}
