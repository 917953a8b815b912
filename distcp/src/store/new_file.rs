//! What the in-process copy tells a store about something that it is to make.

use crate::local_file::Xattrs;
use crate::rights::Rights;
use crate::wire::FileAttributes;

/// One line for each attribute that was to be kept, and that the copy lacks.
pub(crate) type Warnings = Vec<String>;

/// How to make one file or link.
pub(crate) struct NewFile {
    /// Unless rights are kept, the file gets those that [`Rights::of_copy`] gives for this mode.
    pub(crate) mode: u32,
    /// Whether a file or link that has the name is replaced.
    pub(crate) overwrite: bool,
    pub(crate) kept: KeptAttributes,
}

/// The attributes that a copy takes from its source. Each is absent if it is not kept.
#[derive(Default)]
pub(crate) struct KeptAttributes {
    pub(crate) rights: Option<Rights>,
    pub(crate) times_and_owners: FileAttributes,
    pub(crate) xattrs: Xattrs,
    /// A local source has a time that KeelFS cannot hold, so its entry has only the nearest one. A
    /// job keeps that time, but the in-process copy fails rather than keep a wrong one.
    pub(crate) has_clamped_time: bool,
}

impl KeptAttributes {
    pub(crate) fn has_owners(&self) -> bool {
        self.times_and_owners.owner.is_some()
    }

    /// Whether there is anything to set on a local file, which never gets its source's owners.
    pub(crate) fn has_local_attributes(&self) -> bool {
        self.rights.is_some() || self.times_and_owners.modified.is_some() || !self.xattrs.is_empty()
    }
}

/// What came of making one directory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DirOutcome {
    Created,
    Existed,
    /// A file or a link has the name.
    NotADirectory,
}
