//! Keeping background work to a rate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Its users share the rate. Time that nobody uses is not saved up.
pub(crate) struct Pace {
    bytes_per_second: u64,
    /// When the bytes so far have had their time.
    free: Mutex<Instant>,
}

impl Pace {
    pub(crate) fn new(bytes_per_second: u64) -> Pace {
        Pace { bytes_per_second, free: Mutex::new(Instant::now()) }
    }

    /// Blocks until it is the turn of `bytes`.
    pub(crate) fn admit(&self, bytes: u64) {
        self.admit_within(bytes, Duration::MAX);
    }

    /// The same, but returns false at once if that is more than `patience` away.
    pub(crate) fn admit_within(&self, bytes: u64, patience: Duration) -> bool {
        self.book(bytes, patience, Instant::now()).map(std::thread::sleep).is_some()
    }

    fn book(&self, bytes: u64, patience: Duration, now: Instant) -> Option<Duration> {
        let mut free = self.free.lock();
        let wait = Some(free.saturating_duration_since(now)).filter(|wait| *wait <= patience)?;
        *free = now + wait + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_wait_for_those_before_them_and_idle_time_buys_no_burst() {
        let (pace, start) = (Pace::new(100), Instant::now());
        let book =
            |(bytes, at)| pace.book(bytes, Duration::from_secs(2), start + Duration::from_secs(at));
        let waits = [(200, 0), (100, 0), (900, 0), (100, 1), (100, 60), (100, 60)].map(book);
        let seconds = waits.map(|wait| wait.map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(0), Some(2), None, Some(2), Some(0), Some(1)]);
    }
}
