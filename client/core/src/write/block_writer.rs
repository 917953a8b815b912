//! Storing ranges of a file, in the session's shared pack or in blocks of their own.

use std::sync::Arc;

use keelfs_proto::Result;

use super::buffer::WriteRun;
use super::pack;
use crate::byte_queue::ByteQueue;
use crate::session::{PackQueue, Session, SyncedPiece};
use crate::types::Extent;

/// Puts a session's new bytes on DataNodes, for a later commit to splice into files. Its open block
/// is sealed when it is idle or dropped.
#[derive(Clone)]
pub struct BlockWriter {
    session: Arc<Session>,
    queue: PackQueue,
}

/// Runs that are synced. The session may commit their extents while this value lives.
pub struct SyncedExtents {
    /// Where the bytes are, in the order of the runs.
    pub extents: Vec<Extent>,
    _pieces: Vec<SyncedPiece>,
}

impl BlockWriter {
    /// A writer to the pack that the session's small files share. The session cannot close while
    /// this lives.
    pub fn shared(session: &Arc<Session>, replication: u32) -> BlockWriter {
        BlockWriter { session: session.clone(), queue: pack::shared_queue(session, replication) }
    }

    /// A writer with blocks of its own. A run that continues the last, from a chunk boundary,
    /// continues its extent, so a file that is written in order gets one extent for each block.
    pub fn dedicated(session: &Arc<Session>, replication: u32) -> BlockWriter {
        BlockWriter { session: session.clone(), queue: pack::dedicated_queue(session, replication) }
    }

    /// Runs are cut into pieces of this size, and more than one piece deserves a dedicated writer.
    pub fn piece_bytes(block_size: u64) -> u64 {
        pack::piece_bytes_max(block_size) as u64
    }

    /// The session that holds the blocks, and so must commit the extents.
    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Writes the runs and syncs them.
    pub async fn store(&self, runs: Vec<WriteRun>) -> Result<SyncedExtents> {
        let most = pack::piece_bytes_max(self.session.cluster.defaults.block_size);
        let (mut offsets, mut data) = (Vec::new(), Vec::new());
        for WriteRun { mut offset, parts } in runs {
            let mut rest = ByteQueue::from_iter(parts);
            while rest.len() > 0 {
                offsets.push(offset);
                offset += most as u64;
                data.push(rest.split_to(most));
            }
        }
        let pieces = self.queue.clone().store(data).await?;
        let mut extents = Vec::<Extent>::new();
        for next in pieces.iter().zip(offsets).map(|(piece, offset)| piece.at(offset)) {
            let continues = |last: &&mut Extent| {
                (last.block, last.offset + last.length, last.block_offset + last.length)
                    == (next.block, next.offset, next.block_offset)
            };
            match extents.last_mut().filter(continues) {
                Some(last) => last.length += next.length,
                None => extents.push(next),
            }
        }
        Ok(SyncedExtents { extents, _pieces: pieces })
    }
}
