//! A digest that depends only on the bytes: BLAKE3 over the CRC32C of each 512 of them.
//!
//! KeelFS stores those CRCs, so its side of a comparison transfers under 1% of the file. The digest
//! finds damage, but not every edit. For example, all chunks that consist of a record followed by
//! that record's CRC32C have the same CRC.

use keelfs_proto::checksum::{CHUNK_BYTES, append_sums};

pub(crate) type Digest = blake3::Hash;

#[derive(Default)]
pub(crate) struct Digester {
    hasher: blake3::Hasher,
    /// The bytes of a chunk that is not complete yet.
    partial: Vec<u8>,
    sums: Vec<u8>,
}

impl Digester {
    pub(crate) fn add_bytes(&mut self, mut bytes: &[u8]) {
        self.sums.clear();
        if !self.partial.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.partial.len()));
            self.partial.extend_from_slice(head);
            bytes = rest;
            if self.partial.len() == CHUNK_BYTES {
                append_sums(&self.partial, &mut self.sums);
                self.partial.clear();
            }
        }
        let (whole, rest) = bytes.split_at(bytes.len() / CHUNK_BYTES * CHUNK_BYTES);
        append_sums(whole, &mut self.sums);
        self.partial.extend_from_slice(rest);
        self.hasher.update(&self.sums);
    }

    /// Adds stored CRCs, in place of the bytes that they were computed from.
    pub(crate) fn add_sums(&mut self, sums: &[u8]) {
        self.hasher.update(sums);
    }

    pub(crate) fn finish(mut self) -> Digest {
        self.sums.clear();
        append_sums(&self.partial, &mut self.sums);
        self.hasher.update(&self.sums).finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_the_same_however_the_bytes_arrive_and_changes_with_any() {
        let of = |bytes: &[u8], step| {
            let mut digester = Digester::default();
            bytes.chunks(step).for_each(|piece| digester.add_bytes(piece));
            digester.finish()
        };
        for length in [0, 1, 511, 512, 513, 2000] {
            let bytes = Vec::from_iter((0..length).map(|at| (at * 7 % 251) as u8));
            let (mut stored, mut sums) = (Digester::default(), Vec::new());
            append_sums(&bytes, &mut sums);
            stored.add_sums(&sums);
            let stored = stored.finish();
            assert!([1, 3, 511, 512, 700, 5000].iter().all(|step| of(&bytes, *step) == stored));
            for at in 0..length {
                let mut changed = bytes.clone();
                changed[at] ^= 1;
                assert_ne!(of(&changed, 700), stored);
            }
        }
    }
}
