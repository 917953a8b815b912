//! The extended attributes of inodes.

use bytes::Bytes;
use keelfs_proto::limits::NAME_BYTES_MAX;
use keelfs_proto::{Error, ErrorKind, InodeId, Result, fail};

use super::access::Credentials;
use crate::store::{Name, Sections, table_group};

table_group! {
    /// Callers check the names, the sizes and the number of attributes.
    pub(crate) struct ExtendedAttributes {}
    tables {
        7 xattrs: (InodeId, Name) => Bytes,
    }
}

impl ExtendedAttributes {
    pub(crate) fn load(sections: &mut Sections) -> ExtendedAttributes {
        ExtendedAttributes::from_sections(sections)
    }

    pub(crate) fn get(&self, key: (InodeId, &[u8])) -> Option<Bytes> {
        self.xattrs.get(key)
    }

    pub(crate) fn contains(&self, key: (InodeId, &[u8])) -> bool {
        self.xattrs.contains(key)
    }

    pub(crate) fn names(&self, inode: InodeId) -> impl Iterator<Item = &[u8]> {
        self.xattrs.keys_under(inode)
    }

    pub(crate) fn has_any(&self, inode: InodeId) -> bool {
        self.xattrs.len() > 0 && self.names(inode).next().is_some()
    }

    pub(crate) fn insert(&mut self, key: (InodeId, &[u8]), value: &Bytes) {
        self.xattrs.insert(key, value);
    }

    /// Returns whether there was such an attribute.
    pub(crate) fn remove(&mut self, key: (InodeId, &[u8])) -> bool {
        self.xattrs.remove(key)
    }
}

const FOR_USERS: &[u8] = b"user.";

const FOR_ADMINISTRATORS: [&[u8]; 2] = [b"trusted.", b"security."];

pub(crate) fn no_such_attribute() -> Error {
    Error::new(ErrorKind::NoSuchAttribute, "No such attribute")
}

pub(crate) fn check_xattr_name(who: &Credentials, name: &[u8]) -> Result<()> {
    let within = |space: &[u8]| name.len() > space.len() && name.starts_with(space);
    if name.len() > NAME_BYTES_MAX {
        fail!(NameTooLong, "an attribute's name is limited to {NAME_BYTES_MAX} bytes");
    }
    let restricted = FOR_ADMINISTRATORS.into_iter().any(within);
    if name.contains(&0) || !(restricted || within(FOR_USERS)) {
        fail!(InvalidInput, "an attribute is named user.NAME, trusted.NAME or security.NAME");
    }
    if restricted && !who.is_admin() {
        fail!(PermissionDenied, "Permission denied: the attribute is for administrators");
    }
    Ok(())
}
