//! The checksum work that a bare program must do, as a DataNode does.

use anyhow::{Result, ensure};
use keelfs_proto::checksum::append_sums;

/// The CRC32C of every 512 bytes, by KeelFS's own routine, added up.
#[derive(Default)]
pub(crate) struct Sums {
    pub(super) total: u64,
    scratch: Vec<u8>,
}

impl Sums {
    pub(crate) fn add(&mut self, data: &[u8]) {
        self.scratch.clear();
        append_sums(data, &mut self.scratch);
        let (sums, _) = self.scratch.as_chunks();
        self.total += sums.iter().map(|sum| u64::from(u32::from_be_bytes(*sum))).sum::<u64>();
    }

    pub(super) fn check(&self, other: u64) -> Result<()> {
        ensure!(self.total == other, "the bare program damaged its bytes");
        Ok(())
    }
}
