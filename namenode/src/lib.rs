//! The KeelFS NameNode: it replicates the state of `keelfs-meta` through Raft, answers calls, and
//! looks after DataNodes and their replicas.
//!
//! A NameNode knows two kinds of things. The *state* (names, extents, blocks, sessions) is durable
//! and the same on every member, and changes only by edits in the log. Which DataNodes are alive
//! and which replicas they hold is true only for now, and each member learns it from heartbeats.
//!
//! From the bottom up:
//!
//! | Module | Owns |
//! | --- | --- |
//! | `raft` | The edit log, checkpoints, the group and its membership |
//! | `replication` | Liveness, block reports, placement, repair and lease recovery. No I/O. |
//! | `compaction` | Planning which bytes move to new blocks. No I/O. |
//! | `derived_state` | Keeping `replication` in step with the edits that `raft` applies |
//! | `node` | What calls and background tasks share |
//! | `background` | What is done unasked: checkpoints, repair, and ending what has lasted too long |
//! | `rpc` | Calls from clients and DataNodes, and the rules for each in `rpc/rights.rs` |
//! | `startup` | Wiring all that together |
//!
//! # A change, from call to reply
//!
//! 1. `rpc` checks the caller's token, the feature level and the call's rights.
//! 2. It adds whatever depends on the configuration or on the live cluster, such as a pipeline.
//! 3. `raft` stamps the edit with the time, and commits it once a majority has synced it.
//! 4. Each member applies the edit, and passes its effects to `replication` under the same lock.
//! 5. The leader replies. For a commit, it first waits until the bytes are on enough DataNodes.
//!
//! A query is not logged. The leader confirms that it still leads, which is the *read barrier*, and
//! then reads its own state. Long walks run on a copy of the state, so that edits go on.
//!
//! The state is always locked before the replica manager, and neither lock is held across an
//! `await`.
//!
//! This crate is internal to KeelFS, and its interface changes without notice. Programs use
//! `keelfs-client` and `keelfs-compute`.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod background;
mod clocks;
mod compaction;
mod config;
mod derived_state;
mod directory_watchers;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod node;
mod racks;
mod raft;
mod recalls;
mod replication;
mod rpc;
mod schema;
mod startup;

pub use config::{Config, Topology};
pub use raft::{dump, restore};
pub use replication::{BlockCondition, BlockHealth};
pub use rpc::{
    ClusterView, ConnectionHandler, InProcessCaller, NameNodeHandle, NameNodeMetrics,
    RequestContext,
};
pub use startup::{HostedServices, Task, run};
