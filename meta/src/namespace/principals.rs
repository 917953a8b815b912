//! The names of users and groups. Inodes hold them by number, and a name is never removed.

use keelfs_proto::limits::{NAME_BYTES_MAX, is_principal_name};
use keelfs_proto::{Result, fail};

use crate::schema::Meta;
use crate::store::{Name, Sections, table_group};

table_group! {
    /// Each name has one number, and each number one name.
    pub(crate) struct Principals {
        last_id: u32,
    }
    tables {
        9 principals: u64 => String,
        10 principal_ids: Name => u32,
    }
}

impl Principals {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Principals {
        Principals { last_id: header.last_principal, ..Principals::from_sections(sections) }
    }

    pub(crate) fn last_id(&self) -> u32 {
        self.last_id
    }

    pub(crate) fn id_of(&self, name: &str) -> Option<u32> {
        self.principal_ids.get(name.as_bytes())
    }

    pub(crate) fn name_of(&self, id: u32) -> String {
        self.principals.get(id.into()).expect("principals are never removed")
    }

    /// The number of a name that has passed [`check_principal`]. A new name gets the next number.
    pub(crate) fn intern(&mut self, name: &str) -> u32 {
        self.id_of(name).unwrap_or_else(|| {
            self.last_id += 1;
            self.principals.insert(self.last_id.into(), &name.to_owned());
            self.principal_ids.insert(name.as_bytes(), &self.last_id);
            self.last_id
        })
    }
}

pub(crate) fn check_principal(name: &str) -> Result<()> {
    if !is_principal_name(name) {
        fail!(
            InvalidInput,
            "the name of a user or group is 1 to {NAME_BYTES_MAX} bytes, without control characters"
        );
    }
    Ok(())
}
