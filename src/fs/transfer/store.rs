//! What a transfer needs from each of its two ends.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::stream::Input;
use crate::fs::failure::Result;
use crate::fs::place::Place;

/// The local disk or the cluster.
pub(in crate::fs) trait Store {
    /// A position in a directory.
    type Cursor;

    /// What `place` leads to, if anything.
    async fn stat(&self, place: &Place) -> Result<Option<Meta>>;

    fn list(&self, directory: Place) -> Self::Cursor;

    /// Some entries, with links not followed, and the position of the rest if there may be more.
    async fn next_page(&self, cursor: Self::Cursor) -> Result<(Page, Option<Self::Cursor>)>;

    /// Opens a file, which is read to its end even if that is not at the expected `length`.
    async fn open(&self, place: &Place, length: u64) -> Result<Input>;

    /// Makes a file that appears whole or not at all. Unless attributes are `kept`, it has `mode`
    /// less the umask, and is no more open than a file that it replaces.
    async fn write(
        &self,
        place: &Place,
        input: Input,
        mode: u32,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()>;

    async fn make_link(
        &self,
        place: &Place,
        target: &Path,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()>;

    /// Makes a directory that we can fill, or accepts one that is there. A link is not accepted,
    /// since one that was copied a moment ago could lead anywhere. A new one has `mode` less the
    /// umask, and all rights for its owner. Returns whether it is new.
    async fn make_directory(&self, place: &Place, mode: u32) -> Result<bool>;

    /// Makes the names in a directory durable, and gives it the attributes that are `kept`. Without
    /// those, it loses the bits `lent`, which it had only so that it could be filled.
    async fn finish_directory(&self, place: &Place, lent: u32, kept: Option<Kept>) -> Result<()>;
}

pub(in crate::fs) type Page = Vec<Result<(Place, Meta)>>;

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
    pub(super) attributes: Kept,
}

impl Meta {
    /// The mode of a copy, before the umask. As with `cp`, a directory stays sticky, and nothing
    /// stays set-id.
    pub(in crate::fs) fn mode_of_copy(&self) -> u32 {
        self.attributes.mode & if self.kind == Kind::Directory { PORTABLE_BITS } else { 0o777 }
    }
}

/// The attributes that `-p` keeps.
#[derive(Clone)]
pub(in crate::fs) struct Kept {
    pub(super) mode: u32,
    pub(super) modified: SystemTime,
    pub(super) accessed: SystemTime,
    /// The owner and group in the cluster. A machine's accounts are not the cluster's users.
    pub(super) owners: Option<Box<(String, String)>>,
}

/// The mode bits that are safe under another owner: all but set-user-id and set-group-id.
pub(super) const PORTABLE_BITS: u32 = 0o1777;

pub(super) const OWNER_BITS: u32 = 0o700;

/// `mode` without the rights that the group and others lack in `limit`.
pub(in crate::fs) fn no_more_open(mode: u32, limit: u32) -> u32 {
    mode & (limit | OWNER_BITS)
}

#[derive(Clone, Copy, Default)]
pub(in crate::fs) struct Policy {
    pub(in crate::fs) overwrite: bool,
    pub(in crate::fs) preserve: bool,
}

impl Policy {
    pub(super) fn kept(self, meta: &Meta) -> Option<Kept> {
        // What is read from a pipe or a device becomes a file, which has no use for their attributes.
        (self.preserve && meta.kind != Kind::Special).then(|| meta.attributes.clone())
    }
}
