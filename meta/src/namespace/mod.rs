//! The namespace: inodes, directories, extents, attributes, and the totals that quotas limit.
//!
//! Each struct here is the only writer of its tables. A file's row is edited as a [`LoadedInode`],
//! which the owners of the other tables keep in step, and which the operation then saves.

mod access;
mod access_changes;
mod acls;
mod directories;
mod extents;
mod inode;
mod inodes;
mod principals;
mod quotas;
mod xattrs;

pub use access::Credentials;
pub(crate) use access::{LIST, READ, SEARCH, WRITE, check_mode, check_ownership};
pub(crate) use access_changes::AccessChanges;
pub(crate) use acls::{Acls, NewMode, acl_digest};
pub(crate) use directories::Directories;
pub(crate) use extents::{ExtentLedger, Extents, HOLE, clip, is_continued_by, rows_from};
pub use inode::LoadedInode;
pub(crate) use inode::{SET_GROUP, STICKY};
pub use inodes::Inodes;
pub(crate) use principals::{Principals, check_principal};
pub(crate) use quotas::{Charge, Quotas};
pub(crate) use xattrs::{ExtendedAttributes, no_such_attribute};
