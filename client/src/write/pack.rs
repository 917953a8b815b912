//! Packs: blocks that hold pieces of many files.
//!
//! A session keeps one pack open for each replication. Pieces that arrive while a sync is under way
//! go out together and share the next one. Each starts on a chunk boundary, so that writing it
//! cannot harm the checksum of the piece before.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_proto::checksum::{CHUNK_BYTES, chunk_end, chunk_start};
use keelfs_proto::wire::{Commit, Extent, change};
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::block::{self, Breakdown, OpenBlock, Setbacks};
use super::queue::ByteQueue;
use crate::session::Session;

/// Above this, a pipeline of the file's own costs little beside the bytes.
const PIECE_BYTES_MAX: u64 = 1 << 20;
const BATCH_BYTES_MAX: u64 = 32 << 20;
const QUEUED_CALLS_MAX: usize = 256;
/// Only sealed blocks are repaired or deleted, so a pack does not stay open for long.
const IDLE_MAX: Duration = Duration::from_secs(2);
const AGE_MAX: Duration = Duration::from_secs(60);

/// The largest piece that goes into a pack when blocks have the given size.
pub(super) fn piece_bytes_max(block_size: u64) -> usize {
    chunk_start(block_size / 4).clamp(CHUNK_BYTES as u64, PIECE_BYTES_MAX) as usize
}

/// Bytes that are synced in a pack. The session may commit them while this value lives.
pub(super) struct Piece {
    pack: Arc<Held>,
    block_offset: u64,
    length: u64,
}

impl Piece {
    /// The extent that puts the piece at `offset` in a file.
    pub(super) fn at(&self, offset: u64) -> Extent {
        let Piece { block_offset, length, .. } = *self;
        Extent { offset, length, block: self.pack.block, block_offset }
    }
}

/// Writes `data`, which is not empty and within [`piece_bytes_max`], and syncs it.
pub(super) async fn store(session: &Arc<Session>, replication: u32, data: Bytes) -> Result<Piece> {
    let pieces = Requests::shared(session, replication).store([ByteQueue::from_iter([data])]);
    Ok(pieces.await?.remove(0))
}

impl Requests {
    /// To the session's open pack.
    pub(super) fn shared(session: &Arc<Session>, replication: u32) -> Requests {
        let spawn = || {
            let (requests, task) = Requests::with_task(session, replication);
            Packer { requests, task: session.cluster.runtime.spawn(task) }
        };
        session.packers.lock().entry(replication).or_insert_with(spawn).requests.clone()
    }

    /// To packs that nobody else writes to.
    pub(super) fn own(session: &Arc<Session>, replication: u32) -> Requests {
        let (requests, task) = Requests::with_task(session, replication);
        session.lanes.spawn_on(task, &session.cluster.runtime);
        requests
    }

    fn with_task(
        session: &Arc<Session>,
        replication: u32,
    ) -> (Requests, impl Future<Output = ()> + use<>) {
        let (requests, queue) = mpsc::channel(QUEUED_CALLS_MAX);
        (Requests(requests), run(Arc::downgrade(session), replication, queue))
    }

    /// Like [`store`] for each piece. They follow each other in their packs.
    pub(super) async fn store(
        self,
        pieces: impl IntoIterator<Item = ByteQueue>,
    ) -> Result<Vec<Piece>> {
        let request = |data| {
            let (stored, answer) = oneshot::channel();
            (Request { data, stored }, answer)
        };
        let (requests, answers): (Vec<_>, Vec<_>) = pieces.into_iter().map(request).unzip();
        let closed = || Error::new(ErrorKind::SessionExpired, "the client was closed");
        if !requests.is_empty() {
            self.0.send(requests).await.map_err(|_| closed())?;
        }
        drop(self);
        let mut stored = Vec::with_capacity(answers.len());
        for answer in answers {
            stored.push(answer.await.map_err(|_| closed())??);
        }
        Ok(stored)
    }
}

/// The handle of the task that writes a session's packs of one replication.
pub(crate) struct Packer {
    requests: Requests,
    task: JoinHandle<()>,
}

/// The way to a task that writes packs. The task ends when the last clone has gone.
#[derive(Clone)]
pub(super) struct Requests(mpsc::Sender<Vec<Request>>);

