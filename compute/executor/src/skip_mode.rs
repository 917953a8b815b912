//! Skip mode: finding the records that crash a task, so that the task can succeed without them.
//!
//! # The problem
//!
//! One of a map's 1,000 records makes a parsing library abort, and the user would rather lose that
//! record than the job. The crash does not name the record. A process that dies sends no last
//! report, and a command reads far ahead of the record that it is working on. So the record has to
//! be found by *trials*, each of which gives the job's code one span of the records, and whose
//! output is thrown away.
//!
//! # An example
//!
//! Record 700 is bad, the job allows one record to be skipped at a time, and the task last reported
//! that it had read 900.
//!
//! | Phase | The code gets | Outcome | Conclusion |
//! | --- | --- | --- | --- |
//! | `Whole` | All records | Crash | |
//! | `Empty` | None | Success | The code can succeed. There are 1,000 records. |
//! | `Guess` | 898..900 | Success | The report does not show the place. |
//! | `Halve` | 0..500 | Success | The cause is in 500..1000. |
//! | `Halve` | 500..750 | Crash | The cause is in 500..750. And so on, down to 700..701. |
//! | `Confirm` | 700..701 | Crash | This repeats until the span has crashed twice by itself. |
//! | `Control` | None | Success | The crashes were not an outage. The span is bad. |
//! | `Whole` | All but 700 | Success | This run's output counts. |
//!
//! If the last run crashes too, the search starts again from `Guess` for the next bad span.
//!
//! # Invariants
//!
//! - Skipping loses data, so it needs evidence. A span is skipped only after it has crashed twice
//!   by itself, and the code has then succeeded with no record. A database that is down, or two
//!   records that crash only together, make the search give up and the attempt fail.
//! - A skipped span has at most `width` records, or groups in a reduce. At most `limit` spans are
//!   skipped, and the task saves their records beside its output.
//!
//! # Why within one attempt
//!
//! Hadoop narrows the range by one step for each failed attempt, so a job needs its limit on
//! attempts raised to find a record. Here all trials run within one attempt, on one node.
//!
//! [`SkipSearch`] only decides. `execute` runs the processes that it asks for.

use std::ops::Range;

use keelfs_job_protocol::wire::{Selection, Span};

pub(crate) struct SkipSearch {
    /// The most records, or groups, that one skipped span may have.
    width: u64,
    /// The most spans that may be skipped.
    limit: usize,
    /// How many records or groups the task has. The empty trial counts them.
    total: Option<u64>,
    /// The spans that are skipped, in order.
    bad: Vec<Span>,
    phase: SkipPhase,
}

/// What the next run of the task's process is for.
enum SkipPhase {
    /// A real run, on all records but the bad ones.
    Whole,
    /// A trial with no record. The number is how far the real run had read.
    Empty(u64),
    /// A trial with the last records before this position, which the real run had reached.
    Guess(u64),
    /// A trial with the first half of this span, which holds a cause.
    Halve(Range<u64>),
    /// A trial with this span, which is narrow enough. The number is how often it has crashed by
    /// itself.
    Confirm(Range<u64>, u32),
    /// Another trial with no record, in case this span's crashes came from an outage.
    Control(Range<u64>),
}

impl SkipSearch {
    pub(crate) fn new(width: u64, limit: usize) -> SkipSearch {
        SkipSearch { width, limit, total: None, bad: Vec::new(), phase: SkipPhase::Whole }
    }

    /// The records that the next run is to get.
    pub(crate) fn selection(&self) -> Selection {
        let only = match &self.phase {
            SkipPhase::Whole => None,
            SkipPhase::Empty(_) | SkipPhase::Control(_) => Some(0..0),
            SkipPhase::Guess(read) => Some(guess(*read)),
            SkipPhase::Halve(span) => Some(span.start..span.start.midpoint(span.end)),
            SkipPhase::Confirm(span, _) => Some(span.clone()),
        };
        Selection {
            only: only.map(|Range { start, end }| Span { start, end }),
            bad: self.bad.clone(),
            ..Selection::default()
        }
    }

