//! The one seam between KeelFS and local disks.
//!
//! Everything that changes a stored byte or name goes through a [`Disk`], so that the `faults`
//! feature can fail it or take it back in a power cut, and so that the simulation can supply the
//! whole disk. Calls block, and their errors name the path. Bytes are durable after [`File::sync`], and names after [`Disk::sync_dir`].
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod backend;
mod buffer;
mod direct;
mod disk;
#[cfg(feature = "faults")]
pub mod faults;
mod file;
mod monitor;
mod operation;
mod ring;
#[cfg(feature = "simulation")]
pub mod simulation;
mod types;

pub use buffer::{Buffer, BufferPool, DIRECT_ALIGN};
pub use direct::{DirectFile, PendingWrite};
pub use disk::{DirLock, Disk, Engine};
pub use file::{File, FileReader, Replacement, TEMPORARY_SUFFIX, temporary};
pub use monitor::Monitor;
pub use types::{FileInfo, OpenMode, Space};
