//! `-append`: copies only the end of a file whose copy is a prefix of it.
//!
//! In KeelFS, the hidden file shares the old copy's bytes and gets the new ones, so the name still
//! holds a whole version at all times. Other targets cannot share bytes, and the copy grows in
//! place. If that is interrupted, the copy is a longer prefix, from which a rerun goes on.

use std::path::Path;

use bytes::Bytes;
use keelfs_client::{Client, Result};
use keelfs_client_core::Target;
use keelfs_proto::checksum::chunk_start;
use keelfs_proto::fail;

use crate::compare::Comparison;
use crate::rights::no_more_open;
use crate::store::{changed, open_listed_version};
use crate::transfer::Transfer;
use crate::wire::{Entry, Expected, Item, Kind, Origin, Settings};

/// How much of the end of a prefix is compared byte by byte, even if a diff has named the file.
const READ_BYTES: u64 = 64 << 10;

impl Settings {
    /// Whether `present` could be a prefix of the item that is worth keeping.
    pub(crate) fn may_append(&self, item: &Item, present: &Entry) -> bool {
        let source = item.entry();
        self.append
            && item.expected() != Expected::Other
            && [source, present].iter().all(|it| it.kind() == Kind::File && it.object.is_none())
            && (1..source.length).contains(&present.length)
    }
}

impl Transfer<'_> {
    /// Whether the file `present` at `path` has the first bytes of the source.
    ///
    /// The source has changed, and checksums miss some edits. So they are trusted only if a diff
    /// has shown that this is the file that was copied before, and reports no overwrite in it. HDFS
    /// cannot overwrite, and the last bytes show whether it was truncated and written again.
    pub(crate) async fn is_prefix(
        &self,
        item: &Item,
        path: &Path,
        present: &Entry,
    ) -> Result<bool> {
        let from = item.origin();
        let checked = match item.expected() {
            Expected::WithoutDiff => 0,
            _ => chunk_start(present.length.saturating_sub(READ_BYTES)),
        };
        let entry = Some(Entry { length: checked, ..from.entry().clone() });
        let start = Origin { entry, ..from.clone() };
        let comparison = |from| Comparison { transfer: self, from, path, present };
        Ok(comparison(from).by_bytes(checked..present.length).await?
            && (checked == 0 || comparison(&start).by_checksums(0..checked).await?))
    }

    /// Makes the file `temp` in KeelFS from the prefix at `path` and the rest of the source.
    pub(crate) async fn join_to_prefix(
        &self,
        client: &Client,
        from: &Origin,
        (path, present): (&Path, &Entry),
        temp: &Path,
    ) -> Result<()> {
        let (target, length) = (self.stores.target(), from.entry().length);
        let end = temp.with_extension("end");
        target.write(temp, &self.settings.initial_attributes(from.entry()), Bytes::new()).await?;
        let mut offset = 0;
        while offset < present.length {
            let (old, new) = ((Target::named(path)?, offset), (Target::named(temp)?, offset));
            match client
                .core()
                .namenode()
                .clone_range(old, new, present.length - offset)
                .await?
                .cloned
            {
                0 => return Err(changed()),
                cloned => offset += cloned,
            }
        }
        // The bytes that are shared must be those that were compared.
        open_listed_version(client, path, present).await?;
        self.copy(from, present.length..length, &end).await?;
        client.concat(temp, &[end]).await?;
        self.verify(temp, length, &[]).await
    }

    /// Adds the rest of the source to the prefix at `path`.
    pub(crate) async fn extend_in_place(
        &self,
        from: &Origin,
        path: &Path,
        present: &Entry,
    ) -> Result<()> {
        let (source, old) = (from.entry(), present.attributes());
        let lacking = self.settings.preserved(source).lacking_in(&old);
        let is_closed_enough = match (source.rights(), present.rights()) {
            (Some(new), Some(old)) => {
                new == old || no_more_open(old.mode(), new.narrowed()) == old.mode()
            }
            _ => true,
        };
        if !is_closed_enough || lacking.owner.is_some() || lacking.group.is_some() {
            fail!(Unsupported, "the new bytes would be open to others than their source is");
        }
        let range = present.length..source.length;
        let permit = self.stream_permit(range.end - range.start).await;
        let upload = self.stores.target().append(path, present).await?;
        let digest = self.send(from, range.clone(), upload).await?;
        drop(permit);
        self.verify(path, source.length, &[(range, digest)]).await
    }
}
