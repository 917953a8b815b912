//! One interface to every kind of system, and its implementations for KeelFS, the local disk, HDFS
//! and S3. The design is in `interface`.

pub(crate) mod access;
pub(crate) mod contents;
pub(crate) mod draft;
mod environment;
mod hdfs;
pub(crate) mod interface;
pub(crate) mod keelfs;
pub(crate) mod local;
pub(crate) mod new_file;
pub(crate) mod s3;
mod stores;

pub(crate) use interface::{ObjectStore, Store, Upload, changed};
pub(crate) use keelfs::open_listed_version;
pub(crate) use local::mounts_below;
pub(crate) use stores::Stores;
