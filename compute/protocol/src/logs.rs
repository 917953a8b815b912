//! Attempts' logs as users see them: the text that can be had, and what is missing from it and why.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use keelfs_client::{Bytes, Result};

use crate::ids::unix_ms;
use crate::link::SchedulerLink;
use crate::wire::{AttemptId, JobRef, LiveLog, LogReceipt, LogsWanted, Outcome, PastAttempt};

/// Ends the file of a log that was saved before its attempt had ended.
pub const UNFINISHED: &str = "\n[the attempt was still running when this was saved]\n";
/// How long the scheduler keeps logs, the plans of ended jobs, and unused shipped files.
pub const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const RUNNERS_AT_ONCE: usize = 32;

/// What one attempt has written to standard error.
#[derive(Debug)]
pub struct AttemptLog {
    /// The attempt's id.
    pub attempt: String,
    /// As much of the log as is available.
    pub text: Bytes,
    /// `complete`, `running`, `empty`, `partial`, `unsaved`, `expired`, `removed` or `unknown`.
    pub state: &'static str,
    /// A sentence that explains the state, unless the state is `complete`.
    pub note: Option<String>,
}

/// The logs of the attempts whose ids contain `like`, ordered by task and then by age. Empty logs
/// are left out, unless `like` is given and matches only empty logs.
pub async fn read(link: &SchedulerLink, job: &str, like: &str) -> Result<Vec<AttemptLog>> {
    let mut attempts = attempts_like(link, job, like).await?;
    // Ask the runners before reading the saved logs. A runner saves a log before it forgets the
    // attempt, so the log of an attempt that ends meanwhile is found in one place or the other.
    let running = attempts.iter().filter(|(_, past)| is_running(past));
    let running = Vec::from_iter(running.map(|(id, _)| id.clone()));
    let ask = |id: AttemptId| async move { (id.clone(), link.running_log(id).await) };
    let mut live: BTreeMap<_, _> =
        stream::iter(running).map(ask).buffer_unordered(RUNNERS_AT_ONCE).collect().await;
    if !live.values().all(|answer| answer.as_ref().is_ok_and(|log| log.error.is_empty())) {
        // A runner did not send a log, most likely because the attempt has just ended.
        attempts.extend(
            attempts_like(link, job, like).await?.into_iter().filter(|(_, past)| !is_running(past)),
        );
        live.retain(|id, _| is_running(&attempts[id]));
    }
    let (mut saved, now_ms) = (saved(link, job, like).await?, unix_ms());

    let mut logs = Vec::new();
    for (id, past) in attempts {
        let failed = |error: keelfs_client::Error| LiveLog {
            error: error.to_string(),
            ..LiveLog::default()
        };
        let live = live.remove(&id).map(|answer| answer.unwrap_or_else(failed));
        logs.push(classify(&past, live, saved.remove(&id.to_string()), now_ms));
    }
    if like.is_empty() || logs.iter().any(|log| log.state != "empty") {
        logs.retain(|log| log.state != "empty");
    }
    Ok(logs)
}

fn is_running(past: &PastAttempt) -> bool {
    past.outcome() == Outcome::Running
}

async fn attempts_like(
    link: &SchedulerLink,
    job: &str,
    like: &str,
) -> Result<BTreeMap<AttemptId, PastAttempt>> {
    let timeline = link.timeline(JobRef { id: job.into(), wait: false }).await?.attempts;
    // If `like` is a whole attempt id, it must match exactly. As a substring, an id that ends in
    // `_1` would also match the id that ends in `_1000`.
    let whole = AttemptId::parse(like);
    let fits = |id: &AttemptId| {
        whole.as_ref().map_or_else(|| id.to_string().contains(like), |whole| whole == id)
    };
    Ok(timeline
        .into_iter()
        .filter_map(|past| Some((past.id.clone().filter(fits)?, past)))
        .collect())
}

