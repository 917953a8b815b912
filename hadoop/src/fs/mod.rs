//! HDFS's file system operations, made of native ones. IPC and WebHDFS share them.
//!
//! Each operation is a method of [`FileSystem`], and gives the result or throws the exception that
//! HDFS would. Where HDFS tells apart cases that KeelFS does not, a failed operation may look at
//! the namespace again to choose the exception. Such a look never changes anything.

mod acls;
mod attributes;
mod channel;
mod cluster;
mod datanodes;
mod file_system;
mod health;
mod locate;
mod namespace;
mod path;
mod policies;
mod snapshot_diff;
mod snapshots;
mod status;
mod writer;

pub(crate) use cluster::{NodeFilter, SafeModeAction};
pub(crate) use file_system::{FileSystem, WRITE};
pub(crate) use policies::storage_policy;
pub(crate) use snapshot_diff::DiffOf;
pub(crate) use snapshots::snapshot_path;
pub(crate) use status::{UNMASKED_PARENT_MODE, creation_mode, parent_mode};
pub(crate) use writer::{LeasedFile, round_block_size};
