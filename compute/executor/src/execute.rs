//! One attempt from start to end: running its process once or in skip mode, explaining a failure,
//! saving its log, and leaving nothing behind.

use std::sync::Arc;
use std::time::Instant;

use keelfs_job_protocol::ids::{as_path, logs_dir};
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{AttemptResult, Launch, MapOutput, SplitPiece};
use keelfs_net::threads::blocking;
use keelfs_proto::text::printable;
use tokio_util::sync::CancellationToken;

use crate::attempt::{Attempt, ProcessOutcome, Purpose};
use crate::diagnosis::{Diagnosis, diagnose};
use crate::executor::Executor;
use crate::live_attempt::LiveAttempt;
use crate::log_file;
use crate::skip_mode::SkipSearch;

/// In an attempt's error, this line comes before the end of the attempt's log.
pub const LAST_LINES: &str = "\nlast lines of standard error:";

/// Runs an attempt to its end. Returns how it ended and, for a map, its output. In a job without a
/// scheduler, `map_outputs` are the outputs of the maps so far.
pub async fn execute(
    executor: &Arc<Executor>,
    launch: &Launch,
    map_outputs: Option<Vec<MapOutput>>,
    live: &LiveAttempt,
) -> (AttemptResult, Option<MapOutput>) {
    let attempt = Attempt::new(executor, launch, map_outputs, live);
    let done = CancellationToken::new();
    let work = async {
        let outcome = match attempt.tuning() {
            Ok(tuning) if launch.skipping => attempt.run_skipping(&tuning).await,
            _ => attempt.run_whole().await,
        };
        done.cancel();
        attempt.remove_dirs().await;
        let executor = executor.clone();
        blocking(move || executor.cache.evict()).await;
        outcome
    };
    let save_log = async {
        let path = logs_dir(&launch.user).join(&attempt.id.job).join(attempt.id.to_string());
        match executor.is_local() {
            true => None,
            false => Some(log_file::keep_saved(&attempt.config(), &path, &live.log, &done).await),
        }
    };
    let ((mut ended, output), log) = tokio::join!(work, Box::pin(save_log));
    if let Some(log) = log.as_ref().filter(|log| !log.error.is_empty() && !ended.error.is_empty()) {
        ended.error += &format!("\nits log could not be saved: {}", log.error);
    }
    let fingerprint = output.as_ref().map_or(ended.fingerprint, |output| output.fingerprint);
    (AttemptResult { id: Some(attempt.id), fingerprint, log, ..ended }, output)
}

impl Attempt<'_> {
    /// Runs the task on all its input. If it fails, the error says where.
    async fn run_whole(&self) -> (AttemptResult, Option<MapOutput>) {
        let started = Instant::now();
        let run = self.run_once(None, Purpose::Attempt).await;
        let diagnosis = match self.tuning() {
            _ if run.ended.error.is_empty() => return (run.ended, run.output),
            Ok(tuning) => diagnose(self, &tuning, &run, started.elapsed()).await,
            Err(_) => Diagnosis::default(),
        };
        (self.explain(run, diagnosis), None)
    }

    /// Runs the task's process again and again, until it succeeds without the bad records.
    async fn run_skipping(&self, tuning: &JobSettings) -> (AttemptResult, Option<MapOutput>) {
        let mut search =
            SkipSearch::new(tuning.skip_width[usize::from(self.id.reduce)], tuning.skip_limit);
        let mut failure = AttemptResult::default();
        loop {
            let selection = search.selection();
            let is_whole = selection.only.is_none();
            let run = self.run_again(selection, Purpose::Attempt).await;
            let (crashed, read) = (!run.ended.error.is_empty(), run.report.position);
            if is_whole && !crashed {
                return (run.ended, run.output);
            } else if crashed && (run.ended.fatal || self.live.is_ending()) {
                return (self.explain(run, Diagnosis::default()), None);
            } else if is_whole {
                failure = self.explain(run, Diagnosis::default());
            }
            if let Err(reason) = search.record_outcome(crashed, read) {
                failure.error += &format!("\nskip mode has given up: {reason}");
                return (failure, None);
            }
        }
    }

    /// Adds to a failed run's error where in its input it was, and the last lines of its log.
    fn explain(&self, run: ProcessOutcome, diagnosis: Diagnosis) -> AttemptResult {
        let ProcessOutcome { ended, report, sandbox_note, .. } = run;
        let Diagnosis { mut place, notes, suspect, is_open } = diagnosis;
        let mut error = ended.error.trim_end().to_owned() + &sandbox_note;
        error.extend(notes.iter().map(|note| format!("\n{note}")));
        let pieces = self.launch.split.as_ref().map_or(&[][..], |split| &split.pieces);
        if let Some(SplitPiece { file: Some(file), start, .. }) =
            pieces.first().filter(|_| place.is_empty())
        {
            let first = as_path(&file.path);
            error += &format!("\ninput: from {first:?} at offset {start}");
            if !report.file.is_empty() {
                let (file, offset) = (as_path(&report.file), report.offset);
                error += &format!(", read up to {file:?} at offset {offset}");
            }
            if is_open && pieces.len() == 1 {
                place = format!("while reading {first:?}");
            }
        }
        let last_lines = self.live.log.lock().last_lines();
        if !last_lines.is_empty() && !self.live.echoes {
            error += LAST_LINES;
            let lines = String::from_utf8_lossy(&last_lines);
            error.extend(lines.lines().map(|line| format!("\n  {}", printable(line))));
        }
        AttemptResult { error, place, suspect, ..ended }
    }
}
