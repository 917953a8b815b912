//! How much of a volume the files of jobs may take.

use std::io;
use std::path::Path;

/// The space that even an empty file is charged. By default ext4 has one inode for this many bytes,
/// so the limit on space also bounds the inodes that jobs take.
pub const FILE_BYTES_MIN: u64 = 16 * 1024;

const LAST_BYTES_MAX: u64 = 64 << 20;

/// How much of a volume jobs may take.
#[derive(Clone, Copy, Debug)]
pub struct ScratchLimit {
    /// The space that the DataNode leaves free of replicas.
    pub reserved_bytes: u64,
    /// The share that jobs may take of the room beyond the reserve.
    pub percent: u32,
}

impl ScratchLimit {
    /// The limit while jobs have `used` bytes and `free` are left. On a volume that replicas have
    /// filled, jobs may have half of the reserve, so that small tasks still run there.
    pub fn bytes(self, used: u64, free: u64) -> u64 {
        let room = used + free;
        let share = room.saturating_sub(self.reserved_bytes) / 100 * u64::from(self.percent);
        share.max(room.min(self.reserved_bytes) / 2)
    }

    /// The free space below which attempts are stopped even if they seem to have no files. A task
    /// can hide files from a walk, as in a folder that cannot be read.
    pub fn last_bytes(self) -> u64 {
        (self.reserved_bytes / 4).min(LAST_BYTES_MAX)
    }
}

pub fn free_bytes(dir: &Path) -> io::Result<u64> {
    let space = rustix::fs::statvfs(dir)?;
    Ok(space.f_bavail * space.f_frsize)
}
