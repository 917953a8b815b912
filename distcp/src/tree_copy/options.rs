//! The options of an in-process copy, and the attributes that they make it keep.

use crate::limits::FILES_AT_ONCE;
use crate::preserve::ACL_NOT_ASKED_FOR;
use crate::rights::PORTABLE_BITS;
use crate::store::new_file::KeptAttributes;
use crate::wire::{Entry, FileAttributes, Kind, Preserve};

/// What a [`TreeCopy`](crate::TreeCopy) does besides copying bytes.
#[derive(Clone, Copy)]
pub struct CopyOptions {
    /// Whether files and links that exist in the target are replaced.
    pub overwrite: bool,
    /// Which attributes of the sources are kept.
    pub preserve: Preserve,
    /// Whether each source is removed once its copy is durable. The source must be local.
    pub removes_sources: bool,
    /// How many files are copied at once.
    pub files_at_once: usize,
}

impl Default for CopyOptions {
    fn default() -> CopyOptions {
        let preserve = Preserve::default();
        CopyOptions {
            overwrite: false,
            preserve,
            removes_sources: false,
            files_at_once: FILES_AT_ONCE,
        }
    }
}

impl CopyOptions {
    /// What the copy of `source` keeps, without the extended attributes, and a warning if that
    /// leaves out an ACL.
    ///
    /// The selection is the job's, [`Preserve::select`], with one deliberate difference. As with
    /// `cp -p`, the set-id bits are kept only together with the owner and the group.
    pub(super) fn kept(self, source: &Entry) -> (KeptAttributes, Option<String>) {
        // What is read from a pipe or a device becomes a file, which has no use for the attributes
        // of the pipe or device.
        if source.kind() == Kind::Special || self.preserve == Preserve::default() {
            return (KeptAttributes::default(), None);
        }
        let selected = self.preserve.select(source);
        let allowed = if selected.owner.is_some() { !0 } else { PORTABLE_BITS };
        let rights = selected.rights().map(|rights| rights.with_mode(rights.mode() & allowed));
        let warning = source.rights().filter(|_| rights.is_some()).and_then(|all| {
            let is_left_out = all.acl().is_some() && !self.preserve.acl;
            let cause =
                if is_left_out { ACL_NOT_ASKED_FOR } else { source.acl_fault.as_deref()? };
            Some(all.loss(cause))
        });
        let times_and_owners = FileAttributes { mode: None, acl: None, ..selected };
        (KeptAttributes { rights, times_and_owners, ..KeptAttributes::default() }, warning)
    }
}
