//! Getting and editing ACLs, and converting their entries to and from Hadoop's.

use keelfs_client_core::AttributeChanges;
use keelfs_proto::ErrorKind::{InvalidInput, LimitExceeded};
use keelfs_proto::acl::{AclEdit, AclEntry, AclScope, AclTag};

use super::file_system::FileSystem;
use super::status::MODE_BITS;
use crate::exception::{Class, Result, throw};
use crate::schema::{AclStatus, FsPermission, HdfsAclEntry};

const STICKY: u32 = 0o1000;
const USER: i32 = 0;
const GROUP: i32 = 1;
const MASK: i32 = 2;
const OTHER: i32 = 3;

impl FileSystem {
    pub(crate) async fn acl_status(&self, path: &str) -> Result<AclStatus> {
        let status = self.stat(path).await?;
        Ok(AclStatus {
            entries: status.acl.iter().flat_map(|acl| acl.entries()).map(to_hadoop_entry).collect(),
            sticky: status.mode & STICKY != 0,
            mode: FsPermission { bits: status.mode & MODE_BITS },
            owner: status.owner,
            group: status.group,
        })
    }

    pub(crate) async fn edit_acl(&self, path: &str, edit: AclEdit) -> Result<()> {
        let edited = self
            .change_attributes(
                path,
                AttributeChanges { acl: Some(edit), ..AttributeChanges::default() },
            )
            .await;
        edited.map_err(|error| {
            error.reclassify(InvalidInput, Class::Acl).reclassify(LimitExceeded, Class::Acl)
        })
    }
}

impl HdfsAclEntry {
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

fn to_hadoop_entry(AclEntry { scope, tag, rights }: AclEntry) -> HdfsAclEntry {
    let kind = match tag {
        AclTag::Owner | AclTag::User(_) => USER,
        AclTag::OwningGroup | AclTag::Group(_) => GROUP,
        AclTag::Mask => MASK,
        AclTag::Other => OTHER,
    };
    let scope = i32::from(scope == AclScope::Default);
    HdfsAclEntry { kind, scope, rights: rights as i32, name: tag.name().map(String::from) }
}
