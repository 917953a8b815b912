//! Storage policies and erasure coding policies. KeelFS has one of each: every file is replicated
//! whole, on disks.

use super::file_system::{FileSystem, WRITE};
use crate::exception::{Result, sanitize, throw};
use crate::schema::{BlockStoragePolicy, DISK, StorageTypes};

/// HDFS's name for the erasure coding policy that means plain replication.
const REPLICATION: &str = "replication";

/// The policy that keeps every replica on a disk, under HDFS's name and number.
pub(crate) fn storage_policy() -> BlockStoragePolicy {
    BlockStoragePolicy {
        id: 7,
        name: "HOT".into(),
        storage_types: StorageTypes { kinds: vec![DISK] },
    }
}

/// Refuses any policy but the two that KeelFS has. An empty name asks for the default.
pub(super) fn check_policies(storage: &str, erasure: &str) -> Result<()> {
    if !storage.is_empty() && !storage.eq_ignore_ascii_case(&storage_policy().name) {
        throw!(
            HadoopIllegalArgument,
            "KeelFS has only the storage policy HOT, not {}",
            sanitize(storage)
        );
    }
    if !["", REPLICATION].contains(&erasure) {
        throw!(
            HadoopIllegalArgument,
            "KeelFS has no erasure coding, and so no policy {}",
            sanitize(erasure)
        );
    }
    Ok(())
}

impl FileSystem {
    pub(crate) async fn storage_policy(&self, path: &str) -> Result<BlockStoragePolicy> {
        self.stat(path).await.map(|_| storage_policy())
    }

    /// Changes nothing. Succeeds if these are the policies that every file has, and the user may
    /// write to `path`.
    pub(crate) async fn set_policies(
        &self,
        path: &str,
        storage: &str,
        erasure: &str,
    ) -> Result<()> {
        check_policies(storage, erasure)?;
        self.require_outside_snapshots(path).await?;
        self.check_access(path, WRITE).await
    }
}
