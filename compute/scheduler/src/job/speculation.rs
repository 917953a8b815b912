//! Backups for slow attempts, after Zaharia and others' LATE: the attempt that is expected to end
//! last comes first, and only a fast runner on which the backup would end sooner gets it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::AttemptId;

use super::{Job, Running};
use crate::runners::Runner;
use crate::step_count::look;

/// An attempt or a runner is slow if it takes this many times as long as is usual.
const SLOW: f64 = 1.5;
/// Before this, an attempt's progress says too little.
const AGE_MIN: Duration = Duration::from_secs(1);
/// How many laggards one free slot is matched against.
const CHOICES_MAX: usize = 4;

#[derive(Default)]
pub(crate) struct Laggards {
    /// Of each kind, the latest to end last.
    tasks: [Vec<Laggard>; 2],
    hosts: HashSet<String>,
}

struct Laggard {
    id: AttemptId,
    /// The seconds that it is expected to need yet, and those that a new attempt usually needs.
    left: f64,
    usual: f64,
}

/// The seconds that an attempt has worked, and those that it is expected to need yet. Its progress
/// can be `stale` by as much as heartbeats are paced.
fn estimate(running: &Running, since: Instant, stale: Duration, now: Instant) -> (f64, f64) {
    let (advanced, progress) =
        (running.advanced.max(since), f64::from(running.shown.progress.min(0.95)));
    let standing = (now - advanced).saturating_sub(stale).as_secs_f64();
    let worked = (advanced - since).as_secs_f64() + standing;
    let at_its_rate =
        if progress > 0.0 { worked / progress - (now - since).as_secs_f64() } else { 0.0 };
    // Commands read ahead, and some tasks show no progress. What stands still is taken to stand as
    // long again.
    ((now - since).as_secs_f64(), at_its_rate.max(standing))
}

impl Job {
    /// `is_silent` says whether a runner, by address, has missed heartbeats.
    pub(crate) fn find_laggards(
        &mut self,
        is_silent: impl Fn(&str) -> bool,
        stale: Duration,
        now: Instant,
    ) {
        let mut found = Laggards::default();
        for reduce in [false, true] {
            let kind = usize::from(reduce);
            if !self.tuning.speculate[kind] || (reduce && self.ripe.is_none()) {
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
                // With no peer that has ended, those that run are the measure, and then its runner.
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
                    found.hosts.insert(running.shown.host.clone());
                    found.tasks[kind].push(Laggard { id: id.clone(), left, usual });
                }
            }
            found.tasks[kind].sort_by(|a, b| a.left.total_cmp(&b.left));
            self.has_news |= found.tasks[kind].len() > self.laggards.tasks[kind].len();
        }
        self.laggards = found;
    }

    /// The task that `runner` is to run a backup of.
    pub(crate) fn take_backup(&mut self, reduce: bool, runner: &Runner) -> Option<u32> {
        let (kind, slowness) = (usize::from(reduce), self.slowness(&runner.address));
        if slowness >= SLOW || self.laggards.hosts.contains(&runner.place.host) {
            return None;
        }
        let is_worth_it = |Laggard { id, left, usual }: &Laggard| {
            look();
            usual * slowness < *left
                && self.attempts_of(reduce, id.task).map(|(running, _)| running).eq([id])
                && !self.tasks[kind][id.task as usize].failed_on.contains(&runner.address)
        };
        let rank =
            self.laggards.tasks[kind].iter().rev().take(CHOICES_MAX).position(is_worth_it)?;
        let laggards = &mut self.laggards.tasks[kind];
        Some(laggards.remove(laggards.len() - 1 - rank).id.task)
    }

    /// How many times as long as usual the job's maps have taken on a runner.
    fn slowness(&self, address: &str) -> f64 {
        let times = self.visits.get(address).map(|visit| visit.times);
        times.and_then(|times| times.against(&self.counts[0].times)).unwrap_or(1.0).max(1.0)
    }
}
