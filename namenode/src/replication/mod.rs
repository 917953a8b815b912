//! Replication: which DataNodes are alive, which replicas they hold, and where new ones should go.
//!
//! Every NameNode builds a [`ReplicaManager`] from heartbeats, and none of it goes through the log.
//! It has no clock and does no I/O: callers pass in the state and the time, and carry out what
//! comes back. Only the leader's manager orders anything copied, fenced or deleted.

mod backlog;
mod balance;
mod block_reports;
mod copies;
mod datanode;
mod durability;
mod health;
mod health_index;
mod last_shared;
mod lease_recovery;
mod levels;
mod liveness;
mod locations;
mod manager;
mod orders;
mod pending_copies;
mod placement;
mod policy;
mod progress;
mod relocation;
mod repair;
mod replica_counts;
mod replicas;
mod slow_nodes;
#[cfg(test)]
mod tests;
mod topology_index;
mod trimming;
mod unknown_blocks;
mod views;

pub use health::BlockCondition;
pub use health_index::BlockHealth;
pub(crate) use locations::ReplicaLocations;
pub(crate) use manager::ReplicaManager;
pub(crate) use placement::{ClientLocation, Excluded, PlacementHints, Room};
pub(crate) use policy::Policy;
pub(crate) use replicas::ReplicaMap;
