//! The checksums that HDFS keeps of its blocks, and how to compute the same checksum of a copy.
//!
//! A block is cut into chunks from its own start, and each has a CRC. The writer chose their size
//! and the kind of CRC. The block's checksum is an MD5 of those CRCs, which its DataNode has in a
//! file of their own, so asking for it reads under 1% of the block and moves 16 bytes.

use std::ops::Range;

use keelfs_proto::checksum::CHUNK_BYTES;
use md5::{Digest, Md5};

/// A block of a file, and its checksum if a DataNode has reported one.
pub(crate) struct BlockSum {
    pub(crate) range: Range<u64>,
    pub(crate) sum: Option<(Chunking, [u8; 16])>,
}

/// How a block is cut into chunks, and which CRC each chunk has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunking {
    pub(crate) crc: Crc,
    /// The size of a chunk, which is never 0.
    pub(crate) bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crc {
    Ieee,
    Castagnoli,
}

impl Chunking {
    /// Hadoop's default, and the only one that KeelFS stores.
    pub(crate) const DEFAULT: Chunking = Chunking { crc: Crc::Castagnoli, bytes: CHUNK_BYTES };

    pub(crate) fn sum(self, chunk: &[u8]) -> [u8; 4] {
        match self.crc {
            Crc::Castagnoli => crc32c::crc32c(chunk).to_be_bytes(),
            Crc::Ieee => {
                let mut crc = flate2::Crc::new();
                crc.update(chunk);
                crc.sum().to_be_bytes()
            }
        }
    }
}

/// Computes HDFS's checksum of one block.
pub(crate) struct BlockSummer {
    chunking: Chunking,
    md5: Md5,
    /// The bytes of a chunk that is not complete yet.
    partial: Vec<u8>,
}

impl BlockSummer {
    pub(crate) fn new(chunking: Chunking) -> BlockSummer {
        BlockSummer { chunking, md5: Md5::new(), partial: Vec::new() }
    }

    pub(crate) fn add_bytes(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(bytes);
        let chunks = self.partial.chunks_exact(self.chunking.bytes);
        let whole = self.partial.len() - chunks.remainder().len();
        chunks.for_each(|chunk| self.md5.update(self.chunking.sum(chunk)));
        self.partial.drain(..whole);
    }

    /// Adds stored CRCs, in place of the bytes that they were computed from.
    pub(crate) fn add_sums(&mut self, sums: &[u8]) {
        self.md5.update(sums);
    }

    pub(crate) fn finish(mut self) -> [u8; 16] {
        if !self.partial.is_empty() {
            self.md5.update(self.chunking.sum(&self.partial));
        }
        self.md5.finalize().into()
    }
}
