//! A window's checksum, of either kind, from the CRCs of its chunks.

use std::sync::LazyLock;

use crc32c::crc32c_combine;
use keelfs_proto::checksum::{CHUNK_BYTES, STEP_BYTES, SUM_BYTES, append_sums, steps};
use keelfs_proto::{Result, fail};
use md5::{Digest, Md5};

use super::Request;
use super::contents::{Contents, shifted, split, told};
use crate::fs::CRC32C;
use crate::schema::{BlockDigest, DataReply, DigestBlock, DigestKind};

const MD5_OF_CRCS: i32 = 1;
const ONE_CRC: i32 = 2;

/// What each bit of a CRC turns into when a chunk follows. Working it out for each chunk is slow.
static PAST_CHUNK: LazyLock<[u32; 32]> =
    LazyLock::new(|| std::array::from_fn(|bit| crc32c_combine(1 << bit, 0, CHUNK_BYTES)));

impl Request<'_> {
    pub(super) fn digest(self, op: DigestBlock) -> Result<()> {
        let (window, contents) = self.contents(&op.subject)?;
        let length = told(&op.subject).min(window.length);
        let mut sums = Vec::new();
        match contents {
            Contents::Here(replica) => {
                let [whole, rest] = split(&replica, shifted(0..length, window.origin));
                replica.append_sums(whole, &mut sums)?;
                if !rest.is_empty() {
                    append_sums(&replica.read(rest)?, &mut sums);
                }
            }
            Contents::Gathered(_) if window.open => {
                fail!(NotFound, "this node does not have the open block")
            }
            Contents::Gathered(source) => {
                for step in steps(shifted(0..length, window.offset), STEP_BYTES) {
                    self.socket.require_peer()?;
                    sums.extend(self.shared.runtime.block_on(source.sums(step))?);
                }
            }
        }
        let kind = op.kind.and_then(|kind| kind.kind).unwrap_or(MD5_OF_CRCS);
        let digest = match kind {
            MD5_OF_CRCS => Md5::digest(&sums).to_vec(),
            ONE_CRC => compose(&sums, length).to_be_bytes().to_vec(),
            _ => fail!(Unsupported, "KeelFS does not know checksums of kind {kind}"),
        };
        let digest = BlockDigest {
            chunk_bytes: CHUNK_BYTES as u32,
            chunks: (sums.len() / SUM_BYTES) as u64,
            digest: digest.into(),
            crc: CRC32C,
            kind: DigestKind { kind: Some(kind) },
        };
        Ok(self.reply(&DataReply { digest: Some(digest), ..DataReply::default() })?)
    }
}

/// The CRC of `length` bytes, from those of their chunks.
fn compose(sums: &[u8], length: u64) -> u32 {
    let (sums, _) = sums.as_chunks::<SUM_BYTES>();
    let Some((last, whole)) = sums.split_last() else { return 0 };
    let past_chunk = |crc: u32| {
        (0..32).filter(|bit| crc >> bit & 1 == 1).fold(0, |all, bit| all ^ PAST_CHUNK[bit])
    };
    let crc = whole.iter().fold(0, |crc, sum| past_chunk(crc) ^ u32::from_be_bytes(*sum));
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
