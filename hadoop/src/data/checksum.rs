//! `BLOCK_CHECKSUM`: a virtual block's checksum, computed from the CRCs of its chunks.
//!
//! Clients combine the blocks' checksums into the file's, which DistCp compares between clusters.
//! So the result must be what HDFS gives for the same bytes.

use std::sync::LazyLock;

use crc32c::crc32c_combine;
use keelfs_proto::checksum::{CHUNK_BYTES, STEP_BYTES, SUM_BYTES, append_sums, steps};
use keelfs_proto::{Result, fail};
use md5::{Digest, Md5};

use super::block_source::{BlockSource, claimed_length, shifted, split_at_last_chunk};
use super::operation::DataOperation;
use crate::schema::{
    BlockChecksum, BlockChecksumOptions, BlockOpResponse, CRC32C, OpBlockChecksum,
};

/// The MD5 of the chunks' CRCs, which is HDFS's default.
const MD5_CRC: i32 = 1;
/// One CRC of all the bytes, which does not depend on the sizes of chunks and blocks.
const COMPOSITE_CRC: i32 = 2;

/// What each bit of a CRC contributes once a whole chunk has followed it. CRCs are linear, so this
/// table replaces a slow call of `crc32c_combine` for each chunk.
static SHIFT_BY_CHUNK: LazyLock<[u32; 32]> =
    LazyLock::new(|| std::array::from_fn(|bit| crc32c_combine(1 << bit, 0, CHUNK_BYTES)));

impl DataOperation<'_> {
    pub(super) fn block_checksum(self, op: OpBlockChecksum) -> Result<()> {
        let (virtual_block, source) = self.source(&op.base_header)?;
        let length = claimed_length(&op.base_header).min(virtual_block.length);
        let mut sums = Vec::new();
        match source {
            BlockSource::LocalReplica(replica) => {
                let [whole, rest] =
                    split_at_last_chunk(&replica, shifted(0..length, virtual_block.origin));
                replica.append_sums(whole, &mut sums)?;
                if !rest.is_empty() {
                    append_sums(&replica.read(rest)?, &mut sums);
                }
            }
            BlockSource::Gathered(_) if virtual_block.is_open => {
                fail!(NotFound, "this node does not have the open block")
            }
            BlockSource::Gathered(source) => {
                for step in steps(shifted(0..length, virtual_block.offset), STEP_BYTES) {
                    self.socket.require_peer()?;
                    sums.extend(self.context.runtime.block_on(source.sums(step))?);
                }
            }
        }
        let kind = op.kind.and_then(|kind| kind.kind).unwrap_or(MD5_CRC);
        let digest = match kind {
            MD5_CRC => Md5::digest(&sums).to_vec(),
            COMPOSITE_CRC => compose(&sums, length).to_be_bytes().to_vec(),
            _ => fail!(Unsupported, "KeelFS does not know checksums of kind {kind}"),
        };
        let digest = BlockChecksum {
            chunk_bytes: CHUNK_BYTES as u32,
            chunks: (sums.len() / SUM_BYTES) as u64,
            digest: digest.into(),
            crc: CRC32C,
            kind: BlockChecksumOptions { kind: Some(kind) },
        };
        Ok(self.reply(&BlockOpResponse { digest: Some(digest), ..BlockOpResponse::default() })?)
    }
}

/// The CRC of `length` bytes, from the CRCs of their chunks. Only the last chunk may be short.
fn compose(sums: &[u8], length: u64) -> u32 {
    let (sums, _) = sums.as_chunks::<SUM_BYTES>();
    let Some((last, whole)) = sums.split_last() else { return 0 };
    let shift_by_chunk = |crc: u32| {
        (0..32).filter(|bit| crc >> bit & 1 == 1).fold(0, |all, bit| all ^ SHIFT_BY_CHUNK[bit])
    };
    let crc = whole.iter().fold(0, |crc, sum| shift_by_chunk(crc) ^ u32::from_be_bytes(*sum));
    crc32c_combine(crc, u32::from_be_bytes(*last), length as usize - whole.len() * CHUNK_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_composed_crc_is_that_of_all_the_bytes() {
        for length in [0, 1, 512, 513, 1024, 5000] {
            let data: Vec<u8> = (0..length).map(|at| (at * 7 + at / 256) as u8).collect();
            let mut sums = Vec::new();
            append_sums(&data, &mut sums);
            assert_eq!(compose(&sums, length), crc32c::crc32c(&data), "{length}");
        }
    }
}
