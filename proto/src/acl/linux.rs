//! ACLs as Linux passes them: the values of two extended attributes, with ids in place of names.
//!
//! A value is a 32-bit version, and for each entry a 16-bit tag, 16-bit rights and a 32-bit uid or
//! gid, all little-endian. Entries are sorted by tag, and then by id.
//!
//! The caller translates between names and ids, since a mount and a copy to a local disk treat
//! unknown accounts differently. A caller whose look-ups are asynchronous makes them first, for
//! each [`account_of`] or each of [`LinuxAcl::account_ids`], and passes a closure over the results.

use std::collections::BTreeMap;

use super::{AclEntry, AclScope, AclTag};

/// The attribute that holds the access ACL.
pub const ACCESS_XATTR: &str = "system.posix_acl_access";
/// The attribute that holds a directory's default ACL.
pub const DEFAULT_XATTR: &str = "system.posix_acl_default";
/// Both attributes, each with its scope.
pub const XATTRS: [(AclScope, &str); 2] =
    [(AclScope::Access, ACCESS_XATTR), (AclScope::Default, DEFAULT_XATTR)];

const VERSION: [u8; 4] = 2u32.to_le_bytes();
/// The id of an entry that names no user or group.
const NO_ID: u32 = u32::MAX;
const OWNER: u16 = 1;
const USER: u16 = 2;
const OWNING_GROUP: u16 = 4;
const GROUP: u16 = 8;
const MASK: u16 = 16;
const OTHER: u16 = 32;

/// Whether a name or an id is that of a user or of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccountKind {
    User,
    Group,
}

/// The entries of one scope of an ACL, each as its tag, id and rights. Every tag is a known one.
#[derive(Debug, PartialEq, Eq)]
pub struct LinuxAcl(Vec<(u16, u32, u8)>);

/// The scope whose entries the attribute `name` holds, if it is one of the two.
pub fn scope_of(name: &[u8]) -> Option<AclScope> {
    XATTRS.into_iter().find(|(_, known)| name == known.as_bytes()).map(|(scope, _)| scope)
}

/// The user or group that a tag names, if any.
pub fn account_of(tag: &AclTag) -> Option<(AccountKind, &str)> {
    match tag {
        AclTag::User(name) => Some((AccountKind::User, name)),
        AclTag::Group(name) => Some((AccountKind::Group, name)),
        _ => None,
    }
}

impl LinuxAcl {
    /// Translates the entries of one scope. Two names can have one id, as `ada` and `1000` may.
    /// That account gets only the rights that both entries give.
    pub fn from_entries<E>(
        entries: impl IntoIterator<Item = AclEntry>,
        mut id_of: impl FnMut(AccountKind, &str) -> Result<u32, E>,
    ) -> Result<LinuxAcl, E> {
        let mut sorted = BTreeMap::new();
        for AclEntry { tag, rights, .. } in entries {
            let key = match tag {
                AclTag::Owner => (OWNER, NO_ID),
                AclTag::User(name) => (USER, id_of(AccountKind::User, &name)?),
                AclTag::OwningGroup => (OWNING_GROUP, NO_ID),
                AclTag::Group(name) => (GROUP, id_of(AccountKind::Group, &name)?),
                AclTag::Mask => (MASK, NO_ID),
                AclTag::Other => (OTHER, NO_ID),
            };
            *sorted.entry(key).or_insert(7) &= rights as u8;
        }
        Ok(LinuxAcl(sorted.into_iter().map(|((tag, id), rights)| (tag, id, rights)).collect()))
    }

    /// Reads an attribute's value. `None` means an unknown version or tag, or a partial entry.
    pub fn decode(value: &[u8]) -> Option<LinuxAcl> {
        let (records, []) = value.strip_prefix(&VERSION)?.as_chunks::<8>() else { return None };
        let entry = |&[tag_low, tag_high, rights, _, id @ ..]: &[u8; 8]| {
            let tag = u16::from_le_bytes([tag_low, tag_high]);
            let is_known = matches!(tag, OWNER | USER | OWNING_GROUP | GROUP | MASK | OTHER);
            is_known.then_some((tag, u32::from_le_bytes(id), rights))
        };
        records.iter().map(entry).collect::<Option<_>>().map(LinuxAcl)
    }

