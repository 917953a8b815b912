//! Packs: blocks that hold pieces of many files.
//!
//! A session keeps one pack open for each replication. Pieces that arrive while a sync is under way
//! go out together and share the next one. Each starts on a chunk boundary, so that writing it
//! cannot harm the checksum of the piece before.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use keelfs_proto::checksum::{CHUNK_BYTES, chunk_end};
use keelfs_proto::data::Fault;
use keelfs_proto::wire::{Commit, Extent, change};
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::block::{self, OpenBlock, Setbacks};
use crate::session::Session;

/// Above this, a pipeline of the file's own costs little beside the bytes.
const PIECE_BYTES_MAX: u64 = 1 << 20;
const BATCH_BYTES_MAX: u64 = 8 << 20;
const QUEUED_PIECES_MAX: usize = 256;
/// Only sealed blocks are repaired or deleted, so a pack does not stay open for long.
const IDLE_MAX: Duration = Duration::from_secs(2);
const AGE_MAX: Duration = Duration::from_secs(60);

/// The largest piece that goes into a pack when blocks have the given size.
pub(super) fn piece_bytes_max(block_size: u64) -> usize {
    (block_size / 4).clamp(CHUNK_BYTES as u64, PIECE_BYTES_MAX) as usize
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
    let spawn = || Packer::spawn(session, replication);
    let requests = session.packers.lock().entry(replication).or_insert_with(spawn).requests.clone();
    let (stored, answer) = oneshot::channel();
    let closed = || Error::new(ErrorKind::SessionExpired, "the client was closed");
    requests.send(Request { data, stored }).await.map_err(|_| closed())?;
    drop(requests);
    answer.await.map_err(|_| closed())?
}

/// The handle of the task that writes a session's packs of one replication.
pub(crate) struct Packer {
    requests: mpsc::Sender<Request>,
    task: JoinHandle<()>,
}

struct Request {
    data: Bytes,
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
    fn spawn(session: &Arc<Session>, replication: u32) -> Packer {
        let (requests, queue) = mpsc::channel(QUEUED_PIECES_MAX);
        let task = session.cluster.runtime.spawn(run(Arc::downgrade(session), replication, queue));
        Packer { requests, task }
    }

    /// Seals the open pack, after the pieces that are on their way.
    pub(crate) async fn finish(self) {
        drop(self.requests);
        // The task fails only if the runtime is going down, and then the session expires.
        let _ = self.task.await;
    }
}

async fn run(session: Weak<Session>, replication: u32, mut queue: mpsc::Receiver<Request>) {
    let mut waiting = VecDeque::new();
    let mut setbacks = Setbacks::default();
    loop {
        if waiting.is_empty() {
            waiting.extend(queue.recv().await);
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
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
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
    /// Writes batches until the pack is full, old, idle or broken, and then seals it.
    async fn fill(
        mut self,
        waiting: &mut VecDeque<Request>,
        queue: &mut mpsc::Receiver<Request>,
        setbacks: &mut Setbacks,
    ) -> Result<()> {
        let session = self.held.session.clone();
        let outcome = loop {
            while waiting.len() < QUEUED_PIECES_MAX
                && let Ok(request) = queue.try_recv()
            {
                waiting.push_back(request);
            }
            let room = session.cluster.defaults.block_size - self.synced;
            let count = batch_len(waiting, room.min(BATCH_BYTES_MAX));
            if count == 0 || self.opened.elapsed() > AGE_MAX {
                break self.block.pipeline.finish().await;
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
                waiting.extend(tokio::time::timeout(IDLE_MAX, queue.recv()).await.ok().flatten());
            }
        };
        // Every node has synced this much, so a fault leaves nothing to recover.
        let OpenBlock { allocation, pipeline } = self.block;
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

    async fn write(&mut self, batch: impl Iterator<Item = &Request> + Clone) -> Result<(), Fault> {
        let length: u64 = batch.clone().map(Request::padded_len).sum();
        let mut data = BytesMut::with_capacity(length as usize);
        for request in batch {
            data.extend_from_slice(&request.data);
            data.resize(chunk_end(data.len() as u64) as usize, 0);
        }
        let (mut data, pipeline) = (data.freeze(), &mut self.block.pipeline);
        while data.len() > pipeline.packet_room() {
            pipeline.write(data.split_to(pipeline.packet_room())).await?;
        }
        pipeline.sync(data).await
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
