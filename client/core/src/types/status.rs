//! The attributes of inodes, and the entries of directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use bytes::Bytes;
use keelfs_proto::acl::{Acl, AclEntry, stored_entries};
use keelfs_proto::{InodeId, wire};

use super::Timestamp;

/// All that the NameNode says of an inode. [`Status`] is the part that programs see.
#[derive(Clone, Debug, PartialEq)]
pub struct InodeStatus {
    /// The inode's number, which is never reused.
    pub inode: InodeId,
    /// What the inode is.
    pub kind: FileKind,
    /// A file's committed bytes, the length of a link's target, or 0 for a directory.
    pub length: u64,
    /// The permission, set-id and sticky bits.
    pub mode: u32,
    /// The entries of the ACL that the mode does not hold, if there are any.
    pub acl: Option<StoredAcl>,
    /// The owning user.
    pub owner: String,
    /// The owning group.
    pub group: String,
    /// How many names the inode has, counted as POSIX does.
    pub links: u32,
    /// When the contents last changed.
    pub modified: Timestamp,
    /// When the inode was made, or the time last set.
    pub accessed: Timestamp,
    /// When the contents or attributes last changed.
    pub changed: Timestamp,
    /// How many copies a file's bytes should have.
    pub replication: u32,
    /// The size at which a file's writer starts a new block.
    pub block_size: u64,
    /// By how much `block_size` was rounded up from what a Hadoop writer asked for.
    pub block_rounding: u32,
    /// How many names a directory holds.
    pub entries: u64,
    /// Where a symbolic link points. It is empty for any other kind.
    pub symlink: Bytes,
    /// A device's number, as Linux encodes it.
    pub device: u32,
    /// Whether a streaming writer has the file.
    pub lease: LeaseState,
    /// Rises whenever bytes that were in the file change or go.
    pub overwrites: u64,
    /// How many extents a file has.
    pub extents: u64,
    /// The bytes of those extents: the length less the holes.
    pub stored: u64,
    /// Whether the inode has any extended attribute.
    pub has_xattrs: bool,
    /// The directory has snapshots or a schedule, or Hadoop's `allowSnapshot` has marked it.
    pub is_snapshot_root: bool,
    /// The number of the last edit that had been applied when this status was read. Of two statuses
    /// of one inode, the one with the higher number is newer.
    pub as_of: u64,
}

/// The state of a file's lease, which a streaming writer holds to keep all other writers out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// Nobody holds the lease.
    Free,
    /// A writer holds the lease, and may have flushed bytes beyond the committed length.
    Held,
    /// The writer has gone, and lease recovery is settling the length of its last block.
    Recovering,
}

/// The entries of an ACL beyond the mode. They are kept apart from the mode, because a `chmod`
/// changes the ACL's mask without touching them.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredAcl(pub(crate) Box<wire::Acl>);

impl StoredAcl {
    /// The entries, in order.
    pub fn entries(&self) -> impl Iterator<Item = AclEntry> {
        stored_entries(&self.0)
    }
}

impl InodeStatus {
    /// Whether the file's lease is held or being recovered.
    pub fn is_leased(&self) -> bool {
        self.lease != LeaseState::Free
    }

    /// The whole ACL, or `None` if the mode says it all.
    pub fn whole_acl(&self) -> Option<Acl> {
        self.acl.as_ref().map(|stored| Acl::from_stored(self.mode, Some(&stored.0)))
    }
}

/// One page of a directory, in byte order of the names.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The entries of the page.
    pub entries: Vec<ListedEntry>,
    /// Whether names follow the last of these.
    pub more: bool,
    /// The directory that was listed.
    pub directory: InodeId,
    /// The directory that holds it.
    pub parent: InodeId,
}

/// One name in a [`Listing`].
#[derive(Clone, Debug)]
pub struct ListedEntry {
    /// The name, without its directory.
    pub name: Bytes,
    /// The inode that has the name. A symbolic link is not followed.
    pub status: InodeStatus,
}

/// What an inode is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A named pipe. Like the kinds below, it is made through a mount and has no contents.
    Fifo,
    /// A Unix domain socket.
    Socket,
    /// A character device.
    CharacterDevice,
    /// A block device.
    BlockDevice,
}

/// The attributes of an inode.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// A number that stays with the inode through renames and is never reused. In each snapshot,
    /// the inode has another number.
    pub inode: u64,
    /// Whether the inode is a file, a directory, a symbolic link or a special file.
    pub kind: FileKind,
    /// A file's committed bytes, the length of a link's target, or 0 for a directory.
    pub length: u64,
    /// The permission, set-id and sticky bits. With an access ACL, the group's bits are the ACL's
    /// mask.
    pub mode: u32,
    /// The whole ACL, or `None` if the mode alone describes the permissions.
    pub acl: Option<Acl>,
    /// The owning user.
    pub owner: String,
    /// The owning group.
    pub group: String,
    /// The number of hard links, counted as POSIX does.
    pub links: u32,
    /// When the contents last changed.
    pub modified: SystemTime,
    /// The access time: when the inode was made, unless the time has been set since. Reading does
    /// not change it.
    pub accessed: SystemTime,
    /// When the contents or attributes last changed.
    pub changed: SystemTime,
    /// How many copies a file's bytes should have.
    pub replication: u32,
    /// The size at which a file's writer starts a new block.
    pub block_size: u64,
    /// How many names a directory holds.
    pub entries: u64,
    /// Where a symbolic link points.
    pub symlink: Option<PathBuf>,
    /// Whether a streaming writer has the file open.
    pub being_written: bool,
    /// A counter that rises whenever existing bytes of a file are overwritten or removed. Appending
    /// does not change it.
    pub overwrites: u64,
}

impl Status {
    /// Whether the inode is a directory.
    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// Whether the inode is in a snapshot, and so cannot be changed.
    pub fn is_in_snapshot(&self) -> bool {
        InodeId(self.inode).is_in_snapshot()
    }

    /// Whether the inode is a regular file.
    pub fn is_file(&self) -> bool {
        self.kind == FileKind::File
    }
}

impl From<InodeStatus> for Status {
    fn from(status: InodeStatus) -> Status {
        let is_symlink = status.kind == FileKind::Symlink;
        Status {
            inode: status.inode.0,
            kind: status.kind,
            length: status.length,
            mode: status.mode,
            acl: status.whole_acl(),
            being_written: status.is_leased(),
            owner: status.owner,
            group: status.group,
            links: status.links,
            modified: status.modified.into(),
            accessed: status.accessed.into(),
            changed: status.changed.into(),
            replication: status.replication,
            block_size: status.block_size,
            entries: status.entries,
            symlink: is_symlink.then(|| OsStr::from_bytes(&status.symlink).into()),
            overwrites: status.overwrites,
        }
    }
}
