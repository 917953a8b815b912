//! The KeelFS mount.
//!
//! [`Filesystem`] has every operation, and works unmounted. The module `fs` opens with the design
//! of its caching. `kernel` connects it to FUSE, as a [`Mount`]. `inode_view` and `write_batch`
//! decide what an inode looks like from this mount, and do no I/O.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

mod accounts;
mod acl_xattr;
mod callers;
mod errno;
mod fs;
mod inode_view;
mod kernel;
mod memory;
mod options;
mod quota;
mod write_batch;

pub use fs::{Attr, Directory, Entry, Filesystem, Handle, LockRequest, NewInode, NewMode};
pub use kernel::{Mount, MountEntry};
pub use options::{Close, Options};

/// The result of an operation, as the kernel is told.
pub type Result<T> = std::result::Result<T, fuser::Errno>;
