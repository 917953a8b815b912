//! The bytes that every contestant moves.

use std::path::Path;

use anyhow::{Result, ensure};
use keelfs_client::Bytes;

/// The payload repeats after this many bytes, which is more than the processor's caches hold.
const PERIOD_BYTES: usize = 64 << 20;

/// Random bytes that repeat, made before any clock starts.
#[derive(Clone)]
pub(crate) struct Payload {
    period: Bytes,
    pub(crate) length: u64,
}

impl Payload {
    pub(crate) fn new(length: u64) -> Payload {
        let mut period = vec![0; PERIOD_BYTES];
        blake3::Hasher::new().finalize_xof().fill(&mut period);
        Payload { period: period.into(), length }
    }

    pub(crate) fn load(path: &Path) -> Result<Payload> {
        let period = std::fs::read(path)?;
        ensure!(period.len() == PERIOD_BYTES, "{} does not have 64 MiB", path.display());
        Ok(Payload { period: period.into(), length: PERIOD_BYTES as u64 })
    }

    pub(crate) fn of_length(&self, length: u64) -> Payload {
        Payload { length, ..self.clone() }
    }

    /// The `size` bytes at offset `number * size`. `size` must be a power of two.
    pub(crate) fn page(&self, number: u64, size: u64) -> Bytes {
        let start = (number * size) as usize % PERIOD_BYTES;
        self.period.slice(start..start + size as usize)
    }

    /// The whole payload, in pieces of `size`, which is a power of two.
    pub(crate) fn pieces(&self, size: usize) -> impl Iterator<Item = Bytes> {
        (0..self.length).step_by(size).map(move |offset| {
            let start = offset as usize % PERIOD_BYTES;
            self.period.slice(start..start + size.min((self.length - offset) as usize))
        })
    }

    pub(crate) fn digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        self.pieces(PERIOD_BYTES).for_each(|piece| _ = hasher.update(&piece));
        hasher.finalize()
    }
}
