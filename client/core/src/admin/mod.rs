//! Looking at the cluster itself, and giving it orders. It takes an administrator's token.
//!
//! Each file has the calls of one subject, with the public types that they return and the
//! conversion from the wire to those.

mod backup;
mod client;
mod control;
mod health;
mod keys;
mod quotas;
mod report;
mod tokens;
mod upgrade;
mod verdict;

pub use backup::{Backup, BackupHolds};
pub use client::{Admin, NameNodeStatus, state_digest};
pub use control::BalanceStep;
pub use health::{Health, Trouble};
pub use keys::{order_datanode_keys, order_namenode_keys};
pub use report::{
    Backlog, ClusterReport, DataNodeReport, Duty, MemberState, NameNodeReport, NodeState, Obstacle,
    TroubledVolume, VolumeTrouble, decode_report,
};
pub use tokens::{CredentialId, TokenOptions, TokenRecord};
pub use upgrade::Upgrade;
pub use verdict::{Finding, Severity, Verdict};
