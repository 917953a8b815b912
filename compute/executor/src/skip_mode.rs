//! Skip mode: which trials narrow a crash down to the records that cause it.
//!
//! A trial gives the job's code one span of the records. The first gives it none, which shows that
//! the code can succeed at all, and counts them. A span is convicted once it has crashed twice, and the
//! code still succeeds without it.

use std::ops::Range;

use keelfs_job_protocol::wire::{Selection, Span};

pub(crate) struct SkipSearch {
    width: u64,
    limit: usize,
    /// Known after the empty trial.
    total: Option<u64>,
    bad: Vec<Span>,
    stage: Stage,
}

enum Stage {
    /// All but the bad ones, for good.
    Whole,
    /// Here and next, with how far the whole run had read.
    Empty(u64),
    Guess(u64),
    /// The first half of a span that holds a cause.
    Halve(Range<u64>),
    /// With how often it has crashed by itself.
    Confirm(Range<u64>, u32),
    /// No record again, in case the crashes came from an outage.
    Control(Range<u64>),
}

impl SkipSearch {
    pub(crate) fn new(width: u64, limit: usize) -> SkipSearch {
        SkipSearch { width, limit, total: None, bad: Vec::new(), stage: Stage::Whole }
    }

    pub(crate) fn selection(&self) -> Selection {
        let only = match &self.stage {
            Stage::Whole => None,
            Stage::Empty(_) | Stage::Control(_) => Some(0..0),
            Stage::Guess(read) => Some(guess(*read)),
            Stage::Halve(span) => Some(span.start..span.start.midpoint(span.end)),
            Stage::Confirm(span, _) => Some(span.clone()),
        };
        Selection {
            only: only.map(|Range { start, end }| Span { start, end }),
            bad: self.bad.clone(),
            ..Selection::default()
        }
    }

    /// Takes in the end of the last selection's run, unless that was a whole one that succeeded.
    /// `read` is its last known position. An error says why the hunt is given up.
    pub(crate) fn take(&mut self, crashed: bool, read: u64) -> Result<(), String> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Whole) {
            Stage::Whole if self.bad.len() >= self.limit => {
                return Err(format!(
                    "{} places are skipped already (keelfs.skip.limit)",
                    self.limit
                ));
            }
            Stage::Whole if self.total.is_none() => Stage::Empty(read),
            Stage::Whole => Stage::Guess(read.max(1)),
            Stage::Empty(_) | Stage::Control(_) if crashed || read == 0 => {
                return Err("it fails without any record too".into());
            }
            Stage::Empty(reached) => {
                self.total = Some(read);
                Stage::Guess(reached.max(1))
            }
            Stage::Guess(read) if crashed => self.narrow(guess(read), true),
            Stage::Guess(_) => self.narrow(0..self.total.unwrap_or(0), false),
            Stage::Halve(span) if crashed => {
                self.narrow(span.start..span.start.midpoint(span.end), true)
            }
            Stage::Halve(span) => self.narrow(span.start.midpoint(span.end)..span.end, false),
            Stage::Confirm(..) if !crashed => {
                return Err("no records cause the failure by themselves".into());
            }
            Stage::Confirm(span, 0) => Stage::Confirm(span, 1),
            Stage::Confirm(span, _) => Stage::Control(span),
            Stage::Control(Range { start, end }) => {
                self.bad.push(Span { start, end });
                self.bad.sort_by_key(|span| span.start);
                Stage::Whole
            }
        };
        Ok(())
    }

    fn narrow(&self, span: Range<u64>, has_crashed: bool) -> Stage {
        match span.end - span.start <= self.width {
            true => Stage::Confirm(span, has_crashed.into()),
            false => Stage::Halve(span),
        }
    }
}

/// Code that is called for each record or group fails on the last one read, or the one before.
fn guess(read: u64) -> Range<u64> {
    read.saturating_sub(2)..read
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// `crashes` gets the records of a run. `slip` is how far a crash's position is off.
    fn hunt(
        total: u64,
        width: u64,
        slip: i64,
        crashes: impl Fn(&[u64]) -> Option<u64>,
    ) -> Result<Vec<u64>, String> {
        let (mut hunt, holds) =
            (SkipSearch::new(width, 5), |span: &Span, n: &u64| (span.start..span.end).contains(n));
        for _ in 0..200 {
            let Selection { only, bad, .. } = hunt.selection();
            let (skipped, rest): (Vec<_>, Vec<_>) =
                (0..total).partition(|n| bad.iter().any(|span| holds(span, n)));
            let given: Vec<_> =
                rest.into_iter().filter(|n| only.is_none_or(|only| holds(&only, n))).collect();
            match crashes(&given) {
                None if only.is_none() => return Ok(skipped),
                None => hunt.take(false, total)?,
                Some(at) => hunt.take(true, (at + 1).saturating_add_signed(slip).min(total))?,
            }
        }
        panic!("the hunt does not end");
    }

    #[test]
    fn the_bad_records_are_found_with_no_more_good_ones_than_allowed() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..300 {
            let (total, width) = (random.random_range(1..500), random.random_range(1..4));
            let poison: BTreeSet<_> =
                (0..random.random_range(0..=5)).map(|_| random.random_range(0..total)).collect();
            let slip = [0, 1, 100, -100][random.random_range(0..4)];
            let skipped = hunt(total, width, slip, |given| {
                given.iter().copied().find(|n| poison.contains(n))
            })
            .unwrap();
            assert!(poison.iter().all(|n| skipped.contains(n)), "{poison:?} {skipped:?}");
            assert!(skipped.len() <= poison.len() * width as usize, "{poison:?} {skipped:?}");
        }
    }

    #[test]
    fn a_failure_that_is_not_the_records_fault_skips_nothing() {
        let runs = std::cell::Cell::new(0);
        let outage = |_: &[u64]| (runs.replace(runs.get() + 1) != 1).then_some(0);
        assert!(hunt(100, 1, 0, outage).unwrap_err().contains("without any record"));
        assert!(hunt(100, 1, 0, |_| Some(0)).unwrap_err().contains("without any record"));
        assert!(
            hunt(100, 1, 0, |given| given.get(30).copied()).unwrap_err().contains("by themselves")
        );
        assert!(
            hunt(100, 1, 0, |given| given.first().copied())
                .unwrap_err()
                .contains("keelfs.skip.limit")
        );
    }
}
