//! The search for the record behind a failure: which trials to run, and what they prove.
//!
//! A command reads far ahead of the record that it works on, so the place that its task had reached
//! says little. The runner therefore runs the task's code on parts of the input, and looks for the
//! shortest part that fails *in the same way* as the attempt did.
//!
//! 1. The code gets no record. If it fails in the same way, no record is to blame.
//! 2. It gets the last records that the attempt read, and more of them until the failure repeats.
//! 3. That span is halved until one record is left.
//! 4. Trials with and without the record alternate a few times, so that no record is blamed by
//!    chance.
//! 5. It gets all the records before that one, in case an earlier one is bad too.
//!
//! Every trial on plain lines starts with the task's first line, which much code takes for a
//! header.
//!
//! Code that keeps state, such as a check that ids are unique, may fail on no record alone. Step 4
//! then fails, and the search looks for the shortest *start* of the input that fails. Each of those
//! trials takes up to as long as the attempt did, so they and step 5 are only for attempts that
//! were short.

use std::ops::Range;

use keelfs_job_protocol::wire::BadRecordSearch;

/// How many times in a row the code must fail with a suspect record, and pass without it, before
/// the record is blamed. Code that fails at random in half of its runs passes this test once in 64
/// times.
const ROUNDS: u32 = 3;
/// The width of the first span for a command, which is about what its pipe and its buffers hold.
const READ_AHEAD_RECORDS: u64 = 8192;
/// The factor by which the span grows while the failure does not repeat.
const GROWTH: u64 = 16;

/// Runs the task's code on parts of its input.
pub(crate) trait Trials {
    /// Runs the code on the first record and those of `span`, or on no record if that is `None`.
    fn run(
        &mut self,
        span: Option<Range<u64>>,
    ) -> impl Future<Output = Result<Trial, OutOfTime>> + Send;
}

pub(crate) struct OutOfTime;

/// How one trial ended.
pub(crate) struct Trial {
    pub(crate) fails_alike: bool,
    /// How many records the trial went through, whether or not the code got them.
    pub(crate) read: u64,
    pub(crate) is_unreadable: bool,
}

/// What is known of the attempt that failed.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    /// How many records the attempt had read.
    pub(crate) read: u64,
    /// Whether `read` is exact. If not, the process died, and may have read more since its last
    /// report.
    pub(crate) is_exact: bool,
    pub(crate) is_command: bool,
    /// Whether the attempt was short enough to be run again several times.
    pub(crate) was_short: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Finding {
    /// The record that is to blame. If the time ran out, it is an unconfirmed span.
    BadRecordSearch(BadRecordSearch),
    FailsWithoutRecords,
    /// The input cannot be read, and the error says where.
    Unreadable,
    /// The failure does not repeat, or not reliably.
    Nothing,
    OutOfTime,
}

struct Search<'a, T> {
    trials: &'a mut T,
    failure: Failure,
    /// The answer if the time runs out.
    best: Option<BadRecordSearch>,
}

/// Searches for the record behind `failure`. `earlier` is what the search after the task's previous
/// failure found, from which this one resumes.
pub(crate) async fn search(
    trials: &mut impl Trials,
    failure: Failure,
    earlier: Option<BadRecordSearch>,
) -> Finding {
    let mut search = Search { trials, failure, best: None };
    let earlier = earlier.filter(|earlier| !failure.is_exact || earlier.span().end <= failure.read);
    match search.run(earlier).await {
        Ok(finding) => finding,
        Err(OutOfTime) => search.best.map_or(Finding::OutOfTime, Finding::BadRecordSearch),
    }
}

