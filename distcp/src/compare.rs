//! Whether a file in the target has the bytes of its source.
//!
//! Checksums find damage, but not every edit. So they are trusted only where reading is expensive
//! and an edit is unlikely: the source is no newer than its copy, and is large or lies in HDFS.
//! Otherwise the bytes are read. `compare_objects` has the rules for S3.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use keelfs_client::Result;
use keelfs_proto::checksum::chunk_start;

use crate::block_sums::{BlockSum, BlockSummer, Chunking};
use crate::limits::SMALL_BYTES;
use crate::store::open_listed_version;
use crate::transfer::Transfer;
use crate::wire::{Entry, Origin};

/// A source, and a file of the same length at `path` in the target. A copy that cannot be read
/// counts as different, since it is worth replacing.
pub(crate) struct Comparison<'a> {
    pub(crate) transfer: &'a Transfer<'a>,
    pub(crate) from: &'a Origin,
    pub(crate) path: &'a Path,
    pub(crate) present: &'a Entry,
}

impl Comparison<'_> {
    /// Compares one range. The files are equal if this holds for ranges that together cover them.
    pub(crate) async fn finds_equal(&self, range: Range<u64>) -> Result<bool> {
        let Comparison { from, present, .. } = *self;
        if present.object.is_some() {
            return self.finds_object_equal().await;
        } else if from.entry().object.is_some() {
            return self.finds_equal_to_object(range).await;
        } else if from.entry().is_newer_than(present) {
            return self.by_bytes(range).await;
        }
        self.by_checksums(range).await
    }

    /// Compares one range of two files by what costs the least.
    pub(crate) async fn by_checksums(&self, range: Range<u64>) -> Result<bool> {
        let Comparison { transfer, from, path, present } = *self;
        let source = transfer.stores.store(from.system);
        if let Some(blocks) = source.block_sums(from.path(), from.entry(), range.clone()).await? {
            return self.by_blocks(blocks).await;
        }
        if present.length < SMALL_BYTES {
            return self.by_bytes(range).await;
        }
        let (theirs, ours) = futures::join!(
            transfer.source_digest(from, range.clone()),
            transfer.target_digest(path, present, range)
        );
        Ok(Some(theirs?) == ours.ok())
    }

    async fn by_blocks(&self, blocks: Vec<BlockSum>) -> Result<bool> {
        for BlockSum { range, sum } in blocks {
            let is_equal = match sum {
                Some((chunking, theirs)) => self.sum(range, chunking).await.ok() == Some(theirs),
                None => self.by_bytes(range).await?,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The checksum that HDFS would have of this range of the copy.
    async fn sum(&self, range: Range<u64>, chunking: Chunking) -> Result<[u8; 16]> {
        let (transfer, mut summer) = (self.transfer, BlockSummer::new(chunking));
        let is_as_stored = chunking == Chunking::DEFAULT && chunk_start(range.start) == range.start;
        if let Some(client) = transfer.stores.target().keelfs_client().filter(|_| is_as_stored) {
            let reader = open_listed_version(client, self.path, self.present).await?;
            transfer.stored_sums(&reader, range, |sums| summer.add_sums(sums)).await?;
        } else {
            let _permit = transfer.stream_permit(range.end - range.start).await;
            let add = async |chunk: Bytes| {
                summer.add_bytes(&chunk);
                transfer.compared(chunk, false).await
            };
            transfer.read(0, self.path, self.present, range, add).await?;
        }
        Ok(summer.finish())
    }

    /// Reads the range on both sides, and compares cryptographic hashes of the bytes.
    pub(crate) async fn by_bytes(&self, range: Range<u64>) -> Result<bool> {
        let (transfer, from) = (self.transfer, self.from);
        let hash = async |system, path, entry, is_source| {
            let (_permit, mut hasher) =
                (transfer.stream_permit(range.end - range.start).await, blake3::Hasher::new());
            let add = async |chunk: Bytes| {
                hasher.update(&chunk);
                transfer.compared(chunk, is_source).await
            };
            transfer.read(system, path, entry, range.clone(), add).await?;
            Result::<_>::Ok(hasher.finalize())
        };
        let (theirs, ours) = futures::join!(
            hash(from.system, from.path(), from.entry(), true),
            hash(0, self.path, self.present, false)
        );
        Ok(Some(theirs?) == ours.ok())
    }
}
