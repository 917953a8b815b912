//! Requests that change names and attributes, and the description of what a change touched.

use bytes::Bytes;
use keelfs_proto::acl::AclEdit;
use keelfs_proto::{InodeId, SessionId};

use super::{Extent, InodeStatus, Target, Timestamp};

/// How a session holds a file. Each mode keeps the file alive after its last name has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// Open for write at any offset, beside other such writers. These openings are counted.
    Write,
    /// The exclusive lease of a streaming writer.
    Lease,
    /// An open reference, which gives no right to write.
    Reference,
}

/// The mode of a new inode, with and without the umask. The cluster chooses between the two, since
/// a directory with a default ACL overrides the umask.
#[derive(Clone, Copy, Debug)]
pub struct CreationMode {
    /// The mode less the caller's umask.
    pub masked: u32,
    /// The mode before the umask, which counts under a default ACL. `None` stands for `masked`.
    pub unmasked: Option<u32>,
}

impl CreationMode {
    /// The mode that `open(2)` or `mkdir(2)` gives for `requested`.
    pub fn under_umask(requested: u32, umask: u32) -> CreationMode {
        CreationMode { masked: requested & !umask, unmasked: Some(requested) }
    }

    /// These bits, whatever the umask.
    pub fn exact(mode: u32) -> CreationMode {
        CreationMode { masked: mode, unmasked: None }
    }
}

/// The owner and group of a new inode that a mount makes for a local user, by POSIX's rules.
#[derive(Clone, Debug)]
pub struct Ownership {
    /// The owner. Only an administrator may name someone else.
    pub owner: String,
    /// The group, unless the caller is not in it or the directory is set-group-id.
    pub group: String,
}

/// Gives a new file its name.
#[derive(Clone, Debug)]
pub struct NewFileName {
    /// The name.
    pub target: Target,
    /// Whether to replace a file that has the name.
    pub overwrite: bool,
    /// If this is set, missing directories on the way are made with this mode.
    pub parents: Option<CreationMode>,
}

/// A request for a new regular file.
#[derive(Clone, Debug)]
pub struct Create {
    /// The file's name.
    pub naming: NewFileName,
    /// The name is checked but not used: the file has none until it is published or linked.
    pub unnamed: bool,
    /// The file's mode.
    pub mode: CreationMode,
    /// Without this, the file is the caller's, and has the group of its directory.
    pub ownership: Option<Ownership>,
    /// `None` takes the cluster's default.
    pub replication: Option<u32>,
    /// `None` takes the cluster's default.
    pub block_size: Option<u64>,
    /// See [`InodeStatus::block_rounding`].
    pub block_rounding: u32,
    /// The session that is to hold the file, or that holds the blocks of `extents`.
    pub session: Option<SessionId>,
    /// How that session holds the file afterwards, if at all.
    pub open_mode: Option<OpenMode>,
    /// The first contents, already synced, so that a small file takes one edit.
    pub extents: Vec<Extent>,
}

impl Create {
    /// An empty file with the cluster's defaults, which nobody holds.
    pub fn new(naming: NewFileName, mode: CreationMode) -> Create {
        Create {
            naming,
            unnamed: false,
            mode,
            ownership: None,
            replication: None,
            block_size: None,
            block_rounding: 0,
            session: None,
            open_mode: None,
            extents: Vec::new(),
        }
    }
}

/// A request to move a name.
#[derive(Clone, Debug)]
pub struct Rename {
    /// The old name.
    pub from: Target,
    /// The new name.
    pub to: Target,
    /// What happens if the new name is taken.
    pub mode: RenameMode,
    /// This session gets an [open reference](OpenMode::Reference) to a file that loses its last
    /// name.
    pub reference_in: Option<SessionId>,
    /// The rename is a move to the trash, so the caller must have the right to delete the whole
    /// tree.
    pub to_trash: bool,
    /// As on Linux, a directory that gets another parent must be writable itself.
    pub checks_moved_directory: bool,
}

impl Rename {
    /// A rename with no further conditions.
    pub fn new(from: Target, to: Target, mode: RenameMode) -> Rename {
        let (to_trash, checks_moved_directory) = (false, false);
        Rename { from, to, mode, reference_in: None, to_trash, checks_moved_directory }
    }
}

/// What a rename does if the new name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenameMode {
    /// The rename fails.
    NoReplace,
    /// As in POSIX, a file replaces a file, and a directory an empty directory.
    Replace,
    /// The two names swap their inodes.
    Exchange,
    /// As in HDFS: moves into a directory, replaces nothing, and accepts a name that stays the
    /// same.
    Into,
}

/// What a delete may remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteMode {
    /// Anything but a directory.
    File,
    /// An empty directory.
    EmptyDirectory,
    /// Anything but a directory that has entries.
    FileOrEmptyDirectory,
    /// Anything, with all that is in it.
    Tree,
}

/// Attributes to change in one step. Those that are `None` stay as they are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttributeChanges {
    /// The permission, set-id and sticky bits.
    pub mode: Option<u32>,
    /// An edit that is made after `mode` is set, and may change the permission bits again.
    pub acl: Option<AclEdit>,
    /// The owning user.
    pub owner: Option<String>,
    /// The owning group.
    pub group: Option<String>,
    /// The modification time.
    pub modified: Option<Timestamp>,
    /// The access time.
    pub accessed: Option<Timestamp>,
}

/// A change to one extended attribute.
#[derive(Clone, Debug)]
pub struct XattrChange {
    /// The whole name, such as `user.origin`.
    pub name: Bytes,
    /// `None` removes the attribute.
    pub value: Option<Bytes>,
    /// `Some(true)` requires that the attribute exists, and `Some(false)` that it does not.
    pub exists: Option<bool>,
}

/// What a change touched, for a client that caches statuses.
#[derive(Clone, Debug)]
pub struct Changed {
    /// At most 16 inodes.
    pub inodes: Vec<ChangedInode>,
    /// The bytes that a [clone](crate::NameNodeClient::clone_range) covered.
    pub cloned: u64,
}

/// An inode after a change. The values from before the change show whether another client has
/// written to the inode.
#[derive(Clone, Debug)]
pub struct ChangedInode {
    /// The inode afterwards.
    pub status: InodeStatus,
    /// The inode's length just before the change.
    pub length_before: u64,
    /// The inode's [count of overwrites](InodeStatus::overwrites) just before the change.
    pub overwrites_before: u64,
}

/// What a mount knows of a change and the NameNode does not. It goes into the audit record, and
/// decides nothing.
#[derive(Clone, Debug)]
pub struct Attribution {
    /// The local users for whom the change is made. Only an administrator is believed.
    pub callers: Vec<String>,
    /// Where the mount last saw the inodes from which the change's targets start.
    pub paths: Vec<(InodeId, Bytes)>,
}
