//! Finding the bytes of a window.

use std::ops::Range;

use keelfs_client_core::{FileSource, InodeId};
use keelfs_datanode::OpenReplica;
use keelfs_proto::checksum::chunk_start;
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::{BlockId, Result, fail};

use super::Request;
use crate::schema::{BlockAndToken, Window, ticket};

/// A window, as long as it is now, and the way to its bytes.
pub(super) enum Contents<'a> {
    /// They lie in a replica on this node, from the window's `origin` on.
    Here(Box<OpenReplica<'a>>),
    /// They are gathered like any reader's, from wherever the file's extents point by now.
    Gathered(Box<FileSource>),
}

impl<'a> Request<'a> {
    /// The window's length is that which the request may cover.
    pub(super) fn contents(
        &self,
        subject: &Option<BlockAndToken>,
    ) -> Result<(Window, Contents<'a>)> {
        let ticket::Body::Read(mut window) = self.ticket(subject)? else {
            fail!(Unauthenticated, "the ticket is not for reading a block");
        };
        let replica = self.handle.open(BlockId(window.block));
        if window.open {
            // Once closed, the block may have moved, and only the reader knows how long it was.
            window.length =
                replica.as_ref().map_or(told(subject).min(BLOCK_BYTES_MAX), OpenReplica::length);
        }
        if let Some(replica) =
            replica.ok().filter(|replica| replica.length() >= window.origin + window.length)
        {
            return Ok((window, Contents::Here(replica.into())));
        }
        let client = self.shared.runtime.block_on(self.shared.clients.own())?;
        let source = client.core().source_of_version(
            InodeId(window.inode),
            window.overwrites,
            window.offset + window.length,
        );
        Ok((window, Contents::Gathered(source.into())))
    }
}

/// The length that the client believes the block to have.
pub(super) fn told(subject: &Option<BlockAndToken>) -> u64 {
    subject.as_ref().and_then(|subject| subject.block.as_ref()).map_or(0, |block| block.length)
}

/// Splits a range of a replica where its stored checksums stop being of use. The last chunk's may
/// cover bytes that are not the reader's.
pub(super) fn split(replica: &OpenReplica<'_>, range: Range<u64>) -> [Range<u64>; 2] {
    let middle = if range.end == replica.length() { range.end } else { chunk_start(range.end) };
    [range.start..middle, middle..range.end]
}

pub(super) fn shifted(range: Range<u64>, by: u64) -> Range<u64> {
    range.start + by..range.end + by
}
