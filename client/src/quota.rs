//! Limits on what a directory's tree may hold.

use std::path::Path;

use keelfs_client_core::error_context::doing;
use keelfs_client_core::{Quota, QuotaLimits, Target};
use keelfs_proto::Result;

use crate::client::Client;

impl Client {
    /// The limits of a directory, and its use. The caller must be able to list every directory in
    /// it, unless it has a limit and the caller may write in it.
    pub async fn quota(&self, path: impl AsRef<Path>) -> Result<Quota> {
        let path = path.as_ref();
        doing("read the quota of", path, async {
            self.namenode().quota(Target::followed(path)?).await
        })
        .await
    }

    /// For administrators. A limit may be below what is used, and then only stops growth.
    pub async fn set_quota(&self, path: impl AsRef<Path>, limits: &QuotaLimits) -> Result<()> {
        let path = path.as_ref();
        doing("set the quota of", path, async {
            self.namenode().set_quota(Target::followed(path)?, *limits).await
        })
        .await
    }
}
