//! Limits on what a directory's tree may hold.

use std::path::Path;

use keelfs_client_core::error_context::doing;
use keelfs_client_core::{Quota, QuotaLimits, Target};
use keelfs_proto::Result;

use crate::client::Client;

impl Client {
    /// A directory's quota limits, and how much of them is used. The caller must be able to list
    /// every directory in the tree, unless the directory has a limit and the caller may write in
    /// it.
    pub async fn quota(&self, path: impl AsRef<Path>) -> Result<Quota> {
        let path = path.as_ref();
        doing("read the quota of", path, async {
            self.namenode().quota(Target::followed(path)?).await
        })
        .await
    }

    /// Changes a directory's quota limits, which only an administrator may do. A limit may be below
    /// what is already used, and then only stops further growth.
    pub async fn set_quota(&self, path: impl AsRef<Path>, limits: &QuotaLimits) -> Result<()> {
        let path = path.as_ref();
        doing("set the quota of", path, async {
            self.namenode().set_quota(Target::followed(path)?, *limits).await
        })
        .await
    }
}
