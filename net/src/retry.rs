//! The retry loop: how long to pause between attempts, and when to give up.
//!
//! A [`Backoff`] is a series of pauses that double up to a ceiling. It is enough for a loop that
//! never gives up, such as a DataNode's heartbeats, or that counts its attempts. A [`Retry`] adds a
//! deadline. [`Retry::run`] is the whole loop, for a caller that only repeats one call:
//!
//! ```ignore
//! let retry = Retry::new(Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), timeout);
//! retry.run(|error| error.kind() == ErrorKind::Unavailable, || call(&request)).await
//! ```
//!
//! Most callers change something between attempts: they move to another NameNode, split a range or
//! renew a grant. Those keep their own `loop`, and call [`Retry::pause`] in it. That is also why
//! this is not a crate such as `backon`, which is built around repeating one closure.
//!
//! [`Backoff::next_pause`] and [`Retry::next_pause`] never wait or read the clock. A thread passes
//! their result to `keelfs_os::thread::sleep`.

use std::time::{Duration, Instant};

use keelfs_os::{clock, random};

/// The pauses between attempts. Each is twice the one before, up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    has_jitter: bool,
}

impl Backoff {
    /// Pauses that start at `first` and are never longer than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff { first, longest, next: first, has_jitter: false }
    }

    /// Pauses that all have the same length.
    pub const fn constant(pause: Duration) -> Backoff {
        Backoff::new(pause, pause)
    }

    /// Shortens each pause by a random part of up to a half, so that callers which failed together
    /// do not all come back together.
    #[must_use]
    pub const fn with_jitter(self) -> Backoff {
        Backoff { has_jitter: true, ..self }
    }

    /// The pause to make after an attempt that has just failed.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        if self.has_jitter { pause.mul_f64(random::within(0.5..1.0)) } else { pause }
    }

    /// Goes back to the first pause, after an attempt that has succeeded.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// A [`Backoff`] that ends at a deadline.
#[derive(Debug)]
pub struct Retry {
    backoff: Backoff,
    deadline: Instant,
}

impl Retry {
    /// Allows attempts to start for `timeout` from now.
    pub fn new(backoff: Backoff, timeout: Duration) -> Retry {
        Retry::until(backoff, clock::now() + timeout)
    }

    /// Allows attempts to start before `deadline`.
    pub fn until(backoff: Backoff, deadline: Instant) -> Retry {
        Retry { backoff, deadline }
    }

    /// The deadline, with which a caller can also bound the attempts themselves.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// The pause before the next attempt, or `None` if that would not start before the deadline.
    pub fn next_pause(&mut self, now: Instant) -> Option<Duration> {
        let mut backoff = self.backoff;
        let pause = Some(backoff.next_pause()).filter(|pause| now + *pause < self.deadline)?;
        self.backoff = backoff;
        Some(pause)
    }

    /// Waits for the next attempt, or returns false at once if there is no time for one.
    pub async fn pause(&mut self) -> bool {
        let Some(pause) = self.next_pause(clock::now()) else { return false };
        tokio::time::sleep(pause).await;
        true
    }

    /// Repeats `attempt` while its error `is_transient` and there is time. Returns the last result.
    pub async fn run<T, E, F: Future<Output = Result<T, E>>>(
        mut self,
        is_transient: impl Fn(&E) -> bool,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, E> {
        loop {
            let result = attempt().await;
            if !(result.as_ref().is_err_and(&is_transient) && self.pause().await) {
                return result;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn pauses_double_up_to_the_ceiling_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(5 * MS, 30 * MS);
        assert_eq!([(); 5].map(|()| backoff.next_pause().as_millis()), [5, 10, 20, 30, 30]);
        backoff.reset();
        assert_eq!(backoff.next_pause(), 5 * MS);
        assert_eq!(Backoff::new(5 * MS, MS).next_pause(), MS);
    }

    #[test]
    fn jitter_takes_at_most_half_of_a_pause() {
        let mut backoff = Backoff::constant(100 * MS).with_jitter();
        let pauses = [(); 100].map(|()| backoff.next_pause());
        assert!(pauses.iter().all(|pause| (50 * MS..=100 * MS).contains(pause)));
        assert!(pauses.iter().any(|pause| *pause != pauses[0]));
    }

    #[test]
    fn no_attempt_starts_at_or_after_the_deadline() {
        let start = Instant::now();
        let mut retry = Retry::until(Backoff::new(10 * MS, 100 * MS), start + 70 * MS);
        let pauses = [0, 10, 30].map(|at| retry.next_pause(start + at * MS));
        assert_eq!(pauses, [Some(10 * MS), Some(20 * MS), None]);
    }

    #[tokio::test]
    async fn the_loop_ends_on_success_on_a_lasting_error_or_at_the_deadline() {
        let run = async |timeout, results: [Result<u8, &'static str>; 2]| {
            let mut results = results.into_iter();
            let attempt = || std::future::ready(results.next().unwrap());
            Retry::new(Backoff::constant(MS), timeout).run(|error| *error == "busy", attempt).await
        };
        assert_eq!(run(60_000 * MS, [Err("busy"), Ok(1)]).await, Ok(1));
        assert_eq!(run(60_000 * MS, [Err("denied"), Ok(1)]).await, Err("denied"));
        assert_eq!(run(Duration::ZERO, [Err("busy"), Ok(1)]).await, Err("busy"));
    }
}
