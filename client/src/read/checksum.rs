//! HDFS's file checksum: an MD5 of each block's MD5 of its chunks' CRCs.
//!
//! "Block" here is a window of the file's block size, wherever the bytes really lie, so packing,
//! appends and pipeline failures do not change the result.

use std::ops::Range;

use bytes::Bytes;
use keelfs_proto::Result;
use keelfs_proto::checksum::{CHUNK_BYTES, STEP_BYTES, append_sums, chunk_start, steps, sums_len};
use keelfs_proto::data::Op;
use md5::{Digest, Md5};

use super::Source;

/// A file's checksum, as `hdfs dfs -checksum` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChecksum {
    /// Such as `MD5-of-0MD5-of-512CRC32C`.
    pub algorithm: String,
    /// The chunk size, the chunks per block and the digest.
    pub bytes: Vec<u8>,
}

pub(super) async fn of(source: &Source) -> Result<FileChecksum> {
    let block_size = source.status.block_size;
    let mut digests = Vec::new();
    for block in steps(0..source.length, block_size) {
        let mut digest = Md5::new();
        for step in steps(block, STEP_BYTES) {
            digest.update(sums(source, step).await?);
        }
        digests.extend(digest.finalize());
    }
    // Hadoop hashes its whole buffer, whose capacity starts at 32 and doubles.
    digests.resize(digests.len().next_power_of_two().max(32), 0);
    let (chunk, crc) = if source.length == 0 { (0, "CRC32") } else { (CHUNK_BYTES, "CRC32C") };
    let chunks = if source.length > block_size { block_size / CHUNK_BYTES as u64 } else { 0 };
    let (size, count) = ((chunk as u32).to_be_bytes(), chunks.to_be_bytes());
    Ok(FileChecksum {
        algorithm: format!("MD5-of-{chunks}MD5-of-{chunk}{crc}"),
        bytes: [&size[..], &count, &Md5::digest(digests)].concat(),
    })
}

/// The CRC of each chunk of `range`, which starts on a chunk and has at most [`STEP_BYTES`].
pub(super) async fn sums(source: &Source, range: Range<u64>) -> Result<Vec<u8>> {
    let whole = range.start..chunk_start(range.end);
    let stored = stored_sums(source, whole.clone()).await?;
    let rest = if stored.is_some() { whole.end..range.end } else { range };
    let mut sums = Vec::from(stored.unwrap_or_default());
    append_sums(&source.read(rest).await?, &mut sums);
    Ok(sums)
}

/// The first part of `range` whose CRCs are best asked for together.
pub(super) fn first_step(source: &Source, range: Range<u64>) -> Range<u64> {
    let block_end = (range.start + 1).next_multiple_of(source.status.block_size);
    range.start..range.end.min(block_end).min(range.start + STEP_BYTES)
}

/// The stored checksums of `range`, if it lies in one block on that block's own chunk grid.
async fn stored_sums(source: &Source, range: Range<u64>) -> Result<Option<Bytes>> {
    let spans = source.spans(range.clone()).await?;
    let [span] = &spans[..] else { return Ok(None) };
    if span.range() == range && chunk_start(span.extent.block_offset) == span.extent.block_offset {
        for node in span.replicas.good() {
            // If no node answers, reading the bytes will say what is wrong.
            let reply = source.cluster.nodes.call(node, Op::Checksums, &span.request()).await;
            let sums = reply.ok().and_then(|reply| reply.checksums);
            if sums.as_ref().is_some_and(|s| s.len() == sums_len(span.extent.length as usize)) {
                return Ok(sums);
            }
        }
    }
    Ok(None)
}
