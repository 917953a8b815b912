//! An inode's row, and making a new one.

use std::ops::{Deref, DerefMut};

use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::principals::{ADMIN_GROUP, CLUSTER_USER};
use keelfs_proto::wire::{Kind, Ownership, Status};
use keelfs_proto::{InodeId, Result, fail};

use super::access::{SET_GROUP, SET_USER, Who, check_principal};
use super::acls::NewMode;
use super::{Context, State};
use crate::stored::{Format, Inode};

/// A copy of an inode's row. Changes to it count once it is [saved](State::save).
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) id: InodeId,
    row: Inode,
}

impl Deref for Found {
    type Target = Inode;

    fn deref(&self) -> &Inode {
        &self.row
    }
}

impl DerefMut for Found {
    fn deref_mut(&mut self) -> &mut Inode {
        &mut self.row
    }
}

impl Inode {
    pub(crate) fn kind(&self) -> Kind {
        Kind::try_from(self.kind).expect("a row holds only kinds of its feature level")
    }

    pub(crate) fn is_directory(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub(super) fn require_directory(&self) -> Result<()> {
        if !self.is_directory() {
            fail!(NotADirectory, "Not a directory");
        }
        Ok(())
    }

    pub(super) fn require_file(&self) -> Result<()> {
        match self.kind() {
            Kind::File => Ok(()),
            Kind::Directory => fail!(IsADirectory, "Is a directory"),
            Kind::Symlink => fail!(InvalidInput, "it is a symbolic link, not a file"),
            _ => fail!(InvalidInput, "it is a FIFO, a socket or a device, not a file"),
        }
    }

    /// Whether it is a file with stored bytes that can still be read.
    pub(crate) fn has_live_extents(&self) -> bool {
        self.extents > 0 && (self.links, self.holds) != (0, 0)
    }

    pub(crate) fn block_size(&self) -> u64 {
        u64::from(self.block_chunks) * CHUNK_BYTES as u64
    }

    pub(super) fn accessed(&self) -> i64 {
        self.modified.wrapping_add(self.accessed_offset)
    }

    pub(crate) fn changed(&self) -> i64 {
        self.modified.wrapping_add(self.changed_offset)
    }

    pub(super) fn set_times(&mut self, modified: i64, accessed: i64, changed: i64) {
        self.modified = modified;
        self.accessed_offset = accessed.wrapping_sub(modified);
        self.changed_offset = changed.wrapping_sub(modified);
    }

    /// Its contents have changed.
    pub(super) fn touch_contents(&mut self, time: i64) {
        self.set_times(time, self.accessed(), time);
    }

    /// A file's bytes or length have changed.
    pub(super) fn touch_written(&mut self, context: &Context) {
        self.touch_contents(context.time);
        self.admit_writer(&context.who);
    }

    /// Nobody but its owner may change a program and have it still run with the owner's rights.
    pub(super) fn admit_writer(&mut self, who: &Who) {
        if !who.owns(self) {
            self.mode &= !(SET_USER | SET_GROUP);
        }
    }

    /// Its attributes or names have changed.
    pub(super) fn touch_attributes(&mut self, time: i64) {
        self.changed_offset = time.wrapping_sub(self.modified);
    }
}

impl State {
    pub(super) fn format(&mut self, format: Format, time: i64) {
        // Two leaders in turn may each have proposed it.
        if !self.is_formatted() {
            (self.meta.namespace, self.meta.level) = (format.namespace, format.level);
            self.meta.founders = format.founders;
            self.meta.last_inode = InodeId::ROOT.0;
            let root = Inode {
                kind: Kind::Directory.into(),
                mode: 0o755,
                owner: self.intern(CLUSTER_USER),
                group: self.intern(ADMIN_GROUP),
                parent: InodeId::ROOT.0,
                links: 2,
                modified: time,
                ..Inode::default()
            };
            self.inodes.insert(InodeId::ROOT, &root);
        }
    }

