//! Taking snapshots, comparing them, and restoring from them.

use std::path::{Path, PathBuf};

use keelfs_client_core::error_context::doing;
use keelfs_client_core::{
    Restored, Snapshot, SnapshotChange, SnapshotList, SnapshotName, SnapshotRoot, SnapshotSchedule,
    Target, check_snapshot_name,
};
use keelfs_proto::Result;

use crate::client::Client;

impl Client {
    /// Takes a snapshot of the tree at `dir`, which is then read at `dir/.snapshot/NAME`. Without a
    /// `name`, it is called after the time, as in `s20260131-235959.123`. The caller must own the
    /// directory, or be an administrator.
    ///
    /// This takes the same time however large the tree is. An open file is in the snapshot as far
    /// as it was last synced or committed.
    pub async fn create_snapshot(
        &self,
        dir: impl AsRef<Path>,
        name: Option<&str>,
    ) -> Result<Snapshot> {
        let dir = dir.as_ref();
        doing("take a snapshot of", dir, async {
            let name = name.map(check_snapshot_name).transpose()?;
            let name = name.map_or(SnapshotName::Default, SnapshotName::Exactly);
            self.namenode().create_snapshot(Target::followed(dir)?, name).await
        })
        .await
    }

    /// Deletes a snapshot. What only it held is freed in the background.
    pub async fn delete_snapshot(&self, dir: impl AsRef<Path>, name: &str) -> Result<()> {
        let dir = dir.as_ref();
        doing("delete a snapshot of", dir, async {
            self.namenode().delete_snapshot(Target::followed(dir)?, name).await
        })
        .await
    }

    /// Renames a snapshot. If a schedule took it, the schedule no longer deletes it.
    pub async fn rename_snapshot(&self, dir: impl AsRef<Path>, from: &str, to: &str) -> Result<()> {
        let dir = dir.as_ref();
        doing("rename a snapshot of", dir, async {
            self.namenode().rename_snapshot(Target::followed(dir)?, from, to).await
        })
        .await
    }

    /// A directory's snapshots and its schedule. For the directory's owner or an administrator, it
    /// includes [what each snapshot alone holds](Snapshot::own_bytes).
    pub async fn snapshots(&self, dir: impl AsRef<Path>) -> Result<SnapshotList> {
        let dir = dir.as_ref();
        doing("list the snapshots of", dir, async {
            self.namenode().list_snapshots(Target::followed(dir)?, true).await
        })
        .await
    }

    /// The caller's directories that have snapshots or a schedule, in order of path. An
    /// administrator gets everybody's.
    pub async fn snapshot_roots(&self) -> Result<Vec<(PathBuf, SnapshotRoot)>> {
        self.namenode().snapshot_roots().await
    }

    /// What turns the snapshot `from` into the snapshot `to`, or with `None` into the directory as
    /// it is now. Either may be the older. The time that this takes follows the number of changes,
    /// and not the size of the tree.
    ///
    /// The caller must be able to list each directory on the way to a change. A directory of which
    /// only the modification time differs is left out.
    pub async fn diff_snapshots(
        &self,
        dir: impl AsRef<Path>,
        from: &str,
        to: Option<&str>,
    ) -> Result<Vec<SnapshotChange>> {
        let dir = dir.as_ref();
        doing("compare snapshots of", dir, async {
            let names =
                [Some(check_snapshot_name(from)?), to.map(check_snapshot_name).transpose()?];
            self.namenode().diff_snapshots(Target::followed(dir)?, names, false).await
        })
        .await
    }

    /// Puts `dir`, or `path` within it, back as the snapshot `name` has it, without copying bytes.
    /// What the snapshot lacks is removed. Pass `""` as `path` for the whole directory.
    ///
    /// It first takes a snapshot, which [undoes](Restored::undo) the restore. Each file appears
    /// whole, but the tree does not: stop the programs that write there first, and if a restore is
    /// interrupted, run it again.
    pub async fn restore_snapshot(
        &self,
        dir: impl AsRef<Path>,
        name: &str,
        path: impl AsRef<Path>,
    ) -> Result<Restored> {
        let dir = dir.as_ref();
        doing("restore in", dir, Box::pin(self.core().restore_snapshot(dir, name, path.as_ref())))
            .await
    }

    /// Has the cluster take snapshots of `dir`, starting now, and delete the oldest of them. This
    /// replaces the directory's schedule. `None` removes it, and leaves its snapshots.
    pub async fn schedule_snapshots(
        &self,
        dir: impl AsRef<Path>,
        schedule: Option<SnapshotSchedule>,
    ) -> Result<()> {
        let dir = dir.as_ref();
        doing("schedule snapshots of", dir, async {
            self.namenode().schedule_snapshots(Target::followed(dir)?, schedule).await
        })
        .await
    }
}
