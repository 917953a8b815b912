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
use keelfs_client_core::{
    BlockSpan, BlockWriter, Config, CoreClient, ExtentMove, ExtentOwner, Session, WriteRun,
};
use keelfs_net::rate_limiter::RateLimiter;
use keelfs_os::clock;
use keelfs_proto::checksum::chunk_end;
use keelfs_proto::limits::REWRITE_STEP_EXTENTS;
use keelfs_proto::{BlockId, ErrorKind, Result};
use steps::{StepPart, moves, steps};
use tokio::time::sleep;
use tracing::{debug, info, warn};

/// The edits of files that are relocated at the same time share their syncs.
const FILES_AT_ONCE: usize = 32;
/// A file takes an edit however little of it moves, so it counts as at least this much against the
/// rate.
const FILE_COST_MIN: u64 = 16 * 1024;

/// Rewrites ranges of blocks, within a rate.
pub struct Compactor {
    client: CoreClient,
    name: String,
    limiter: RateLimiter,
}

impl Compactor {
    /// `client` is an administrator's, and `name` tells this compactor from the others.
    pub fn new(client: CoreClient, name: String, bytes_per_second: u64) -> Compactor {
        Compactor { client, name, limiter: RateLimiter::new(bytes_per_second) }
    }

    /// Connects with `config`, an administrator's, and does the leader's rewrites for ever. While
    /// there are none, it asks again after each `pause`.
    pub async fn run(config: Config, name: String, bytes_per_second: u64, pause: Duration) {
        let client = loop {
            match CoreClient::connect(config.clone()).await {
                Ok(client) => break client,
                // The hosting node's heartbeats fail too, and log a warning.
                Err(error) => debug!(%error, "the compactor cannot connect"),
            }
            sleep(pause).await;
        };
        let mut compactor = Compactor::new(client, name, bytes_per_second);
        loop {
            match compactor.work().await {
                Ok(Some(bytes)) => info!(bytes, "compacted"),
                Ok(None) => sleep(pause).await,
                Err(error) => {
                    warn!(%error, "cannot compact");
                    sleep(10 * pause).await;
                }
            }
        }
    }

    /// Does one rewrite and returns the bytes that it moved, or `None` if the leader has none.
    pub async fn work(&mut self) -> Result<Option<u64>> {
        let Some(mut rewrite) = self.client.namenode().claim_rewrite(self.name.clone()).await?
        else {
            // An idle compactor keeps no session.
            return self.client.close().await.map(|()| None);
        };
        let whole = BlockSpan::all_of(std::mem::take(&mut rewrite.blocks), &rewrite.nodes);
        let blocks = HashMap::from_iter(whole.into_iter().map(|span| (span.extent.block, span)));
        let writer = BlockWriter::dedicated(&self.client.session().await?, rewrite.replication);
        let mut moved = 0;
        for step in steps(&rewrite, |block| blocks.contains_key(&block)) {
            self.limiter.ready().await;
            let (began, (bytes, files)) = (clock::now(), self.step(&writer, &blocks, &step).await?);
            let padded = step.iter().map(|part| chunk_end(part.range.end - part.range.start));
            self.limiter.charge(padded.sum::<u64>().max(files * FILE_COST_MIN), began);
            moved += bytes;
        }
        Ok(Some(moved))
    }

    /// Copies one step and relocates its files. Returns how many bytes and files that were.
    async fn step(
        &self,
        writer: &BlockWriter,
        blocks: &HashMap<BlockId, BlockSpan>,
        step: &[StepPart<'_>],
    ) -> Result<(u64, u64)> {
        let spans =
            Vec::from_iter(step.iter().map(|part| blocks[&part.block].cut(part.range.clone())));
        let (mut runs, mut offset) = (Vec::<WriteRun>::new(), 0);
        for (part, data) in step.iter().zip(self.client.read_spans(&spans).await?) {
            let length = data.len() as u64;
            match runs.last_mut().filter(|_| part.continues) {
                Some(run) => run.parts.push(data),
                None => runs.push(WriteRun { offset, parts: vec![data] }),
            }
            offset += length;
        }
        let stored = writer.store(runs).await?;
        let files = moves(step, &stored.extents);
        let count = files.len() as u64;
        let relocations =
            Vec::from_iter(files.into_iter().map(|file| relocate(writer.session(), file)));
        stream::iter(relocations).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        Ok((offset, count))
    }
}

/// A file that has been deleted since the plan needs no move.
async fn relocate(
    session: &Session,
    (file, mut moves): (ExtentOwner, Vec<ExtentMove>),
) -> Result<()> {
    moves.sort_by_key(|extent| extent.from.offset);
    for moves in moves.chunks(REWRITE_STEP_EXTENTS).map(Vec::from) {
        match session.namenode().relocate(session.id(), file, moves).await {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            // The file has been cut up further since the plan, and the next search finds it again.
            Err(error) if error.kind() == ErrorKind::LimitExceeded => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
