//! Modes, owners, times and extended attributes (xattrs).

use bytes::Bytes;
use keelfs_client_core::{AttributeChanges, FileKind, Timestamp, XattrChange};
use keelfs_proto::ErrorKind::{AlreadyExists, LimitExceeded, NameTooLong, NoSuchAttribute};
use keelfs_proto::limits::XATTRS_MAX;
use keelfs_proto::xattr::{NAME_RULE, XattrNamespace};

use super::file_system::FileSystem;
use super::path::followed;
use super::status::{MODE_BITS, NANOSECONDS_PER_MS};
use crate::exception::{Class, Result, sanitize, throw};
use crate::schema::Xattr;

const XATTR_CREATE: u32 = 1;
const XATTR_REPLACE: u32 = 2;
const SET_GROUP_ID: u32 = 0o2000;

impl FileSystem {
    /// Sets the mode, but keeps a directory's set-group-id bit. Hadoop's clients can neither see
    /// nor send that bit, and many set the mode of each directory that they make, which would clear
    /// it.
    pub(crate) async fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        let directory =
            self.stat(path).await.ok().filter(|found| found.kind == FileKind::Directory);
        let kept = directory.map_or(0, |directory| directory.mode & SET_GROUP_ID);
        self.change_attributes(
            path,
            AttributeChanges { mode: Some(mode & MODE_BITS | kept), ..AttributeChanges::default() },
        )
        .await
    }

    /// An empty `owner` or `group` is left as it is.
    pub(crate) async fn set_owner(&self, path: &str, owner: &str, group: &str) -> Result<()> {
        let [owner, group] = [owner, group].map(|name| (!name.is_empty()).then(|| name.to_owned()));
        self.change_attributes(
            path,
            AttributeChanges { owner, group, ..AttributeChanges::default() },
        )
        .await
    }

    /// The times are in milliseconds since 1970. A time of -1 is left as it is.
    pub(crate) async fn set_times(&self, path: &str, modified: i64, accessed: i64) -> Result<()> {
        let time = |ms: i64| match ms.checked_mul(NANOSECONDS_PER_MS) {
            None => throw!(HadoopIllegalArgument, "a time must lie in the years 1678 to 2261"),
            time => Ok(time.filter(|_| ms != -1).map(Timestamp)),
        };
        self.change_attributes(
            path,
            AttributeChanges {
                modified: time(modified)?,
                accessed: time(accessed)?,
                ..AttributeChanges::default()
            },
        )
        .await
    }

    pub(super) async fn change_attributes(
        &self,
        path: &str,
        attrs: AttributeChanges,
    ) -> Result<()> {
        self.namenode
            .set_attributes(followed(path)?, attrs)
            .await
            .map_err(|error| error.with_path(path))
    }

    /// The xattrs without their values. Names that are not UTF-8 are left out.
    pub(crate) async fn list_xattrs(&self, path: &str) -> Result<Vec<Xattr>> {
        let names = self
            .namenode
            .xattr_names(followed(path)?)
            .await
            .map_err(|error| error.with_path(path))?;
        Ok(names.iter().filter_map(|name| Xattr::named(str::from_utf8(name).ok()?).ok()).collect())
    }

    /// Fills in the values of the `wanted` xattrs, or returns all xattrs if `wanted` is empty.
    pub(crate) async fn xattrs(&self, path: &str, mut wanted: Vec<Xattr>) -> Result<Vec<Xattr>> {
        if wanted.len() > XATTRS_MAX {
            throw!(HadoopIllegalArgument, "one call gets at most {XATTRS_MAX} attributes");
        } else if wanted.is_empty() {
            wanted = self.list_xattrs(path).await?;
        }
        for attribute in &mut wanted {
            let name = attribute.full_name()?.into();
            let value = self.namenode.xattr(followed(path)?, name).await;
            attribute.value = Some(value.map_err(|error| error.with_path(path))?);
        }
        Ok(wanted)
    }

    pub(crate) async fn set_xattr(&self, path: &str, attribute: Xattr, flags: u32) -> Result<()> {
        let exists = match flags & (XATTR_CREATE | XATTR_REPLACE) {
            0 => throw!(
                HadoopIllegalArgument,
                "setting an attribute takes the flag CREATE or REPLACE"
            ),
            XATTR_CREATE => Some(false),
            XATTR_REPLACE => Some(true),
            _ => None,
        };
        self.change_xattr(
            path,
            &attribute,
            Some(attribute.value.clone().unwrap_or_default()),
            exists,
        )
        .await
    }

    pub(crate) async fn remove_xattr(&self, path: &str, attribute: Xattr) -> Result<()> {
        self.change_xattr(path, &attribute, None, None).await
    }

    /// Sets the xattr, or removes it if `value` is `None`. With `exists`, the change is made only
    /// if the xattr does or does not exist already.
    async fn change_xattr(
        &self,
        path: &str,
        attribute: &Xattr,
        value: Option<Bytes>,
        exists: Option<bool>,
    ) -> Result<()> {
        let name = attribute.full_name()?;
        let change = XattrChange { name: name.clone().into(), value, exists };
        self.namenode.change_xattr(followed(path)?, change).await.map_err(|error| {
            match error.kind {
                Some(AlreadyExists | NoSuchAttribute) => {
                    Class::Io.with_message(format!("{}: {}", error.message, sanitize(&name)))
                }
                _ => error
                    .reclassify(LimitExceeded, Class::HadoopIllegalArgument)
                    .reclassify(NameTooLong, Class::HadoopIllegalArgument)
                    .with_path(path),
            }
        })
    }
}

impl Xattr {
    /// An xattr without a value, from a full name such as `user.origin`.
    pub(crate) fn named(full_name: &str) -> Result<Xattr> {
        let Some((namespace, name)) = XattrNamespace::split_ignoring_case(full_name) else {
            throw!(HadoopIllegalArgument, "{NAME_RULE}");
        };
        Ok(Xattr { namespace: namespace.hadoop_number() as i32, name: name.into(), value: None })
    }

    pub(crate) fn full_name(&self) -> Result<String> {
        match XattrNamespace::from_hadoop_number(self.namespace as u32) {
            Some(namespace) => Ok(namespace.join(&self.name)),
            None => throw!(AccessControl, "KeelFS has no system or raw attributes"),
        }
    }
}
