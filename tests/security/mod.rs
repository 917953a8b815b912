//! Who is let in, and what they can do there. Tasks' sandbox is tested with the jobs.

mod hadoop_and_http;
mod keys;
mod monitoring;
mod native;
mod stage;
mod tls;

use serde_json::Value;

/// The lines of the audit log in a node's folder.
fn audit_log(folder: &std::path::Path) -> Vec<Value> {
    let text = std::fs::read_to_string(folder.join("audit.log")).unwrap_or_default();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Waits for a line that has these fields.
#[track_caller]
fn await_audit(folder: &std::path::Path, wanted: Value) -> Value {
    let fits =
        |line: &Value| wanted.as_object().unwrap().iter().all(|(name, value)| line[name] == *value);
    crate::support::wait_for(&format!("{wanted} in the audit log"), || {
        audit_log(folder).into_iter().find(fits)
    })
}
