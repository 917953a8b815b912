//! The checksums that HDFS keeps of its blocks, and taking the same of other bytes.
//!
//! A block is cut into chunks from its own start, and each has a CRC. The writer chose their size and
//! the kind of CRC. The block's checksum is an MD5 of those CRCs, which its DataNode has in a file of
//! their own, so asking for it reads under 1% of the block and moves 16 bytes.

use std::ops::Range;

use keelfs_proto::checksum::CHUNK_BYTES;
use md5::{Digest, Md5};

/// A block of a file, and its checksum if that could be had.
pub(crate) struct BlockSum {
    pub(crate) range: Range<u64>,
    pub(crate) sum: Option<(Chunking, [u8; 16])>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunking {
    pub(crate) crc: Crc,
    /// Never 0.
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

pub(crate) struct BlockSummer {
    chunking: Chunking,
    md5: Md5,
    /// The start of a chunk.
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

    /// In place of the bytes that they are of.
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
