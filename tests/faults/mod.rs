//! Crashes, power cuts and broken links. `Cluster::verify` is what must hold after them.

mod bad_disks;
mod corruption;
mod damaged_namenode;
mod datanode_power;
mod dead_writers;
mod determinism;
mod draining;
mod edit_log;
mod elections;
mod io_uring;
mod large_trees;
mod lost_state;
mod membership;
mod mount_outages;
mod mount_sharing;
mod partitions;
mod pipeline;
mod reports;
mod restore;
mod retries;
mod returning_nodes;
mod slow_nodes;
mod stalled_nodes;
mod two_disks;
