//! What one read sees of a file. It is taken under the inode's lock, and used without that lock.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_client_core::FileSource;

/// A file as it is at one moment.
pub(super) struct ReadSnapshot {
    pub(super) source: Arc<FileSource>,
    pub(super) content_version: u64,
    /// The length of the committed bytes.
    pub(super) length: u64,
    /// The range that was asked for, cut off at the end of the file.
    pub(super) range: Range<u64>,
    /// The uncommitted bytes in `range`, with their offsets. Later ones win.
    pub(super) overlay: Vec<(u64, Bytes)>,
}
