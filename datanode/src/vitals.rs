//! What a DataNode says of itself to monitoring.

use std::sync::atomic::Ordering;
use std::time::Duration;

use keelfs_proto::wire::{Space, Traffic};

use crate::{DataNodeHandle, Node};

/// A node whose reports have not been taken in for this many heartbeats, and a little more, is cut off.
const SILENT_HEARTBEATS: u32 = 3;
const SILENCE_SLACK: Duration = Duration::from_secs(2);

pub struct Vitals {
    pub space: Space,
    pub traffic: Traffic,
    pub loans: u64,
    /// Replicas that are being written.
    pub writers: u32,
    pub volumes: u32,
    pub failed_volumes: u32,
}

impl Node {
    /// The node cannot see what is read of a loan, and counts all of it.
    pub(crate) fn traffic(&self) -> Traffic {
        let Traffic { read, written } = self.socket_traffic();
        Traffic { read: read + self.lent_bytes.load(Ordering::Relaxed), written }
    }

    fn socket_traffic(&self) -> Traffic {
        let [read, written] =
            [&self.sent, &self.received].map(|count| count.load(Ordering::Relaxed));
        Traffic { read, written }
    }
}

impl DataNodeHandle {
    pub fn vitals(&self) -> Vitals {
        let (volumes, (_, used, writers)) = (&self.0.store.volumes, self.0.store.totals());
        Vitals {
            space: volumes.space(used),
            traffic: self.0.socket_traffic(),
            loans: self.0.lent.load(Ordering::Relaxed),
            writers,
            volumes: self.0.config.volumes.len() as u32,
            failed_volumes: volumes.failed(),
        }
    }

    /// Why it cannot do its work, if so.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let Node { config, store, accepted, .. } = &*self.0;
        let silence_max = config.heartbeat * SILENT_HEARTBEATS + SILENCE_SLACK;
        if accepted.lock().is_none_or(|last| last.elapsed() > silence_max) {
            Some("no NameNode takes its reports")
        } else {
            (store.volumes.failed() as usize >= config.volumes.len()).then_some("no volume works")
        }
    }
}
