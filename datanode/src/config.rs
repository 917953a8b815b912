//! What a DataNode needs to be told.

use std::path::PathBuf;
use std::time::Duration;

use keelfs_disk::Engine;
use keelfs_net::token::Secret;
use keelfs_net::transport::Transport;
use keelfs_proto::topology::Location;

/// The settings of one DataNode. The caller checks their ranges.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The `host:port` that others dial, which may differ from the one that the node binds.
    pub advertise: String,
    /// The node's name in reports and logs.
    pub name: String,
    /// The machine's name. Clients with the same one are local to this node.
    pub host: String,
    /// `None` leaves the node's rack to the NameNode's table or script.
    pub location: Option<Location>,
    pub namenodes: Vec<String>,
    /// One directory on each disk.
    pub volumes: Vec<PathBuf>,
    pub secret: Secret,
    /// For calls to other nodes.
    pub transport: Transport,
    /// How often the node calls each NameNode when it has nothing to report.
    pub heartbeat: Duration,
    /// How long a volume may be missing before its replicas are made again elsewhere.
    pub dead_after: Duration,
    /// The bytes a second that the node fetches for repairs and moves, and as many that it sends.
    pub repair_rate: u64,
    /// The bytes a second that are checked on each volume, or 0 for none.
    pub scrub_rate: u64,
    /// The least time from the start of one check of a whole volume to the next.
    pub scrub_interval: Duration,
    /// How long the node waits for its neighbour in a pipeline.
    pub io_timeout: Duration,
    /// Bytes on each volume's file system that replicas must leave free.
    pub reserved_space: u64,
    pub io_engine: Engine,
    /// Readers on the node's machine may be lent a replica's open files.
    pub local_reads: bool,
}

impl Config {
    /// A configuration with the default settings, named after the address that it advertises.
    pub fn new(
        advertise: String,
        namenodes: Vec<String>,
        volumes: Vec<PathBuf>,
        secret: Secret,
    ) -> Config {
        Config {
            name: advertise.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            advertise,
            location: None,
            namenodes,
            volumes,
            secret,
            transport: Transport::default(),
            heartbeat: Duration::from_secs(1),
            dead_after: Duration::from_secs(300),
            repair_rate: 64 << 20,
            scrub_rate: 8 << 20,
            scrub_interval: Duration::from_secs(7 * 24 * 3600),
            io_timeout: Duration::from_secs(20),
            reserved_space: 256 << 20,
            io_engine: Engine::Uring,
            local_reads: true,
        }
    }
}
