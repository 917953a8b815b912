//! Modes, owners, times and extended attributes.

use bytes::Bytes;
use keelfs_client_core::{AttributeChanges, FileKind as Kind, Timestamp, XattrChange};
use keelfs_proto::ErrorKind::{AlreadyExists, LimitExceeded, NameTooLong, NoSuchAttribute};
use keelfs_proto::limits::XATTRS_MAX;

use super::status::{MODE_BITS, NANOSECONDS_PER_MS};
use super::{Fs, followed};
use crate::exception::{Class, Result, shown, throw};
use crate::schema::Attribute;

/// By Hadoop's number for each.
const SPACES: [&str; 3] = ["user", "trusted", "security"];
const MAY_BE_NEW: u32 = 1;
const MAY_EXIST: u32 = 2;
const SET_GROUP_ID: u32 = 0o2000;

impl Fs {
    /// A directory stays set-group-id. Hadoop's clients can neither see nor send that bit, and many
    /// set the mode of each directory that they make.
    pub(crate) async fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        let directory = self.stat(path).await.ok().filter(|found| found.kind == Kind::Directory);
        let kept = directory.map_or(0, |directory| directory.mode & SET_GROUP_ID);
        self.set(
            path,
            AttributeChanges { mode: Some(mode & MODE_BITS | kept), ..AttributeChanges::default() },
        )
        .await
    }

    /// An empty name changes nothing.
    pub(crate) async fn set_owner(&self, path: &str, owner: &str, group: &str) -> Result<()> {
        let [owner, group] = [owner, group].map(|name| (!name.is_empty()).then(|| name.to_owned()));
        self.set(path, AttributeChanges { owner, group, ..AttributeChanges::default() }).await
    }

    /// In milliseconds, of which -1 changes nothing.
    pub(crate) async fn set_times(&self, path: &str, modified: i64, accessed: i64) -> Result<()> {
        let time = |ms: i64| match ms.checked_mul(NANOSECONDS_PER_MS) {
            None => throw!(BadArgument, "a time must lie in the years 1678 to 2261"),
            time => Ok(time.filter(|_| ms != -1).map(Timestamp)),
        };
        self.set(
            path,
            AttributeChanges {
                modified: time(modified)?,
                accessed: time(accessed)?,
                ..AttributeChanges::default()
            },
        )
        .await
    }

    pub(super) async fn set(&self, path: &str, attrs: AttributeChanges) -> Result<()> {
        self.namenode.set_attributes(followed(path)?, attrs).await.map_err(|error| error.at(path))
    }

    /// Without their values.
    pub(crate) async fn list_attributes(&self, path: &str) -> Result<Vec<Attribute>> {
        let names =
            self.namenode.xattr_names(followed(path)?).await.map_err(|error| error.at(path))?;
        Ok(names
            .iter()
            .filter_map(|name| Attribute::named(str::from_utf8(name).ok()?).ok())
            .collect())
    }

    /// With none wanted, all of them.
    pub(crate) async fn attributes(
        &self,
        path: &str,
        mut wanted: Vec<Attribute>,
    ) -> Result<Vec<Attribute>> {
        if wanted.len() > XATTRS_MAX {
            throw!(BadArgument, "one call gets at most {XATTRS_MAX} attributes");
        } else if wanted.is_empty() {
            wanted = self.list_attributes(path).await?;
        }
        for attribute in &mut wanted {
            let name = attribute.full_name()?.into();
            let value = self.namenode.xattr(followed(path)?, name).await;
            attribute.value = Some(value.map_err(|error| error.at(path))?);
        }
        Ok(wanted)
    }

    pub(crate) async fn set_attribute(
        &self,
        path: &str,
        attribute: Attribute,
        flags: u32,
    ) -> Result<()> {
        let exists = match flags & (MAY_BE_NEW | MAY_EXIST) {
            0 => throw!(BadArgument, "setting an attribute takes the flag CREATE or REPLACE"),
            MAY_BE_NEW => Some(false),
            MAY_EXIST => Some(true),
            _ => None,
        };
        self.put(path, &attribute, Some(attribute.value.clone().unwrap_or_default()), exists).await
    }

    pub(crate) async fn remove_attribute(&self, path: &str, attribute: Attribute) -> Result<()> {
        self.put(path, &attribute, None, None).await
    }

    async fn put(
        &self,
        path: &str,
        attribute: &Attribute,
        value: Option<Bytes>,
        exists: Option<bool>,
    ) -> Result<()> {
        let name = attribute.full_name()?;
        let change = XattrChange { name: name.clone().into(), value, exists };
        self.namenode.change_xattr(followed(path)?, change).await.map_err(|error| {
            match error.kind {
                Some(AlreadyExists | NoSuchAttribute) => {
                    Class::Io.says(format!("{}: {}", error.message, shown(&name)))
                }
                _ => error
                    .recast(LimitExceeded, Class::BadArgument)
                    .recast(NameTooLong, Class::BadArgument)
                    .at(path),
            }
        })
    }
}

impl Attribute {
    /// From a name such as `user.origin`.
    pub(crate) fn named(full_name: &str) -> Result<Attribute> {
        let (space, name) = full_name.split_once('.').unwrap_or_default();
        match SPACES.iter().position(|known| known.eq_ignore_ascii_case(space)) {
            Some(space) => Ok(Attribute { space: space as i32, name: name.into(), value: None }),
            None => throw!(
                BadArgument,
                "an attribute is named user.NAME, trusted.NAME or security.NAME"
            ),
        }
    }

    pub(crate) fn full_name(&self) -> Result<String> {
        match SPACES.get(self.space as usize) {
            Some(space) => Ok(format!("{space}.{}", self.name)),
            None => throw!(Denied, "KeelFS has no system or raw attributes"),
        }
    }
}
