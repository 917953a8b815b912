//! The time of day, and the leader's timers.
//!
//! The timers run on the leader's monotonic clock and start again with each leader, so a change of
//! leader or of the time of day can only make something last longer.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use keelfs_meta::State;
use keelfs_os::clock;
use keelfs_proto::SessionId;

const NOTE_INTERVAL: Duration = Duration::from_secs(1);
/// A named session, which a Hadoop client has, expires after this many times `session_timeout`.
/// After just one `session_timeout`, another writer may take its files.
pub(crate) const NAMED_TIMEOUTS: u32 = 20;

/// Nanoseconds since 1970.
pub(crate) fn time_of_day() -> i64 {
    clock::since_epoch().as_nanos() as i64
}

/// When each session was last heard from.
#[derive(Default)]
pub(crate) struct Renewals(HashMap<SessionId, Instant>);

impl Renewals {
    pub(crate) fn renew(&mut self, session: SessionId, now: Instant) {
        self.0.insert(session, now);
    }

    pub(crate) fn silence(&self, session: SessionId, now: Instant) -> Duration {
        self.0.get(&session).map_or(Duration::ZERO, |heard| now.saturating_duration_since(*heard))
    }

    /// The sessions that have been silent for too long. A new one is timed from now.
    pub(crate) fn overdue(
        &mut self,
        state: &State,
        timeout: Duration,
        now: Instant,
    ) -> Vec<SessionId> {
        let heard = |session| (session, self.0.get(&session).copied().unwrap_or(now));
        self.0 = state.sessions().ids().map(heard).collect();
        let timeouts =
            |session| if state.sessions().is_named(session) { NAMED_TIMEOUTS } else { 1 };
        self.0
            .iter()
            .filter(|(session, heard)| **heard + timeout * timeouts(**session) <= now)
            .map(|(session, _)| *session)
            .collect()
    }
}

/// For how long the cluster has had a leader: a clock that outlasts leaders and restarts, and that
/// no setting of the time of day moves. Whatever is deleted for its age must be old by this clock
/// too.
///
/// A leader goes on from the uptime in the state, and notes it there now and then. What it has not
/// noted is lost with it, so this clock can be slow but is never fast.
pub(crate) struct Uptime {
    milliseconds: u64,
    at: Instant,
}

impl Uptime {
    pub(crate) fn from_now(milliseconds: u64) -> Uptime {
        Uptime { milliseconds, at: clock::now() }
    }

    pub(crate) fn milliseconds(&self, now: Instant) -> u64 {
        self.milliseconds + now.saturating_duration_since(self.at).as_millis() as u64
    }
}

/// Samples of the edit count over time, which tell how old an edit is by the leader's monotonic
/// clock.
#[derive(Default)]
pub(crate) struct EditAges(VecDeque<(Instant, u64)>);

impl EditAges {
    /// Records the current edit count, and drops the samples that are not needed for ages up to
    /// `longest`.
    pub(crate) fn note(&mut self, edits: u64, now: Instant, longest: Duration) {
        if self.0.back().is_none_or(|(at, count)| *count != edits && *at + NOTE_INTERVAL <= now) {
            self.0.push_back((now, edits));
        }
        while self.0.get(1).is_some_and(|(at, _)| *at + longest <= now) {
            self.0.pop_front();
        }
    }

    /// The number of an edit that is at least `age` old.
    pub(crate) fn last_older_than(&self, age: Duration, now: Instant) -> Option<u64> {
        let older = self.0.partition_point(|(at, _)| *at + age <= now);
        Some(self.0[older.checked_sub(1)?].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_never_taken_for_older_than_it_is() {
        let (start, minute) = (Instant::now(), Duration::from_secs(60));
        let mut ages = EditAges::default();
        (0..10).for_each(|n| ages.note(n.into(), start + minute * n, minute * 3));
        assert_eq!(ages.last_older_than(minute * 3, start + minute * 9), Some(6));
        assert_eq!(ages.last_older_than(minute * 3 / 2, start + minute * 9), Some(7));
        assert_eq!(ages.last_older_than(minute * 4, start + minute * 9), None);
    }
}
