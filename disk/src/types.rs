//! What the calls to a file system take and return.

use std::time::SystemTime;

/// The size of a file system, and what an ordinary user can still write to it.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub capacity: u64,
    pub available: u64,
    /// The same for every path on one file system.
    pub device: u64,
}

/// What is known of a file or a directory without opening it.
#[derive(Clone, Copy, Debug)]
pub struct FileInfo {
    pub length: u64,
    pub is_dir: bool,
    pub modified: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Read,
    ReadWrite,
    /// Makes a file for the owner alone, and fails if the name is taken.
    CreateNew,
    /// For writes that bypass the page cache.
    Direct,
}
