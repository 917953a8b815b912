//! Carrying out the rewrites that the leader plans. Each DataNode's process runs one compactor, so
//! the first replica of a new block is local to it.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::checksum::chunk_end;
use keelfs_proto::limits::REWRITE_STEP_BYTES;
use keelfs_proto::wire::{FileRange, Rewrite, query};
use keelfs_proto::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::Client;
use crate::client::by_inode;
use crate::read::{Source, Span};
use crate::write::Lane;
use crate::write::relocate::{relocate, steps};

/// Small files that are moved at the same time share their syncs.
const FILES_AT_ONCE: usize = 32;
const MEMORY_BYTES: u64 = 2 * REWRITE_STEP_BYTES;
/// A step takes an edit however small it is, so it counts as at least this much against the rate.
const STEP_COST_MIN: u64 = 16 * 1024;

/// Rewrites ranges of files, within a rate.
pub struct Compactor {
    client: Client,
    name: String,
    bytes_per_second: u64,
    /// When the bytes so far will have been paid for.
    free_at: Mutex<Instant>,
    memory: Semaphore,
}

impl Compactor {
    /// `client` is an administrator's, and `name` tells this compactor from the others.
    pub fn new(client: Client, name: String, bytes_per_second: u64) -> Compactor {
        let (free_at, memory) = (Mutex::new(Instant::now()), Semaphore::new(MEMORY_BYTES as usize));
        Compactor { client, name, bytes_per_second, free_at, memory }
    }

    /// Does one rewrite and returns the bytes that it moved, or `None` if the leader has none.
    pub async fn work(&self) -> Result<Option<u64>> {
        let claim = query::Body::ClaimRewrite(self.name.clone());
        let Rewrite { replication, ranges } = self.client.cluster.rpc.query(claim).await?;
        if ranges.is_empty() {
            return self.client.close().await.map(|()| None);
        }
        let lane = Lane::own(&self.client.session().await?, replication);
        let files = ranges.chunk_by(|one, next| one.inode == next.inode);
        let moves: Vec<_> = files.map(|ranges| self.move_file(&lane, ranges)).collect();
        let moved = stream::iter(moves).buffer_unordered(FILES_AT_ONCE);
        moved.try_fold(0, |total, bytes| async move { Ok(total + bytes) }).await.map(Some)
    }

    /// Only an error that the other files would meet too is passed on.
    async fn move_file(&self, lane: &Lane, ranges: &[FileRange]) -> Result<u64> {
        use ErrorKind::{Busy, NoSpace, NotFound, OutcomeUnknown, SessionExpired, Unavailable};
        let mut moved = 0;
        let attempt = async {
            let source =
                Source::open_until(self.client.cluster.clone(), by_inode(ranges[0].inode), 1);
            let (source, mut spans) = (source.await?, Vec::new());
            if source.status.replication != lane.replication {
                return Ok(());
            }
            for FileRange { offset, length, .. } in ranges {
                let more = source.spans(*offset..source.status.length.min(offset + length)).await?;
                // Around bytes that are lost, a range would stay fragmented and come up again.
                if more.iter().all(|span| span.replicas.good().next().is_some()) {
                    spans.extend(more);
                }
            }
            for step in steps(spans) {
                moved += self.move_step(lane, &source, &step).await?;
            }
            Result::<()>::Ok(())
        };
        if let Err(error) = attempt.await {
            match error.kind() {
                NoSpace | OutcomeUnknown | SessionExpired | Unavailable => return Err(error),
                Busy | NotFound => {}
                _ => tracing::warn!(inode = ranges[0].inode, %error, "cannot compact a file"),
            }
        }
        Ok(moved)
    }

    async fn move_step(&self, lane: &Lane, source: &Source, step: &[Span]) -> Result<u64> {
        let bytes: u64 = step.iter().map(|span| span.extent.length).sum();
        let _memory = self.memory.acquire_many(bytes as u32).await;
        let padded: u64 = step.iter().map(|span| chunk_end(span.extent.length)).sum();
        let cost = padded.max(STEP_COST_MIN) as f64 / self.bytes_per_second as f64;
        let turn = {
            let mut free_at = self.free_at.lock();
            let turn = Instant::now().max(*free_at);
            *free_at = turn + Duration::from_secs_f64(cost);
            turn
        };
        sleep_until(turn).await;
        // While nodes are down, new blocks get fewer copies, and must not replace ones that have more.
        let copies = step.iter().map(|span| span.replicas.good().count()).max().unwrap_or(0);
        relocate(lane, source, step, copies.min(lane.replication as usize)).await.map(|()| bytes)
    }
}
