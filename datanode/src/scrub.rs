//! The scrubber, which HDFS calls the block scanner. It reads every closed replica of a volume now
//! and then, so that corruption is found and repaired while other replicas are still good.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use keelfs_net::rate_limiter::RateLimiter;
use keelfs_os::clock;
use keelfs_os::thread::sleep;
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::{BlockId, ErrorKind, Result};
use tracing::debug;

use crate::node::DataNode;
use crate::store::CachedReader;
use crate::volume::Volume;

const FILE: &str = "scrub";
const START: [u8; 12] = *b"KEELSCRB\0\0\0\x01";
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// Finding a replica costs a disk about as much as reading this many bytes.
const REPLICA_BYTES_MIN: u64 = 128 * 1024;

/// How far the scrubber has got. It is saved on the volume, since a node that restarts often would
/// otherwise never reach its later blocks. If the file is missing or damaged, a pass starts at
/// once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ScrubProgress {
    /// The block to go on from. Between two passes it is `None`, which is stored as 0.
    next: Option<BlockId>,
    /// When the last pass began, in milliseconds since 1970.
    began_ms: u64,
}

/// Scrubs one volume, in the order of block ids. It never returns.
pub(crate) fn run(node: &DataNode, volume: &Arc<Volume>) {
    let (config, path) = (&node.config, volume.dir.join(FILE));
    let limiter = RateLimiter::new(config.scrub_rate);
    let mut progress = volume
        .disk
        .read(&path)
        .ok()
        .and_then(|bytes| ScrubProgress::decode(&bytes))
        .unwrap_or_default();
    let (mut saved, now) = (clock::now(), clock::since_epoch);
    loop {
        if progress.next.is_none() {
            // A clock that was set back cannot make this longer than one interval.
            sleep(
                config
                    .scrub_interval
                    .saturating_sub(now().saturating_sub(Duration::from_millis(progress.began_ms))),
            );
            progress.began_ms = now().as_millis() as u64;
        }
        let block = node.store.next_on(volume, progress.next.unwrap_or_default());
        if block.is_some_and(|block| {
            check(node, block, &limiter).is_err_and(|error| error.kind() == ErrorKind::Unavailable)
        }) {
            sleep(config.heartbeat);
            continue;
        }
        progress.next = block.map(|block| BlockId(block.0 + 1));
        if (block.is_none() || clock::since(saved) > SAVE_INTERVAL) && !volume.is_out_of_use() {
            saved = clock::now();
            if let Err(error) = volume.disk.replace(&path, &progress.encode()) {
                debug!(%error, "cannot save the scrubber's progress");
            }
        }
    }
}

/// Verifies one replica, and has the store report it if it is corrupt.
fn check(node: &DataNode, block: BlockId, limiter: &RateLimiter) -> Result<()> {
    let mut cached = CachedReader::default();
    let reader = node.store.reader(block, &mut cached)?;
    let length = reader.readable.length;
    // Dropping the cached pages first makes the check read the disk. Dropping them afterwards keeps
    // the scrubber from pushing readers' pages out of the cache.
    reader.uncache();
    let checked = (0..length).step_by(PACKET_BYTES_MAX).try_for_each(|start| {
        let end = length.min(start + PACKET_BYTES_MAX as u64);
        limiter.acquire_blocking((end - start).max(REPLICA_BYTES_MIN));
        reader.verify(start..end)
    });
    reader.uncache();
    checked.inspect_err(|error| node.store.report_if_corrupt(&cached, error))
}

impl ScrubProgress {
    fn encode(self) -> Vec<u8> {
        let mut bytes = START.to_vec();
        [self.next.map_or(0, |block| block.0), self.began_ms]
            .into_iter()
            .for_each(|number| bytes.put_u64(number));
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<ScrubProgress> {
        let mut body = bytes.strip_prefix(&START)?;
        let next = Some(body.try_get_u64().ok()?).filter(|block| *block != 0).map(BlockId);
        let progress = ScrubProgress { next, began_ms: body.try_get_u64().ok()? };
        (progress.encode() == bytes).then_some(progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_progress_is_none() {
        let progress = ScrubProgress { next: Some(BlockId(7)), began_ms: 9 };
        let mut bytes = progress.encode();
        assert_eq!(ScrubProgress::decode(&bytes), Some(progress));
        bytes[19] ^= 1;
        assert_eq!(ScrubProgress::decode(&bytes).or(ScrubProgress::decode(&bytes[..15])), None);
    }
}
