//! Working on all volumes in parallel at start-up and shutdown, without waiting for one that has
//! hung.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use keelfs_disk::Monitor;
use keelfs_os::channel::{Receiver, channel};
use keelfs_os::clock;
use keelfs_os::thread::Thread;
use keelfs_proto::{Result, fail};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A thread that works on one disk.
pub(super) struct VolumeThread<T> {
    monitor: Arc<Monitor>,
    result: Receiver<T>,
}

impl<T: Send + 'static> VolumeThread<T> {
    /// Runs `work` on a new thread. `monitor` times the calls to the disk that `work` uses.
    pub(super) fn start(
        monitor: Arc<Monitor>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<VolumeThread<T>> {
        let (done, result) = channel();
        // The send fails if `join` has given up on this thread, and then nobody wants the result.
        let work = move || drop(done.send(work()));
        Thread::named("volume").spawn(work)?;
        Ok(VolumeThread { monitor, result })
    }

    /// Waits for as long as the disk answers. If one call to it takes `patience`, this fails, and
    /// leaves the thread behind.
    pub(super) fn join(self, patience: Duration) -> Result<T> {
        loop {
            match self.result.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Disconnected) => fail!(Other, "its thread has panicked"),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self.monitor.longest_wait(clock::now()) >= patience {
                fail!(Unavailable, "its disk has not answered for {patience:?}");
            }
        }
    }
}
