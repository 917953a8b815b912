//! How much work one edit may do. No other edit is applied meanwhile, so each has a bound.

use keelfs_proto::limits::CHANGE_ITEMS_MAX;

/// The most rows that a housekeeping edit such as `Reap` frees: a few milliseconds of work.
pub(crate) const EDIT_BUDGET: usize = 2000;

/// The most rows that are reaped as part of any successful change.
pub(crate) const INLINE_BUDGET: usize = 16;

/// The rows of `extents` that one edit may remove: some milliseconds of work. It is more than a
/// change can name, so that overwriting extents one for one needs no overlay.
pub(crate) const CUT_ROWS_MAX: usize = 2 * CHANGE_ITEMS_MAX;
