//! HDFS's file checksum: an MD5 of each block's MD5 of its chunks' CRCs.
//!
//! "Block" here is a virtual block of the file's block size, wherever the bytes really lie, so
//! packing, appends and pipeline failures do not change the result.
//!
//! A sparse file can be far longer than anything stored, and summing its holes never waits for a
//! node. So every loop here yields to the runtime after a bounded amount of work. Otherwise it
//! would keep a thread from all other tasks, and could not be dropped when its caller leaves.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::data::Op;
use keelfs_proto::checksum::{
    CHUNK_BYTES, STEP_BYTES, append_sums, chunk_start, steps, sum, sums_len,
};
use keelfs_proto::{Result, fail};
use md5::{Digest, Md5};
use tokio::task::yield_now;

use super::source::FileSource;
use super::span::BlockSpan;
use crate::types::DataNodeInfo;

const DIGEST_BYTES: u64 = 16;
/// How much is hashed between two yields, in a fraction of a millisecond.
const HASHED_BYTES_MAX: u64 = 64 * 1024;

/// A file's checksum, as `hdfs dfs -checksum` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChecksum {
    /// The name of the algorithm, such as `MD5-of-0MD5-of-512CRC32C`.
    pub algorithm: String,
    /// The chunk size, the chunks per block and the digest.
    pub bytes: Vec<u8>,
}

impl FileSource {
    /// The checksum that HDFS gives a file with the same bytes and block size.
    pub async fn checksum(&self) -> Result<FileChecksum> {
        file_checksum(self).await
    }

    /// The CRC of each chunk of `range`, which starts on a chunk and has at most [`STEP_BYTES`].
    /// They are the stored CRCs where that is possible.
    pub async fn sums(&self, range: Range<u64>) -> Result<Vec<u8>> {
        sums(self, range).await
    }
}

async fn file_checksum(source: &FileSource) -> Result<FileChecksum> {
    let block_size = source.status.block_size;
    let blocks = source.length.div_ceil(block_size);
    let (mut digests, mut of_hole, mut next) = (Md5::new(), None, 0);
    while next < blocks {
        let start = next * block_size;
        let holes = (source.seek(start, true).await? - start) / block_size;
        // All blocks that are one whole hole have the same digest.
        let digest = match of_hole.filter(|_| holes > 0) {
            Some(digest) => digest,
            None => block_digest(source, start..source.length.min(start + block_size)).await?,
        };
        of_hole = of_hole.or((holes > 0).then_some(digest));
        hash_repeated(&mut digests, digest, holes.max(1)).await;
        next += holes.max(1);
    }
    // Hadoop hashes its whole buffer, whose capacity starts at 32 bytes and doubles.
    hash_repeated(&mut digests, [0; _], blocks.next_power_of_two().max(2) - blocks).await;
    let (chunk, crc) = if source.length == 0 { (0, "CRC32") } else { (CHUNK_BYTES, "CRC32C") };
    let chunks = if source.length > block_size { block_size / CHUNK_BYTES as u64 } else { 0 };
    let (size, count) = ((chunk as u32).to_be_bytes(), chunks.to_be_bytes());
    Ok(FileChecksum {
        algorithm: format!("MD5-of-{chunks}MD5-of-{chunk}{crc}"),
        bytes: [&size[..], &count, &digests.finalize()].concat(),
    })
}

async fn block_digest(
    source: &FileSource,
    block: Range<u64>,
) -> Result<[u8; DIGEST_BYTES as usize]> {
    let mut digest = Md5::new();
    for step in steps(block, STEP_BYTES) {
        digest.update(sums(source, step).await?);
    }
    Ok(digest.finalize().into())
}

async fn hash_repeated(hash: &mut Md5, digest: [u8; DIGEST_BYTES as usize], count: u64) {
    let run = digest.repeat(count.min(HASHED_BYTES_MAX / DIGEST_BYTES) as usize);
    for step in steps(0..count * DIGEST_BYTES, HASHED_BYTES_MAX) {
        hash.update(&run[..(step.end - step.start) as usize]);
        yield_now().await;
    }
}

async fn sums(source: &FileSource, range: Range<u64>) -> Result<Vec<u8>> {
    yield_now().await;
    let whole = range.start..chunk_start(range.end);
    let stored = stored_sums(source, whole.clone()).await?;
    let rest = if stored.is_some() { whole.end..range.end } else { range };
    let mut sums = Vec::from(stored.unwrap_or_default());
    append_sums(&source.read(rest).await?, &mut sums);
    Ok(sums)
}

/// The first part of `range` whose CRCs are best asked for together.
pub(super) fn first_step(source: &FileSource, range: Range<u64>) -> Range<u64> {
    let block_end = (range.start + 1).next_multiple_of(source.status.block_size);
    range.start..range.end.min(block_end).min(range.start + STEP_BYTES)
}

/// The checksums of a range of whole chunks, if they are known without reading it: it is a hole, or
/// lies in one block on that block's own chunk grid.
async fn stored_sums(source: &FileSource, range: Range<u64>) -> Result<Option<Bytes>> {
    let spans = source.spans(range.clone()).await?;
    let is_on_grid =
        |span: &BlockSpan| chunk_start(span.extent.block_offset) == span.extent.block_offset;
    match &spans[..] {
        [] => {
            let chunks = (range.end - range.start) as usize / CHUNK_BYTES;
            Ok(Some(sum(&[0; CHUNK_BYTES]).to_be_bytes().repeat(chunks).into()))
        }
        [span] if span.range() == range && is_on_grid(span) => Ok(ask_nodes(source, span).await),
        _ => Ok(None),
    }
}

/// If no node answers, reading the bytes will say what is wrong.
async fn ask_nodes(source: &FileSource, span: &BlockSpan) -> Option<Bytes> {
    let cluster = &source.cluster;
    let mut nodes = span.replicas.in_order(cluster);
    nodes.retain(|node| span.replicas.good().any(|good| good.id == node.id));
    let ask = |node: Arc<DataNodeInfo>, _| async move {
        match cluster.nodes.call(&node, Op::Checksums, &span.request()).await?.checksums {
            Some(sums) if sums.len() == sums_len(span.extent.length as usize) => Ok(sums),
            _ => fail!(Other, "the reply lacks some checksums"),
        }
    };
    cluster.hedging.first_success(&nodes, &ask).await.ok()
}
