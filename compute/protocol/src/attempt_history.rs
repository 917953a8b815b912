//! A job's attempts in the form that the command line and the console show.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::wire::{self, AttemptId, Locality, Outcome};

pub struct PastAttempt {
    pub id: String,
    /// Which of its task's attempts this is, from 1. The number in the id cannot be shown instead,
    /// because it jumps to the next thousand under each new leader.
    pub ordinal: usize,
    pub host: String,
    pub started: SystemTime,
    pub elapsed: Duration,
    pub outcome: &'static str,
    pub error: Option<String>,
    pub locality: Option<&'static str>,
    /// Whether the attempt was speculative.
    pub backup: bool,
}

impl PastAttempt {
    /// Converts a job's attempts. `all` must include the running attempts, for the ordinals to be
    /// right.
    pub fn list(all: Vec<wire::PastAttempt>) -> Vec<PastAttempt> {
        let ids = BTreeSet::from_iter(all.iter().filter_map(|past| past.id.clone()));
        let ordinal =
            |id: &AttemptId| ids.range(AttemptId { number: 0, ..id.clone() }..=id.clone()).count();
        all.into_iter()
            .map(|past| PastAttempt::new(past.id.as_ref().map_or(1, ordinal), past))
            .collect()
    }

    fn new(ordinal: usize, past: wire::PastAttempt) -> PastAttempt {
        PastAttempt {
            ordinal,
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
