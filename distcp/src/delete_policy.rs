//! The cases in which `-delete` holds back or warns. The walk finds them, and the deletion obeys.

pub(crate) const HINT_OF_OTHER_KIND: &str = "-delete replaces it, unless something else fails";

pub(crate) const WARNING_OF_EMPTY: &str = "the source is empty, as if a disk were not mounted there; \
                                           -delete moves what the target has in it to the trash";

/// What `-delete` does with the copy of a local directory that lies within a source and is empty.
/// That is how `/data/nfs` looks in a copy of `/data` while its disk is not mounted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EmptyDirectory {
    /// Empties the copy, if the run deletes at all.
    Follow,
    /// Empties the copy into the trash, with a warning.
    Warn,
    /// Leaves the copy as it is, since nothing could bring its files back, and fails once the rest
    /// is done.
    Withhold,
}
