//! The KeelFS DataNode: it keeps replicas of blocks on its volumes, serves them on the data port,
//! and tells the NameNodes what it has. It knows nothing of files or users, only of blocks and of
//! the signed grants that give access to them.
//!
//! Each module uses only modules that are listed below it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `run` | Starts and stops everything else |
//! | `port` | The data port: the write pipeline, reads and short-circuit reads |
//! | `heartbeat` | Heartbeats, block reports, and the leader's orders |
//! | `copy` | Fetching a block from other nodes, for re-replication and balancing |
//! | `scrub`, `volume_checker` | Finding corrupt replicas, and slow, hung or missing disks |
//! | `node` | The state that all of the above share |
//! | `store` | The table of replicas, their lifecycle, and fencing for lease recovery |
//! | `replica_writer` | Appending to a replica, and making it durable |
//! | `volume` | One directory on one disk |
//! | `replica` | The format of a replica's files, and reading them |
//!
//! The data port has a thread for each connection, since its work is blocking copies between
//! sockets and files. Heartbeats are tasks, and each volume has a thread that probes it and one
//! that scrubs it. Any call to a disk may hang for good, so a heartbeat never waits long for one,
//! and neither does work on another volume.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod config;
mod copy;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod heartbeat;
mod node;
mod port;
mod replica;
mod replica_writer;
mod run;
mod scrub;
mod store;
mod volume;
mod volume_checker;

pub use config::Config;
pub use port::{
    Checksums, DataNodeHandle, DataNodeMetrics, HostedHandler, Input, OpenReplica, ProtocolHandler,
    ReplicaLength, SetupReply, note_refusal,
};
pub use run::{HostedServices, Task, run};
