//! The cluster as a whole: its settings, its space, its clocks and its DataNodes.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use keelfs_proto::NodeId;

/// The cluster's settings for clients, and whom the caller's token names.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    /// The block size of a file that asks for none, and of every pack.
    pub block_size: u64,
    /// The replication of a file that asks for none.
    pub replication: u32,
    /// When a pipeline breaks, its writer gives up if fewer nodes than this have its bytes.
    pub replication_min: u32,
    /// How many replicas a file of the default replication gets. A small cluster gives fewer.
    pub replica_target: u32,
    /// How long a DataNode may take over one step.
    pub io_timeout: Duration,
    /// How long a session lasts without a renewal.
    pub session_timeout: Duration,
    /// How long a reader waits for one replica before it asks another too.
    pub hedge_after: Duration,
    /// How long the trash keeps things, or `None` if the cluster has no trash.
    pub trash_lifetime: Option<Duration>,
    /// The cluster's feature level, which only rises.
    pub level: u32,
    /// Tells this cluster from others, whatever its addresses.
    pub namespace: Bytes,
    /// The user that the token names.
    pub user: String,
    /// That user's groups.
    pub groups: Vec<String>,
    /// Whether the token is an administrator's.
    pub admin: bool,
}

/// The leader's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// The time of day.
    pub time: SystemTime,
    /// For how long the cluster has had a leader. It never runs faster than real time, whatever the
    /// time of day does, and it may step back when the leader changes.
    pub uptime: Duration,
}

/// Disk space on DataNodes, in bytes. Every replica counts, so a file with three replicas uses
/// three times its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The size of the disks.
    pub capacity: u64,
    /// The bytes that replicas take.
    pub used: u64,
    /// The bytes that are free for new replicas.
    pub available: u64,
}

/// A DataNode.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataNode {
    /// The node's name in reports and logs.
    pub name: String,
    /// The `host:port` of the node's data port.
    pub address: String,
    /// The machine that the node runs on.
    pub host: String,
    /// The node's rack, such as `/dc1/rack2`.
    pub location: String,
}

/// A [`DataNode`], with the id by which calls name it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataNodeInfo {
    /// The id that the NameNode gave the node when it joined.
    pub id: NodeId,
    /// The node's name in reports and logs.
    pub name: String,
    /// The `host:port` of the node's data port.
    pub address: String,
    /// The machine that the node runs on.
    pub host: String,
    /// The node's rack, such as `/dc1/rack2`.
    pub location: String,
}

impl From<DataNodeInfo> for DataNode {
    fn from(DataNodeInfo { name, address, host, location, .. }: DataNodeInfo) -> DataNode {
        DataNode { name, address, host, location }
    }
}
