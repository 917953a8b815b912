//! Choosing which of a job's tasks a runner with a free slot gets.
//!
//! Tasks that have failed come first. After those, maps are placed by delay scheduling. A runner
//! gets a map whose input is on its own host, if there is such a map. Otherwise the runner is
//! passed over for a while, since a runner that has the input may soon have a free slot. After
//! `locality_wait` it gets a map whose input is in its rack, and after twice as long any map.

use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::Load;

use super::state::Job;
use crate::runners::{RunnerState, RunnerTable};
use crate::step_count::count_step;

/// A resumed job starts no task for this long, while the runners report the attempts that they have
/// from the previous leader.
const ADOPTION_WAIT: Duration = Duration::from_millis(1500);
/// How long maps wait for memory before one of the job's own reduces must give way.
const PREEMPTION_WAIT: Duration = Duration::from_secs(2);

/// The kinds of task that a runner's free slots are offered for, in this order. Reduces whose maps
/// are all done come first, because they are sure to end and free their memory. Early reduces,
/// which can only fetch and wait, come last.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OfferKind {
    ReadyReduces,
    Maps,
    EarlyReduces,
}

/// A free slot that is offered to one job after another.
pub(crate) struct SlotOffer<'a> {
    pub(crate) offer_kind: OfferKind,
    pub(crate) runner: &'a RunnerState,
    /// The runner's load, including the attempts already chosen for this reply.
    pub(crate) load: Load,
    pub(crate) runners: &'a RunnerTable,
    /// Whether the cluster is below its limit of speculative attempts.
    pub(crate) may_speculate: bool,
    pub(crate) now: Instant,
}

/// A job's answer to an offer.
pub(crate) enum OfferAnswer {
    /// Start an attempt of the task with this index.
    Take(u32),
    /// Offer the slot to the next job.
    Pass,
    /// The job has a task that will fit in the runner's memory once some maps have ended. The slot
    /// stays empty, or else the smaller tasks of later jobs could starve this job for ever.
    Reserve,
}

impl Job {
    pub(crate) fn answer(&mut self, offer: &SlotOffer<'_>) -> OfferAnswer {
        let (reduce, SlotOffer { runner, load, now, .. }) =
            (offer.offer_kind != OfferKind::Maps, offer);
        let kind = usize::from(reduce);
        let is_open = self.verdict().is_none()
            && self.credentials.is_some()
            && (self.incarnation == 0 || *now >= self.since.0 + ADOPTION_WAIT)
            && (!reduce
                || self.maps_done_at.is_some() == (offer.offer_kind == OfferKind::ReadyReduces))
            && self.counts[kind].running < self.tuning.running_max[kind];
        if !is_open || !self.will_use(reduce, runner, offer.runners) {
            return OfferAnswer::Pass;
        }
        let chosen = self.choose_retry(reduce, offer).or_else(|| match reduce {
            true => self.choose_reduce(offer),
            false => self.choose_map(offer),
        });
        let (need, beside_reduces) =
            (self.tuning.memory[kind], runner.machine.memory.saturating_sub(load.reduce_memory));
        let fits = need + load.map_memory <= beside_reduces;
        match chosen {
            // A reduce that starts before the maps are done must leave enough memory for a map.
            Some(_)
                if offer.offer_kind == OfferKind::EarlyReduces
                    && need + self.tuning.memory[0] > beside_reduces =>
            {
                OfferAnswer::Pass
            }
            Some(index) if fits => {
                self.starved_since = None;
                OfferAnswer::Take(index)
            }
            Some(_) if need <= beside_reduces => OfferAnswer::Reserve,
            Some(_) if !reduce => {
                self.preempt_reduce(offer);
                OfferAnswer::Pass
            }
            None if fits && offer.may_speculate => {
                self.take_straggler(reduce, runner).map_or(OfferAnswer::Pass, OfferAnswer::Take)
            }
            _ => OfferAnswer::Pass,
        }
    }

    /// Why `runner` cannot run this job's maps or reduces, as words that follow "every DataNode".
    pub(crate) fn unfit_reason(&self, reduce: bool, runner: &RunnerState) -> Option<&'static str> {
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

