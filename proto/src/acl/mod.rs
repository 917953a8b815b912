//! POSIX access control lists (ACLs): what they grant, how they change and how they are inherited.
//!
//! An ACL gives rights to named users and groups, beyond the owner, group and others of a mode. It
//! shares three entries with the mode: the owner's, the others', and the *mask*, which the mode
//! shows as its group bits. The mask limits every entry but the owner's and the others'. So `chmod
//! g-w` takes the right to write from all named users and groups at once.
//!
//! A directory may also have a *default* ACL. It grants nothing, and is copied to what is made
//! there.
//!
//! NameNodes apply these rules as they replay the edit log, so changing one takes a feature level.

mod edit;
pub mod linux;
mod stored;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;

pub use edit::AclEdit;
pub use stored::stored_entries;

/// Whether an entry grants access, or is passed on to new files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AclScope {
    /// It decides who may use the file or directory.
    Access,
    /// It is copied to what is made in the directory.
    Default,
}

/// Whom an entry concerns. Entries are listed and checked in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AclTag {
    /// The file's owner: `user::`.
    Owner,
    /// A named user: `user:bob:`.
    User(String),
    /// The file's group: `group::`.
    OwningGroup,
    /// A named group: `group:staff:`.
    Group(String),
    /// The most that named users and all groups can get: `mask::`.
    Mask,
    /// Everyone whom no other entry concerns: `other::`.
    Other,
}

/// One line of an ACL. Its text is like `user:bob:rw-` or `default:group::r-x`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AclEntry {
    /// Whether it grants access or is a default.
    pub scope: AclScope,
    /// Whom it concerns.
    pub tag: AclTag,
    /// As in one digit of a mode: 4 to read, 2 to write, and 1 to run or enter.
    pub rights: u32,
}

/// A whole and valid ACL, with the entries that the mode shows too. Its text is its entries, with
/// commas between them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    access: Entries,
    /// Empty if there is no default ACL.
    default: Entries,
}

/// The rights of each tag in one scope.
type Entries = BTreeMap<AclTag, u32>;

impl AclTag {
    /// The name of a named user or group.
    pub fn name(&self) -> Option<&str> {
        match self {
            AclTag::User(name) | AclTag::Group(name) => Some(name),
            _ => None,
        }
    }

    fn is_masked(&self) -> bool {
        matches!(self, AclTag::User(_) | AclTag::OwningGroup | AclTag::Group(_))
    }
}

impl Acl {
    /// The three entries that say the same as the permission bits of `mode`.
    pub fn from_mode(mode: u32) -> Acl {
        let digits = [(AclTag::Owner, 6), (AclTag::OwningGroup, 3), (AclTag::Other, 0)];
        let access = digits.into_iter().map(|(tag, shift)| (tag, mode >> shift & 7)).collect();
        Acl { access, default: Entries::new() }
    }

    /// Every entry, the access entries first, in the order in which `getfacl` lists them.
    pub fn entries(&self) -> impl Iterator<Item = AclEntry> {
        [AclScope::Access, AclScope::Default].into_iter().flat_map(|scope| {
            let entries = self.scope(scope).iter();
            entries.map(move |(tag, rights)| AclEntry { scope, tag: tag.clone(), rights: *rights })
        })
    }

    /// The rights that one of its entries really gives, after the mask.
    pub fn effective(&self, entry: &AclEntry) -> u32 {
        let mask = self.scope(entry.scope).get(&AclTag::Mask).filter(|_| entry.tag.is_masked());
        entry.rights & mask.unwrap_or(&7)
    }

    /// Whether it says more than a mode can.
    pub fn is_extended(&self) -> bool {
        self.access.contains_key(&AclTag::Mask) || !self.default.is_empty()
    }

    /// The nine permission bits of the mode that goes with it. The group's are the mask, if there
    /// is one. Never give them to a file that lacks the ACL; see [`Acl::narrowed_mode`].
    pub fn mode(&self) -> u32 {
        let rights = |tag| self.access[&tag];
        rights(AclTag::Owner) << 6
            | rights(group_bits_tag(&self.access)) << 3
            | rights(AclTag::Other)
    }

    /// The most open permission bits that give nobody a right which this ACL denies them. They are
    /// for a copy that cannot have the ACL.
    ///
    /// Take `user::rw-,user:bob:---,group::r--,mask::r--,other::r--`. Without the ACL, Bob would
    /// count as a member of the group or as one of the others, so both lose their right to read.
    pub fn narrowed_mode(&self) -> u32 {
        let (mut group, mut other) = (7, self.access[&AclTag::Other]);
        for entry in self.entries().filter(|entry| entry.scope == AclScope::Access) {
            let rights = self.effective(&entry);
            match entry.tag {
                AclTag::User(_) => (group, other) = (group & rights, other & rights),
                AclTag::OwningGroup => group &= rights,
                AclTag::Group(_) => other &= rights,
                _ => {}
            }
        }
        self.access[&AclTag::Owner] << 6 | group << 3 | other
    }

    /// Whether a user who is not the owner has all the rights `wanted`. A user's own entry decides
    /// alone. Failing that, one of the user's groups must give all the rights, if any has an entry.
    #[doc(hidden)]
    pub fn grants(
        &self,
        wanted: u32,
        user: &str,
        groups: &[String],
        in_owning_group: bool,
    ) -> bool {
        let mask = self.access.get(&AclTag::Mask).unwrap_or(&7);
        let mut is_concerned = false;
        for (tag, rights) in &self.access {
            let suffices = rights & mask & wanted == wanted;
            let is_own_group = match tag {
                AclTag::User(name) if name == user => return suffices,
                AclTag::OwningGroup => in_owning_group,
                AclTag::Group(name) => groups.contains(name),
                _ => false,
            };
            if is_own_group && suffices {
                return true;
            }
            is_concerned |= is_own_group;
        }
        !is_concerned && self.access[&AclTag::Other] & wanted == wanted
    }

    /// The ACL of something new in the directory that has this one, or `None` if there is no
    /// default ACL. `mode` is what its maker asks for, before any umask, and limits the rights.
    pub fn inherited(&self, mode: u32, is_directory: bool) -> Option<Acl> {
        let mut access = Some(&self.default).filter(|default| !default.is_empty())?.clone();
        for (tag, shift) in [(AclTag::Owner, 6), (group_bits_tag(&access), 3), (AclTag::Other, 0)] {
            access.entry(tag).and_modify(|rights| *rights &= mode >> shift);
        }
        let default = if is_directory { self.default.clone() } else { Entries::new() };
        Some(Acl { access, default })
    }

    fn scope(&self, scope: AclScope) -> &Entries {
        match scope {
            AclScope::Access => &self.access,
            AclScope::Default => &self.default,
        }
    }

    fn scope_mut(&mut self, scope: AclScope) -> &mut Entries {
        match scope {
            AclScope::Access => &mut self.access,
            AclScope::Default => &mut self.default,
        }
    }
}

/// The entry that a mode shows as its group bits.
fn group_bits_tag(entries: &Entries) -> AclTag {
    if entries.contains_key(&AclTag::Mask) { AclTag::Mask } else { AclTag::OwningGroup }
}
