//! The monotonic clock and the time of day. Tokio's timers and its `Instant` need no seam, since a
//! simulator drives the runtime's own clock.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The monotonic clock.
#[inline]
pub fn now() -> Instant {
    #[cfg(feature = "simulation")]
    if crate::simulation::simulator().is_some() {
        return tokio::time::Instant::now().into_std();
    }
    Instant::now()
}

/// The time that has passed since `earlier` on the monotonic clock.
#[inline]
pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

/// The time of day, which can be set forward and back.
#[inline]
pub fn time_of_day() -> SystemTime {
    #[cfg(feature = "simulation")]
    if let Some(simulator) = crate::simulation::simulator() {
        return simulator.time_of_day();
    }
    SystemTime::now()
}

/// The time of day as the time since 1970, or zero if the clock is set before that.
#[inline]
pub fn since_epoch() -> Duration {
    time_of_day().duration_since(UNIX_EPOCH).unwrap_or_default()
}
