//! Reading every replica of a volume now and then, to find damage before a reader needs the bytes.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::{Buf, BufMut};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::{BlockId, ErrorKind, Result};
use tracing::debug;

use crate::Node;
use crate::pace::Pace;
use crate::store::LastRead;
use crate::volume::Volume;

const FILE: &str = "scrub";
const START: [u8; 12] = *b"KEELSCRB\0\0\0\x01";
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// Finding a replica costs a disk about as much as reading this many bytes.
const REPLICA_BYTES_MIN: u64 = 128 * 1024;

/// How far the scrubber is, kept so that restarts cannot starve the later blocks. Without a whole
/// file, a pass starts at once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Progress {
    /// The block to go on from, or 0 between two passes.
    next: u64,
    /// When the last pass began, in milliseconds since 1970.
    began: u64,
}

/// Runs for as long as the process does.
pub(crate) fn run(node: &Node, volume: &Arc<Volume>) {
    let (config, path) = (&node.config, volume.dir.join(FILE));
    let pace = Pace::new(config.scrub_rate);
    let mut progress =
        volume.disk.read(&path).ok().and_then(|bytes| Progress::decode(&bytes)).unwrap_or_default();
    let (mut saved, now) = (Instant::now(), || UNIX_EPOCH.elapsed().unwrap_or_default());
    loop {
        if progress.next == 0 {
            // A clock that was set back cannot make this longer than one interval.
            sleep(
                config
                    .scrub_interval
                    .saturating_sub(now().saturating_sub(Duration::from_millis(progress.began))),
            );
            progress.began = now().as_millis() as u64;
        }
        let block = node.store.next_on(volume, BlockId(progress.next));
        if block.is_some_and(|block| {
            check(node, block, &pace).is_err_and(|error| error.kind() == ErrorKind::Unavailable)
        }) {
            sleep(config.heartbeat);
            continue;
        }
        progress.next = block.map_or(0, |block| block.0 + 1);
        if (block.is_none() || saved.elapsed() > SAVE_INTERVAL) && !volume.is_out() {
            saved = Instant::now();
            if let Err(error) = volume.disk.replace(&path, &progress.encode()) {
                debug!(%error, "cannot save the scrubber's progress");
            }
        }
    }
}

/// The store reports whatever damage this finds.
fn check(node: &Node, block: BlockId, pace: &Pace) -> Result<()> {
    let mut last = LastRead::default();
    let reader = node.store.reader(block, &mut last)?;
    let length = reader.readable.length;
    // It is the disk that is in doubt, and what is read here is of no use to readers.
    reader.uncache();
    let checked = (0..length).step_by(PACKET_BYTES_MAX).try_for_each(|start| {
        let end = length.min(start + PACKET_BYTES_MAX as u64);
        pace.admit((end - start).max(REPLICA_BYTES_MIN));
        reader.verify(start..end)
    });
    reader.uncache();
    checked.inspect_err(|error| node.store.condemn(&last, error))
}

impl Progress {
    fn encode(self) -> Vec<u8> {
        let mut bytes = START.to_vec();
        [self.next, self.began].into_iter().for_each(|number| bytes.put_u64(number));
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Progress> {
        let mut body = bytes.strip_prefix(&START)?;
        let progress = Progress { next: body.try_get_u64().ok()?, began: body.try_get_u64().ok()? };
        (progress.encode() == bytes).then_some(progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_progress_is_none() {
        let progress = Progress { next: 7, began: 9 };
        let mut bytes = progress.encode();
        assert_eq!(Progress::decode(&bytes), Some(progress));
        bytes[19] ^= 1;
        assert_eq!(Progress::decode(&bytes).or(Progress::decode(&bytes[..15])), None);
    }
}
