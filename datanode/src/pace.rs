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
        std::thread::sleep(self.book(bytes, Instant::now()));
    }

    fn book(&self, bytes: u64, now: Instant) -> Duration {
        let mut free = self.free.lock();
        let wait = free.saturating_duration_since(now);
        *free = now + wait + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_wait_for_those_before_them_and_idle_time_buys_no_burst() {
        let (pace, start) = (Pace::new(100), Instant::now());
        let asked = [(200, 0), (100, 0), (100, 1), (100, 60), (100, 60)];
        let waits =
            asked.map(|(bytes, at)| pace.book(bytes, start + Duration::from_secs(at)).as_secs());
        assert_eq!(waits, [0, 2, 2, 0, 1]);
    }
}
