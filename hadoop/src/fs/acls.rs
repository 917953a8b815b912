//! ACLs in Hadoop's messages.

use keelfs_client_core::AttributeChanges;
use keelfs_proto::ErrorKind::{InvalidInput, LimitExceeded};
use keelfs_proto::acl::{AclEdit, AclEntry, AclScope, AclTag};

use super::Fs;
use super::status::MODE_BITS;
use crate::exception::{Class, Result, throw};
use crate::schema::{AclItem, Mode, Rights};

const STICKY: u32 = 0o1000;
const USER: i32 = 0;
const GROUP: i32 = 1;
const MASK: i32 = 2;
const OTHER: i32 = 3;

impl Fs {
    pub(crate) async fn rights(&self, path: &str) -> Result<Rights> {
        let status = self.stat(path).await?;
        Ok(Rights {
            entries: status.acl.iter().flat_map(|acl| acl.entries()).map(item).collect(),
            sticky: status.mode & STICKY != 0,
            mode: Mode { bits: status.mode & MODE_BITS },
            owner: status.owner,
            group: status.group,
        })
    }

    pub(crate) async fn edit_acl(&self, path: &str, edit: AclEdit) -> Result<()> {
        let edited = self
            .set(path, AttributeChanges { acl: Some(edit), ..AttributeChanges::default() })
            .await;
        edited.map_err(|error| {
            error.recast(InvalidInput, Class::Acl).recast(LimitExceeded, Class::Acl)
        })
    }
}

impl AclItem {
    pub(crate) fn to_entry(&self) -> Result<AclEntry> {
        let tag = match (self.kind, self.name()) {
            (USER, "") => AclTag::Owner,
            (USER, name) => AclTag::User(name.into()),
            (GROUP, "") => AclTag::OwningGroup,
            (GROUP, name) => AclTag::Group(name.into()),
            (MASK, "") => AclTag::Mask,
            (OTHER, "") => AclTag::Other,
            _ => throw!(Acl, "Invalid ACL: only the entry of a user or a group can have a name"),
        };
        let scope = if self.scope == 0 { AclScope::Access } else { AclScope::Default };
        Ok(AclEntry { scope, tag, rights: self.rights as u32 })
    }
}

fn item(AclEntry { scope, tag, rights }: AclEntry) -> AclItem {
    let kind = match tag {
        AclTag::Owner | AclTag::User(_) => USER,
        AclTag::OwningGroup | AclTag::Group(_) => GROUP,
        AclTag::Mask => MASK,
        AclTag::Other => OTHER,
    };
    let scope = i32::from(scope == AclScope::Default);
    AclItem { kind, scope, rights: rights as i32, name: tag.name().map(String::from) }
}
