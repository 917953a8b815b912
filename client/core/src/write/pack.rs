//! Packs: blocks that hold pieces of many files.
//!
//! # The problem
//!
//! A block of its own costs a small file an edit to allocate it, a pipeline of three connections,
//! a sync on each of three disks, and a row in the NameNode's memory. For a thousand files of a few
//! KiB, that is far more than their bytes cost.
//!
//! # The design
//!
//! A session keeps one pack open for each replication, and a task writes to it. Callers queue
//! *pieces*. The task sends all that wait as one batch, has the pipeline sync, and tells each
//! caller where its piece lies. The caller then commits that extent to its file. Pieces that arrive
//! during a sync form the next batch, so one caller waits for no timer and many share one sync.
//!
//! Say that pieces of 700 and 100 bytes arrive together. The first goes to offset 0 of the pack and
//! is padded with zeros to 1,024, where the second starts. One sync covers both.
//!
//! A dedicated [`BlockWriter`](super::BlockWriter) is the same task with a queue of its own.
//!
//! # Invariants
//!
//! - Each piece starts on a chunk boundary. Otherwise, writing it would rewrite the checksum of the
//!   chunk that ends the piece before, and a crash could damage bytes that were acknowledged.
//! - A caller is answered only when every node of the pipeline has synced its piece. So a pipeline
//!   that fails leaves nothing to recover: the pack is sealed at its last sync, and the batch goes
//!   to a new pack.
//! - The session releases a pack only when it is sealed and every [`SyncedPiece`] has been dropped.
//!   Until then the block cannot be deleted, even if no file refers to it yet.
//! - Only sealed blocks are repaired or deleted. So a pack is sealed when it is full, idle for
//!   [`IDLE_MAX`], or older than [`AGE_MAX`], and when a new one would get more replicas.
//!
//! The space of a deleted piece stays in use until compaction rewrites the pack.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_os::clock;
use keelfs_proto::checksum::{CHUNK_BYTES, chunk_start};
use keelfs_proto::{BlockId, Result};
use tokio::sync::mpsc;

use super::block::{self, FailureStreak, OpenBlock, PipelineFailure};
use crate::byte_queue::ByteQueue;
use crate::session::{PackQueue, PackTask, PieceRequest, Session, SyncedPiece};
use crate::types::Commit;

/// The largest piece that goes into a pack. For more bytes, setting up a pipeline for the file
/// alone costs little compared with sending them.
const PIECE_BYTES_MAX: u64 = 1 << 20;
const BATCH_BYTES_MAX: u64 = 32 << 20;
const QUEUED_CALLS_MAX: usize = 256;
/// A pack is sealed after this long without a write. Only sealed blocks are repaired or deleted, so
/// a pack must not stay open for long.
const IDLE_MAX: Duration = Duration::from_secs(2);
const AGE_MAX: Duration = Duration::from_secs(60);

/// The largest piece that goes into a pack when blocks have the given size.
pub(crate) fn piece_bytes_max(block_size: u64) -> usize {
    chunk_start(block_size / 4).clamp(CHUNK_BYTES as u64, PIECE_BYTES_MAX) as usize
}

/// Writes `data` to the session's shared pack, and syncs it. It must not be empty, nor larger than
/// [`piece_bytes_max`].
pub(crate) async fn store(
    session: &Arc<Session>,
    replication: u32,
    data: Bytes,
) -> Result<SyncedPiece> {
    let pieces = shared_queue(session, replication).store([ByteQueue::from_iter([data])]);
    Ok(pieces.await?.remove(0))
}

/// The queue of the pack that the session's small files share.
pub(super) fn shared_queue(session: &Arc<Session>, replication: u32) -> PackQueue {
    let spawn = || {
        let (queue, task) = new_task(session, replication);
        PackTask { queue, task: session.cluster.runtime.spawn(task) }
    };
    session.shared_packs.lock().entry(replication).or_insert_with(spawn).queue.clone()
}

/// The queue of a new task, whose packs nobody else writes to.
pub(super) fn dedicated_queue(session: &Arc<Session>, replication: u32) -> PackQueue {
    let (queue, task) = new_task(session, replication);
    session.block_writers.spawn_on(task, &session.cluster.runtime);
    queue
}

fn new_task(
    session: &Arc<Session>,
    replication: u32,
) -> (PackQueue, impl Future<Output = ()> + use<>) {
    let (sender, receiver) = mpsc::channel(QUEUED_CALLS_MAX);
    (PackQueue(sender), run(Arc::downgrade(session), replication, receiver))
}

type Queue = mpsc::Receiver<Vec<PieceRequest>>;

struct Pack {
    block: OpenBlock,
    guard: Arc<PackGuard>,
    /// The length that every node has synced.
    synced: u64,
    opened: Instant,
}

