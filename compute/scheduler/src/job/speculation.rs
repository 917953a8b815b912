//! Speculative execution: a second attempt of a task whose first attempt is a straggler.
//!
//! A job ends with its last task, so one node with a failing disk can hold up a job whose other
//! tasks have long finished. A second attempt on another node may end sooner. The first attempt to
//! succeed wins, and the other is killed. That is safe because attempts write only into their own
//! directories. User-visible output calls speculative attempts "backups".
//!
//! The method follows LATE, by Zaharia and others: rank attempts by the time that they have left.
//! Ranking by progress would favour attempts that merely started late, and would duplicate a slow
//! attempt that is about to end anyway.
//!
//! At each tick, [`Job::find_stragglers`] estimates every attempt's remaining time from its rate of
//! progress. An attempt is a straggler if all of these hold:
//!
//! - In all, it will take over [`SLOW`] times as long as is usual for its input.
//! - It has more time left than a new attempt usually needs.
//! - It has run for half the usual time, or for 30 seconds.
//! - It is its task's only attempt, and is not in skip mode, which is slow by design.
//!
//! Suppose that maps usually take 10 s, and that two have run for 40 s. The one at 20% has 160 s
//! left and is a straggler. The one at 90% has about 4 s left, so a new attempt could not beat it.
//!
//! When a slot is free and the job has no waiting task for it, [`Job::take_straggler`] picks the
//! straggler that is expected to end last. The runner must not be slow itself, must not share a
//! host with a straggler, and must not have failed that task. The scheduler also limits how many of
//! the cluster's slots speculative attempts may take.
//!
//! Reduces are judged only once all maps are done, since until then they wait for input.

use std::time::{Duration, Instant};

use super::state::Job;
use super::stragglers::{Straggler, Stragglers};
use super::task::ActiveAttempt;
use crate::runners::RunnerState;
use crate::step_count::count_step;

/// An attempt or a runner is slow if it takes this many times as long as is usual.
const SLOW: f64 = 1.5;
/// The progress of an attempt that is younger than this is too uncertain to judge.
const AGE_MIN: Duration = Duration::from_secs(1);
/// How many stragglers one free slot is matched against.
const CHOICES_MAX: usize = 4;

/// The seconds that an attempt has worked, and the seconds that it is expected to need from now. A
/// large cluster paces its heartbeats, so the reported progress may be `stale` by that long.
fn estimate(running: &ActiveAttempt, since: Instant, stale: Duration, now: Instant) -> (f64, f64) {
    let (advanced, progress) =
        (running.advanced.max(since), f64::from(running.reported.progress.min(0.95)));
    let stalled = (now - advanced).saturating_sub(stale).as_secs_f64();
    let worked = (advanced - since).as_secs_f64() + stalled;
    let at_its_rate =
        if progress > 0.0 { worked / progress - (now - since).as_secs_f64() } else { 0.0 };
    // Progress can mislead: commands read ahead, and some tasks report none. So an attempt whose
    // progress has stood still is expected to need at least as long again.
    ((now - since).as_secs_f64(), at_its_rate.max(stalled))
}

impl Job {
    /// Finds the job's stragglers. `is_silent` says whether the runner at an address has missed
    /// heartbeats.
    pub(crate) fn find_stragglers(
        &mut self,
        is_silent: impl Fn(&str) -> bool,
        stale: Duration,
        now: Instant,
    ) {
        let mut found = Stragglers::default();
        for reduce in [false, true] {
            let kind = usize::from(reduce);
            if !self.tuning.speculate[kind] || (reduce && self.maps_done_at.is_none()) {
                continue;
            }
            let of_kind = self.running.iter().filter(|(id, _)| id.reduce == reduce);
            let estimates: Vec<_> = of_kind
                .map(|(id, running)| {
                    (id, running, estimate(running, self.working_since(id, running), stale, now))
                })
                .filter(|(_, _, (elapsed, _))| *elapsed >= AGE_MIN.as_secs_f64())
                .collect();
            let mut totals: Vec<_> =
                estimates.iter().map(|(_, _, (elapsed, left))| elapsed + left).collect();
            totals.sort_by(f64::total_cmp);
            for (id, running, (elapsed, left)) in estimates {
                let finished =
                    self.counts[kind].times.expect(self.bytes_of(reduce, id.task) as f64);
                // If no task of this kind has finished, compare with the median of the running
                // attempts, or with this attempt's time on a runner of normal speed. An attempt on
                // a silent runner may be dead, so any new attempt would be faster.
                let usual = finished.unwrap_or_else(|| match is_silent(&running.runner) {
                    true => 0.0,
                    false => totals[(totals.len() - 1) / 2]
                        .min((elapsed + left) / self.slowness(&running.runner)),
                });
                let failures = self.tasks[kind][id.task as usize].failures;
                if elapsed + left > SLOW * usual
                    && left > usual
                    && elapsed > usual.min(60.0) / 2.0
                    && self.attempts_of(reduce, id.task).count() == 1
                    && self.has_numbers_left(reduce, id.task)
                    && !self.tuning.skips(reduce, failures)
                {
                    found.hosts.insert(running.reported.host.clone());
                    found.tasks[kind].push(Straggler { id: id.clone(), left, usual });
                }
            }
            found.tasks[kind].sort_by(|a, b| a.left.total_cmp(&b.left));
            self.has_news |= found.tasks[kind].len() > self.stragglers.tasks[kind].len();
        }
        self.stragglers = found;
    }

    /// Chooses a task for a speculative attempt on `runner`, and takes it off the list of
    /// stragglers.
    pub(crate) fn take_straggler(&mut self, reduce: bool, runner: &RunnerState) -> Option<u32> {
        let (kind, slowness) = (usize::from(reduce), self.slowness(&runner.address));
        if slowness >= SLOW || self.stragglers.hosts.contains(&runner.place.host) {
            return None;
        }
        let is_worth_it = |Straggler { id, left, usual }: &Straggler| {
            count_step();
            usual * slowness < *left
                && self.attempts_of(reduce, id.task).map(|(running, _)| running).eq([id])
                && !self.tasks[kind][id.task as usize].failed_on.contains(&runner.address)
        };
        let rank =
            self.stragglers.tasks[kind].iter().rev().take(CHOICES_MAX).position(is_worth_it)?;
        let stragglers = &mut self.stragglers.tasks[kind];
        Some(stragglers.remove(stragglers.len() - 1 - rank).id.task)
    }

    /// How many times as long as usual the job's maps have taken on a runner.
    fn slowness(&self, address: &str) -> f64 {
        let times = self.runner_history.get(address).map(|stats| stats.times);
        times.and_then(|times| times.against(&self.counts[0].times)).unwrap_or(1.0).max(1.0)
    }
}