type Queue = mpsc::Receiver<Vec<Request>>;

struct Request {
    data: ByteQueue,
    stored: oneshot::Sender<Result<Piece>>,
}

struct Pack {
    block: OpenBlock,
    held: Arc<Held>,
    synced: u64,
    opened: Instant,
}

/// Keeps a pack in its session until it is sealed and every piece has been committed or dropped.
struct Held {
    session: Arc<Session>,
    block: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        let (session, releases) = (self.session.id, vec![self.block]);
        let release = Commit { session, releases, ..Commit::default() };
        self.session.release_later(change::Body::Commit(release));
    }
}

impl Packer {
    /// Seals the open pack, after the pieces that are on their way.
    pub(crate) async fn finish(self) {
        drop(self.requests);
        // The task fails only if the runtime is going down, and then the session expires.
        let _ = self.task.await;
    }
}

async fn run(session: Weak<Session>, replication: u32, mut queue: Queue) {
    let mut waiting = VecDeque::new();
    let mut setbacks = Setbacks::default();
    loop {
        if waiting.is_empty() {
            waiting.extend(queue.recv().await.unwrap_or_default());
        }
        let Some(session) = session.upgrade().filter(|_| !waiting.is_empty()) else { return };
        let written = async {
            let block = OpenBlock::open(&session, 0, replication, &mut setbacks).await?;
            let held = Arc::new(Held { session: session.clone(), block: block.allocation.block });
            let pack = Pack { block, held, synced: 0, opened: Instant::now() };
            pack.fill(&mut waiting, &mut queue, &mut setbacks).await
        };
        if let Err(error) = written.await {
            // Those that queued up meanwhile would each wait as long to learn the same.
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).flatten());
            for request in waiting.drain(..) {
                request.answer(Err(error.clone()));
            }
            setbacks.clear();
        }
    }
}

impl Request {
    fn padded_len(&self) -> u64 {
        chunk_end(self.data.len() as u64)
    }

    fn answer(self, result: Result<Piece>) {
        // The caller may have stopped waiting.
        let _ = self.stored.send(result);
    }
}

impl Pack {
    /// Writes batches until the pack is full, old, idle, outgrown or broken, and then seals it.
    async fn fill(
        mut self,
        waiting: &mut VecDeque<Request>,
        queue: &mut Queue,
        setbacks: &mut Setbacks,
    ) -> Result<()> {
        let session = self.held.session.clone();
        let outcome = loop {
            while waiting.len() < QUEUED_CALLS_MAX
                && let Ok(requests) = queue.try_recv()
            {
                waiting.extend(requests);
            }
            let room = session.cluster.defaults.block_size - self.synced;
            let count = batch_len(waiting, room.min(BATCH_BYTES_MAX));
            if count == 0
                || self.opened.elapsed() > AGE_MAX
                || self.block.is_outgrown(&session.cluster).await
            {
                let OpenBlock { allocation, pipeline, .. } = &mut self.block;
                break block::watch(&session.cluster, allocation, pipeline.finish()).await;
            }
            if let Err(fault) = self.write(waiting.iter().take(count)).await {
                break Err(fault);
            }
            setbacks.clear();
            for request in waiting.drain(..count) {
                let length = request.data.len() as u64;
                let piece = Piece { pack: self.held.clone(), block_offset: self.synced, length };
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
        let commit = Commit { session: session.id, seals, ..Commit::default() };
        session.change::<()>(change::Body::Commit(commit)).await?;
        match outcome {
            Ok(()) => Ok(()),
            Err(fault) => setbacks.note(&session.cluster, &allocation, fault).await,
        }
    }

    async fn write(&mut self, batch: impl Iterator<Item = &Request>) -> Result<(), Breakdown> {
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
        block::watch(&self.held.session.cluster, allocation, send).await
    }
}

/// How many of the first requests fit in `room` bytes.
fn batch_len(waiting: &VecDeque<Request>, room: u64) -> usize {
    let mut total = 0;
    let fits = |request: &&Request| {
        total += request.padded_len();
        total <= room
    };
    waiting.iter().take_while(fits).count()
}
