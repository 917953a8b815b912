//! Storing ranges of a file, in the session's open pack or in blocks of their own.

use std::sync::Arc;

use bytes::Bytes;
use keelfs_proto::Result;
use keelfs_proto::wire::Extent;

use super::pack::{self, Piece, Requests};
use super::queue::ByteQueue;
use crate::session::Session;

/// Where a session's new bytes go. Its open block is sealed when it is idle or dropped.
#[derive(Clone)]
pub struct Lane {
    pub(crate) session: Arc<Session>,
    requests: Requests,
}

/// Bytes that follow each other in a file.
pub struct Run {
    /// Where they start in the file.
    pub offset: u64,
    /// The bytes, in order.
    pub parts: Vec<Bytes>,
}

/// Runs that are synced. The session may commit their extents while this value lives.
pub struct Stored {
    /// In the order of the runs.
    pub extents: Vec<Extent>,
    _pieces: Vec<Piece>,
}

impl Lane {
    /// The pack that the session's small files share. The session cannot close while this lives.
    pub fn shared(session: &Arc<Session>, replication: u32) -> Lane {
        Lane { session: session.clone(), requests: Requests::shared(session, replication) }
    }

    /// Blocks of its own. A run that continues the last, from a chunk boundary, continues its
    /// extent, so a file that is written in order gets one extent for each whole block.
    pub fn own(session: &Arc<Session>, replication: u32) -> Lane {
        Lane { session: session.clone(), requests: Requests::own(session, replication) }
    }

    /// Runs are cut into pieces of this size, and more than one piece deserves a lane of its own.
    pub fn piece_bytes(block_size: u64) -> u64 {
        pack::piece_bytes_max(block_size) as u64
    }

    /// Writes the runs and syncs them.
    pub async fn store(&self, runs: Vec<Run>) -> Result<Stored> {
        let most = pack::piece_bytes_max(self.session.cluster.defaults.block_size);
        let (mut offsets, mut data) = (Vec::new(), Vec::new());
        for Run { mut offset, parts } in runs {
            let mut rest = ByteQueue::from_iter(parts);
            while rest.len() > 0 {
                offsets.push(offset);
                offset += most as u64;
                data.push(rest.split_to(most));
            }
        }
        let pieces = self.requests.clone().store(data).await?;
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
        Ok(Stored { extents, _pieces: pieces })
    }
}
