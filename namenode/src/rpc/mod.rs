//! Answering calls: from clients, from DataNodes, and from other protocols in the same process.
//!
//! A client's call goes from `calls`, past the rules in `rights`, to `queries`, `control`,
//! `commands` or `changes`, and leaves an `audit_record`.

mod audit_record;
mod backup;
mod calls;
mod changes;
mod commands;
mod compaction;
mod connection;
mod control;
mod directory_leases;
mod fsck;
mod handle;
mod heartbeats;
mod locate;
mod member_status;
mod metrics;
mod pipelines;
mod port;
mod queries;
mod reply_batches;
mod report;
mod rights;
mod tokens;
mod tree_removal;
mod upgrade;

pub use handle::{InProcessCaller, NameNodeHandle, RequestContext};
pub use metrics::{ClusterView, NameNodeMetrics};
pub use port::ConnectionHandler;
pub(crate) use port::serve;
