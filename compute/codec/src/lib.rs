//! The byte-level side of file formats, with no knowledge of jobs or of the cluster.
//!
//! [`compression`] reads and writes compressed streams. [`signature`] tells what a file is from its
//! first bytes, and [`file_format`] from its name. [`row`] takes a record of CSV apart, and
//! [`sequence`] reads Hadoop's SequenceFile.
//!
//! This crate is internal to KeelFS and changes without notice. Programs use `keelfs-client` and
//! `keelfs-compute`.

pub mod compression;
pub mod decoding;
pub mod file_format;
mod file_name;
pub mod java;
pub mod row;
pub mod sequence;
pub mod signature;
