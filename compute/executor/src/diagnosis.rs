//! After an attempt has failed: running the trials that [`search`] asks for, and saying what they
//! found.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use keelfs_job_protocol::logic_name::{BuiltIn, COPY_LOGIC};
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{BadRecordSearch, Description, Selection, Span};
use keelfs_proto::text::printable;
use parking_lot::Mutex;

use crate::attempt::{Attempt, ProcessOutcome, Purpose};
use crate::live_attempt::SEARCHING;
use crate::search::{Failure, Finding, OutOfTime, Trial, Trials, search};
use crate::symptom::Symptom;

/// The default time for all trials of one attempt. Describing the record may take as long again.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// Descriptions come from the task's process, which runs the user's code, so they are cut to this
/// length.
const DESCRIPTION_CHARS_MAX: usize = 1000;

/// What the search adds to a failed attempt's error.
#[derive(Default)]
pub(crate) struct Diagnosis {
    /// Where the task failed, such as `at "/in/a" line 7`. It is empty if no record can be named.
    pub(crate) place: String,
    /// Further lines for the error.
    pub(crate) notes: Vec<String>,
    /// The records that are to blame, from which the task's next attempt resumes the search.
    pub(crate) suspect: Option<BadRecordSearch>,
    /// Whether the question is still open: no record is named, though one may be the cause.
    pub(crate) is_open: bool,
}

/// Runs the search's trials as processes of the attempt.
struct TrialRunner<'a> {
    attempt: &'a Attempt<'a>,
    symptom: Symptom,
    deadline: Instant,
    is_isolated: bool,
}

/// Looks for the record behind `failed`, which was a run of the whole task and lasted for `took`.
pub(crate) async fn diagnose(
    attempt: &Attempt<'_>,
    tuning: &JobSettings,
    failed: &ProcessOutcome,
    took: Duration,
) -> Diagnosis {
    let (report, spec) = (&failed.report, attempt.launch.spec.as_ref());
    let is_exact = report.ended.is_some();
    let read = report.records.filter(|read| (*read > 0 || !is_exact) && !attempt.live.is_ending());
    // A copy's records are lists of files, and its errors name the file.
    let spec = spec.filter(|spec| spec.logic != COPY_LOGIC);
    let (Some(read), Some(spec)) = (read, spec) else { return Diagnosis::default() };
    let built_in = BuiltIn::named(&spec.logic);
    let is_command = built_in.is_some_and(BuiltIn::runs_commands);
    // A user who sets the search's timeout has accepted the side effects of trials, so they are
    // then not isolated.
    let asked =
        Properties(spec.properties.clone()).parse::<u32>(key::SEARCH_TIMEOUT).ok().flatten();
    let is_isolated = is_command && asked.is_none();
    let limit = match asked {
        Some(ms) => Duration::from_millis(ms.into()),
        None if built_in.is_some() || tolerates_effects(attempt, tuning) => SEARCH_TIMEOUT,
        None => Duration::ZERO,
    };
    attempt.live.failed_at.get_or_init(|| report.progress);

    let mut finding = None;
    if !limit.is_zero() {
        if attempt.live.echoes {
            // The search goes on even if nobody reads standard error.
            let _ = writeln!(io::stderr(), "{} {SEARCHING}", attempt.id);
        }
        let log = is_command.then(|| attempt.live.log.lock().to_bytes());
        let symptom = Symptom::new(&failed.ended.error, log.as_deref());
        let mut trials =
            TrialRunner { attempt, symptom, deadline: Instant::now() + limit, is_isolated };
        // Which record takes a task past a limit on memory or time is a matter of chance.
        let was_short = took < limit / 2 && !failed.has_passed_limit;
        let failure = Failure { read, is_exact, is_command, was_short };
        finding = Some(search(&mut trials, failure, attempt.launch.suspect).await);
    }
    let limit = limit.max(SEARCH_TIMEOUT);
    let note = match finding {
        Some(Finding::BadRecordSearch(suspect)) => {
            return name_suspect(attempt, suspect, limit).await;
        }
        Some(Finding::Unreadable) => return Diagnosis::default(),
        Some(Finding::FailsWithoutRecords) => {
            let how =
                if is_isolated { ", with no network and no writes outside the task" } else { "" };
            let notes = vec![format!("it fails in the same way when it is given no record{how}")];
            return Diagnosis { notes, ..Diagnosis::default() };
        }
        Some(Finding::Nothing) if is_isolated => format!(
            "trials on parts of its input, with no network and no writes outside the task, found no \
             record that causes this; setting {} lifts those limits",
            key::SEARCH_TIMEOUT
        ),
        Some(Finding::Nothing) => {
            "trials on parts of its input found no record that causes this".into()
        }
        Some(Finding::OutOfTime) => out_of_time(),
        None => {
            format!("it was not run again to find the record; {} allows that", key::SEARCH_TIMEOUT)
        }
    };
    // A mapper that runs in the task's own process does not read ahead, so it failed on the last
    // record read. That does not hold for a reducer, which has read on to the next key.
    if is_exact
        && !is_command
        && !attempt.id.reduce
        && let [Description { place, excerpt }] =
            &describe(attempt, vec![read - 1], limit).await[..]
    {
        let notes = vec![format!("last record read: {excerpt}")];
        return Diagnosis {
            place: format!("after reading {place}"),
            notes,
            ..Diagnosis::default()
        };
    }
    Diagnosis { notes: vec![note], is_open: true, ..Diagnosis::default() }
}

