//! Watching the two ways in which a NameNode's own disk stops writes: it fills up, or it hangs.
//!
//! Neither shows in a query. A leader whose log cannot be synced still confirms its leadership and
//! answers reads, so without this the report would call a cluster healthy in which no write ends.

use std::time::{Duration, Instant};

use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_proto::{Error, ErrorKind};

/// How long a call waits for a majority. After that, its client is better off asking another
/// member.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The latest measurements, so that a report never waits for a disk.
#[derive(Default)]
pub(crate) struct LogMonitor {
    available: Mutex<Option<u64>>,
    /// Since when entries have been waiting while none was applied.
    waiting_since: Mutex<Option<Instant>>,
}

impl LogMonitor {
    /// The free bytes on the file system of the node's directory, unless they cannot be measured.
    pub(crate) fn available(&self) -> Option<u64> {
        *self.available.lock()
    }

    pub(crate) fn note_available(&self, bytes: Option<u64>) {
        *self.available.lock() = bytes;
    }

    /// `is_stuck` says that entries wait, and that none was applied since the last call.
    pub(crate) fn note_progress(&self, is_stuck: bool) {
        let mut since = self.waiting_since.lock();
        *since = is_stuck.then(|| since.unwrap_or_else(clock::now));
    }

    /// The error that a change would meet, if the log has stood still for longer than changes wait.
    pub(crate) fn stall(&self) -> Option<Error> {
        let waited = clock::since((*self.waiting_since.lock())?);
        (waited >= COMMIT_TIMEOUT).then(|| {
            let cause = "the edit log has stalled, because a majority of the NameNodes cannot sync it; \
                         check their disks";
            Error::new(ErrorKind::Unavailable, cause)
        })
    }
}
