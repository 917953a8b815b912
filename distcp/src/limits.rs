//! Limits that several steps of a copy share.

/// How many calls the driver has under way.
pub(crate) const CALLS_AT_ONCE: usize = 32;

/// The size below which a file is small: it is read whole and written in one call.
pub(crate) const SMALL_BYTES: u64 = 1 << 20;
/// How many large files one process streams at once. Each stream keeps 10 to 20 MiB in flight, and
/// a few are enough to fill a link.
pub(crate) const LARGE_AT_ONCE: usize = 4;
/// How many files one process copies at once. A small file is held in memory whole, so together
/// they take at most 64 MiB. In KeelFS they share a pack and a sync.
pub const FILES_AT_ONCE: usize = 64;