/// Releases a pack from its session when it is dropped. The open pack and each piece share it.
struct PackGuard {
    session: Arc<Session>,
    block: BlockId,
}

impl Drop for PackGuard {
    fn drop(&mut self) {
        self.session.commit_later(Commit { releases: vec![self.block], ..Commit::default() });
    }
}

/// Writes pack after pack, until the queue is closed. Between packs it holds the session only
/// weakly, since the session owns the queue of a shared pack.
async fn run(session: Weak<Session>, replication: u32, mut queue: Queue) {
    let mut waiting = VecDeque::new();
    let mut failures = FailureStreak::default();
    loop {
        if waiting.is_empty() {
            waiting.extend(queue.recv().await.unwrap_or_default());
        }
        let Some(session) = session.upgrade().filter(|_| !waiting.is_empty()) else { return };
        let written = async {
            let block = OpenBlock::open(&session, None, replication, &mut failures).await?;
            let guard =
                Arc::new(PackGuard { session: session.clone(), block: block.allocation.block });
            let pack = Pack { block, guard, synced: 0, opened: clock::now() };
            pack.fill(&mut waiting, &mut queue, &mut failures).await
        };
        if let Err(error) = written.await {
            // Fail the requests that have queued up meanwhile too. Each would otherwise wait just
            // as long for the same error.
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).flatten());
            for request in waiting.drain(..) {
                request.answer(Err(error.clone()));
            }
            failures.clear();
        }
    }
}

impl Pack {
    /// Writes batches until the pack is full, old, idle, outgrown or broken, and then seals it.
    async fn fill(
        mut self,
        waiting: &mut VecDeque<PieceRequest>,
        queue: &mut Queue,
        failures: &mut FailureStreak,
    ) -> Result<()> {
        let session = self.guard.session.clone();
        let outcome = loop {
            while waiting.len() < QUEUED_CALLS_MAX
                && let Ok(requests) = queue.try_recv()
            {
                waiting.extend(requests);
            }
            let room = session.cluster.defaults.block_size - self.synced;
            let count = batch_len(waiting, room.min(BATCH_BYTES_MAX));
            if count == 0
                || clock::since(self.opened) > AGE_MAX
                || self.block.is_outgrown(&session.cluster).await
            {
                let OpenBlock { allocation, pipeline, .. } = &mut self.block;
                break block::watch(&session.cluster, allocation, pipeline.finish()).await;
            }
            if let Err(fault) = self.write(waiting.iter().take(count)).await {
                break Err(fault);
            }
            failures.clear();
            for request in waiting.drain(..count) {
                let length = request.data.len() as u64;
                let (block, block_offset) = (self.guard.block, self.synced);
                let piece = SyncedPiece { block, block_offset, length, _pack: self.guard.clone() };
                self.synced += request.padded_len();
                request.answer(Ok(piece));
            }
            if waiting.is_empty() {
                let next = tokio::time::timeout(IDLE_MAX, queue.recv()).await;
                waiting.extend(next.ok().flatten().unwrap_or_default());
            }
        };
        // Every node has synced this much, so a fault leaves nothing to recover.
        let OpenBlock { allocation, pipeline, .. } = self.block;
        drop(pipeline);
        let culprit = outcome.as_ref().err().map(|fault| fault.culprit);
        let seals = vec![block::seal(&allocation, self.synced, culprit)];
        session.commit::<()>(Commit { seals, ..Commit::default() }).await?;
        match outcome {
            Ok(()) => Ok(()),
            Err(fault) => failures.note(&session.cluster, &allocation, fault).await,
        }
    }

    async fn write(
        &mut self,
        batch: impl Iterator<Item = &PieceRequest>,
    ) -> Result<(), PipelineFailure> {
        static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
        let OpenBlock { allocation, pipeline, .. } = &mut self.block;
        let mut data = ByteQueue::default();
        for request in batch {
            let padding = &ZEROS[..request.padded_len() as usize - request.data.len()];
            let parts = request.data.pieces().chain([Bytes::from_static(padding)]);
            parts.filter(|part| !part.is_empty()).for_each(|part| data.push_back(part));
        }
        let send = async {
            while data.len() > pipeline.packet_room() {
                pipeline.write(data.take(pipeline.packet_room())).await?;
            }
            pipeline.sync(data.take(usize::MAX)).await
        };
        block::watch(&self.guard.session.cluster, allocation, send).await
    }
}

/// How many of the first requests fit in `room` bytes.
fn batch_len(waiting: &VecDeque<PieceRequest>, room: u64) -> usize {
    let mut total = 0;
    let fits = |request: &&PieceRequest| {
        total += request.padded_len();
        total <= room
    };
    waiting.iter().take_while(fits).count()
}
