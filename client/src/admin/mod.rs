//! Looking at the cluster itself, and giving it orders. It takes an administrator's token.

mod backup;
mod control;
mod health;
mod keys;
mod report;
mod tokens;
mod upgrade;
mod verdict;

use std::fmt;

pub use backup::{Backup, BackupHolds};
use bytes::Bytes;
pub use control::BalanceStep;
pub use health::{Health, Trouble};
use keelfs_proto::Result;
use keelfs_proto::wire::{self, Empty, query};
pub use keys::{order_datanode, order_namenode};
pub use report::{
    Backlog, ClusterReport, DataNodeReport, Duty, MemberState, NameNodeReport, NodeState, Obstacle,
    TroubledVolume, VolumeTrouble,
};
pub use tokens::{CredentialId, TokenOptions, TokenRecord};
pub use upgrade::Upgrade;
pub use verdict::{Finding, Severity, Verdict};

use crate::Config;
use crate::client::TREE_WALK_TIMEOUT;
use crate::rpc::Rpc;

/// An administrator's view of a cluster.
pub struct Admin {
    pub(crate) rpc: Rpc,
}

/// What one NameNode says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameNodeStatus {
    /// Its id in the configuration.
    pub id: u64,
    /// Whether it believes that it leads.
    pub leader: bool,
    /// Its Raft term.
    pub term: u64,
    /// The last log entry that it has applied.
    pub applied_index: u64,
}

impl Admin {
    /// Prepares to call the cluster. Nothing is sent yet, so this works while it has no leader.
    pub fn new(config: Config) -> Result<Admin> {
        config.validate()?;
        Ok(Admin { rpc: Rpc::new(config) })
    }

    /// Asks the NameNode at `address` about itself.
    pub async fn namenode_status(&self, address: &str) -> Result<NameNodeStatus> {
        self.ask(address, query::Body::Member(wire::AskMember { digest: false })).await
    }

    /// Has the NameNode at `address` write a checkpoint, and returns when it is on disk.
    pub async fn checkpoint(&self, address: &str) -> Result<NameNodeStatus> {
        self.ask(address, query::Body::Checkpoint(Empty {})).await
    }

    async fn ask(&self, address: &str, query: query::Body) -> Result<NameNodeStatus> {
        let wire::MemberStatus { id, leader, term, applied_index, .. } =
            self.rpc.to(address).query_within(query, TREE_WALK_TIMEOUT).await?;
        Ok(NameNodeStatus { id, leader, term, applied_index })
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("config", self.rpc.config()).finish_non_exhaustive()
    }
}

/// The last log entry that the NameNode at `address` has applied, and the BLAKE3 digest of its whole
/// state at that entry.
pub async fn state_digest(admin: &Admin, address: &str) -> Result<(u64, Bytes)> {
    let query = query::Body::Member(wire::AskMember { digest: true });
    let status: wire::MemberStatus =
        admin.rpc.to(address).query_within(query, TREE_WALK_TIMEOUT).await?;
    Ok((status.applied_index, status.digest))
}
