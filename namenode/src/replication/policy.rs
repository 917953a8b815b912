//! The settings that the replica manager depends on.

use std::time::Duration;

use crate::config::Config;

/// The settings that decisions depend on.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The silence after which a node gets no new blocks and is read last.
    pub(crate) stale_after: Duration,
    pub(super) dead_after: Duration,
    pub(super) replication_min: Option<u32>,
    /// A node with less room than this gets no new blocks.
    pub(super) block_size: u64,
}

impl Policy {
    pub(crate) fn of(config: &Config) -> Policy {
        let stale_after = (5 * config.heartbeat).max(Duration::from_secs(2)).min(config.dead_after);
        let Config { dead_after, replication_min, block_size, .. } = *config;
        Policy { stale_after, dead_after, replication_min, block_size }
    }
}
