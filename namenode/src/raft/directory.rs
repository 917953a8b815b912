//! The parts of a member's directory.

/// The folder of log segments.
pub(super) const LOG: &str = "log";

/// The folder of checkpoints.
pub(super) const IMAGES: &str = "images";
