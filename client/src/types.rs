//! The values that only calls by path take and return. The others are the core's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use keelfs_client_core::{AttributeChanges, DataNode, ListedEntry, Status, Timestamp};
use keelfs_proto::Result;
use keelfs_proto::acl::AclEdit;

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirEntry {
    /// The name, without its directory.
    pub name: OsString,
    /// The attributes of the file or directory with this name. A symbolic link is not followed.
    pub status: Status,
}

impl DirEntry {
    pub(crate) fn of(ListedEntry { name, status }: ListedEntry) -> DirEntry {
        DirEntry { name: os_string(&name), status: status.into() }
    }
}

/// Part of a directory, in byte order of the names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirPage {
    /// At most 1,000 entries.
    pub entries: Vec<DirEntry>,
    /// Whether the directory has more entries after this page.
    pub more: bool,
}

/// Where one range of a file is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockLocation {
    /// Where the range starts in the file.
    pub offset: u64,
    /// The length of the range, in bytes.
    pub length: u64,
    /// The id of the block that holds the range. Small files share blocks.
    pub block: u64,
    /// Where the range starts in the block.
    pub block_offset: u64,
    /// The nodes with a good replica, nearest first.
    pub nodes: Vec<DataNode>,
}

/// Attributes to change in one step. Those not set stay as they are.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    mode: Option<u32>,
    acl: Option<AclEdit>,
    owner: Option<String>,
    group: Option<String>,
    modified: Option<SystemTime>,
    accessed: Option<SystemTime>,
    pub(crate) no_follow: bool,
}

impl Attributes {
    /// An empty set of changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The permission, set-id and sticky bits. Only the owner may set them.
    #[must_use]
    pub fn mode(self, mode: u32) -> Self {
        Attributes { mode: Some(mode), ..self }
    }

    /// A change to the ACL, which only the owner may make. It comes after [`Attributes::mode`], and
    /// sets the permission bits that the ACL shares with the mode.
    #[must_use]
    pub fn acl(self, edit: AclEdit) -> Self {
        Attributes { acl: Some(edit), ..self }
    }

    /// The owner. Only an administrator may give a file away.
    #[must_use]
    pub fn owner(self, owner: impl Into<String>) -> Self {
        Attributes { owner: Some(owner.into()), ..self }
    }

    /// The group. A file's owner may choose any group that they belong to.
    #[must_use]
    pub fn group(self, group: impl Into<String>) -> Self {
        Attributes { group: Some(group.into()), ..self }
    }

    /// The modification time. Setting a time takes ownership or write permission.
    #[must_use]
    pub fn modified(self, time: SystemTime) -> Self {
        Attributes { modified: Some(time), ..self }
    }

    /// The access time.
    #[must_use]
    pub fn accessed(self, time: SystemTime) -> Self {
        Attributes { accessed: Some(time), ..self }
    }

    /// Whether to change a symbolic link itself rather than what it points to.
    #[must_use]
    pub fn no_follow(self, no_follow: bool) -> Self {
        Attributes { no_follow, ..self }
    }

    pub(crate) fn changes(&self) -> Result<AttributeChanges> {
        Ok(AttributeChanges {
            mode: self.mode,
            acl: self.acl.clone(),
            owner: self.owner.clone(),
            group: self.group.clone(),
            modified: self.modified.map(Timestamp::exact).transpose()?,
            accessed: self.accessed.map(Timestamp::exact).transpose()?,
        })
    }
}

pub(crate) fn os_string(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}
