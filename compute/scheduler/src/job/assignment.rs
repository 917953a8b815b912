//! Which of a job's tasks a runner with a free slot gets.
//!
//! It gets a map whose input it holds, if there is one. Otherwise it waits, since another runner may
//! soon have room for its own: for `locality_wait` before it takes one from its rack, and as long
//! again before it takes any.

use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::Load;

use super::Job;
use crate::runners::{Runner, Runners};
use crate::step_count::look;

/// A resumed job starts nothing for this long, while the runners tell what they have.
const ROLL_CALL: Duration = Duration::from_millis(1500);
/// How long maps wait for memory before one of the job's own reduces must give way.
const STARVATION: Duration = Duration::from_secs(2);

/// Slots are offered in this order. Reduces that have all their input come first, as they are sure to
/// end and free their memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wave {
    RipeReduces,
    Maps,
    EarlyReduces,
}

/// A runner with a free slot, and the others.
pub(crate) struct Offer<'a> {
    pub(crate) wave: Wave,
    pub(crate) runner: &'a Runner,
    /// With what this reply launches.
    pub(crate) load: Load,
    pub(crate) runners: &'a Runners,
    pub(crate) may_back_up: bool,
    pub(crate) now: Instant,
}

pub(crate) enum Answer {
    Take(u32),
    Pass,
    /// It has a task that will fit when maps have ended. No later job may take their place.
    Reserve,
}

impl Job {
    pub(crate) fn answer(&mut self, offer: &Offer<'_>) -> Answer {
        let (reduce, Offer { runner, load, now, .. }) = (offer.wave != Wave::Maps, offer);
        let kind = usize::from(reduce);
        let is_open = self.verdict.is_none()
            && self.credentials.is_some()
            && (self.incarnation == 0 || *now >= self.since.0 + ROLL_CALL)
            && (!reduce || self.ripe.is_some() == (offer.wave == Wave::RipeReduces))
            && self.counts[kind].running < self.tuning.running_max[kind];
        if !is_open || !self.will_use(reduce, runner, offer.runners) {
            return Answer::Pass;
        }
        let chosen = self.choose_retry(reduce, offer).or_else(|| match reduce {
            true => self.choose_reduce(offer),
            false => self.choose_map(offer),
        });
        let (need, beside_reduces) =
            (self.tuning.memory[kind], runner.machine.memory.saturating_sub(load.reduce_memory));
        let fits = need + load.map_memory <= beside_reduces;
        match chosen {
            // A reduce that waits for maps leaves room for one.
            Some(_)
                if offer.wave == Wave::EarlyReduces
                    && need + self.tuning.memory[0] > beside_reduces =>
            {
                Answer::Pass
            }
            Some(index) if fits => {
                self.starved = None;
                Answer::Take(index)
            }
            Some(_) if need <= beside_reduces => Answer::Reserve,
            Some(_) if !reduce => {
                self.make_room(offer);
                Answer::Pass
            }
            None if fits && offer.may_back_up => {
                self.take_backup(reduce, runner).map_or(Answer::Pass, Answer::Take)
            }
            _ => Answer::Pass,
        }
    }

    /// Why the runner can never run a task of this kind, if so.
    pub(crate) fn objection(&self, reduce: bool, runner: &Runner) -> Option<&'static str> {
        let machine = &runner.machine;
        if !machine.trouble.is_empty() || machine.cpus == 0 {
            Some("is unhealthy")
        } else if self.tuning.memory[usize::from(reduce)] > machine.memory {
            Some("has less task_memory than one of its tasks needs")
        } else if !machine.confines && !self.submitter.admin {
            Some("has no sandbox, and so runs only administrators' tasks")
        } else if !self.version.is_empty() && self.version != machine.version {
            Some("runs another release than its first task")
        } else {
            None
        }
    }

    fn favours(&self, reduce: bool, runner: &Runner, runners: &Runners) -> bool {
        self.objection(reduce, runner).is_none()
            && !runners.is_graylisted(runner)
            && !self.visits.is_blacklisted(&runner.address, runners.len())
    }

    /// A listed runner is better than none.
    fn will_use(&self, reduce: bool, runner: &Runner, runners: &Runners) -> bool {
        self.favours(reduce, runner, runners)
            || (self.objection(reduce, runner).is_none()
                && !runners.iter().any(|other| self.favours(reduce, other, runners)))
    }

    fn choose_retry(&self, reduce: bool, Offer { runner, runners, .. }: &Offer<'_>) -> Option<u32> {
        // A broken node always has a free slot, and must not use up a task's attempts.
        let suits = |index: &u32| {
            look();
            let failed_on = &self.tasks[usize::from(reduce)][*index as usize].failed_on;
            let is_fresh = |runner: &Runner| !failed_on.contains(&runner.address);
            is_fresh(runner)
                || !runners
                    .iter()
                    .any(|other| is_fresh(other) && self.will_use(reduce, other, runners))
        };
        self.retries.range((reduce, 0)..=(reduce, u32::MAX)).map(|(_, index)| *index).find(suits)
    }

    fn choose_reduce(&self, offer: &Offer<'_>) -> Option<u32> {
        let first = self.waiting_reduces.first().copied().filter(|_| self.is_time_to_reduce());
        first.filter(|_| self.is_below_share(true, self.waiting_reduces.len(), offer))
    }

    fn choose_map(&mut self, offer: &Offer<'_>) -> Option<u32> {
        let (waiting, first) = (&self.waiting_maps, self.waiting_maps.first()?);
        let (places, Runner { address, place, .. }) =
            (|map: u32| &self.splits[map as usize].places[..], offer.runner);
        if let Some(local) = waiting.on_host(&place.host, places) {
            self.visits.at(address).passed_over = None;
            return Some(local);
        }
        if !self.is_below_share(false, waiting.len(), offer) {
            return None;
        }
        if !places(first).iter().any(|place| offer.runners.has_host(&place.host)) {
            return Some(first);
        }
        let waited = offer.now - *self.visits.at(address).passed_over.get_or_insert(offer.now);
        let in_rack = waiting.in_rack(&place.rack).filter(|_| waited >= self.tuning.locality_wait);
        in_rack.or((waited >= 2 * self.tuning.locality_wait).then_some(first))
    }

    /// Keeps the first runner that asks from taking all of a small job.
    fn is_below_share(&self, reduce: bool, waiting: usize, offer: &Offer<'_>) -> bool {
        let kind = usize::from(reduce);
        let here = self.visits.get(&offer.runner.address).map_or(0, |visit| visit.running[kind]);
        (here as usize)
            < (waiting + self.counts[kind].running as usize).div_ceil(offer.runners.len())
    }

    /// Reduces hold the memory that a map needs, and may be waiting for that very map.
    fn make_room(&mut self, Offer { runner, load, now, .. }: &Offer<'_>) {
        if self.counts[0].running > 0 || load.stopping > 0 {
            return;
        }
        let own = runner.attempts.iter().filter(|id| id.reduce && self.running.contains_key(id));
        let youngest = own.max_by_key(|id| self.running[*id].started);
        if let Some(id) = youngest
            && *now - *self.starved.get_or_insert(*now) >= STARVATION
        {
            self.starved = None;
            self.forget(id, "it made room for a map", *now);
        }
    }
}