    /// Moves on after the last selection's run. It is not called for a real run that succeeded.
    /// `read` is the run's last known position. An error says why the search gives up.
    pub(crate) fn record_outcome(&mut self, crashed: bool, read: u64) -> Result<(), String> {
        self.phase = match std::mem::replace(&mut self.phase, SkipPhase::Whole) {
            SkipPhase::Whole if self.bad.len() >= self.limit => {
                return Err(format!(
                    "{} places are skipped already (keelfs.skip.limit)",
                    self.limit
                ));
            }
            SkipPhase::Whole if self.total.is_none() => SkipPhase::Empty(read),
            SkipPhase::Whole => SkipPhase::Guess(read.max(1)),
            SkipPhase::Empty(_) | SkipPhase::Control(_) if crashed || read == 0 => {
                return Err("it fails without any record too".into());
            }
            SkipPhase::Empty(reached) => {
                self.total = Some(read);
                SkipPhase::Guess(reached.max(1))
            }
            SkipPhase::Guess(read) if crashed => self.narrow(guess(read), true),
            SkipPhase::Guess(_) => self.narrow(0..self.total.unwrap_or(0), false),
            SkipPhase::Halve(span) if crashed => {
                self.narrow(span.start..span.start.midpoint(span.end), true)
            }
            SkipPhase::Halve(span) => self.narrow(span.start.midpoint(span.end)..span.end, false),
            SkipPhase::Confirm(..) if !crashed => {
                return Err("no records cause the failure by themselves".into());
            }
            SkipPhase::Confirm(span, 0) => SkipPhase::Confirm(span, 1),
            SkipPhase::Confirm(span, _) => SkipPhase::Control(span),
            SkipPhase::Control(Range { start, end }) => {
                self.bad.push(Span { start, end });
                self.bad.sort_by_key(|span| span.start);
                SkipPhase::Whole
            }
        };
        Ok(())
    }

    fn narrow(&self, span: Range<u64>, has_crashed: bool) -> SkipPhase {
        match span.end - span.start <= self.width {
            true => SkipPhase::Confirm(span, has_crashed.into()),
            false => SkipPhase::Halve(span),
        }
    }
}

/// The span to try first. Code that is called for each record or group fails on the last one that
/// was read, or on the one before.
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
    fn search(
        total: u64,
        width: u64,
        slip: i64,
        crashes: impl Fn(&[u64]) -> Option<u64>,
    ) -> Result<Vec<u64>, String> {
        let (mut search, holds) =
            (SkipSearch::new(width, 5), |span: &Span, n: &u64| (span.start..span.end).contains(n));
        for _ in 0..200 {
            let Selection { only, bad, .. } = search.selection();
            let (skipped, rest): (Vec<_>, Vec<_>) =
                (0..total).partition(|n| bad.iter().any(|span| holds(span, n)));
            let given: Vec<_> =
                rest.into_iter().filter(|n| only.is_none_or(|only| holds(&only, n))).collect();
            match crashes(&given) {
                None if only.is_none() => return Ok(skipped),
                None => search.record_outcome(false, total)?,
                Some(at) => {
                    search.record_outcome(true, (at + 1).saturating_add_signed(slip).min(total))?
                }
            }
        }
        panic!("the search does not end");
    }

    #[test]
    fn the_bad_records_are_found_with_no_more_good_ones_than_allowed() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..300 {
            let (total, width) = (random.random_range(1..500), random.random_range(1..4));
            let poison: BTreeSet<_> =
                (0..random.random_range(0..=5)).map(|_| random.random_range(0..total)).collect();
            let slip = [0, 1, 100, -100][random.random_range(0..4)];
            let skipped = search(total, width, slip, |given| {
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
        assert!(search(100, 1, 0, outage).unwrap_err().contains("without any record"));
        assert!(search(100, 1, 0, |_| Some(0)).unwrap_err().contains("without any record"));
        assert!(
            search(100, 1, 0, |given| given.get(30).copied())
                .unwrap_err()
                .contains("by themselves")
        );
        assert!(
            search(100, 1, 0, |given| given.first().copied())
                .unwrap_err()
                .contains("keelfs.skip.limit")
        );
    }
}
