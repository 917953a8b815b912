//! Limits that several steps of a copy share.

/// How many calls the driver has under way.
pub(crate) const CALLS_AT_ONCE: usize = 32;
