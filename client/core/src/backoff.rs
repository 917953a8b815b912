//! How fast the client retries. The loop itself is `keelfs_net::retry`.

use std::time::Duration;

use keelfs_net::retry::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// Short enough that a new leader is found soon after its election.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The pauses between attempts, on NameNodes and DataNodes alike.
pub(crate) const BACKOFF: Backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
