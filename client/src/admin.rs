//! Questions about the cluster itself. They take an administrator's token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelfs_proto::Result;
use keelfs_proto::wire::{self, Empty, query};

use crate::client::{TREE_WALK_TIMEOUT, doing, named};
use crate::rpc::Rpc;
use crate::types::os_string;
use crate::{Config, DataNode, Space};

/// An administrator's view of a cluster.
pub struct Admin {
    rpc: Rpc,
}

/// The nodes of a cluster, as its leader sees them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterReport {
    /// The members of the Raft group.
    pub namenodes: Vec<NameNodeReport>,
    /// Every DataNode that has joined, by location and name.
    pub datanodes: Vec<DataNodeReport>,
    /// The sum over the DataNodes that are not dead.
    pub space: Space,
    /// Files, directories and symbolic links.
    pub inodes: u64,
    /// Blocks.
    pub blocks: u64,
    /// The error that writing data would meet, if any.
    pub write_obstacle: Option<crate::Error>,
}

/// One member of the Raft group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameNodeReport {
    /// Its id in the configuration.
    pub id: u64,
    /// Its `host:port`.
    pub address: String,
    /// Whether it leads.
    pub leader: bool,
    /// Whether it counts towards a majority.
    pub state: MemberState,
}

/// Whether a NameNode counts towards a majority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberState {
    /// It does.
    Voting,
    /// It started with an empty directory, and has not caught up.
    Joining,
    /// It does not answer the leader.
    Unreachable,
}

/// Whether a DataNode is heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// Its heartbeats arrive, and its replicas are known.
    Live,
    /// It has been silent for a short while. It gets no new blocks and is read last.
    Stale,
    /// It has been silent for `dead_after`. Its replicas are made again elsewhere.
    Dead,
}

/// One DataNode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataNodeReport {
    /// Which and where.
    pub node: DataNode,
    /// Whether it is heard from.
    pub state: NodeState,
    /// Its disks.
    pub space: Space,
    /// How many good replicas of sealed blocks it holds.
    pub replicas: u64,
    /// The time since its last heartbeat.
    pub silent_for: Duration,
    /// `io_uring` or `plain`.
    pub io_engine: String,
    /// How many of its volumes are out of use.
    pub failed_volumes: u32,
}

/// The state of the blocks beneath a path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Files and symbolic links.
    pub files: u64,
    /// Directories.
    pub directories: u64,
    /// The lengths of the files.
    pub bytes: u64,
    /// The blocks that those files use.
    pub blocks: u64,
    /// Blocks with no good replica on a live node.
    pub missing_blocks: u64,
    /// Blocks with some, but too few.
    pub under_replicated_blocks: u64,
    /// Replicas that failed their checksums and have not been replaced yet.
    pub corrupt_replicas: u64,
    /// Files that a streaming writer has open.
    pub open_files: u64,
    /// Files with a missing or under-replicated block.
    pub troubled_files: u64,
    /// Up to 1,000 of those files, the ones with missing blocks first.
    pub troubles: Vec<Trouble>,
}

impl Health {
    /// Whether every block is whole and fully replicated.
    pub fn is_healthy(&self) -> bool {
        self.troubled_files == 0
    }
}

/// A file that is not fully replicated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trouble {
    /// The file.
    pub path: PathBuf,
    /// Its blocks with no good replica on a live node.
    pub missing_blocks: u64,
    /// Its blocks with some, but too few.
    pub under_replicated_blocks: u64,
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
    /// If asked for, the BLAKE3 digest of its whole state at `applied_index`.
    pub digest: Option<[u8; 32]>,
}

impl Admin {
    /// Prepares to call the cluster. Nothing is sent yet, so this works while it has no leader.
    pub fn new(config: Config) -> Result<Admin> {
        config.validate()?;
        Ok(Admin { rpc: Rpc::new(config) })
    }

    /// The nodes and their space.
    pub async fn report(&self) -> Result<ClusterReport> {
        let report: wire::ClusterReport = self.rpc.query(query::Body::Report(Empty {})).await?;
        let namenode = |member: wire::Member| NameNodeReport {
            state: match member.state() {
                wire::MemberState::Voting => MemberState::Voting,
                wire::MemberState::Joining => MemberState::Joining,
                wire::MemberState::Unreachable => MemberState::Unreachable,
            },
            id: member.id,
            address: member.address,
            leader: member.leader,
        };
        let datanode = |node: wire::NodeReport| DataNodeReport {
            state: match node.state() {
                wire::NodeState::Live => NodeState::Live,
                wire::NodeState::Stale => NodeState::Stale,
                wire::NodeState::Dead => NodeState::Dead,
            },
            node: DataNode::from_wire(node.node.unwrap_or_default()),
            space: Space::from_wire(node.space.unwrap_or_default()),
            replicas: node.replicas,
            silent_for: Duration::from_millis(node.silent_ms),
            io_engine: node.io_engine,
            failed_volumes: node.failed_volumes,
        };
        Ok(ClusterReport {
            namenodes: report.members.into_iter().map(namenode).collect(),
            datanodes: report.nodes.into_iter().map(datanode).collect(),
            space: Space::from_wire(report.space.unwrap_or_default()),
            inodes: report.inodes,
            blocks: report.blocks,
            write_obstacle: report.write_obstacle.map(Into::into),
        })
    }

    /// Checks the blocks beneath `path` against what the DataNodes have reported. It reads no data.
    pub async fn fsck(&self, path: impl AsRef<Path>) -> Result<Health> {
        let path = path.as_ref();
        let health: wire::Health = doing("check", path, async {
            self.rpc.query_within(query::Body::Check(named(path)?), TREE_WALK_TIMEOUT).await
        })
        .await?;
        let trouble = |trouble: wire::Trouble| Trouble {
            path: os_string(&trouble.path).into(),
            missing_blocks: trouble.missing_blocks,
            under_replicated_blocks: trouble.under_replicated_blocks,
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
            troubles: health.troubles.into_iter().map(trouble).collect(),
        })
    }

    /// Asks the NameNode at `address` about itself.
    pub async fn namenode_status(&self, address: &str) -> Result<NameNodeStatus> {
        self.ask(address, query::Body::Member(wire::AskMember { digest: false })).await
    }

    /// The same, with a digest, for which the NameNode reads its whole state.
    pub async fn namenode_digest(&self, address: &str) -> Result<NameNodeStatus> {
        self.ask(address, query::Body::Member(wire::AskMember { digest: true })).await
    }

    /// Has the NameNode at `address` write a checkpoint, and returns when it is on disk.
    pub async fn checkpoint(&self, address: &str) -> Result<NameNodeStatus> {
        self.ask(address, query::Body::Checkpoint(Empty {})).await
    }

    async fn ask(&self, address: &str, query: query::Body) -> Result<NameNodeStatus> {
        let rpc = Rpc::new(Config { namenodes: vec![address.into()], ..self.rpc.config().clone() });
        let status: wire::MemberStatus = rpc.query_within(query, TREE_WALK_TIMEOUT).await?;
        Ok(NameNodeStatus {
            id: status.id,
            leader: status.leader,
            term: status.term,
            applied_index: status.applied_index,
            digest: status.digest[..].try_into().ok(),
        })
    }
}
