//! The KeelFS client library.
//!
//! [`Client`] is asynchronous and works with the `tokio::io` traits. [`blocking::Client`] has the
//! same methods for plain threads, and works with `std::io`.
//!
//! ```no_run
//! use keelfs_client::{Client, Config, CreateOptions};
//! use tokio::io::AsyncWriteExt;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Config::from_environment()?).await?;
//! let mut writer = client.create("/logs/today", &CreateOptions::new().parents(true)).await?;
//! writer.write_all(b"hello\n").await?;
//! writer.close().await?; // Now on the disks of every node of the pipeline.
//! assert_eq!(client.read("/logs/today").await?, "hello\n");
//! client.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Paths
//!
//! Paths are absolute. A name is any bytes but `/` and NUL, and nothing in it is special, with one
//! exception: in a directory that has [snapshots](Client::create_snapshot), `.snapshot/NAME` leads
//! into one.
//!
//! # Errors
//!
//! The client finds the leading NameNode, and retries until [`Config::with_timeout`] has passed. A
//! retried change happens once. What reaches the caller is an [`Error`], whose [`ErrorKind`] says
//! what to do next. The I/O traits wrap it in an `io::Error`, and `Error::from` takes it back out.
#![cfg_attr(not(test), warn(clippy::disallowed_methods))]
#![warn(missing_docs)]

pub mod blocking;
mod client;
mod namespace;
mod quota;
mod read;
mod snapshots;
mod trash;
mod types;
mod write;

pub use bytes::Bytes;
pub use client::Client;
pub use keelfs_client_core::{
    Admin, Backlog, Backup, BackupHolds, BalanceStep, ChangeKind, ClusterReport, Config,
    CreateOptions, CredentialId, DataNode, DataNodeReport, Duty, FileChecksum, FileKind,
    FileReader, FileUpdater, FileWriter, Finding, Health, MemberState, Modification,
    NameNodeReport, NameNodeStatus, NodeState, Obstacle, Quota, QuotaLimits, Restored, Severity,
    Snapshot, SnapshotChange, SnapshotList, SnapshotOrigin, SnapshotRoot, SnapshotSchedule, Space,
    Status, Summary, TokenOptions, TokenRecord, Trouble, TroubledVolume, Upgrade, Verdict,
    VolumeTrouble,
};
pub use keelfs_proto::acl::{Acl, AclEdit, AclEntry, AclScope, AclTag};
pub use keelfs_proto::{Error, ErrorKind, Result};
pub use types::{Attributes, BlockLocation, DirEntry, DirPage};
