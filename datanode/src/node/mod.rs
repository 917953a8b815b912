//! The state that a running DataNode's tasks and threads share. Nothing here starts any of them.

mod downstream;
mod packet_memory;
mod refusals;
mod stalls;
mod traffic;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use downstream::DownstreamConnection;
use downstream::DownstreamConnections;
use keelfs_disk::{BufferPool, Disk};
use keelfs_net::rate_limiter::RateLimiter;
use keelfs_os::sync::Mutex;
use keelfs_proto::Result;
use keelfs_proto::limits::PACKET_BYTES_MAX;
pub(crate) use packet_memory::{PacketMemory, Reservation};
use refusals::Refusals;
use stalls::Stalls;
pub(crate) use stalls::Suspect;
use traffic::TrafficCounters;

use crate::config::Config;
use crate::store::ReplicaStore;

/// Enough for sixteen writers that each have four direct writes in flight and fill a fifth buffer.
/// Further writers go through the page cache.
const BUFFERS: usize = 80;

/// One DataNode.
pub(crate) struct DataNode {
    pub(crate) config: Config,
    pub(crate) store: Arc<ReplicaStore>,
    /// Aligned buffers for direct I/O.
    pub(crate) buffers: BufferPool,
    /// Keeps the copies that this node fetches to `repair_rate`.
    pub(crate) fetch_limiter: RateLimiter,
    /// Keeps the copies that other nodes fetch from this one to `repair_rate`.
    pub(crate) send_limiter: RateLimiter,
    pub(crate) traffic: TrafficCounters,
    /// When a NameNode last accepted a heartbeat.
    pub(crate) last_accepted_heartbeat: Mutex<Option<Instant>>,
    pub(crate) stalls: Stalls,
    pub(crate) downstream: DownstreamConnections,
    pub(crate) packet_memory: PacketMemory,
    pub(crate) refusals: Refusals,
}

impl DataNode {
    /// Opens the volumes and lists their replicas. This blocks.
    pub(crate) fn open(config: Config) -> Result<DataNode> {
        Ok(DataNode {
            store: Arc::new(ReplicaStore::open(&Disk::new(config.io_engine), &config)?),
            buffers: BufferPool::new(BUFFERS, PACKET_BYTES_MAX),
            fetch_limiter: RateLimiter::new(config.repair_rate),
            send_limiter: RateLimiter::new(config.repair_rate),
            traffic: TrafficCounters::default(),
            last_accepted_heartbeat: Mutex::default(),
            stalls: Stalls::default(),
            downstream: DownstreamConnections::default(),
            packet_memory: PacketMemory::default(),
            refusals: Refusals::default(),
            config,
        })
    }
}
