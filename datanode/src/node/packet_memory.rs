//! The limit on the memory that Hadoop writers' oversized packets take, all pipelines together.

use std::time::Duration;

use keelfs_os::clock;
use keelfs_os::sync::{Condvar, Mutex};
use keelfs_proto::{Result, fail};
use tracing::warn;

/// The most memory for packets that are larger than KeelFS's own. Further packets wait.
const LARGE_PACKET_BYTES_MAX: usize = 256 << 20;

/// The bytes of the large packets that a node holds now.
#[derive(Default)]
pub(crate) struct PacketMemory {
    used: Mutex<usize>,
    freed: Condvar,
}

/// A part of [`PacketMemory`], which is given back when this is dropped.
pub(crate) struct Reservation<'a>(&'a PacketMemory, usize);

impl PacketMemory {
    /// Takes `bytes` of the limit, and waits up to `patience` for other packets to free them.
    pub(crate) fn reserve(&self, bytes: usize, patience: Duration) -> Result<Reservation<'_>> {
        let (mut used, deadline) = (self.used.lock(), clock::now() + patience);
        while *used + bytes > LARGE_PACKET_BYTES_MAX {
            if self.freed.wait_until(&mut used, deadline).timed_out() {
                warn!(bytes, "refused a large packet, for lack of memory");
                fail!(Unavailable, "other large packets took the node's memory for {patience:?}");
            }
        }
        *used += bytes;
        Ok(Reservation(self, bytes))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.0.used.lock() -= self.1;
        self.0.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::ErrorKind;

    use super::*;

    #[test]
    fn large_packets_wait_for_each_others_memory() {
        let memory = PacketMemory::default();
        let all = memory.reserve(LARGE_PACKET_BYTES_MAX, Duration::ZERO).unwrap();
        let refusal = memory.reserve(1, Duration::from_millis(10)).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| memory.reserve(1, Duration::from_secs(60)).is_ok());
            drop(all);
            assert!(waiter.join().unwrap());
        });
        assert_eq!(*memory.used.lock(), 0);
    }
}
