//! Giving a copy the extended attributes of its source.

use std::ffi::OsStr;
use std::path::Path;

use keelfs_client::{ErrorKind, Result};
use keelfs_proto::xattr::is_user_name;

use crate::compare_objects::RECEIPT;
use crate::local_file::Xattrs;
use crate::mirror_record::RECORD_XATTR;
use crate::preserve::cannot_hold;
use crate::store::Stores;
use crate::store::s3::metadata;
use crate::wire::{Entry, Existing, FileAttributes, Kind, Origin, Settings, Warning};

const OWNER_READS_AND_WRITES: u32 = 0o600;

impl Stores {
    /// Copies the extended attributes. An earlier copy of a read-only source is read-only too, and
    /// refuses them. In that case the owner gets the right to write for as long as a second try
    /// takes.
    pub(crate) async fn copy_xattrs_as_owner(
        &self,
        settings: &Settings,
        from: &Origin,
        copy: &Path,
        present: Option<&Entry>,
    ) -> Result<Vec<Warning>> {
        let is_mirror = settings.existing() != Existing::Keep;
        let attempt = || self.copy_xattrs(from, copy, present.is_some(), is_mirror);
        let set_mode = async |mode| {
            self.target()
                .set_attributes(
                    copy,
                    &FileAttributes { mode: Some(mode), ..FileAttributes::default() },
                )
                .await
        };
        match (attempt().await, present.and_then(|present| present.attributes().mode)) {
            (Err(error), Some(mode))
                if error.kind() == ErrorKind::PermissionDenied
                    && mode | OWNER_READS_AND_WRITES != mode =>
            {
                set_mode(mode | OWNER_READS_AND_WRITES).await?;
                let warnings = attempt().await;
                set_mode(mode).await.and(warnings)
            }
            (outcome, _) => outcome,
        }
    }

    /// The extended attributes of a source, or `None` if it cannot have any. Those that describe
    /// one copy are left out.
    pub(crate) async fn xattrs_of(&self, from: &Origin) -> Result<Option<Xattrs>> {
        let all = match &from.entry().object {
            _ if from.entry().kind() == Kind::Symlink => None,
            Some(object) => metadata::xattrs(&object.metadata),
            None => self.store(from.system).xattrs(from.path()).await?,
        };
        Ok(all.map(|all| all.into_iter().filter(|(name, _)| !describes_copy(name)).collect()))
    }

    /// Sets the attributes that the copy lacks. If `is_mirror` is set, the copy also loses those in
    /// `user.` that its source no longer has.
    async fn copy_xattrs(
        &self,
        from: &Origin,
        copy: &Path,
        is_present: bool,
        is_mirror: bool,
    ) -> Result<Vec<Warning>> {
        let (target, mut warnings) = (self.target(), Vec::new());
        let Some(wanted) = self.xattrs_of(from).await? else {
            return Ok(warnings);
        };
        let may_differ = is_present && (is_mirror || !wanted.is_empty());
        let present =
            if may_differ { target.xattrs(copy).await? } else { None }.unwrap_or_default();
        let is_users = |name: &OsStr| is_user_name(name.as_encoded_bytes());
        for (name, _) in present.iter().filter(|(name, _)| is_mirror && is_users(name)) {
            if !describes_copy(name) && wanted.iter().all(|(kept, _)| kept != name) {
                target.set_xattr(copy, name, None).await?;
            }
        }
        for (name, value) in wanted.iter().filter(|xattr| !present.contains(xattr)) {
            match target.set_xattr(copy, name, Some(value.clone())).await {
                // Only administrators may set the other namespaces.
                Err(error)
                    if cannot_hold(&error)
                        || error.kind() == ErrorKind::PermissionDenied && !is_users(name) =>
                {
                    warnings.push(Warning::of_xattr(name, error))
                }
                set => set?,
            }
        }
        Ok(warnings)
    }
}

fn describes_copy(name: &OsStr) -> bool {
    name == RECEIPT || name == RECORD_XATTR
}