/// Whether a Rust program's code may be run in trials.
///
/// That code runs in the task's own process, and cannot be isolated as a command is. A trial that
/// succeeds on a few records may then have side effects, which a retry could take for its own work.
/// So it gets trials only after the task's last attempt, and only if the job's settings allow tasks
/// to be repeated anyway.
fn tolerates_effects(attempt: &Attempt<'_>, tuning: &JobSettings) -> bool {
    let kind = usize::from(attempt.id.reduce);
    !attempt.launch.has_retries && tuning.attempts[kind] > 1 && tuning.speculate[kind]
}

fn out_of_time() -> String {
    format!("the search for the record ran out of time ({})", key::SEARCH_TIMEOUT)
}

/// Puts the search's finding into words, with the place and the start of the record.
async fn name_suspect(
    attempt: &Attempt<'_>,
    suspect: BadRecordSearch,
    limit: Duration,
) -> Diagnosis {
    let (span, mut notes) = (suspect.span(), Vec::new());
    let mut ends = vec![span.start, span.end.saturating_sub(1)];
    ends.dedup();
    let place = match &describe(attempt, ends.clone(), limit).await[..] {
        [first, last] => format!("probably between {} and {}", first.place, last.place),
        [Description { place, excerpt }] if ends.len() == 1 => {
            notes.extend((!excerpt.is_empty()).then(|| format!("record: {excerpt}")));
            format!("{}at {place}", if suspect.is_confirmed { "" } else { "probably " })
        }
        _ => String::new(),
    };
    if !suspect.is_confirmed {
        notes.push(out_of_time());
    } else if span.start == 0 {
        notes.push("that is the start of the task's input, so it may fail on any record".into());
    } else if suspect.needs_earlier {
        notes.push("it fails like this only after the records that come before that one".into());
    }
    Diagnosis { is_open: place.is_empty(), place, notes, suspect: Some(suspect) }
}

/// Starts a process of the task to say where the records with these numbers are. That process runs
/// no mapper and no reducer.
async fn describe(attempt: &Attempt<'_>, describe: Vec<u64>, limit: Duration) -> Vec<Description> {
    let selection = Selection { only: Some(Span::default()), describe, ..Selection::default() };
    let purpose = Purpose::Search { log: &Mutex::default(), deadline: Instant::now() + limit };
    let sanitize =
        |text: &str| printable(String::from_iter(text.chars().take(DESCRIPTION_CHARS_MAX)));
    let found = attempt.run_again(selection, purpose).await.report.descriptions;
    found
        .iter()
        .map(|one| Description { place: sanitize(&one.place), excerpt: sanitize(&one.excerpt) })
        .collect()
}

impl Trials for TrialRunner<'_> {
    async fn run(&mut self, span: Option<Range<u64>>) -> Result<Trial, OutOfTime> {
        let only = Some(Span { start: 0, end: span.as_ref().map_or(0, |span| span.end.max(1)) });
        let bad = span.iter().map(|span| Span { start: 1, end: span.start }).collect();
        let is_isolated = self.is_isolated;
        let selection =
            Selection { only, bad, by_record: true, is_isolated, ..Selection::default() };
        let (log, deadline) = (Mutex::default(), self.deadline);
        let ProcessOutcome { ended, report, .. } =
            self.attempt.run_again(selection, Purpose::Search { log: &log, deadline }).await;
        if Instant::now() >= deadline || self.attempt.live.is_ending() {
            return Err(OutOfTime);
        }
        let fails_alike = !ended.error.is_empty()
            && self.symptom.is_repeated_by(&ended.error, &log.lock().to_bytes());
        Ok(Trial { fails_alike, read: report.position, is_unreadable: report.is_unreadable })
    }
}
