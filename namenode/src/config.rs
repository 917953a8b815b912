//! What a NameNode needs to be told. None of it reaches the state machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use keelfs_net::token::Secret;
use keelfs_net::transport::Transport;

/// The settings of one NameNode. The caller checks their ranges.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This node's key in `members`.
    pub id: u64,
    /// The address of each member. If all of them start with empty directories, they found the
    /// group. From then on, the log says who is in the group.
    pub members: BTreeMap<u64, String>,
    /// Holds the edit log and the checkpoints.
    pub dir: PathBuf,
    pub secret: Secret,
    /// For calls to the other members.
    pub transport: Transport,
    /// For files whose writer does not choose one, and for packs.
    pub block_size: u64,
    /// For files whose writer does not choose one.
    pub replication: u32,
    /// No write is acknowledged on fewer nodes than this, unless its file asks for fewer. `None` is
    /// two, or one while the cluster has only one DataNode.
    pub replication_min: Option<u32>,
    /// How often DataNodes call.
    pub heartbeat: Duration,
    /// The silence after which a DataNode's replicas are made again elsewhere.
    pub dead_after: Duration,
    /// The silence after which a writer loses its files.
    pub session_timeout: Duration,
    /// How long clients wait for a DataNode.
    pub io_timeout: Duration,
    /// How long readers wait for one replica before they ask another too.
    pub hedge_after: Duration,
    /// The least silence of the leader after which another member stands for election.
    pub election_timeout: Duration,
    /// How long an overwritten block is kept for readers that still use it.
    pub superseded_grace: Duration,
    /// The least time between two searches for ranges to compact.
    pub compaction_interval: Duration,
    /// A checkpoint starts when the log has grown by this many bytes, and also by 1/48 of the size
    /// of the last checkpoint.
    pub checkpoint_after: u64,
    /// What clients are told of how long the trash keeps things.
    pub trash_lifetime: Duration,
    pub topology: Topology,
}

/// How to find the rack of a host that does not state its own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Topology {
    /// Every such host is in `/default-rack`.
    #[default]
    Flat,
    /// A file with a host and its location on each line.
    Table(PathBuf),
    /// A program that is given hosts as arguments and prints a location for each.
    Script(PathBuf),
}

impl Config {
    /// A configuration with the default settings.
    pub fn new(id: u64, members: BTreeMap<u64, String>, dir: PathBuf, secret: Secret) -> Config {
        Config {
            id,
            members,
            dir,
            secret,
            transport: Transport::default(),
            block_size: 128 << 20,
            replication: 3,
            replication_min: None,
            heartbeat: Duration::from_secs(1),
            dead_after: Duration::from_secs(300),
            session_timeout: Duration::from_secs(60),
            io_timeout: Duration::from_secs(20),
            hedge_after: keelfs_proto::limits::HEDGE_AFTER_DEFAULT,
            election_timeout: Duration::from_millis(400),
            superseded_grace: Duration::from_secs(300),
            compaction_interval: Duration::from_secs(30),
            checkpoint_after: 16 << 20,
            trash_lifetime: Duration::from_secs(24 * 3600),
            topology: Topology::Flat,
        }
    }
}
