//! One stored copy of a block: a file of raw bytes, and a file that describes them.
//!
//! The second holds two [slots](slot) and then the checksum of each full chunk. The checksum of a
//! last, partial chunk changes as the chunk grows, so it is in the slot.

mod reader;
pub(crate) mod slot;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

use keelfs_disk::{Disk, temporary};
use keelfs_proto::BlockId;
pub(crate) use reader::Reader;
pub(crate) use writer::{Payload, Writer};

/// A prefix of a block, and what it takes to check its last bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Prefix {
    pub(crate) length: u64,
    /// The checksum of the last chunk, if that is partial.
    pub(crate) tail_sum: u32,
}

/// The names of a replica's two files.
#[derive(Clone)]
pub(crate) struct Paths {
    pub(crate) data: PathBuf,
    pub(crate) meta: PathBuf,
}

impl Paths {
    pub(crate) fn new(dir: &Path, block: BlockId) -> Paths {
        Paths { data: dir.join(format!("{block}.data")), meta: dir.join(format!("{block}.meta")) }
    }

    /// The block that a file in a replica directory belongs to.
    pub(crate) fn block_of(name: &str) -> Option<BlockId> {
        [".data", ".meta", ".bad"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))?
            .parse()
            .ok()
            .map(BlockId)
    }

    /// An empty file that says, across restarts, that the replica has been found damaged.
    pub(crate) fn damage_mark(&self) -> PathBuf {
        self.meta.with_extension("bad")
    }

    /// Where a copy is put together.
    pub(crate) fn temporary(&self) -> Paths {
        Paths { data: temporary(&self.data), meta: temporary(&self.meta) }
    }

    pub(crate) fn exist(&self, disk: &Disk) -> bool {
        disk.exists(&self.data) && disk.exists(&self.meta)
    }

    pub(crate) fn dir(&self) -> &Path {
        self.data.parent().expect("a replica is in a directory")
    }

    /// It needs no sync: a replica that comes back is reported, and deleted again.
    pub(crate) fn remove(&self, disk: &Disk) -> io::Result<()> {
        [&self.meta, &self.data, &self.damage_mark()]
            .into_iter()
            .try_for_each(|path| disk.remove(path))
    }
}
