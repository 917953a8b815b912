//! Checking files against the replicas that DataNodes report.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_proto::Result;
use keelfs_proto::wire::{self, query};

use super::Admin;
use crate::error_context::doing;
use crate::rpc::{NameNodeChannel, NameNodeClient, ToWire};
use crate::types::Target;

/// The state of the blocks beneath a path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// The number of files and symbolic links.
    pub files: u64,
    /// The number of directories.
    pub directories: u64,
    /// The total length of the files, in bytes.
    pub bytes: u64,
    /// The blocks that those files use.
    pub blocks: u64,
    /// Blocks with no good replica on a live node.
    pub missing_blocks: u64,
    /// Blocks that can be read, but have too few replicas.
    pub under_replicated_blocks: u64,
    /// Replicas that failed their checksums and have not been replaced yet.
    pub corrupt_replicas: u64,
    /// Files that a streaming writer has open.
    pub open_files: u64,
    /// Files with a missing or under-replicated block.
    pub troubled_files: u64,
    /// Blocks with enough replicas, but in too few racks or data centres.
    pub misplaced_blocks: u64,
    /// A message for the operator, if a DataNode has blocks that are newer than the NameNodes' log.
    pub unknown_blocks: Option<String>,
    /// For a check of the root: a sentence for each count or index in the NameNode's state that
    /// does not match the rows that it is derived from. Any entry means a bug in KeelFS.
    pub broken_invariants: Vec<String>,
    /// The troubled files, up to the limit of a reply: the ones with missing blocks first.
    pub troubles: Vec<Trouble>,
}

impl Health {
    /// Whether every block is whole and fully replicated.
    pub fn is_healthy(&self) -> bool {
        self.troubled_files == 0
            && self.unknown_blocks.is_none()
            && self.broken_invariants.is_empty()
    }
}

/// A file that is not fully replicated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trouble {
    /// The file.
    pub path: PathBuf,
    /// How many of the file's blocks have no good replica on a live node.
    pub missing_blocks: u64,
    /// How many of the file's blocks can be read, but have too few replicas.
    pub under_replicated_blocks: u64,
    /// How many of the file's missing blocks have a damaged replica.
    pub corrupt_blocks: u64,
    /// The names of a few DataNodes that are down and have the file's missing blocks.
    pub awaited_nodes: Vec<String>,
}

impl Admin {
    /// Checks the blocks beneath `path` against what the DataNodes have reported. It reads no data.
    pub async fn fsck(&self, path: impl AsRef<Path>) -> Result<Health> {
        let path = path.as_ref();
        doing("check", path, async { self.leader.check(Target::named(path)?).await }).await
    }
}

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// See [`Admin::fsck`]. The paths in the answer continue the path of `tree`.
    pub async fn check(&self, tree: Target) -> Result<Health, C::Error> {
        let health: wire::Health = self.walk(query::Body::Check(tree.into_wire())).await?;
        let to_trouble = |file: wire::UnhealthyFile| Trouble {
            path: OsStr::from_bytes(&file.path).into(),
            missing_blocks: file.missing_blocks,
            under_replicated_blocks: file.under_replicated_blocks,
            corrupt_blocks: file.corrupt_blocks,
            awaited_nodes: file.awaited_nodes,
        };
        Ok(Health {
            files: health.files,
            directories: health.directories,
            bytes: health.bytes,
            blocks: health.blocks,
            missing_blocks: health.missing_blocks,
            under_replicated_blocks: health.under_replicated_blocks,
            corrupt_replicas: health.corrupt_replicas,
            open_files: health.open_files,
            troubled_files: health.troubled_files,
            misplaced_blocks: health.misplaced_blocks,
            unknown_blocks: Some(health.unknown_blocks).filter(|why| !why.is_empty()),
            broken_invariants: health.broken_invariants,
            troubles: health.unhealthy_files.into_iter().map(to_trouble).collect(),
        })
    }
}
