//! How a call names the inode that it concerns.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use keelfs_proto::limits::PATH_BYTES_MAX;
use keelfs_proto::{InodeId, Result, SessionId, fail};

/// Names an inode by its number, by a path, or by a path from another inode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The inode at which the walk starts. Without one, or if `path` starts with a slash, the walk
    /// starts at the root.
    pub base: Option<InodeId>,
    /// An empty path names `base` itself.
    pub path: Bytes,
    /// Whether a symbolic link in the last place is followed.
    pub follow: bool,
    /// Whether the caller has `base` open.
    pub opened: Opened,
}

/// Whether a caller has a file open. As in POSIX, the mode of an open file no longer binds its
/// owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Opened {
    /// The file is not open.
    #[default]
    No,
    /// The file is open, but no session holds it, so it goes with its last name.
    Unheld,
    /// This session holds the file, which can therefore be reached without a name.
    HeldBy(SessionId),
}

impl Target {
    /// Names an inode by its number.
    pub fn inode(inode: InodeId) -> Target {
        Target { base: Some(inode), ..Target::default() }
    }

    /// Names the end of the relative `path` from `directory`, even if that is a symbolic link.
    pub fn beneath(directory: InodeId, path: Bytes) -> Target {
        Target { path, ..Target::inode(directory) }
    }

    /// Names the absolute `path` itself, even if it is a symbolic link.
    pub fn named(path: &Path) -> Result<Target> {
        let bytes = path.as_os_str().as_bytes();
        if bytes.len() > PATH_BYTES_MAX {
            fail!(NameTooLong, "the path is longer than the limit of {PATH_BYTES_MAX} bytes");
        }
        if !path.is_absolute() {
            fail!(InvalidInput, "the path must start with a slash");
        }
        Ok(Target { path: Bytes::copy_from_slice(bytes), ..Target::default() })
    }

    /// Names what the absolute `path` leads to.
    pub fn followed(path: &Path) -> Result<Target> {
        Ok(Target { follow: true, ..Target::named(path)? })
    }
}
