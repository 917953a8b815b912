//! Which of its source's attributes a copy keeps.

use std::ffi::OsStr;
use std::fmt::Display;
use std::time::SystemTime;

use keelfs_distcp::{Rights, Xattrs};

use super::store::{Kind, Meta, PORTABLE_BITS};

/// What a copy lacks of the attributes that were to be kept.
pub(super) type Warnings = Vec<String>;

#[derive(Clone, Copy, Default)]
pub(in crate::fs) struct Policy {
    pub(super) overwrite: bool,
    times: bool,
    owners: bool,
    mode: bool,
    acl: bool,
    xattrs: bool,
}

/// Each is absent if it is not kept.
#[derive(Default)]
pub(in crate::fs) struct Kept {
    pub(super) rights: Option<Rights>,
    /// Of the last modification and access.
    pub(super) times: Option<(SystemTime, SystemTime)>,
    pub(super) owners: Option<Box<(String, String)>>,
    pub(super) xattrs: Xattrs,
}

impl Policy {
    /// `preserve` has the letters after each `-p`. One without letters keeps everything.
    pub(in crate::fs) fn new(overwrite: bool, preserve: &[&OsStr]) -> Policy {
        let [times, owners, mode, acl, xattrs] = b"topax".map(|letter| {
            preserve.iter().any(|word| word.is_empty() || word.as_encoded_bytes().contains(&letter))
        });
        Policy { overwrite, times, owners, mode: mode || acl, acl, xattrs }
    }

    pub(super) fn keeps_rights(self) -> bool {
        self.mode
    }

    pub(super) fn keeps_xattrs(self, meta: &Meta) -> bool {
        self.xattrs && matches!(meta.kind, Kind::File | Kind::Directory)
    }

    /// All but the extended attributes, and the warning if that leaves out an ACL.
    pub(super) fn kept(self, meta: &Meta) -> (Kept, Option<String>) {
        // What is read from a pipe or a device becomes a file, which has no use for their
        // attributes.
        if meta.kind == Kind::Special {
            return (Kept::default(), None);
        }
        let has_rights = self.mode && !matches!(meta.kind, Kind::Link(_));
        let (rights, cause) = match meta.rights.acl() {
            Some(_) if !self.acl => {
                (Rights::plain(meta.rights.narrowed()), Some("the letters of -p lack a"))
            }
            _ => (meta.rights.clone(), meta.acl_fault.as_deref()),
        };
        // The set-id bits are safe only under the same owner and group.
        let owners = meta.owners.clone().filter(|_| self.owners);
        let portable = if owners.is_some() { !0 } else { PORTABLE_BITS };
        let kept = Kept {
            rights: has_rights.then(|| rights.with_mode(rights.mode() & portable)),
            times: self.times.then_some((meta.modified, meta.accessed)),
            owners,
            xattrs: Xattrs::new(),
        };
        (kept, cause.filter(|_| has_rights).map(|cause| meta.rights.loss(cause)))
    }
}

pub(super) fn xattr_loss(name: &OsStr, cause: impl Display) -> String {
    format!("the attribute {name:?} was not kept: {cause}")
}
