//! The extended attributes of inodes.

use bytes::Bytes;
use keelfs_proto::{Error, ErrorKind, InodeId};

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

    pub(crate) fn remove(&mut self, key: (InodeId, &[u8])) {
        self.xattrs.remove(key);
    }
}

pub(crate) fn no_such_attribute() -> Error {
    Error::new(ErrorKind::NoSuchAttribute, "No such attribute")
}
