//! What `-p` keeps in a bucket: attributes as metadata, links as objects, and directories as
//! markers.

use std::path::Path;

use keelfs_client::Result;
use keelfs_proto::fail;

use crate::preserve::STICKY;
use crate::rights::Rights;
use crate::store::interface::Metadata;
use crate::store::s3::metadata;
use crate::store::{ObjectStore, Stores};
use crate::transfer::Transfer;
use crate::wire::{Entry, FileAttributes, Kind, Origin, Settings, Warning};

const NO_ROOM: &str = "S3 has 2 KB for the metadata of an object";

impl Entry {
    /// The rights that this source's object stores if `-p` does not keep the mode, so that a
    /// private file is not restored as a public one. They have no set-id bits, since the object may
    /// name no owner.
    fn limit_of_restore(&self) -> Option<Rights> {
        let rights = self.rights().filter(|_| self.kind() != Kind::Symlink)?;
        Some(Rights::plain(rights.narrowed() & (STICKY | 0o777)))
    }
}

impl Stores {
    /// The metadata of the object for `from`, and the warnings about what that lacks. `rights` are
    /// stored in place of any that `-p` keeps.
    async fn metadata_for(
        &self,
        settings: &Settings,
        from: &Origin,
        rights: Option<Rights>,
    ) -> Result<(Metadata, Vec<Warning>)> {
        let (source, kept) = (from.entry(), self.attributes_to_keep(settings, from)?);
        let preserve = settings.preserve.unwrap_or_default();
        let xattrs = if preserve.xattrs { self.xattrs_of(from).await? } else { None };
        let stored = rights.iter().fold(kept.clone(), FileAttributes::with_rights);
        let encoded = metadata::encode(source, &stored, xattrs.as_ref());
        let acl = match kept.rights() {
            Some(rights) if encoded.lacks_acl => Some(Warning::loss(rights.loss(NO_ROOM))),
            Some(_) => preserve.acl_warning(source),
            None => None,
        };
        let lacking = encoded.lacking_xattrs.iter().map(|name| Warning::of_xattr(name, NO_ROOM));
        Ok((encoded.metadata, acl.into_iter().chain(lacking).collect()))
    }

    /// Like [`Stores::metadata_for`], for an object that stores no mode yet.
    async fn metadata_of_new(
        &self,
        settings: &Settings,
        from: &Origin,
    ) -> Result<(Metadata, Vec<Warning>)> {
        let keeps_mode = settings.preserved(from.entry()).mode.is_some();
        let limit = from.entry().limit_of_restore().filter(|_| !keeps_mode);
        self.metadata_for(settings, from, limit).await
    }

    /// Writes a directory's marker before any file is uploaded into it. Otherwise a backup that
    /// fails or is killed would hold a 644 file, and not the 700 of the directory that keeps others
    /// from it.
    ///
    /// A marker that has a mode only loses rights here, for the reason that [`Stores::protect`]
    /// gives. A directory without such a marker gets one only if `adds_marker` is set.
    pub(crate) async fn protect_in_bucket(
        &self,
        bucket: &dyn ObjectStore,
        settings: &Settings,
        (from, path): (&Origin, &Path),
        present: Option<&Entry>,
        adds_marker: bool,
    ) -> Result<()> {
        let source = from.entry();
        let Some(new) = source.rights().filter(|_| path.parent().is_some()) else { return Ok(()) };
        let stored = present.map(Entry::attributes).unwrap_or_default();
        let has_other_group = stored.group.is_some() && stored.group != source.attributes().group;
        // Drop the warnings here, since the end of the run reports them.
        let (wanted, _) = match stored.rights() {
            None if adds_marker => self.metadata_of_new(settings, from).await?,
            Some(old) if old != new || has_other_group => {
                let allowed = if has_other_group { 0 } else { old.narrowed() };
                let both = new.narrowed() & (allowed | !0o077);
                // Keep the old sticky bit if the group or others may write, since it restricts
                // them.
                let sticky = if both & 0o022 == 0 { 0 } else { old.mode() & STICKY };
                self.metadata_for(settings, from, Some(Rights::plain(both | sticky))).await?
            }
            _ => return Ok(()),
        };
        let marker = present.and_then(|present| present.object.clone()).unwrap_or_default();
        match metadata::corrected(&marker.metadata, &wanted) {
            Some(corrected) => bucket.mark_directory(path, &corrected).await,
            None => Ok(()),
        }
    }

    /// Corrects the metadata of a directory, or of an object that has its source's bytes already.
    /// `present` is `None` for a directory that does not show in the bucket because it is empty.
    pub(crate) async fn preserve_in_bucket(
        &self,
        bucket: &dyn ObjectStore,
        settings: &Settings,
        (from, path): (&Origin, &Path),
        present: Option<&Entry>,
    ) -> Result<Vec<Warning>> {
        if settings.preserve.is_none() {
            return Ok(Vec::new());
        }
        let (wanted, warnings) = self.metadata_for(settings, from, None).await?;
        if path.parent().is_none() {
            let text = "the top of a bucket cannot hold attributes; copy to a path within it";
            return Ok(Vec::from_iter(from.entry().rights().map(|_| Warning::new(text))));
        }
        let Some(present) = present else {
            return bucket.mark_directory(path, &wanted).await.map(|()| warnings);
        };
        match metadata::corrected(&present.object.clone().unwrap_or_default().metadata, &wanted) {
            Some(corrected) if present.is_dir() => bucket.mark_directory(path, &corrected).await?,
            Some(corrected) => bucket.set_metadata(path, present, &corrected).await?,
            None => {}
        }
        Ok(warnings)
    }
}

impl Transfer<'_> {
    /// Makes the object for a file or a link. S3 checks each request before the object appears, so
    /// it needs no hidden name.
    pub(crate) async fn upload(
        &self,
        bucket: &dyn ObjectStore,
        from: &Origin,
        to: &Path,
    ) -> Result<Vec<Warning>> {
        let (source, link) = (from.entry(), &from.entry().symlink);
        let (metadata, warnings) = self.stores.metadata_of_new(self.settings, from).await?;
        if source.kind() == Kind::File {
            let _permit = self.stream_permit(source.length).await;
            self.send(from, 0..source.length, bucket.upload(to, &metadata, source.length)?).await?;
        } else if self.settings.preserve.is_some() {
            let mut upload = bucket.upload(to, &metadata, link.len() as u64)?;
            upload.write(link.clone()).await?;
            upload.finish().await?;
        } else {
            fail!(Unsupported, "S3 has no symbolic links; -p stores one as an object");
        }
        Ok(warnings)
    }
}
