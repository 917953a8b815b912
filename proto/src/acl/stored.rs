//! An ACL as it is stored and sent: only the entries that the mode does not hold.
//!
//! Files that differ only in their modes can then share one stored ACL, and `chmod` need not touch
//! it.

use super::{Acl, AclEdit, AclEntry, AclScope, AclTag};
use crate::wire::{self, AclAction, AclKind};
use crate::{Result, fail};

/// The entries of a stored ACL, in order. HDFS leaves out the same ones.
pub fn stored_entries(stored: &wire::Acl) -> impl Iterator<Item = AclEntry> {
    stored.entries.iter().map(|entry| AclEntry::from_wire(entry, entry.kind()))
}

impl Acl {
    /// The whole ACL of an inode with this mode.
    #[doc(hidden)]
    pub fn from_stored(mode: u32, stored: Option<&wire::Acl>) -> Acl {
        let mut acl = Acl::from_mode(mode);
        for AclEntry { scope, tag, rights } in stored.into_iter().flat_map(stored_entries) {
            if scope == AclScope::Access {
                acl.access.insert(AclTag::Mask, mode >> 3 & 7);
            }
            acl.scope_mut(scope).insert(tag, rights);
        }
        acl
    }

    /// `None` if [the mode](Acl::mode) says it all.
    #[doc(hidden)]
    pub fn to_stored(&self) -> Option<wire::Acl> {
        let has_mask = self.access.contains_key(&AclTag::Mask);
        let beyond_mode = self
            .entries()
            .filter(|entry| entry.scope == AclScope::Default || has_mask && entry.tag.is_masked());
        self.is_extended().then(|| wire::Acl { entries: beyond_mode.map(to_wire).collect() })
    }
}

impl AclEntry {
    fn from_wire(entry: &wire::AclEntry, kind: AclKind) -> AclEntry {
        let tag = match kind {
            AclKind::Owner => AclTag::Owner,
            AclKind::User => AclTag::User(entry.name.clone()),
            AclKind::OwningGroup => AclTag::OwningGroup,
            AclKind::Group => AclTag::Group(entry.name.clone()),
            AclKind::Mask => AclTag::Mask,
            AclKind::Other => AclTag::Other,
        };
        let scope = if entry.is_default { AclScope::Default } else { AclScope::Access };
        AclEntry { scope, tag, rights: entry.rights }
    }
}

fn to_wire(AclEntry { scope, tag, rights }: AclEntry) -> wire::AclEntry {
    let (kind, name) = match tag {
        AclTag::Owner => (AclKind::Owner, String::new()),
        AclTag::User(name) => (AclKind::User, name),
        AclTag::OwningGroup => (AclKind::OwningGroup, String::new()),
        AclTag::Group(name) => (AclKind::Group, name),
        AclTag::Mask => (AclKind::Mask, String::new()),
        AclTag::Other => (AclKind::Other, String::new()),
    };
    wire::AclEntry { is_default: scope == AclScope::Default, kind: kind.into(), name, rights }
}

impl From<AclEdit> for wire::AclEdit {
    fn from(edit: AclEdit) -> wire::AclEdit {
        let (action, entries) = match edit {
            AclEdit::Set(entries) => (AclAction::Set, entries),
            AclEdit::Modify(entries) => (AclAction::Modify, entries),
            AclEdit::Remove(entries) => (AclAction::Remove, entries),
            AclEdit::RemoveDefault => (AclAction::RemoveDefault, Vec::new()),
            AclEdit::RemoveAll => (AclAction::RemoveAll, Vec::new()),
            AclEdit::Replace(acl) => (AclAction::Replace, acl.entries().collect()),
        };
        wire::AclEdit { action: action.into(), entries: entries.into_iter().map(to_wire).collect() }
    }
}

impl TryFrom<&wire::AclEdit> for AclEdit {
    type Error = crate::Error;

    fn try_from(edit: &wire::AclEdit) -> Result<AclEdit> {
        let entry = |entry: &wire::AclEntry| {
            AclKind::try_from(entry.kind).map(|kind| AclEntry::from_wire(entry, kind))
        };
        let entries: Result<Vec<_>, _> = edit.entries.iter().map(entry).collect();
        let (Ok(action), Ok(entries)) = (AclAction::try_from(edit.action), entries) else {
            fail!(Unsupported, "this NameNode does not know an option of the request");
        };
        Ok(match action {
            AclAction::Set => AclEdit::Set(entries),
            AclAction::Modify => AclEdit::Modify(entries),
            AclAction::Remove => AclEdit::Remove(entries),
            AclAction::RemoveDefault => AclEdit::RemoveDefault,
            AclAction::RemoveAll => AclEdit::RemoveAll,
            AclAction::Replace => AclEdit::Replace(Acl::from_entries(entries)?),
        })
    }
}