    /// The attribute's value.
    pub fn encode(&self) -> Vec<u8> {
        let mut value = VERSION.to_vec();
        for &(tag, id, rights) in &self.0 {
            value.extend(tag.to_le_bytes());
            value.extend(u16::from(rights).to_le_bytes());
            value.extend(id.to_le_bytes());
        }
        value
    }

    /// Whether there are no entries, as in the default scope of most directories.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The users and groups whose names [`LinuxAcl::to_entries`] will ask for, in that order.
    pub fn account_ids(&self) -> impl Iterator<Item = (AccountKind, u32)> {
        self.0.iter().filter_map(|&(tag, id, _)| match tag {
            USER => Some((AccountKind::User, id)),
            GROUP => Some((AccountKind::Group, id)),
            _ => None,
        })
    }

    /// Translates the entries back. Whether they make a valid ACL is not checked.
    pub fn to_entries<E>(
        &self,
        scope: AclScope,
        mut name_of: impl FnMut(AccountKind, u32) -> Result<String, E>,
    ) -> Result<Vec<AclEntry>, E> {
        let entry = |&(tag, id, rights): &(u16, u32, u8)| {
            let tag = match tag {
                OWNER => AclTag::Owner,
                USER => AclTag::User(name_of(AccountKind::User, id)?),
                OWNING_GROUP => AclTag::OwningGroup,
                GROUP => AclTag::Group(name_of(AccountKind::Group, id)?),
                MASK => AclTag::Mask,
                _ => AclTag::Other,
            };
            Ok(AclEntry { scope, tag, rights: rights.into() })
        };
        self.0.iter().map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::num::ParseIntError;

    use super::*;

    /// Each name is its own id, and `ada` is 1000.
    fn translate(text: &str) -> Result<LinuxAcl, ParseIntError> {
        let id_of = |_, name: &str| if name == "ada" { Ok(1000) } else { name.parse() };
        LinuxAcl::from_entries(AclEntry::parse_list(text).unwrap(), id_of)
    }

    #[test]
    fn entries_are_sorted_as_linux_wants_them_and_read_back() {
        let value = translate("o::0,m::7,g:5:1,g::0,u:10:2,u:9:4,u::6").unwrap().encode();
        let start = [2, 0, 0, 0, 1, 0, 6, 0, 255, 255, 255, 255, 2, 0, 4, 0, 9, 0, 0, 0];
        assert_eq!(value[..20], start);
        let read = LinuxAcl::decode(&value).unwrap();
        let ids = [(AccountKind::User, 9), (AccountKind::User, 10), (AccountKind::Group, 5)];
        assert!(read.account_ids().eq(ids));
        let entries = read.to_entries(AclScope::Access, |_, id| Ok::<_, ()>(id.to_string()));
        let expected = AclEntry::parse_list("u::6,u:9:4,u:10:2,g::0,g:5:1,m::7,o::0").unwrap();
        assert_eq!(entries, Ok(expected));
    }

    #[test]
    fn two_names_of_one_account_get_what_both_allow() {
        assert_eq!(translate("u:ada:6,u:1000:3"), translate("u:1000:2"));
    }

    #[test]
    fn malformed_values_and_failed_look_ups_are_refused() {
        let value = translate("u:9:4").unwrap().encode();
        let altered = |at: usize| [&value[..at], &[3], &value[at + 1..]].concat();
        for bad in [&value[..11], &altered(0), &altered(4), &[]] {
            assert_eq!(LinuxAcl::decode(bad), None);
        }
        assert!(translate("u:nobody:4").is_err() && translate("").unwrap().is_empty());
        let read = LinuxAcl::decode(&value).unwrap();
        assert_eq!(read.to_entries(AclScope::Access, |_, id| Err(id)), Err(9));
    }
}
