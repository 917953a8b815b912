//! The typed core beneath the KeelFS client library.
//!
//! The mount, the Hadoop protocols, the maintenance daemons and `keelfs-client` itself are all
//! built on this crate. It is internal to KeelFS, and changes without notice, apart from the items
//! that `keelfs-client` re-exports. Programs use `keelfs-client`.
//!
//! # Where to start
//!
//! [`CoreClient`] is a connection to a cluster. It leads to everything else:
//!
//! | To | Use |
//! | --- | --- |
//! | look up or change names and attributes | [`NameNodeClient`], with a [`Target`] |
//! | hold leases, open files, locks and uncommitted blocks | [`Session`] |
//! | read ranges of a file | [`FileSource`], perhaps through a [`ReadAhead`] |
//! | write ranges of a file | a [`WriteBuffer`], a [`BlockWriter`], and then a [`Commit`] |
//! | read or write a file as a stream | [`FileReader`], [`FileWriter`] |
//! | administer the cluster | [`Admin`] |
//!
//! # Layers
//!
//! Each module uses only those above it in this list.
//!
//! - [`glob`] and [`error_context`]: helpers that need no cluster.
//! - `types` and [`config`]: plain values. Ids have types, and an absent id is `None`, never 0.
//! - `rpc`: calls to the NameNodes. Their wire messages are made and taken apart here, and for an
//!   administrator's calls in `admin`. Callers see only `types`.
//! - `datanodes`: connections to DataNodes, which nodes to avoid, hedged and short-circuit reads.
//! - `context` and `session`: what the clones of a client share, and what a writer holds.
//! - `read` and `write`: the data paths.
//! - `client`, [`trash`], `restore` and `admin`: the entry points.
#![cfg_attr(not(test), warn(clippy::disallowed_methods))]
#![warn(missing_docs)]

mod admin;
mod backoff;
mod byte_queue;
mod client;
pub mod config;
mod context;
mod datanodes;
pub mod error_context;
pub mod glob;
mod read;
mod restore;
mod rpc;
mod session;
pub mod trash;
mod types;
mod write;

pub use admin::{
    Admin, Backlog, Backup, BackupHolds, BalanceStep, ClusterReport, CredentialId, DataNodeReport,
    Duty, Finding, Health, MemberState, NameNodeReport, NameNodeStatus, NodeState, Obstacle,
    Severity, TokenOptions, TokenRecord, Trouble, TroubledVolume, Upgrade, Verdict, VolumeTrouble,
    decode_report, order_datanode_keys, order_namenode_keys, state_digest,
};
pub use client::CoreClient;
pub use config::Config;
pub use keelfs_proto::{BlockId, InodeId, NodeId, SessionId};
pub use read::{
    BlockHolders, BlockSpan, FileChecksum, FileReader, FileSource, Prefetched, ReadAhead,
    ReadAheadDepth, ReadAheadPolicy, chunk_sums,
};
pub use restore::Restored;
pub use rpc::{
    CallInterceptor, ChangeReply, LeaderProbe, LeaderRoute, LeaderRpc, NameNodeChannel,
    NameNodeClient, QueryCost, RouteAttempt, check_snapshot_name, probe_namenodes,
};
pub use session::{OpenFileGuard, Session, SessionChannel};
pub use types::*;
pub use write::{BlockWriter, FileUpdater, FileWriter, SyncedExtents, WriteBuffer, WriteRun};
