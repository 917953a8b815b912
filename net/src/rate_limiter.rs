//! The rate limiter, for threads and for tasks.
//!
//! A [`RateLimiter`] keeps one instant: when everything that it has let through will have been paid
//! for at its rate. A caller waits for that instant, and its own amount then moves the instant on.
//! At 100 bytes a second:
//!
//! | Time | Asks for | Waits | Paid for at |
//! | --- | --- | --- | --- |
//! | 0 s | 200 bytes | 0 s | 2 s |
//! | 0 s | 100 bytes | 2 s | 3 s |
//! | 60 s | 100 bytes | 0 s | 61 s |
//!
//! So an amount of any size is let through, callers go in the order in which they asked, and idle
//! time is not saved up, beyond a [burst](RateLimiter::with_burst) if one is set.
//!
//! [`RateLimiter::reserve`], [`RateLimiter::charge`] and [`RateLimiter::delay`] are handed the time
//! and never wait. The other methods read the clock and sleep.
//!
//! The `governor` crate uses the same algorithm, but refuses an amount that is larger than its
//! burst, and a DataNode must pace reads of any size with no burst at all.

use std::time::{Duration, Instant};

use keelfs_os::clock;
use parking_lot::Mutex;

/// Keeps all its callers together to one rate, of bytes or of anything else that can be counted.
#[derive(Debug)]
pub struct RateLimiter {
    per_second: u64,
    burst: Duration,
    /// When the amounts so far will have been paid for. `None` until the first is charged.
    paid_at: Mutex<Option<Instant>>,
}

impl RateLimiter {
    /// A limiter without a burst. `per_second` must be above zero by the time anything is charged.
    pub const fn new(per_second: u64) -> RateLimiter {
        RateLimiter { per_second, burst: Duration::ZERO, paid_at: Mutex::new(None) }
    }

    /// Lets up to `burst` of idle time be saved up and spent at once. A new limiter has it all.
    #[must_use]
    pub const fn with_burst(mut self, burst: Duration) -> RateLimiter {
        self.burst = burst;
        self
    }

    /// Charges `amount`, and returns how long the caller must wait before using it. If that would
    /// be longer than `wait_max`, nothing is charged and the result is `None`.
    pub fn reserve(&self, amount: u64, wait_max: Duration, now: Instant) -> Option<Duration> {
        let mut paid_at = self.paid_at.lock();
        let saved_since = now.checked_sub(self.burst).unwrap_or(now);
        let start = paid_at.map_or(saved_since, |paid_at| paid_at.max(saved_since));
        let wait = Some(start.saturating_duration_since(now)).filter(|wait| *wait <= wait_max)?;
        *paid_at = Some(start + Duration::from_secs_f64(amount as f64 / self.per_second as f64));
        Some(wait)
    }

    /// Charges for work that began at `began`, and whose cost was not known until it had ended.
    pub fn charge(&self, amount: u64, began: Instant) {
        self.reserve(amount, Duration::MAX, began);
    }

    /// How long from `now` until everything that was charged has been paid for.
    pub fn delay(&self, now: Instant) -> Duration {
        self.paid_at.lock().map_or(Duration::ZERO, |paid_at| paid_at.saturating_duration_since(now))
    }

    /// Charges `amount`, and blocks the thread until the amounts before it have been paid for.
    pub fn acquire_blocking(&self, amount: u64) {
        self.acquire_blocking_within(amount, Duration::MAX);
    }

    /// Like [`RateLimiter::acquire_blocking`], but returns false at once, and charges nothing, if
    /// the wait would be longer than `wait_max`.
    pub fn acquire_blocking_within(&self, amount: u64, wait_max: Duration) -> bool {
        self.reserve(amount, wait_max, clock::now()).map(keelfs_os::thread::sleep).is_some()
    }

    /// Waits in a task until everything that was [charged](RateLimiter::charge) has been paid for.
    pub async fn ready(&self) {
        let delay = self.delay(clock::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn bytes_wait_for_those_before_them_and_idle_time_buys_no_burst() {
        let (limiter, start) = (RateLimiter::new(100), Instant::now());
        let reserve = |(bytes, at)| limiter.reserve(bytes, 2 * SECOND, start + SECOND * at);
        let waits = [(200, 0), (100, 0), (900, 0), (100, 1), (100, 60), (100, 60)].map(reserve);
        let seconds = waits.map(|wait| wait.map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(0), Some(2), None, Some(2), Some(0), Some(1)]);
    }

    #[test]
    fn idle_time_is_saved_up_to_the_burst() {
        let (limiter, start) = (RateLimiter::new(100).with_burst(2 * SECOND), Instant::now());
        for now in [start, start + 60 * SECOND] {
            limiter.charge(200, now);
            assert_eq!(limiter.delay(now), Duration::ZERO);
            limiter.charge(100, now);
            assert_eq!(limiter.delay(now), SECOND);
        }
    }

    #[test]
    fn the_time_that_work_took_counts_towards_its_cost() {
        let (limiter, began) = (RateLimiter::new(100), Instant::now());
        limiter.charge(500, began);
        assert_eq!(limiter.delay(began + 2 * SECOND), 3 * SECOND);
    }

    #[tokio::test]
    async fn threads_and_tasks_wait_out_what_was_charged() {
        let (limiter, start) = (RateLimiter::new(1000), Instant::now());
        limiter.acquire_blocking(20);
        limiter.acquire_blocking(20);
        assert!(start.elapsed() >= Duration::from_millis(20));
        limiter.ready().await;
        assert!(start.elapsed() >= Duration::from_millis(40));
    }
}
