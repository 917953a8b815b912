//! Compaction, as far as the leader is concerned: finding ranges to rewrite, and handing them to
//! the DataNodes that ask. It also finishes every change of a file's replication, whoever asked.
//!
//! None of it is stored. A rewrite that is lost is found again, and one that is done twice does no
//! harm. A DataNode copies the bytes and sends a `Relocate` for each file, and the leader stops
//! the moves that would leave bytes less safe or less shared than they were.
//!
//! This module only plans. `background::compaction` runs the searches, and `rpc::compaction`
//! answers the compactors.

mod fragments;
mod plan;
mod queue;
mod references;
mod rewrite;
mod scope;
#[cfg(test)]
mod tests;

pub(crate) use plan::plan;
pub(crate) use queue::RewriteQueue;
pub(crate) use scope::SearchScope;
