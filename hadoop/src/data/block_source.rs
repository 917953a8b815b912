//! Finding the bytes of a virtual block: in a local replica, or else across the cluster.

use std::ops::Range;

use keelfs_client_core::FileSource;
use keelfs_datanode::OpenReplica;
use keelfs_proto::checksum::chunk_start;
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::{Result, fail};

use super::operation::DataOperation;
use crate::block_token::Access;
use crate::schema::BaseHeader;
use crate::virtual_block::VirtualBlock;

/// Where a DataNode gets the bytes of a virtual block.
pub(super) enum BlockSource<'a> {
    /// This node's replica of the backing block, from the virtual block's `origin` on.
    LocalReplica(Box<OpenReplica<'a>>),
    /// A native reader of the file, which follows the extents wherever they point by now.
    Gathered(Box<FileSource>),
}

impl<'a> DataOperation<'a> {
    /// Verifies a read token, and finds the bytes that it names. The length of the returned virtual
    /// block is the most that the request may cover.
    pub(super) fn source(
        &self,
        base_header: &Option<BaseHeader>,
    ) -> Result<(VirtualBlock, BlockSource<'a>)> {
        let Access::Read(mut virtual_block) = self.verify_token(base_header)? else {
            fail!(Unauthenticated, "the block token is not for reading a block");
        };
        let replica = virtual_block.backing_block.and_then(|block| self.handle.open(block).ok());
        if virtual_block.is_open {
            // An open block is as long as its replica. If the block has since been closed and
            // moved, there is no replica, and only the reader knows how long the block was.
            virtual_block.length = replica
                .as_ref()
                .map_or(claimed_length(base_header).min(BLOCK_BYTES_MAX), OpenReplica::length);
        }
        if let Some(replica) = replica
            .filter(|replica| replica.length() >= virtual_block.origin + virtual_block.length)
        {
            return Ok((virtual_block, BlockSource::LocalReplica(replica.into())));
        }
        let client = self.context.runtime.block_on(self.context.clients.for_cluster())?;
        let source = client.core().source_of_version(
            virtual_block.inode,
            virtual_block.overwrites,
            virtual_block.offset + virtual_block.length,
        );
        Ok((virtual_block, BlockSource::Gathered(source.into())))
    }
}

/// The length that the client believes the block to have.
pub(super) fn claimed_length(base_header: &Option<BaseHeader>) -> u64 {
    base_header.as_ref().and_then(|header| header.block.as_ref()).map_or(0, |block| block.length)
}

/// Splits a range of a replica into the part whose stored checksums can be sent, and a last partial
/// chunk that needs a new one. The stored checksum of that chunk also covers the bytes after the
/// range, which may be another file's.
pub(super) fn split_at_last_chunk(replica: &OpenReplica<'_>, range: Range<u64>) -> [Range<u64>; 2] {
    let middle = if range.end == replica.length() { range.end } else { chunk_start(range.end) };
    [range.start..middle, middle..range.end]
}

pub(super) fn shifted(range: Range<u64>, by: u64) -> Range<u64> {
    range.start + by..range.end + by
}
