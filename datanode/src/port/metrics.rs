//! A DataNode's metrics and readiness, for the monitoring endpoints on its port.

use std::time::Duration;

use keelfs_os::clock;
use keelfs_proto::wire::{Space, Traffic};

use super::handle::DataNodeHandle;
use crate::node::DataNode;
use crate::store::Totals;

/// The node is not ready once no NameNode has accepted a heartbeat for this many intervals and
/// [`SILENCE_SLACK`].
const SILENT_HEARTBEATS: u32 = 3;
const SILENCE_SLACK: Duration = Duration::from_secs(2);

/// A DataNode's metrics at one moment.
pub struct DataNodeMetrics {
    pub space: Space,
    /// The bytes that went through the data port, without those of short-circuit reads.
    pub traffic: Traffic,
    /// How many times a replica's files were passed to a reader for short-circuit reads.
    pub short_circuit_reads: u64,
    /// Replicas that are being written.
    pub writers: u32,
    pub volumes: u32,
    pub failed_volumes: u32,
}

impl DataNodeHandle {
    pub fn metrics(&self) -> DataNodeMetrics {
        let (volumes, Totals { used_bytes, writers, .. }) =
            (&self.0.store.volumes, self.0.store.totals());
        DataNodeMetrics {
            space: volumes.space(used_bytes),
            traffic: self.0.traffic.over_network(),
            short_circuit_reads: self.0.traffic.short_circuit_reads(),
            writers,
            volumes: self.0.config.volumes.len() as u32,
            failed_volumes: volumes.failed(),
        }
    }

    /// Why the node cannot do its work, or `None` if it is ready.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        let DataNode { config, store, last_accepted_heartbeat, .. } = &*self.0;
        let silence_max = config.heartbeat * SILENT_HEARTBEATS + SILENCE_SLACK;
        if last_accepted_heartbeat.lock().is_none_or(|last| clock::since(last) > silence_max) {
            Some("no NameNode takes its reports")
        } else {
            (store.volumes.failed() as usize >= config.volumes.len()).then_some("no volume works")
        }
    }
}
