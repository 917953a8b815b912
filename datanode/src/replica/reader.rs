//! Reading a replica's bytes and checksums, in whole chunks.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use keelfs_disk::{Disk, File};
use keelfs_proto::checksum::{chunk_start, first_mismatch};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::ShortCircuitLayout;
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};

use super::slot::{Slot, sum_position};
use super::{BlockPrefix, ReplicaPaths};

/// A replica's files, open for reading. Every range must start on a chunk boundary, and end on one
/// or at the end of `readable`.
pub(crate) struct ReplicaReader {
    pub(crate) data: File,
    meta: File,
    pub(crate) readable: BlockPrefix,
}

impl ReplicaReader {
    pub(crate) fn open(
        disk: &Disk,
        paths: &ReplicaPaths,
        block: BlockId,
        readable: BlockPrefix,
    ) -> Result<ReplicaReader> {
        let (data, meta) = (disk.open_read(&paths.data)?, disk.open_read(&paths.meta)?);
        // This checks the block id in the slots. The two files of another block would match each
        // other's checksums, and pass every later check.
        Slot::read_both(&meta, block)?;
        if data.size()? < readable.length {
            fail!(Corrupt, "{} has been cut short", paths.data.display());
        }
        Ok(ReplicaReader { data, meta, readable })
    }

    pub(crate) fn append_sums(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        append(&self.meta, sum_position(range.start)..sum_position(range.end), out)?;
        if range.end != chunk_start(range.end) {
            out.extend_from_slice(&self.readable.tail_sum.to_be_bytes());
        }
        Ok(())
    }

    pub(crate) fn append_data(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        append(&self.data, range, out)
    }

    /// The data file and the `.meta` file, for a short-circuit read.
    pub(crate) fn files(&self) -> [BorrowedFd<'_>; 2] {
        [self.data.as_fd(), self.meta.as_fd()]
    }

    /// What a short-circuit reader needs to know to read and verify those files.
    pub(crate) fn short_circuit_layout(&self) -> ShortCircuitLayout {
        let BlockPrefix { length, tail_sum } = self.readable;
        ShortCircuitLayout { length, sums_at: sum_position(0), tail_sum }
    }

    /// Drops both files from the page cache.
    pub(crate) fn uncache(&self) {
        self.data.uncache();
        self.meta.uncache();
    }

    /// Checks the bytes against their checksums.
    pub(crate) fn verify(&self, range: Range<u64>) -> Result<()> {
        for start in range.clone().step_by(PACKET_BYTES_MAX) {
            let piece = start..range.end.min(start + PACKET_BYTES_MAX as u64);
            let (mut data, mut sums) = (Vec::new(), Vec::new());
            self.append_data(piece.clone(), &mut data)?;
            self.append_sums(piece, &mut sums)?;
            if let Some(bad) = first_mismatch(&data, &sums) {
                let (path, offset) = (self.data.path().display(), start + bad as u64);
                fail!(Corrupt, "{path} fails its checksum at offset {offset}");
            }
        }
        Ok(())
    }
}

fn append(file: &File, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.resize(start + (range.end - range.start) as usize, 0);
    file.read_exact_at(&mut out[start..], range.start).map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => error.into(),
        // A sector that cannot be read is as lost as one that reads wrong.
        _ => Error::new(ErrorKind::Corrupt, error.to_string()),
    })
}