async fn saved(link: &SchedulerLink, job: &str, like: &str) -> Result<BTreeMap<String, Bytes>> {
    let mut wanted = LogsWanted { job: job.into(), after: String::new(), like: like.into() };
    let mut logs = BTreeMap::new();
    loop {
        let page = link.logs(wanted.clone()).await?.logs;
        let Some((last, _)) = page.last_key_value() else { return Ok(logs) };
        wanted.after.clone_from(last);
        logs.extend(page);
    }
}

/// Decides what to show for one attempt. `live` is the runner's answer for a running attempt, and
/// `saved` is the contents of the log's file.
fn classify(
    past: &PastAttempt,
    live: Option<LiveLog>,
    saved: Option<Bytes>,
    now_ms: u64,
) -> AttemptLog {
    let attempt = past.id.clone().unwrap_or_default().to_string();
    let early = saved
        .as_ref()
        .and_then(|file| Some(file.slice_ref(file.strip_suffix(UNFINISHED.as_bytes())?)));
    let LogReceipt { bytes, is_final, error, end } = past.log.clone().unwrap_or_default();
    let age = Duration::from_millis(now_ms.saturating_sub(past.started_ms));
    let days = LIFETIME.as_secs() / 86_400;
    // What is left of an incomplete log: an early save, or else the last lines that the scheduler
    // has.
    let remains = |last_lines: Bytes| match early.clone() {
        Some(early) => (early, " This is what was saved while it ran."),
        None if last_lines.is_empty() => (last_lines, ""),
        None => (last_lines, " These are only its last lines."),
    };
    let (state, (text, what), note) = match (live, saved) {
        (Some(LiveLog { text, error }), _) if error.is_empty() => match text.is_empty() {
            true => (
                "empty",
                (text, ""),
                "The attempt is running, and has written nothing to standard error so far.".into(),
            ),
            false => ("running", (text, ""), "The attempt is still running.".into()),
        },
        (_, Some(text)) if early.is_none() => {
            return AttemptLog { attempt, text, state: "complete", note: None };
        }
        (Some(LiveLog { text, error }), _) => {
            ("partial", remains(text), format!("The attempt's node did not send its log: {error}."))
        }
        _ if !error.is_empty() => (
            "unsaved",
            remains(end),
            format!("The log of {bytes} bytes could not be saved: {error}."),
        ),
        _ if early.is_some() => (
            "partial",
            remains(end),
            "The attempt was stopped or lost, and the end of its log has not been saved.".into(),
        ),
        _ if bytes > 0 && age > LIFETIME => (
            "expired",
            remains(end),
            format!("The log has expired: logs are kept for {days} days."),
        ),
        _ if bytes > 0 && is_final => (
            "removed",
            remains(end),
            format!(
                "The log of {bytes} bytes was saved, and has since been removed; logs expire after {days} days."
            ),
        ),
        _ if bytes > 0 => (
            "unsaved",
            remains(end),
            "The attempt was stopped or lost, and its log has not been saved.".into(),
        ),
        _ if is_final => {
            ("empty", remains(end), "The attempt wrote nothing to standard error.".into())
        }
        _ if past.log.is_some() => (
            "empty",
            remains(end),
            "The attempt had written nothing to standard error when its node last reported it."
                .into(),
        ),
        _ if past.outcome() == Outcome::Killed => ("unknown", remains(end), "The attempt was stopped or lost, and no log of it is saved. What it wrote is not known.".into()),
        _ => ("unknown", remains(end), "There is no log, and no record of whether the attempt wrote one.".into()),
    };
    AttemptLog { attempt, text, state, note: Some(note + what) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_log_is_never_taken_for_an_empty_one() {
        let state = |log: Option<(u64, bool)>, days: u64| {
            let log = log.map(|(bytes, is_final)| LogReceipt {
                bytes,
                is_final,
                ..LogReceipt::default()
            });
            classify(&PastAttempt { log, ..PastAttempt::default() }, None, None, days * 86_400_000)
                .state
        };
        assert_eq!([state(Some((5, true)), 8), state(Some((5, true)), 6)], ["expired", "removed"]);
        assert_eq!([state(Some((0, true)), 8), state(Some((5, false)), 0)], ["empty", "unsaved"]);
        assert_eq!([state(None, 0), state(None, 8)], ["unknown"; 2]);
    }
}
