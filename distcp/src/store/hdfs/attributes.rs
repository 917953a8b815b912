//! The ACLs, extended attributes and quotas of HDFS.

use std::ffi::OsStr;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Acl, AclEntry, AclScope, AclTag, Error, ErrorKind, Result};
use keelfs_proto::fail;
use keelfs_proto::xattr::XattrNamespace;

use super::clients::Hdfs;
use super::wire::{
    AclItem, AclReply, AclStatus, Empty, NewAcl, NewXattr, QuotaReply, Text, Xattr, XattrsReply,
};
use crate::local_file::Xattrs;
use crate::rights::Rights;

const USER: i32 = 0;
const GROUP: i32 = 1;
const MASK: i32 = 2;
const OTHER: i32 = 3;
const NEW_OR_EXISTING: u32 = 3;
/// HDFS has no class of exception for having extended attributes turned off, but names this key.
const XATTRS_KEY: &str = "dfs.namenode.xattrs.enabled";
/// The deadline for reading a quota. HDFS counts all that is beneath a directory that has none.
const COUNTING_MAX: Duration = Duration::from_secs(1800);

impl Hdfs {
    /// The rights of a path that has an ACL. The inner error says why KeelFS cannot express that
    /// ACL.
    pub(super) async fn rights(&self, path: &str, mode: u32) -> Result<Result<Rights>> {
        let reply: AclReply =
            self.namenodes.call("getAclStatus", &Text { text: path.into() }).await?;
        let AclStatus { entries, mode: now } = reply.status;
        // The mode's group bits are the ACL's mask, so prefer the mode that came with the entries.
        let mode = now.map_or(mode, |now| now.bits & 0o1777);
        let has_mask = entries.iter().any(|item| !item.is_default);
        let of_mode = Acl::from_mode(mode);
        let of_mode = of_mode.entries().map(|entry| match entry.tag {
            AclTag::OwningGroup if has_mask => AclEntry { tag: AclTag::Mask, ..entry },
            _ => entry,
        });
        let acl = Acl::from_entries(of_mode.chain(entries.into_iter().map(entry)));
        Ok(acl.map(|acl| Rights::new(mode, acl)))
    }

    pub(super) async fn set_acl(&self, path: &str, acl: &Acl) -> Result<()> {
        let entries = Vec::from_iter(acl.entries().map(item));
        // `setAcl` leaves the default ACL as it is if the call has no default entries, so remove
        // that ACL first.
        if entries.iter().all(|item| !item.is_default) {
            self.namenodes.call::<Empty>("removeDefaultAcl", &Text { text: path.into() }).await?;
        }
        self.namenodes
            .call("setAcl", &NewAcl { path: path.into(), entries })
            .await
            .map(|Empty {}| ())
    }

    pub(super) async fn read_xattrs(&self, path: &str) -> Result<Option<Xattrs>> {
        let named = |Xattr { space, name, value }: Xattr| {
            Some((
                XattrNamespace::from_hadoop_number(space)?.join(&name).into(),
                value.unwrap_or_default(),
            ))
        };
        match self.namenodes.call("getXAttrs", &Text { text: path.into() }).await {
            Ok(XattrsReply { xattrs }) => Ok(Some(xattrs.into_iter().filter_map(named).collect())),
            Err(error) if error.to_string().contains(XATTRS_KEY) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn put_xattr(
        &self,
        path: &str,
        name: &OsStr,
        value: Option<Bytes>,
    ) -> Result<()> {
        let Some((namespace, name)) = name.to_str().and_then(XattrNamespace::split) else {
            fail!(Unsupported, "HDFS takes no such name")
        };
        let (space, name) = (namespace.hadoop_number(), name.into());
        let (method, flags) = if value.is_some() {
            ("setXAttr", Some(NEW_OR_EXISTING))
        } else {
            ("removeXAttr", None)
        };
        let new = NewXattr { path: path.into(), xattr: Xattr { space, name, value }, flags };
        self.namenodes.call(method, &new).await.map(|Empty {}| ()).map_err(|error| {
            // HDFS refuses an attribute that is too large, or one too many, with generic
            // exceptions.
            match error.kind() {
                ErrorKind::InvalidInput | ErrorKind::Other => {
                    Error::new(ErrorKind::Unsupported, error.to_string())
                }
                _ => error,
            }
        })
    }

    pub(super) async fn read_quota(&self, dir: &str) -> Result<[Option<u64>; 2]> {
        let dir = Text { text: dir.into() };
        let QuotaReply { quota } =
            self.namenodes.call_within(COUNTING_MAX, "getQuotaUsage", &dir).await?;
        Ok([quota.names, quota.space]
            .map(|most| (0..i64::MAX).contains(&most).then_some(most as u64)))
    }
}

fn entry(AclItem { kind, is_default, rights, name }: AclItem) -> AclEntry {
    let tag = match (kind, name.filter(|name| !name.is_empty())) {
        (USER, name) => name.map_or(AclTag::Owner, AclTag::User),
        (GROUP, name) => name.map_or(AclTag::OwningGroup, AclTag::Group),
        (MASK, _) => AclTag::Mask,
        _ => AclTag::Other,
    };
    AclEntry { scope: if is_default { AclScope::Default } else { AclScope::Access }, tag, rights }
}

fn item(AclEntry { scope, tag, rights }: AclEntry) -> AclItem {
    let kind = match tag {
        AclTag::Owner | AclTag::User(_) => USER,
        AclTag::OwningGroup | AclTag::Group(_) => GROUP,
        AclTag::Mask => MASK,
        AclTag::Other => OTHER,
    };
    AclItem {
        kind,
        is_default: scope == AclScope::Default,
        rights,
        name: tag.name().map(Into::into),
    }
}
