//! The health of the files beneath a path, for `hdfs fsck`.

use keelfs_client_core::{Health, Target};

use super::file_system::FileSystem;
use crate::exception::Result;

impl FileSystem {
    /// Checks the tree at `path`. The paths in the answer are relative to it.
    ///
    /// KeelFS lets only administrators check a tree, but HDFS lets anyone who can list it. So
    /// another user first has to pass a summary of the tree, which needs that right, and the check
    /// then runs in the cluster's name.
    pub(crate) async fn health(&self, path: &str) -> Result<Health> {
        // Both calls name the tree by inode, so that a rename between them cannot swap in a tree
        // which the caller may not list.
        let tree = Target::inode(self.stat(path).await?.inode);
        let client = self.client().await?;
        if self.user.admin {
            return Ok(client.core().namenode().check(tree).await?);
        }
        client.core().namenode().summary(tree.clone()).await?;
        let mut health =
            self.context.clients.for_cluster().await?.core().namenode().check(tree).await?;
        // These findings concern the whole cluster, and are for administrators only.
        (health.broken_invariants, health.unknown_blocks) = (Vec::new(), None);
        Ok(health)
    }
}
