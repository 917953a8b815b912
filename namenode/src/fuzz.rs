//! What `cargo fuzz` runs on the NameNode's decoders.

use crate::replication::ReplicaLocations;

pub use crate::raft::fuzz::log_segment;

/// Reads the bytes as an image, and as the file of replica locations that is written with one.
pub fn image(bytes: &[u8]) {
    ReplicaLocations::read(bytes).ok();
    crate::raft::fuzz::image(bytes);
}
