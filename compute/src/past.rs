//! Attempts that have ended, as the executable shows them.
#![allow(missing_docs, reason = "the fields are those of the schema")]

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::wire::{self, Locality, Outcome};

pub struct PastAttempt {
    pub id: String,
    pub host: String,
    pub started: SystemTime,
    pub elapsed: Duration,
    pub outcome: &'static str,
    pub error: Option<String>,
    pub locality: Option<&'static str>,
    pub backup: bool,
}

impl From<wire::PastAttempt> for PastAttempt {
    fn from(past: wire::PastAttempt) -> PastAttempt {
        PastAttempt {
            outcome: match past.outcome() {
                Outcome::Succeeded => "succeeded",
                Outcome::Failed => "failed",
                Outcome::Killed => "killed",
                Outcome::Running => "running",
            },
            locality: match past.locality() {
                Locality::None => None,
                Locality::Node => Some("node"),
                Locality::Rack => Some("rack"),
                Locality::Remote => Some("remote"),
            },
            id: past.id.unwrap_or_default().to_string(),
            host: past.host,
            started: UNIX_EPOCH + Duration::from_millis(past.started_ms),
            elapsed: Duration::from_millis(past.elapsed_ms),
            error: Some(past.error).filter(|error| !error.is_empty()),
            backup: past.backup,
        }
    }
}