    /// Whether `runner` can run such a task, and is neither graylisted nor blacklisted.
    fn favours(&self, reduce: bool, runner: &RunnerState, runners: &RunnerTable) -> bool {
        self.unfit_reason(reduce, runner).is_none()
            && !runners.is_graylisted(runner)
            && !self.runner_history.is_blacklisted(&runner.address, runners.len())
    }

    /// Whether the job accepts `runner`. A graylisted or blacklisted runner is accepted only if no
    /// other runner can run the task.
    fn will_use(&self, reduce: bool, runner: &RunnerState, runners: &RunnerTable) -> bool {
        self.favours(reduce, runner, runners)
            || (self.unfit_reason(reduce, runner).is_none()
                && !runners.iter().any(|other| self.favours(reduce, other, runners)))
    }

    fn choose_retry(
        &self,
        reduce: bool,
        SlotOffer { runner, runners, .. }: &SlotOffer<'_>,
    ) -> Option<u32> {
        // A node that fails every task always has a free slot, and would use up a task's attempts.
        // So a task returns to a runner on which it has failed only if no other is usable.
        let suits = |index: &u32| {
            count_step();
            let failed_on = &self.tasks[usize::from(reduce)][*index as usize].failed_on;
            let is_fresh = |runner: &RunnerState| !failed_on.contains(&runner.address);
            is_fresh(runner)
                || !runners
                    .iter()
                    .any(|other| is_fresh(other) && self.will_use(reduce, other, runners))
        };
        self.retries.range((reduce, 0)..=(reduce, u32::MAX)).map(|(_, index)| *index).find(suits)
    }

    fn choose_reduce(&self, offer: &SlotOffer<'_>) -> Option<u32> {
        let first = self.waiting_reduces.first().copied().filter(|_| self.is_time_to_reduce());
        first.filter(|_| self.is_below_share(true, self.waiting_reduces.len(), offer))
    }

    fn choose_map(&mut self, offer: &SlotOffer<'_>) -> Option<u32> {
        let (waiting, first) = (&self.waiting_maps, self.waiting_maps.first()?);
        let (places, RunnerState { address, place, .. }) =
            (|map: u32| &self.splits[map as usize].places[..], offer.runner);
        if let Some(local) = waiting.on_host(&place.host, places) {
            self.runner_history.at(address).passed_over = None;
            return Some(local);
        }
        if !self.is_below_share(false, waiting.len(), offer) {
            return None;
        }
        if !places(first).iter().any(|place| offer.runners.has_host(&place.host)) {
            return Some(first);
        }
        let waited =
            offer.now - *self.runner_history.at(address).passed_over.get_or_insert(offer.now);
        let in_rack = waiting.in_rack(&place.rack).filter(|_| waited >= self.tuning.locality_wait);
        in_rack.or((waited >= 2 * self.tuning.locality_wait).then_some(first))
    }

    /// Whether the runner has less than an even share of the job's unfinished tasks. This keeps the
    /// first runner that asks from taking all of a small job.
    fn is_below_share(&self, reduce: bool, waiting: usize, offer: &SlotOffer<'_>) -> bool {
        let kind = usize::from(reduce);
        let here =
            self.runner_history.get(&offer.runner.address).map_or(0, |stats| stats.running[kind]);
        (here as usize)
            < (waiting + self.counts[kind].running as usize).div_ceil(offer.runners.len())
    }

    /// Preempts the job's youngest reduce on the runner, if maps have waited too long for memory.
    /// The reduces that hold the memory may be waiting for those very maps, which would be a
    /// deadlock.
    fn preempt_reduce(&mut self, SlotOffer { runner, load, now, .. }: &SlotOffer<'_>) {
        if self.counts[0].running > 0 || load.stopping > 0 {
            return;
        }
        let own = runner.attempts.iter().filter(|id| id.reduce && self.running.contains_key(id));
        let youngest = own.max_by_key(|id| self.running[*id].started);
        if let Some(id) = youngest
            && *now - *self.starved_since.get_or_insert(*now) >= PREEMPTION_WAIT
        {
            self.starved_since = None;
            self.forget(id, "it made room for a map", *now);
        }
    }
}
