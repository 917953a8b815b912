//! Crashes, power cuts and broken links. `Cluster::verify` is what must hold after them.

mod datanode_power;
mod determinism;
mod edit_log;
mod io_uring;
mod lost_state;
mod mount_outages;
mod mount_sharing;
mod pipeline;
mod retries;
