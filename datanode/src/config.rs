//! What a DataNode needs to be told.

use std::path::PathBuf;
use std::time::Duration;

use keelfs_disk::Engine;
use keelfs_proto::token::Secret;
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
    /// How often the node calls each NameNode when it has nothing to report.
    pub heartbeat: Duration,
    /// How long the node waits for its neighbour in a pipeline.
    pub io_timeout: Duration,
    /// Bytes on each volume's file system that replicas must leave free.
    pub reserved_space: u64,
    pub io_engine: Engine,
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
            heartbeat: Duration::from_secs(1),
            io_timeout: Duration::from_secs(20),
            reserved_space: 256 << 20,
            io_engine: Engine::Uring,
        }
    }
}
