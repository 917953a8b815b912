//! What a transfer needs from each of its two ends.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use keelfs_distcp::{Rights, Xattrs};

use super::kept::{Kept, Warnings};
use super::stream::Input;
use crate::fs::failure::Result;
use crate::fs::pathname::Pathname;

/// The local disk or the cluster.
pub(in crate::fs) trait Store {
    /// A position in a directory.
    type Cursor;

    /// The command with which a user makes a directory here.
    const MKDIR: &'static str;

    /// What `pathname` leads to, if anything.
    async fn stat(&self, pathname: &Pathname) -> Result<Option<Meta>>;

    fn list(&self, directory: Pathname) -> Self::Cursor;

    /// Some entries, with links not followed, and the position of the rest if there may be more.
    async fn next_page(&self, cursor: Self::Cursor) -> Result<(Page, Option<Self::Cursor>)>;

    /// Opens a file, which is read to its end even if that is not at the expected `length`.
    async fn open(&self, pathname: &Pathname, length: u64) -> Result<Input>;

    async fn xattrs(&self, pathname: &Pathname) -> Result<Xattrs>;

    /// Says that the copy of a source is durable. A directory comes after all that was in it.
    async fn copied(&self, _place: &Pathname, _meta: &Meta) -> Result<()> {
        Ok(())
    }

    /// Makes a file that appears whole or not at all. Unless rights are `kept`, it has those of
    /// [`Rights::of_copy`] for `mode`.
    async fn write(
        &self,
        pathname: &Pathname,
        input: Input,
        mode: u32,
        overwrite: bool,
        kept: Kept,
    ) -> Result<Warnings>;

    async fn make_link(
        &self,
        pathname: &Pathname,
        target: &Path,
        overwrite: bool,
        kept: Kept,
    ) -> Result<()>;

    /// Makes a directory that we can fill, or accepts one that is there. A link is not accepted,
    /// since one that was copied a moment ago could lead anywhere. A new one has what `mkdir(2)`
    /// gives for `mode`, and all rights for its owner. Returns whether it is new.
    async fn make_directory(&self, pathname: &Pathname, mode: u32) -> Result<bool>;

    /// Makes the names in a directory durable, and gives it the attributes that are `kept`. Without
    /// rights among those, it loses the bits `lent`, which it had only so that it could be filled.
    async fn finish_directory(
        &self,
        pathname: &Pathname,
        lent: u32,
        kept: Kept,
    ) -> Result<Warnings>;
}

pub(in crate::fs) type Page = Vec<Result<(Pathname, Meta)>>;

#[derive(PartialEq)]
pub(in crate::fs) enum Kind {
    File,
    Directory,
    Link(PathBuf),
    /// A pipe, socket or device.
    Special,
}

pub(in crate::fs) struct Meta {
    pub(in crate::fs) kind: Kind,
    pub(in crate::fs) length: u64,
    pub(in crate::fs) inode: u64,
    pub(super) rights: Rights,
    /// Why its ACL is not in `rights`, which are then only the owner's.
    pub(super) acl_fault: Option<String>,
    pub(in crate::fs) modified: SystemTime,
    pub(super) accessed: SystemTime,
    /// The owner and group in the cluster. A machine's accounts are not the cluster's users.
    pub(super) owners: Option<Box<(String, String)>>,
}

impl Meta {
    /// The mode of a copy, before the umask. As with `cp`, a directory stays sticky, and nothing
    /// stays set-id.
    pub(in crate::fs) fn mode_of_copy(&self) -> u32 {
        self.rights.narrowed() & self.copied_bits()
    }

    pub(super) fn copied_bits(&self) -> u32 {
        if self.kind == Kind::Directory { PORTABLE_BITS } else { 0o777 }
    }
}

/// The mode bits that are safe under another owner: all but set-user-id and set-group-id.
pub(super) const PORTABLE_BITS: u32 = 0o1777;

pub(super) const OWNER_BITS: u32 = 0o700;

/// `mode` without the rights that the group and others lack in `limit`.
pub(in crate::fs) fn no_more_open(mode: u32, limit: u32) -> u32 {
    mode & (limit | OWNER_BITS)
}
