//! The KeelFS mount. This crate serves the `keelfs` executable.
//!
//! [`Filesystem`] has every operation, and works unmounted. `kernel` connects it to FUSE. `view` and
//! `batch` decide what an inode looks like from this mount, and do no I/O.

mod accounts;
mod batch;
mod errno;
mod fs;
mod kernel;
mod memory;
mod options;
mod view;

pub use fs::{Attr, Directory, Entry, Filesystem, Handle, LockRequest, New};
pub use kernel::Mount;
pub use options::{Close, Options};

/// The result of an operation, as the kernel is told.
pub type Result<T> = std::result::Result<T, fuser::Errno>;
