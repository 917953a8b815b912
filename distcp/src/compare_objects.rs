//! Comparing a file with an object of S3, without downloading the object.
//!
//! Where the object's [ETag](crate::etag) is made of MD5s, the same ETag is computed for the file.
//! That reads the whole file, and does not work for an object that is encrypted with KMS. So each
//! copy also records where it came from:
//!
//! - An object has the fingerprint of its source in its metadata.
//! - A file has a *receipt* in an extended attribute: the object's ETag, and a version of the
//!   file's own bytes, which an edit of the file changes. Files whose object has a plain MD5 go
//!   without.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use keelfs_client::Result;

use crate::compare::Comparison;
use crate::etag::{EtagHasher, EtagKind, likely_part_sizes};
use crate::store::s3::metadata::SOURCE;
use crate::store::s3::part_bytes;
use crate::transfer::Transfer;
use crate::wire::{Entry, Kind};

pub(crate) const RECEIPT: &str = "user.keelfs.etag";

impl Entry {
    /// Whether this object was uploaded from this version of `source`. A tool that edits an object
    /// may keep its metadata, but then sets a new time there.
    pub(crate) fn was_uploaded_from(&self, source: &Entry) -> bool {
        self.metadata(SOURCE) == Some(&source.fingerprint())
            && (self.metadata("mtime").is_none()
                || self.attributes().modified == source.attributes().modified)
    }

    /// Whether the copy of this source gets a receipt. A file that is restored from a backup of
    /// ours gets none as long as its ETag can be computed, so that it has exactly the attributes
    /// that it had before.
    pub(crate) fn needs_receipt(&self) -> bool {
        self.object.is_some()
            && self.kind() == Kind::File
            && self.length > 0
            && match EtagKind::of(self) {
                EtagKind::Whole => false,
                EtagKind::Parts(_) => self.metadata(SOURCE).is_none(),
                EtagKind::Opaque => true,
            }
    }
}

impl Comparison<'_> {
    /// The copy is an object. If nothing shows that it is equal, uploading it again costs no more
    /// than a download would, and leaves a fingerprint for the next run.
    pub(crate) async fn finds_object_equal(&self) -> Result<bool> {
        let (source, present) = (self.from.entry(), self.present);
        let kind = EtagKind::of(present);
        // A tool can put other bytes under the old metadata. An ETag with another count of parts
        // than ours shows that the object was written again, and then its fingerprint proves
        // nothing.
        let is_from_source =
            present.was_uploaded_from(source) && kind.fits_our_upload(present.length);
        let is_small = kind == EtagKind::Whole && present.length <= part_bytes(0);
        let by_etag = if source.object.is_some() {
            let is_equal = kind != EtagKind::Opaque && source.version == present.version;
            let are_md5s = kind == EtagKind::Whole && EtagKind::of(source) == kind;
            (is_equal || are_md5s).then_some(is_equal)
        } else if is_from_source && !is_small {
            None
        } else {
            self.by_etag(false).await?
        };
        match by_etag {
            // Either the object was edited, or this server's ETags only look like MD5s.
            Some(false) if is_from_source => self.by_bytes(0..present.length).await,
            verdict => Ok(verdict.unwrap_or(is_from_source)),
        }
    }

    /// The source is an object, and the copy is a file.
    pub(crate) async fn finds_equal_to_object(&self, range: Range<u64>) -> Result<bool> {
        let (transfer, source) = (self.transfer, self.from.entry());
        let xattrs = transfer.stores.target().xattrs(self.path).await.unwrap_or_default();
        let receipt = xattrs.into_iter().flatten().find(|(name, _)| name == RECEIPT);
        // A receipt for another ETag proves nothing: the same bytes may have been uploaded again.
        if let Some((_, found)) = receipt
            && found.starts_with(receipt_start(source).as_bytes())
        {
            return Ok(transfer.receipt(source, self.path).await.is_ok_and(|due| due == found));
        }
        // An ETag covers the whole file, so the task of the first part decides for all parts.
        if range.start > 0 {
            return Ok(true);
        }
        let by_etag = self.by_etag(true).await.unwrap_or(Some(false));
        let is_equal = match by_etag {
            Some(is_equal) => is_equal,
            None => self.by_bytes(0..source.length).await?,
        };
        if is_equal && (by_etag.is_none() || source.needs_receipt()) {
            transfer.leave_receipt(source, self.path).await;
        }
        Ok(is_equal)
    }

    /// Computes the ETag of the side that is a file. Returns `None` if the ETag cannot decide.
    async fn by_etag(&self, object_is_source: bool) -> Result<Option<bool>> {
        let (transfer, from) = (self.transfer, self.from);
        let (source, copy) =
            ((from.system, from.path(), from.entry()), (0, self.path, self.present));
        let ((bucket, key, object), (system, path, file)) =
            if object_is_source { (source, copy) } else { (copy, source) };
        let kind = EtagKind::of(object);
        let sizes = match (kind, transfer.stores.store(bucket).bucket()) {
            (EtagKind::Whole, _) => vec![None],
            (EtagKind::Parts(parts), Some(bucket)) => {
                let told = bucket.part_bytes_of(key).await;
                likely_part_sizes(object.length, parts, told).into_iter().map(Some).collect()
            }
            _ => Vec::new(),
        };
        if sizes.is_empty() {
            return Ok(None);
        }
        let mut hashers = Vec::from_iter(sizes.into_iter().map(EtagHasher::new));
        let add = async |chunk: Bytes| {
            hashers.iter_mut().for_each(|hasher| hasher.add(&chunk));
            transfer.compared(chunk, !object_is_source).await
        };
        let _permit = transfer.stream_permit(file.length).await;
        transfer.read(system, path, file, 0..file.length, add).await?;
        let is_equal =
            hashers.into_iter().any(|one| one.finish().eq_ignore_ascii_case(&object.version));
        // A multipart ETag that differs proves nothing, since the parts may have had other sizes
        // than were tried.
        Ok((is_equal || kind == EtagKind::Whole).then_some(is_equal))
    }
}

impl Transfer<'_> {
    /// Records that the file `copy` has the bytes of the object `source`. Where that cannot be
    /// done, later runs only take longer.
    pub(crate) async fn leave_receipt(&self, source: &Entry, copy: &Path) {
        if !(self.settings.dry_run || self.settings.skip_digests || source.version.is_empty())
            && let Ok(receipt) = self.receipt(source, copy).await
        {
            let _ = self.stores.target().set_xattr(copy, OsStr::new(RECEIPT), Some(receipt)).await;
        }
    }

    async fn receipt(&self, source: &Entry, copy: &Path) -> Result<Bytes> {
        let target = self.stores.target();
        let file = target.stat(copy, false).await?.unwrap_or_default();
        // Outside KeelFS, a version also changes with a file's name or times, so a digest is used.
        let file_identity = match target.keelfs_client() {
            Some(_) => file.version.clone(),
            None => self.target_digest(copy, &file, 0..file.length).await?.to_string(),
        };
        Ok((receipt_start(source) + &file_identity).into())
    }
}

/// The first word is the version of the format.
fn receipt_start(source: &Entry) -> String {
    format!("1 {} ", source.version)
}
