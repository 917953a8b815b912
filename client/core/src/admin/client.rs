//! The administrator's handle, and the calls to one NameNode, leader or not.

use std::fmt;

use bytes::Bytes;
use keelfs_proto::Result;
use keelfs_proto::wire::{self, Empty, query};

use crate::config::Config;
use crate::rpc::{LeaderRpc, NameNodeClient};

/// An administrator's view of a cluster.
pub struct Admin {
    pub(super) leader: NameNodeClient<LeaderRpc>,
}

/// What one NameNode says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameNodeStatus {
    /// The NameNode's id in the configuration.
    pub id: u64,
    /// Whether the NameNode believes that it is the leader.
    pub leader: bool,
    /// The NameNode's current Raft term.
    pub term: u64,
    /// The index of the last log entry that the NameNode has applied.
    pub applied_index: u64,
}

impl Admin {
    /// Prepares to call the cluster. Nothing is sent yet, so this works while it has no leader.
    pub fn new(config: Config) -> Result<Admin> {
        config.validate()?;
        Ok(Admin { leader: NameNodeClient::new(LeaderRpc::new(config)) })
    }

    /// Asks the NameNode at `address` about itself.
    pub async fn namenode_status(&self, address: &str) -> Result<NameNodeStatus> {
        let query = query::Body::Member(wire::GetMemberStatus { digest: false });
        self.namenode_at(address).walk(query).await.map(namenode_status)
    }

    /// Has the NameNode at `address` write a checkpoint, and returns when it is on disk.
    pub async fn checkpoint(&self, address: &str) -> Result<NameNodeStatus> {
        let checkpoint = query::Control::Checkpoint(Empty {});
        self.namenode_at(address).long_control(checkpoint).await.map(namenode_status)
    }

    pub(super) fn config(&self) -> &Config {
        self.leader.channel().config()
    }

    pub(super) fn namenode_at(&self, address: &str) -> NameNodeClient<LeaderRpc> {
        NameNodeClient::new(self.leader.channel().to(address))
    }
}

fn namenode_status(status: wire::MemberStatus) -> NameNodeStatus {
    let wire::MemberStatus { id, leader, term, applied_index, .. } = status;
    NameNodeStatus { id, leader, term, applied_index }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("config", self.config()).finish_non_exhaustive()
    }
}

/// The last log entry that the NameNode at `address` has applied, and the BLAKE3 digest of its
/// whole state at that entry.
pub async fn state_digest(admin: &Admin, address: &str) -> Result<(u64, Bytes)> {
    let query = query::Body::Member(wire::GetMemberStatus { digest: true });
    let status: wire::MemberStatus = admin.namenode_at(address).walk(query).await?;
    Ok((status.applied_index, status.digest))
}
