//! Timing the calls to one disk, so that other threads can tell that it is slow or has hung without
//! touching it themselves.

use std::time::{Duration, Instant};

use keelfs_os::clock;
use parking_lot::Mutex;

/// The weight of each call in the moving average of its kind.
const WEIGHT: f32 = 1.0 / 8.0;
/// A call counts as at most this many times its kind's limit. So one or two long calls do not make
/// a disk slow, and three in a row do.
const RATIO_MAX: f32 = 4.0;
/// An average says nothing about the disk once it has had no new call for this long.
const AVERAGE_LIFETIME: Duration = Duration::from_secs(30);

/// The calls to one disk that are in progress, and how long the recent ones took.
#[derive(Default)]
pub struct Monitor(Mutex<Timings>);

/// The kinds of call that are averaged apart, since many cached writes would hide a few slow syncs.
#[derive(Clone, Copy)]
pub(crate) enum CallKind {
    Read,
    Write,
    Sync,
    /// The kernel mostly answers these from its caches. They count only while they are in progress.
    Metadata,
}

#[derive(Default)]
struct Timings {
    /// When each call in progress began.
    pending: Vec<Instant>,
    /// For each kind that has a limit: the average of its calls' times as a multiple of that limit,
    /// and when the last call ended.
    averages: [Option<(f32, Instant)>; 3],
}

impl Monitor {
    /// How long the oldest call in progress has taken so far.
    pub fn longest_wait(&self, now: Instant) -> Duration {
        let oldest = self.0.lock().pending.iter().min().copied();
        oldest.map_or(Duration::ZERO, |began| now.saturating_duration_since(began))
    }

    /// How many calls have been in progress for `wait` or longer.
    pub fn calls_waiting_for(&self, wait: Duration, now: Instant) -> usize {
        self.0.lock().pending.iter().filter(|began| **began + wait <= now).count()
    }

    /// Whether recent reads, writes or syncs took longer on average than a working disk needs.
    pub fn is_slow(&self, now: Instant) -> bool {
        let averages = self.0.lock().averages;
        averages.iter().flatten().any(|(ratio, at)| *ratio > 1.0 && now < *at + AVERAGE_LIFETIME)
    }

    pub(crate) fn time<T>(&self, call: CallKind, action: impl FnOnce() -> T) -> T {
        let began = clock::now();
        self.0.lock().pending.push(began);
        let result = action();
        let ended = clock::now();
        self.0.lock().end(call, began, ended);
        result
    }
}

impl Timings {
    fn end(&mut self, call: CallKind, began: Instant, ended: Instant) {
        if let Some(index) = self.pending.iter().rposition(|other| *other == began) {
            self.pending.swap_remove(index);
        }
        // A hard disk seeks in about 10 ms, so these leave room for a long queue.
        let (average, limit) = match call {
            CallKind::Read => (&mut self.averages[0], Duration::from_millis(200)),
            CallKind::Write => (&mut self.averages[1], Duration::from_millis(200)),
            CallKind::Sync => (&mut self.averages[2], Duration::from_millis(500)),
            CallKind::Metadata => return,
        };
        let ratio = (ended - began).div_duration_f32(limit).min(RATIO_MAX);
        let before = average.filter(|(_, at)| began < *at + AVERAGE_LIFETIME);
        let before = before.map_or(0.0, |(before, _)| before);
        *average = Some((before + (ratio - before) * WEIGHT, ended));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_slow_after_three_long_syncs_and_until_they_are_quick_or_forgotten() {
        let (monitor, now) = (Monitor::default(), Instant::now());
        let make = |call, millis| {
            monitor.0.lock().end(call, now, now + Duration::from_millis(millis));
            monitor.is_slow(now)
        };
        assert_eq!([9000; 3].map(|millis| make(CallKind::Sync, millis)), [false, false, true]);
        assert!((0..100).all(|_| make(CallKind::Write, 0) && make(CallKind::Metadata, 0)));
        assert!(!monitor.is_slow(now + 2 * AVERAGE_LIFETIME));
        assert_eq!([1; 3].map(|millis| make(CallKind::Sync, millis)), [true, true, false]);
    }

    #[test]
    fn a_call_is_seen_for_as_long_as_it_is_in_progress() {
        let (monitor, minute) = (Monitor::default(), Duration::from_secs(60));
        let look = || {
            let later = Instant::now() + minute;
            (monitor.longest_wait(later) >= minute, monitor.calls_waiting_for(minute, later))
        };
        assert_eq!(
            monitor.time(CallKind::Read, || monitor.time(CallKind::Metadata, look)),
            (true, 2)
        );
        assert_eq!(look(), (false, 0));
    }
}
