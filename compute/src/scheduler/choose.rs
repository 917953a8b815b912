//! Which of a job's tasks a runner with a free slot gets.
//!
//! It gets a map whose input it holds, if there is one. Otherwise it waits, since another runner may
//! soon have room for its own: for `locality_wait` before it takes one from its rack, and as long
//! again before it takes any.

use std::time::Instant;

use super::job::Job;
use crate::wire::Place;

/// A runner with a free slot, and the others.
pub(super) struct Offer<'a> {
    pub(super) runner: &'a str,
    pub(super) place: &'a Place,
    pub(super) runners: usize,
    /// By address, and by host.
    pub(super) is_runner: &'a dyn Fn(&str) -> bool,
    pub(super) has_runner: &'a dyn Fn(&str) -> bool,
    pub(super) now: Instant,
}

impl Job {
    pub(super) fn choose(&mut self, reduce: bool, offer: &Offer<'_>) -> Option<u32> {
        if self.verdict.is_some() {
            return None;
        }
        self.choose_retry(reduce, offer).or_else(|| match reduce {
            true => self.choose_reduce(offer),
            false => self.choose_map(offer),
        })
    }

    fn choose_retry(&self, reduce: bool, offer: &Offer<'_>) -> Option<u32> {
        // A broken node always has a free slot, and must not use up a task's attempts.
        let suits = |index: &u32| {
            let failed_on = self.failed_on(reduce, *index);
            let live = failed_on.iter().filter(|runner| (offer.is_runner)(runner));
            !failed_on.contains(offer.runner) || live.count() == offer.runners
        };
        self.retries.range((reduce, 0)..=(reduce, u32::MAX)).map(|(_, index)| *index).find(suits)
    }

    fn choose_reduce(&self, offer: &Offer<'_>) -> Option<u32> {
        let is_time =
            f64::from(self.succeeded[0]) >= self.tuning.slow_start * self.splits.len() as f64;
        let first = self.waiting_reduces.first().copied();
        first.filter(|_| is_time && self.is_below_share(true, self.waiting_reduces.len(), offer))
    }

    fn choose_map(&mut self, offer: &Offer<'_>) -> Option<u32> {
        let (queue, first) = (&self.waiting_maps, self.waiting_maps.first()?);
        let places = |map: u32| &self.splits[map as usize].places[..];
        if let Some(local) = queue.on_host(&offer.place.host, places) {
            self.passed_over.remove(offer.runner);
            return Some(local);
        }
        if !self.is_below_share(false, queue.len(), offer) {
            return None;
        }
        if !places(first).iter().any(|place| (offer.has_runner)(&place.host)) {
            return Some(first);
        }
        let waited = offer.now - *self.passed_over.entry(offer.runner.into()).or_insert(offer.now);
        let in_rack =
            queue.in_rack(&offer.place.rack).filter(|_| waited >= self.tuning.locality_wait);
        in_rack.or((waited >= 2 * self.tuning.locality_wait).then_some(first))
    }

    /// Keeps the first runner that asks from taking all of a small job.
    fn is_below_share(&self, reduce: bool, waiting: usize, offer: &Offer<'_>) -> bool {
        let running = self.running.iter().filter(|(id, _)| id.reduce == reduce);
        let here = running.clone().filter(|(_, running)| running.runner == offer.runner).count();
        here < (waiting + running.count()).div_ceil(offer.runners)
    }
}
