//! Counters of the replica bytes that have left and reached this node since its process started.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use keelfs_proto::wire::Traffic;

#[derive(Default)]
pub(crate) struct TrafficCounters {
    sent: AtomicU64,
    received: AtomicU64,
    /// How many times a replica's files were passed to a local reader.
    short_circuit_reads: AtomicU64,
    /// The lengths of those replicas.
    short_circuit_bytes: AtomicU64,
}

impl TrafficCounters {
    pub(crate) fn count_sent(&self, bytes: u64) {
        self.sent.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: u64) {
        self.received.fetch_add(bytes, Relaxed);
    }

    /// The node cannot see how much a short-circuit reader reads, so the whole replica counts.
    pub(crate) fn count_short_circuit_read(&self, replica_bytes: u64) {
        self.short_circuit_reads.fetch_add(1, Relaxed);
        self.short_circuit_bytes.fetch_add(replica_bytes, Relaxed);
    }

    pub(crate) fn short_circuit_reads(&self) -> u64 {
        self.short_circuit_reads.load(Relaxed)
    }

    /// The bytes that went through the data port.
    pub(crate) fn over_network(&self) -> Traffic {
        Traffic { read: self.sent.load(Relaxed), written: self.received.load(Relaxed) }
    }

    /// The bytes that went through the data port, and those of short-circuit reads.
    pub(crate) fn total(&self) -> Traffic {
        let Traffic { read, written } = self.over_network();
        Traffic { read: read + self.short_circuit_bytes.load(Relaxed), written }
    }
}
