//! A job's status as JSON, for `--json`, `keelfs distcp` and the console. Scripts depend on the
//! fields.

use keelfs_compute::{Attempt, JobStatus, Phase};
use serde_json::{Value, json};

pub(crate) fn status(status: &JobStatus) -> Value {
    let phase = |phase: Phase| {
        json!({
            "total": phase.total,
            "running": phase.running,
            "succeeded": phase.succeeded,
            "failed_attempts": phase.failed_attempts,
            "backups": phase.backups,
            "progress": phase.progress,
        })
    };
    let attempt = |attempt: &Attempt| json!({ "id": attempt.id, "host": attempt.host, "progress": attempt.progress, "status": attempt.status });
    json!({
        "id": status.id,
        "name": status.name,
        "user": status.user,
        "queue": status.queue,
        "priority": status.priority.to_string(),
        "blacklist": status.blacklist,
        "notes": status.notes,
        "state": status.state.to_string(),
        "error": status.error,
        "output": status.output.to_string_lossy(),
        "submitted": humantime::format_rfc3339_millis(status.submitted).to_string(),
        "elapsed_ms": status.elapsed.as_millis() as u64,
        "maps": phase(status.maps),
        "reduces": phase(status.reduces),
        "locality": status.locality().map(|(node, rack)| json!({ "node": node, "rack": rack })),
        "counters": status.counters,
        "running": status.running.iter().map(attempt).collect::<Value>(),
    })
}
