//! The client's ways to read: whole files, streams, ranges, locations and checksums.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use keelfs_client_core::error_context::doing;
use keelfs_client_core::{BlockSpan, DataNode, FileChecksum, FileReader, FileSource, Target};
use keelfs_proto::Result;

use crate::client::Client;
use crate::types::BlockLocation;

impl Client {
    /// Opens a file for reading.
    pub async fn open(&self, path: impl AsRef<Path>) -> Result<FileReader> {
        self.core().open_reader(path.as_ref()).await
    }

    /// Reads a whole file into memory. For a file of more than 1 GiB, use [`Client::open`].
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Bytes> {
        self.open(path).await?.read_at(0, u64::MAX).await
    }

    /// Where the bytes in `range` of a file are stored, in order. Holes are left out.
    pub async fn block_locations(
        &self,
        path: impl AsRef<Path>,
        range: Range<u64>,
    ) -> Result<Vec<BlockLocation>> {
        let path = path.as_ref();
        doing("locate", path, async {
            let source = self.source(path).await?;
            let spans = source.spans(range.start..range.end.min(source.length())).await?;
            let location = |span: BlockSpan| BlockLocation {
                offset: span.extent.offset,
                length: span.extent.length,
                block: span.extent.block.0,
                block_offset: span.extent.block_offset,
                nodes: span.replicas.good().cloned().map(DataNode::from).collect(),
            };
            Ok(spans.into_iter().map(location).collect())
        })
        .await
    }

    /// The checksum that HDFS gives a file with the same bytes and block size. It is made from the
    /// stored checksums where it can be, without reading the data.
    pub async fn checksum(&self, path: impl AsRef<Path>) -> Result<FileChecksum> {
        let path = path.as_ref();
        doing("checksum", path, async { self.source(path).await?.checksum().await }).await
    }

    async fn source(&self, path: &Path) -> Result<FileSource> {
        self.core().open_source(Target::followed(path)?).await
    }
}