impl<T: Trials> Search<'_, T> {
    async fn run(&mut self, earlier: Option<BadRecordSearch>) -> Result<Finding, OutOfTime> {
        if let Some(known) = earlier.filter(|earlier| earlier.is_confirmed)
            && self.confirm(known.span().start, known.needs_earlier, 1).await?
        {
            return Ok(Finding::BadRecordSearch(known));
        }
        let empty = self.trials.run(None).await?;
        let end = if self.failure.is_exact { self.failure.read } else { empty.read };
        match empty {
            Trial { fails_alike: true, is_unreadable: true, .. } => return Ok(Finding::Unreadable),
            Trial { fails_alike: true, .. } => return Ok(Finding::FailsWithoutRecords),
            _ if end == 0 => return Ok(Finding::Nothing),
            _ => {}
        }
        let unfinished = earlier.filter(|earlier| !earlier.is_confirmed);
        let undecided = match unfinished {
            Some(suspect) if suspect.needs_earlier => Some(suspect.span()),
            _ => self.look_for_one_record(unfinished.map(|suspect| suspect.span()), end).await?,
        };
        if let Some(span) = undecided {
            let record = self.halve(span, true).await?;
            if self.confirm(record, true, ROUNDS).await? {
                self.best = Some(BadRecordSearch::new(record..record + 1, true, true));
                let needs_earlier = !self.fails(record..record + 1).await?;
                self.best = Some(BadRecordSearch::new(record..record + 1, needs_earlier, true));
            }
        }
        Ok(self
            .best
            .filter(|best| best.is_confirmed)
            .map_or(Finding::Nothing, Finding::BadRecordSearch))
    }

    /// Takes steps 2 to 5 of the search. If the shortest failing start of the input has to be
    /// looked for next, this returns the span in which that start ends.
    async fn look_for_one_record(
        &mut self,
        guess: Option<Range<u64>>,
        end: u64,
    ) -> Result<Option<Range<u64>>, OutOfTime> {
        let Some(span) = self.repeat_failure(guess, end).await? else { return Ok(None) };
        let record = self.halve(span, false).await?;
        if !self.confirm(record, false, ROUNDS).await? {
            self.best = None;
            return Ok(self.failure.was_short.then_some(0..end));
        }
        self.best = Some(BadRecordSearch::new(record..record + 1, false, true));
        let has_earlier = self.failure.was_short && record > 1 && self.fails(0..record).await?;
        Ok(has_earlier.then_some(0..record))
    }

    /// Finds a span before `end` that fails.
    async fn repeat_failure(
        &mut self,
        guess: Option<Range<u64>>,
        end: u64,
    ) -> Result<Option<Range<u64>>, OutOfTime> {
        for span in guess.into_iter().chain(std::iter::once(0..1)) {
            if self.fails(span.clone()).await? {
                return Ok(Some(span));
            }
        }
        let Failure { read, is_command, .. } = self.failure;
        let mut width = if is_command { READ_AHEAD_RECORDS } else { 1 };
        loop {
            let span = read.min(end).saturating_sub(width)..end.min(read.saturating_add(width));
            if self.fails(span.clone()).await? {
                return Ok(Some(span));
            } else if span == (0..end) {
                return Ok(None);
            }
            width = width.saturating_mul(GROWTH);
        }
    }

    /// Halves a failing `span` down to the first record that the failure needs. With
    /// `with_earlier`, each trial also gets all records before the span.
    async fn halve(&mut self, mut span: Range<u64>, with_earlier: bool) -> Result<u64, OutOfTime> {
        loop {
            if !self.best.is_some_and(|best| best.is_confirmed) {
                self.best = Some(BadRecordSearch::new(span.clone(), with_earlier, false));
            }
            if span.end.saturating_sub(span.start) <= 1 {
                return Ok(span.start);
            }
            let middle = span.start.midpoint(span.end);
            match self.fails(if with_earlier { 0 } else { span.start }..middle).await? {
                true => span.end = middle,
                false => span.start = middle,
            }
        }
    }

    /// Whether the code fails with `record` and not without it, `rounds` times in a row.
    async fn confirm(
        &mut self,
        record: u64,
        with_earlier: bool,
        rounds: u32,
    ) -> Result<bool, OutOfTime> {
        let start = if with_earlier { 0 } else { record };
        for _ in 0..rounds {
            let without = (record > 0).then_some(start..record);
            if !self.fails(start..record + 1).await? || self.trials.run(without).await?.fails_alike
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn fails(&mut self, span: Range<u64>) -> Result<bool, OutOfTime> {
        Ok(self.trials.run(Some(span)).await?.fails_alike)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const TOTAL: u64 = 20_000;

    /// `fails` gets the records of a trial.
    struct Code<F> {
        fails: F,
        trials_left: u32,
    }

    impl<F: FnMut(&[u64]) -> bool + Send> Trials for Code<F> {
        async fn run(&mut self, span: Option<Range<u64>>) -> Result<Trial, OutOfTime> {
            self.trials_left = self.trials_left.checked_sub(1).ok_or(OutOfTime)?;
            let given = span.into_iter().flat_map(|span| (0..1).chain(span.start.max(1)..span.end));
            let fails_alike = (self.fails)(&Vec::from_iter(given));
            Ok(Trial { fails_alike, read: TOTAL, is_unreadable: false })
        }
    }

    fn command(read: u64) -> Failure {
        Failure { read, is_exact: true, is_command: true, was_short: true }
    }

    fn find(
        failure: Failure,
        earlier: Option<BadRecordSearch>,
        trials_left: u32,
        fails: impl FnMut(&[u64]) -> bool + Send,
    ) -> Finding {
        futures::executor::block_on(search(&mut Code { fails, trials_left }, failure, earlier))
    }

    fn confirmed(record: u64, needs_earlier: bool) -> Finding {
        Finding::BadRecordSearch(BadRecordSearch::new(record..record + 1, needs_earlier, true))
    }

    #[test]
    fn the_first_bad_record_is_found_wherever_the_attempt_had_got_to() {
        let mut random = StdRng::seed_from_u64(21);
        for round in 0..100 {
            let bad =
                [random.random_range(0..TOTAL) >> (round % 16), random.random_range(0..TOTAL)];
            let (first, is_exact) = (bad[0].min(bad[1]), random.random());
            let read = if is_exact {
                random.random_range(first + 1..=TOTAL)
            } else {
                random.random_range(0..=first)
            };
            let failure = Failure { read, is_exact, is_command: random.random(), was_short: true };
            let found =
                find(failure, None, 60, |given| given.iter().any(|record| bad.contains(record)));
            assert_eq!(found, confirmed(first, false), "{bad:?}, read {read}");
        }
    }

    #[test]
    fn code_that_keeps_state_is_blamed_where_the_attempt_failed() {
        assert_eq!(
            find(command(TOTAL), None, 60, |given| given.len() >= 1000),
            confirmed(999, true)
        );
        let duplicate = |given: &[u64]| given.contains(&5) && given.contains(&17_000);
        assert_eq!(find(command(TOTAL), None, 60, duplicate), confirmed(17_000, true));
        let long = Failure { was_short: false, ..command(TOTAL) };
        assert_eq!(find(long, None, 60, duplicate), Finding::Nothing);
    }

    #[test]
    fn no_record_is_blamed_for_what_it_does_not_cause() {
        assert_eq!(find(command(TOTAL), None, 1, |_| true), Finding::FailsWithoutRecords);
        assert_eq!(find(command(TOTAL), None, 4, |_| false), Finding::Nothing);
        for start in 1..30 {
            let mut runs = 0..;
            let outage = |_: &[u64]| runs.next() >= Some(start);
            assert_eq!(find(command(500), None, 60, outage), Finding::Nothing, "from run {start}");
        }
        let mut random = StdRng::seed_from_u64(21);
        let blames = |_: &u32| {
            matches!(find(command(500), None, 60, |_| random.random()), Finding::BadRecordSearch(_))
        };
        assert!((0..1000).filter(blames).count() < 30);
    }

    #[test]
    fn the_next_attempt_goes_on_from_where_the_time_ran_out_and_then_only_confirms() {
        let fails = |given: &[u64]| given.contains(&15_000);
        let Finding::BadRecordSearch(unfinished) = find(command(TOTAL), None, 12, fails) else {
            panic!()
        };
        assert!(!unfinished.is_confirmed && unfinished.span().contains(&15_000));
        let Finding::BadRecordSearch(found) = find(command(TOTAL), Some(unfinished), 12, fails)
        else {
            panic!()
        };
        assert_eq!(find(command(TOTAL), Some(found), 2, fails), confirmed(15_000, false));
        assert_eq!(find(command(TOTAL), Some(found), 60, |_| false), Finding::Nothing);
    }
}
