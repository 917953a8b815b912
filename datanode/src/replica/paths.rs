//! The names of a replica's files.

use std::io;
use std::path::{Path, PathBuf};

use keelfs_disk::{Disk, temporary};
use keelfs_proto::BlockId;

/// The names of a replica's two files.
#[derive(Clone)]
pub(crate) struct ReplicaPaths {
    pub(crate) data: PathBuf,
    pub(crate) meta: PathBuf,
}

impl ReplicaPaths {
    pub(crate) fn new(dir: &Path, block: BlockId) -> ReplicaPaths {
        ReplicaPaths {
            data: dir.join(format!("{block}.data")),
            meta: dir.join(format!("{block}.meta")),
        }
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

    /// An empty file that records, across restarts, that the replica has been found corrupt.
    pub(crate) fn corrupt_marker(&self) -> PathBuf {
        self.meta.with_extension("bad")
    }

    /// The names under which a copy from another node is written until it is whole.
    pub(crate) fn temporary(&self) -> ReplicaPaths {
        ReplicaPaths { data: temporary(&self.data), meta: temporary(&self.meta) }
    }

    pub(crate) fn exist(&self, disk: &Disk) -> bool {
        disk.exists(&self.data) && disk.exists(&self.meta)
    }

    pub(crate) fn dir(&self) -> &Path {
        self.data.parent().expect("a replica is in a directory")
    }

    /// Removes the files, without a sync. If a power cut brings the replica back, the next full
    /// block report names it, and the leader has it deleted again.
    pub(crate) fn remove(&self, disk: &Disk) -> io::Result<()> {
        [&self.meta, &self.data, &self.corrupt_marker()]
            .into_iter()
            .try_for_each(|path| disk.remove(path))
    }
}
