//! Storing ACLs. Equal ACLs share a row, which is removed when the last inode gives it up.
//!
//! An inode holds the number of its row, and an inode without an ACL holds nothing. The rules of
//! ACLs are in `keelfs_proto::acl`, and permissions are checked in [`access`](super::access).

use keelfs_proto::acl::{self, AclEdit, AclScope};
use keelfs_proto::wire::{Acl, Kind, SetAttrs};
use keelfs_proto::{Result, fail};
use prost::Message;

use super::inode::STICKY;
use crate::schema::{Inode, Meta};
use crate::store::{Sections, table_group};

/// The mode that the maker of a new inode asks for.
#[derive(Clone, Copy)]
pub(crate) struct NewMode {
    /// The mode less the maker's umask.
    pub(crate) masked: u32,
    /// Before the umask, if the maker has one. It counts in a directory with a default ACL.
    pub(crate) unmasked: Option<u32>,
}

impl NewMode {
    pub(crate) fn exact(mode: u32) -> NewMode {
        NewMode { masked: mode, unmasked: None }
    }

    /// The mode for a missing parent directory, whose owner must be able to make the next name in
    /// it.
    pub(crate) fn for_parents(self) -> NewMode {
        NewMode { masked: self.masked | 0o300, unmasked: self.unmasked.map(|mode| mode | 0o300) }
    }
}

table_group! {
    /// An ACL's refcount is the number of inodes and old versions that have it.
    pub(crate) struct Acls {
        last_id: u64,
    }
    tables {
        37 acls: u64 => Acl,
        /// The number of each ACL, by its digest.
        38 acl_ids: [u8; 16] => u64,
        39 acl_refcounts: u64 => u64,
    }
}

impl Acls {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Acls {
        Acls { last_id: header.last_acl, ..Acls::from_sections(sections) }
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(crate) fn stored_acl(&self, inode: &Inode) -> Option<Acl> {
        inode.acl_id().map(|id| self.acls.get(id).expect("an ACL outlives its inodes"))
    }

    /// The ACL that `op` would give `inode`, or `None` if it does not edit the ACL.
    pub(crate) fn edited_acl(&self, inode: &Inode, op: &SetAttrs) -> Result<Option<acl::Acl>> {
        let Some(edit) = &op.acl else { return Ok(None) };
        if inode.kind() == Kind::Symlink {
            fail!(Unsupported, "a symbolic link has no ACL");
        }
        let mode = op.mode.unwrap_or(inode.mode);
        let before = acl::Acl::from_stored(mode, self.stored_acl(inode).as_ref());
        let acl = before.edited(&AclEdit::try_from(edit)?)?;
        if !inode.is_directory() && acl.entries().any(|entry| entry.scope == AclScope::Default) {
            fail!(InvalidInput, "Invalid ACL: only a directory can have a default ACL");
        }
        Ok(Some(acl))
    }

    /// Gives a new inode the default ACL of its directory, if that has one.
    pub(crate) fn inherit_acl(&mut self, inode: &mut Inode, directory: &Inode, mode: NewMode) {
        let Some(stored) = self.stored_acl(directory) else { return };
        let asked = mode.unmasked.unwrap_or(mode.masked);
        let acl = acl::Acl::from_stored(directory.mode, Some(&stored))
            .inherited(asked, inode.is_directory());
        if let Some(acl) = acl.filter(|_| inode.kind() != Kind::Symlink) {
            // Restore the sticky bit from the unmasked mode, since Java's umask clears that bit
            // too.
            inode.mode |= asked & STICKY;
            self.set_acl(inode, &acl);
        }
    }

    /// Sets the ACL and the permission bits that go with it. The caller saves the inode.
    pub(crate) fn set_acl(&mut self, inode: &mut Inode, acl: &acl::Acl) {
        let id = acl.to_stored().map_or(0, |stored| self.use_acl(&stored));
        self.release_acl(inode);
        (inode.acl, inode.mode) = (id, inode.mode & !0o777 | acl.mode());
    }

    fn use_acl(&mut self, acl: &Acl) -> u64 {
        let digest = acl_digest(acl);
        let id = self.acl_ids.get(digest).unwrap_or_else(|| {
            self.last_id += 1;
            self.acls.insert(self.last_id, acl);
            self.acl_ids.insert(digest, &self.last_id);
            self.last_id
        });
        self.acl_refcounts.insert(id, &(self.acl_refcounts.get(id).unwrap_or(0) + 1));
        id
    }

    /// Raises the refcount of an inode's ACL, if it has one, for a copy of the inode.
    pub(crate) fn share_acl(&mut self, inode: &Inode) {
        if let Some(id) = inode.acl_id() {
            let uses = self.acl_refcounts.get(id).expect("each use is counted");
            self.acl_refcounts.insert(id, &(uses + 1));
        }
    }

    /// Lowers the refcount of an inode's ACL, if it has one. The caller replaces or removes the
    /// inode.
    pub(crate) fn release_acl(&mut self, inode: &Inode) {
        let Some(id) = inode.acl_id() else { return };
        match self.acl_refcounts.get(id).expect("each use is counted") {
            1 => {
                let acl = self.acls.get(id).expect("an ACL outlives its inodes");
                self.acl_ids.remove(acl_digest(&acl));
                self.acl_refcounts.remove(id);
                self.acls.remove(id);
            }
            uses => self.acl_refcounts.insert(id, &(uses - 1)),
        }
    }
}

pub(crate) fn acl_digest(acl: &Acl) -> [u8; 16] {
    *blake3::hash(&acl.encode_to_vec()).as_bytes().first_chunk().expect("a hash has 32 bytes")
}
