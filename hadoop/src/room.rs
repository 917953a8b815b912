//! The limits that all of a node's connections share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// Bytes of large calls that are being read or answered.
const LARGE_CALL_BYTES_MAX: usize = 64 << 20;
/// Files that are being read or written over HTTP. Each holds some megabytes.
const TRANSFERS_MAX: usize = 256;
/// Look-ups of a user's groups. Each has a thread, which a silent directory server does not give back.
const LOOK_UPS_MAX: usize = 16;
/// How long a peer may be silent.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(600);

pub(crate) struct Room {
    pub(crate) large_calls: Arc<Semaphore>,
    pub(crate) transfers: Arc<Semaphore>,
    pub(crate) look_ups: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Room {
        let [large_calls, transfers, look_ups] =
            [LARGE_CALL_BYTES_MAX, TRANSFERS_MAX, LOOK_UPS_MAX].map(Semaphore::new).map(Arc::new);
        Room { large_calls, transfers, look_ups }
    }
}
