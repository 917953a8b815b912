//! Jobs, their attempts and their logs, a page at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use keelfs_client::Result;
use keelfs_compute::{JobState, JobStatus};
use keelfs_job_protocol::attempt_history::PastAttempt;
use keelfs_job_protocol::jobs::Jobs;
use keelfs_job_protocol::logs::AttemptLog;
use keelfs_job_protocol::wire::QueueView;
use serde_json::{Value, json};

use super::params::{Params, escaped};

const JOBS_MAX: usize = 50;
const ATTEMPTS_MAX: usize = 1000;
const FAILURES_MAX: usize = 20;
const LOGS_MAX: usize = 20;
const LOG_BYTES_MAX: usize = 32 << 10;

/// Lists running jobs first, and the newest first within each group.
pub(super) async fn list(jobs: Jobs, params: Params<'_>) -> Result<Value> {
    let (mut all, overview) = tokio::try_join!(jobs.list(), jobs.overview())?;
    all.sort_by_key(|job| (job.state != JobState::Running, Reverse(job.submitted)));
    let queue = |queue: &QueueView| {
        let QueueView { name, weight, jobs, running_tasks, .. } = queue;
        json!({ "name": name, "weight": weight, "jobs": jobs, "tasks": running_tasks })
    };
    Ok(json!({
        "jobs": page(&all, params.number("from")?, JOBS_MAX, summary),
        "queues": overview.queues.iter().map(queue).collect::<Value>(),
        "runners": overview.runners.len(),
    }))
}

pub(super) async fn show(jobs: Jobs, params: Params<'_>) -> Result<Value> {
    let id = params.text("id");
    // Fetch the status before the attempts, so that a job shown as ended has all its attempts.
    let status = jobs.status(&id).await?;
    let mut attempts = jobs.timeline(&id).await?;
    attempts.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
    let failures = Vec::from_iter(attempts.iter().filter(|attempt| attempt.outcome == "failed"));
    let attempt = |past: &PastAttempt| attempt(past, status.submitted);
    Ok(json!({
        "job": summary(&status),
        "attempts": page(&attempts, params.number("from")?, ATTEMPTS_MAX, attempt),
        "failures": page(&failures, 0, FAILURES_MAX, |past| attempt(past)),
    }))
}

/// Returns the tail of each attempt's log, or only of the attempts that `attempt` names.
pub(super) async fn logs(jobs: Jobs, params: Params<'_>) -> Result<Value> {
    let logs = jobs.logs(&params.text("id"), &params.text("attempt")).await?;
    Ok(page(&logs, params.number("from")?, LOGS_MAX, log))
}

fn page<T>(all: &[T], from: u64, size: usize, show: impl Fn(&T) -> Value) -> Value {
    // An old link may point past the end, and then gets the last page.
    let last = all.len().saturating_sub(1) / size * size;
    let from = usize::try_from(from).ok().filter(|from| *from < all.len()).unwrap_or(last);
    let items = Value::from_iter(all[from..].iter().take(size).map(show));
    json!({ "items": items, "from": from, "size": size, "total": all.len() })
}

fn summary(status: &JobStatus) -> Value {
    // Counters are sent as strings, since JavaScript would round a large one such as a checksum.
    let as_text = |counters: &BTreeMap<String, i64>| {
        Value::from_iter(counters.iter().map(|(name, value)| json!([name, value.to_string()])))
    };
    let counters = status.counters.iter().map(|(group, all)| json!([group, as_text(all)]));
    let mut shown = crate::job::json::status(status);
    shown["counters"] = counters.collect();
    shown["output"] = escaped(&status.output).into();
    shown
}

fn attempt(past: &PastAttempt, submitted: SystemTime) -> Value {
    json!({
        "id": past.id,
        "try": past.ordinal,
        "host": past.host,
        "start_ms": past.started.duration_since(submitted).unwrap_or_default().as_millis() as u64,
        "elapsed_ms": past.elapsed.as_millis() as u64,
        "outcome": past.outcome,
        "error": past.error,
        "locality": past.locality,
        "backup": past.backup,
    })
}

fn log(AttemptLog { attempt, text: bytes, note, .. }: &AttemptLog) -> Value {
    let end = &bytes[bytes.len().saturating_sub(LOG_BYTES_MAX)..];
    json!({
        "attempt": attempt,
        "text": String::from_utf8_lossy(end),
        "shown_bytes": end.len(),
        "bytes": bytes.len(),
        "note": note,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_past_the_end_is_the_last() {
        let items = |all: &[u32], from| page(all, from, 2, |item| json!(item))["items"].take();
        assert_eq!(items(&[1, 2, 3, 4, 5], 2), json!([3, 4]));
        assert_eq!(items(&[1, 2, 3, 4, 5], u64::MAX), json!([5]));
        assert_eq!(items(&[1, 2, 3, 4], 4), json!([3, 4]));
        assert_eq!(items(&[], 9), json!([]));
    }
}
