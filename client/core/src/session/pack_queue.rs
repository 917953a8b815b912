//! The queue between the callers that store bytes and a task that writes a session's packs.

use std::any::Any;
use std::sync::Arc;

use keelfs_proto::checksum::chunk_end;
use keelfs_proto::{BlockId, Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::byte_queue::ByteQueue;
use crate::types::Extent;

/// The sending end of the queue of a task that writes packs. The task ends when the last clone has
/// been dropped.
#[derive(Clone)]
pub(crate) struct PackQueue(pub(crate) mpsc::Sender<Vec<PieceRequest>>);

/// A task that writes packs, and its queue.
pub(crate) struct PackTask {
    pub(crate) queue: PackQueue,
    pub(crate) task: JoinHandle<()>,
}

/// Bytes that wait to go into a pack.
pub(crate) struct PieceRequest {
    pub(crate) data: ByteQueue,
    stored: oneshot::Sender<Result<SyncedPiece>>,
}

/// Bytes that are synced in a pack. The session may commit them while this value lives.
pub(crate) struct SyncedPiece {
    pub(crate) block: BlockId,
    pub(crate) block_offset: u64,
    pub(crate) length: u64,
    /// Keeps the session from releasing the pack. It is only ever dropped.
    pub(crate) _pack: Arc<dyn Any + Send + Sync>,
}

impl PackQueue {
    /// Writes and syncs the pieces, which follow each other in their packs. None may be empty, or
    /// larger than a pack takes.
    pub(crate) async fn store(
        self,
        pieces: impl IntoIterator<Item = ByteQueue>,
    ) -> Result<Vec<SyncedPiece>> {
        let request = |data| {
            let (stored, answer) = oneshot::channel();
            (PieceRequest { data, stored }, answer)
        };
        let (requests, answers): (Vec<_>, Vec<_>) = pieces.into_iter().map(request).unzip();
        let closed = || Error::new(ErrorKind::SessionExpired, "the client was closed");
        if !requests.is_empty() {
            self.0.send(requests).await.map_err(|_| closed())?;
        }
        // A task whose queue has no sender left seals its pack without waiting for more.
        drop(self);
        let mut stored = Vec::with_capacity(answers.len());
        for answer in answers {
            stored.push(answer.await.map_err(|_| closed())??);
        }
        Ok(stored)
    }
}

impl PackTask {
    /// Seals the open pack, after the pieces that are on their way.
    pub(super) async fn finish(self) {
        drop(self.queue);
        // The task fails only if the runtime is going down, and then the session expires.
        let _ = self.task.await;
    }
}

impl PieceRequest {
    /// The room that the piece takes in a pack.
    pub(crate) fn padded_len(&self) -> u64 {
        chunk_end(self.data.len() as u64)
    }

    pub(crate) fn answer(self, result: Result<SyncedPiece>) {
        // The caller may have stopped waiting.
        let _ = self.stored.send(result);
    }
}

impl SyncedPiece {
    /// The extent that puts the piece at `offset` in a file.
    pub(crate) fn at(&self, offset: u64) -> Extent {
        let SyncedPiece { block, block_offset, length, .. } = *self;
        Extent { offset, length, block, block_offset }
    }
}
