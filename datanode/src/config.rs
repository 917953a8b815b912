//! The settings of a DataNode, and their defaults.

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
    /// The node's rack. `None` leaves that to the NameNode's topology table or script.
    pub location: Option<Location>,
    /// The `host:port` of each NameNode that is known at start-up.
    pub namenodes: Vec<String>,
    /// One directory on each disk.
    pub volumes: Vec<PathBuf>,
    /// The cluster's secret, which signs the node's token and verifies grants.
    pub secret: Secret,
    /// How the node dials other nodes, with or without TLS.
    pub transport: Transport,
    /// How often the node calls each NameNode when it has nothing to report.
    pub heartbeat: Duration,
    /// How long a volume may be missing before its replicas are made again elsewhere.
    pub dead_after: Duration,
    /// The most bytes a second that the node fetches for re-replication and balancing. What it
    /// sends for the same purposes has a separate limit of the same size.
    pub repair_rate: u64,
    /// The bytes a second that the scrubber reads on each volume. 0 turns the scrubber off.
    pub scrub_rate: u64,
    /// The least time from the start of one check of a whole volume to the next.
    pub scrub_interval: Duration,
    /// How long the node waits for a neighbour in a pipeline, or for a call to a disk.
    pub io_timeout: Duration,
    /// Bytes on each volume's file system that replicas must leave free.
    pub reserved_space: u64,
    pub io_engine: Engine,
    /// Whether readers on the node's machine may make short-circuit reads.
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
