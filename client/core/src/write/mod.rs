//! The data path of writes.
//!
//! Bytes always go to DataNodes first. Once they are synced there, a commit makes them part of a
//! file. There are two ways to get them there:
//!
//! - A `stream` appends to a leased file, block after block. [`FileWriter`] is its handle.
//! - A [`BlockWriter`] stores ranges for any offset of any file in a `pack`. Its callers, such as
//!   [`FileUpdater`] and the mount, gather their writes in a [`WriteBuffer`] first.

mod block;
mod block_writer;
mod buffer;
mod liveness;
pub(crate) mod pack;
mod stream;
mod updater;
mod writer;

pub use block_writer::{BlockWriter, SyncedExtents};
pub use buffer::{WriteBuffer, WriteRun};
pub(crate) use stream::LeasedStream;
pub use updater::FileUpdater;
pub use writer::FileWriter;
