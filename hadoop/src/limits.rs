//! Bounds on the memory and threads that all of a node's Hadoop connections may use together.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// The bytes of large IPC calls that are being read or answered, beyond each call's first part.
const LARGE_CALL_BYTES_MAX: usize = 64 << 20;
/// The files that are being read or written over WebHDFS. Each transfer buffers some megabytes.
const TRANSFERS_MAX: usize = 256;
/// Concurrent look-ups of a user's groups. Each blocks a thread, and for good if the directory
/// server never answers.
const LOOK_UPS_MAX: usize = 16;
/// How long an IPC connection or an upload may be idle before it is closed.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(600);

/// A semaphore for each bound. A request that finds one exhausted waits.
pub(crate) struct ResourceLimits {
    pub(crate) large_calls: Arc<Semaphore>,
    pub(crate) transfers: Arc<Semaphore>,
    pub(crate) look_ups: Arc<Semaphore>,
}

impl Default for ResourceLimits {
    fn default() -> ResourceLimits {
        let [large_calls, transfers, look_ups] =
            [LARGE_CALL_BYTES_MAX, TRANSFERS_MAX, LOOK_UPS_MAX].map(Semaphore::new).map(Arc::new);
        ResourceLimits { large_calls, transfers, look_ups }
    }
}
