//! Carrying out the rewrites that the leader plans. Each DataNode's process runs one compactor, so
//! the first replica of a new block is local to it.
//!
//! A rewrite copies ranges of old blocks into a new one, and then relocates every file that refers
//! to them. A move takes effect only where the file still maps to the bytes that were copied, so an
//! overwrite at the same time wins.

mod steps;

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_proto::checksum::chunk_end;
use keelfs_proto::limits::REWRITE_STEP_EXTENTS;
use keelfs_proto::wire::{Extent, Move, Relocate, Rewrite, Status, change, query};
use keelfs_proto::{ErrorKind, Result};
use steps::{Part, moves, steps};
use tokio::time::{Instant, sleep_until};

use crate::Client;
use crate::read::{Source, Span};
use crate::write::{Lane, Run};

/// The edits of files that are relocated at the same time share their syncs.
const FILES_AT_ONCE: usize = 32;
/// A file takes an edit however little of it moves, so it counts as at least this much against the rate.
const FILE_COST_MIN: u64 = 16 * 1024;

/// Rewrites ranges of blocks, within a rate.
pub struct Compactor {
    client: Client,
    name: String,
    bytes_per_second: u64,
    /// When the bytes so far will have been paid for.
    free_at: Instant,
}

impl Compactor {
    /// `client` is an administrator's, and `name` tells this compactor from the others.
    pub fn new(client: Client, name: String, bytes_per_second: u64) -> Compactor {
        Compactor { client, name, bytes_per_second, free_at: Instant::now() }
    }

    /// Does one rewrite and returns the bytes that it moved, or `None` if the leader has none.
    pub async fn work(&mut self) -> Result<Option<u64>> {
        let claim = query::Body::ClaimRewrite(self.name.clone());
        let mut rewrite: Rewrite = self.client.cluster.rpc.query(claim).await?;
        if rewrite.pieces.is_empty() {
            return self.client.close().await.map(|()| None);
        }
        let whole = Span::all_of(std::mem::take(&mut rewrite.blocks), &rewrite.nodes);
        let blocks = HashMap::from_iter(whole.into_iter().map(|span| (span.extent.block, span)));
        let lane = Lane::own(&self.client.session().await?, rewrite.replication);
        let mut moved = 0;
        for step in steps(&rewrite, |block| blocks.contains_key(&block)) {
            sleep_until(self.free_at).await;
            let (began, (bytes, files)) = (Instant::now(), self.step(&lane, &blocks, &step).await?);
            let padded = step.iter().map(|part| chunk_end(part.range.end - part.range.start));
            let cost = padded.sum::<u64>().max(files * FILE_COST_MIN) as f64;
            self.free_at = began + Duration::from_secs_f64(cost / self.bytes_per_second as f64);
            moved += bytes;
        }
        Ok(Some(moved))
    }

    /// Returns how many bytes it copied, and for how many files.
    async fn step(
        &self,
        lane: &Lane,
        blocks: &HashMap<u64, Span>,
        step: &[Part<'_>],
    ) -> Result<(u64, u64)> {
        let spans =
            Vec::from_iter(step.iter().map(|part| blocks[&part.block].cut(part.range.clone())));
        let source = Source::unlocated(self.client.cluster.clone(), Status::default());
        let (mut runs, mut offset) = (Vec::<Run>::new(), 0);
        for (part, data) in step.iter().zip(source.read_spans(&spans).await?) {
            let length = data.len() as u64;
            match runs.last_mut().filter(|_| part.continues) {
                Some(run) => run.parts.push(data),
                None => runs.push(Run { offset, parts: vec![data] }),
            }
            offset += length;
        }
        let stored = lane.store(runs).await?;
        let files = moves(step, &stored.extents);
        let count = files.len() as u64;
        let relocations = Vec::from_iter(files.into_iter().map(|file| relocate(lane, file)));
        stream::iter(relocations).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        Ok((offset, count))
    }
}

/// A file that has been deleted since the plan needs no move.
async fn relocate(lane: &Lane, (inode, mut moves): (u64, Vec<Move>)) -> Result<()> {
    moves.sort_by_key(|one| one.from.map(|Extent { offset, .. }| offset));
    for moves in moves.chunks(REWRITE_STEP_EXTENTS).map(Vec::from) {
        let relocate = Relocate { session: lane.session.id, inode, moves, replication: 0 };
        match lane.session.change::<()>(change::Body::Relocate(relocate)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            // The file has been cut up further since the plan, and the next search finds it again.
            Err(error) if error.kind() == ErrorKind::LimitExceeded => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
