//! All that refers to blocks: the extents of files, and those that old versions keep.

use keelfs_proto::InodeId;
use keelfs_proto::wire::Extent;

use crate::namespace::HOLE;
use crate::state::State;

/// A file as it is now, or one of its old versions.
#[derive(Clone, Copy)]
pub struct ExtentOwner {
    pub inode: InodeId,
    /// The number of the version, or `None` for the live file.
    pub version: Option<u64>,
    /// As from [`State::needed_replication`].
    pub replication: u32,
}

impl State {
    /// Each file and each version that has extents.
    pub fn extent_owners(&self) -> impl Iterator<Item = ExtentOwner> {
        let files = self.inodes.iter().filter(|(_, file)| file.has_live_extents());
        let files = files.map(|(inode, file)| {
            let replication = file.replication.max(self.replication_of_versions(inode));
            ExtentOwner { inode, version: None, replication }
        });
        // A file's versions come one after another, and need the same.
        let mut last = (InodeId(0), 0);
        let versions = self.versions.iter().filter(|(_, version)| version.kept_bytes > 0);
        files.chain(versions.map(move |((inode, number), _)| {
            if last.0 != inode {
                last = (inode, self.needed_replication(inode).unwrap_or(0));
            }
            ExtentOwner { inode, version: Some(number), replication: last.1 }
        }))
    }

    /// The extents of a live file, or those that a version keeps.
    pub fn extents_of(&self, owner: &ExtentOwner) -> impl Iterator<Item = Extent> + use<'_> {
        let live = owner.version.is_none().then(|| self.extents.extents_from(owner.inode, 0));
        let kept =
            owner.version.map(|number| self.kept_extents.rows_from((owner.inode, number), 0));
        let kept = kept.into_iter().flatten().filter(|row| row.block != HOLE);
        live.into_iter().flatten().chain(kept)
    }

    /// The highest replication of a file and its versions, which share bytes. So lowering a file's
    /// replication takes no copies from its snapshots. `None` if nothing is left of the file.
    pub fn needed_replication(&self, file: InodeId) -> Option<u32> {
        let live = self.inodes.get(file).map_or(0, |live| live.replication);
        Some(live.max(self.replication_of_versions(file))).filter(|needed| *needed > 0)
    }

    pub(crate) fn replication_of_versions(&self, file: InodeId) -> u32 {
        self.versions.all_of(file).map(|(_, version)| version.row().replication).max().unwrap_or(0)
    }
}
