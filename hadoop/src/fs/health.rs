//! The health of the files beneath a path.

use keelfs_client_core::{Health, Target};

use super::Fs;
use crate::exception::Result;

impl Fs {
    /// The paths in the answer continue `path`. As in HDFS, anyone may check a tree that they can list.
    pub(crate) async fn health(&self, path: &str) -> Result<Health> {
        // By inode, so that the tree which is checked is the one that the caller could list.
        let tree = Target::inode(self.stat(path).await?.inode);
        let client = self.client().await?;
        if self.user.admin {
            return Ok(client.core().namenode().check(tree).await?);
        }
        client.core().namenode().summary(tree.clone()).await?;
        let mut health = self.shared.clients.own().await?.core().namenode().check(tree).await?;
        // These two concern the whole cluster.
        (health.broken_invariants, health.unknown_blocks) = (Vec::new(), None);
        Ok(health)
    }
}