    pub(crate) fn find(&self, id: InodeId) -> Option<Found> {
        self.inodes.get(id).map(|row| Found { id, row })
    }

    /// An inode that something in the state refers to.
    pub(crate) fn inode(&self, id: InodeId) -> Found {
        self.find(id).expect("an inode outlives every reference to it")
    }

    pub(super) fn save(&mut self, inode: &Found) {
        self.note_touched(inode);
        self.charge_bytes(inode);
        self.inodes.insert(inode.id, inode);
    }

    /// An inode that has no name and is not saved yet. As in HDFS, it takes its directory's group,
    /// unless `ownership`, which has passed [`check_ownership`], says otherwise.
    pub(super) fn new_inode(
        &mut self,
        context: &Context,
        kind: Kind,
        mode: NewMode,
        directory: &Inode,
        ownership: &Option<Ownership>,
    ) -> Found {
        self.meta.last_inode += 1;
        let row = Inode {
            kind: kind.into(),
            mode: mode.masked,
            owner: self.intern(context.who.name()),
            group: directory.group,
            modified: context.time,
            ..Inode::default()
        };
        let mut inode = Found { id: InodeId(self.meta.last_inode), row };
        if let Some(Ownership { owner, group }) = ownership {
            inode.owner = self.intern(owner);
            if directory.mode & SET_GROUP == 0 && context.who.is_in_group(group) {
                inode.group = self.intern(group);
            }
        }
        // At feature level 1 only a mount, which sends `ownership`, passed the bit on.
        if inode.is_directory() && (ownership.is_some() || self.is_at_level(2)) {
            inode.mode |= directory.mode & SET_GROUP;
        }
        self.inherit_acl(&mut inode, directory, mode);
        self.limit_set_group(&context.who, &mut inode);
        inode
    }

    /// Nobody can make a program run in a group that they are not in.
    pub(super) fn limit_set_group(&self, who: &Who, inode: &mut Found) {
        let is_set = inode.mode & SET_GROUP != 0 && !inode.is_directory();
        if is_set && !who.is_in_group(&self.principal(inode.group)) {
            inode.mode &= !SET_GROUP;
        }
    }

    pub(super) fn status(&self, inode: &Found) -> Status {
        let (length, entries) =
            if inode.is_directory() { (0, inode.length) } else { (inode.length, 0) };
        let symlink = (inode.kind() == Kind::Symlink).then(|| self.symlinks.get(inode.id));
        let lease = (inode.holds > 0).then(|| self.leases.get(inode.id)).flatten();
        Status {
            inode: inode.id.0,
            kind: inode.kind,
            length,
            mode: inode.mode,
            owner: self.principal(inode.owner),
            group: self.principal(inode.group),
            links: inode.links,
            modified: inode.modified,
            accessed: inode.accessed(),
            changed: inode.changed(),
            replication: inode.replication,
            block_size: inode.block_size(),
            block_rounding: inode.block_rounding,
            entries,
            symlink: symlink.flatten().unwrap_or_default(),
            overwrites: inode.overwrites,
            leased: lease.is_some(),
            recovering: lease.is_some_and(|lease| lease.session == 0),
            device: inode.device,
            extents: inode.extents,
            // Rows that an overlay hides are still counted.
            stored: inode.stored.min(length),
            has_xattrs: self.xattrs.len() > 0 && self.xattrs.keys_under(inode.id).next().is_some(),
            acl: self.stored_acl(inode).map(Box::new),
            as_of: self.meta.edits,
        }
    }
}

pub(super) fn check_ownership(who: &Who, ownership: &Option<Ownership>) -> Result<()> {
    let Some(Ownership { owner, group }) = ownership else { return Ok(()) };
    check_principal(owner).and(check_principal(group))?;
    if owner != who.name() && !who.is_admin() {
        fail!(PermissionDenied, "Permission denied: only an administrator may choose the owner");
    }
    Ok(())
}
