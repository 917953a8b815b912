//! Crashes, power cuts and broken links. Each test ends with [`Cluster::verify`].
//!
//! [`Cluster::verify`]: crate::support::cluster::Cluster::verify

mod datanode_power;
mod determinism;
mod edit_log;
mod io_uring;
mod pipeline;
mod retries;
