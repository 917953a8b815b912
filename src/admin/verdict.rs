//! Printing the cluster's health for the commands and the console. `keelfs_client::Verdict` decides
//! what the health is.

use std::time::Duration;

use keelfs_client::{Config, Error, ErrorKind, Finding, Severity, Verdict};
use keelfs_client_core::{LeaderProbe, probe_namenodes};
use serde_json::{Value, json};

use crate::output::printable;

/// A running NameNode answers well within this time. It is short because the caller has already
/// waited for a leader.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn text(verdict: &Verdict) -> String {
    let headline = match verdict.severity() {
        Severity::Info => "The cluster is healthy.",
        Severity::Warning => "The cluster needs attention.",
        Severity::Critical => "The cluster is in trouble.",
    };
    let line = |finding: &Finding| format!("\n  {}", printable(&finding.text));
    headline.to_owned() + &verdict.findings.iter().map(line).collect::<String>()
}

pub(crate) fn json(verdict: &Verdict) -> Value {
    let finding = |finding: &Finding| {
        let severity = match finding.severity {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        };
        json!({ "kind": finding.kind, "severity": severity, "text": finding.text })
    };
    json!({
        "status": match verdict.severity() {
            Severity::Info => "healthy",
            Severity::Warning => "degraded",
            Severity::Critical => "critical",
        },
        "writable": verdict.writable,
        "findings": verdict.findings.iter().map(finding).collect::<Value>(),
    })
}

/// If `error` was caused by the lack of a leader, replaces it with an error that says so and names
/// the NameNodes that do not answer.
pub(crate) async fn explain_outage(config: &Config, error: Error) -> Error {
    if error.kind() != ErrorKind::Unavailable {
        return error;
    }
    match probe_namenodes(config, PROBE_TIMEOUT).await {
        Ok(LeaderProbe::NoLeader { answering, silent }) if !answering.is_empty() => {
            let cause = match silent.is_empty() {
                true => "no NameNode leads, though each one answers".into(),
                false => format!("no NameNode leads, and {} did not answer", silent.join(", ")),
            };
            Error::new(ErrorKind::Unavailable, format!("reads and writes fail: {cause}"))
        }
        // There is a leader, or no NameNode answers at all. The original error explains either case
        // best.
        _ => error,
    }
}
