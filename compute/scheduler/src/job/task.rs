//! What a job knows of each task, of each running attempt, and of each phase as a whole.

use std::collections::BTreeSet;
use std::time::Instant;

use keelfs_job_protocol::wire::{BadRecordSearch, Locality, LogReceipt, RunningAttempt};

use super::runner_history::Durations;

/// The totals of a job's maps, or of its reduces.
#[derive(Default)]
pub(crate) struct PhaseCounts {
    pub(crate) succeeded: u32,
    pub(crate) failed_attempts: u32,
    pub(crate) running: u32,
    /// How many speculative attempts have been started.
    pub(crate) speculative_attempts: u32,
    pub(crate) running_speculative: u32,
    pub(crate) times: Durations,
}

/// One map or reduce, across all its attempts.
#[derive(Clone, Default)]
pub(crate) struct TaskState {
    /// How many attempts this incarnation has started.
    pub(super) attempts: u32,
    pub(crate) failures: u32,
    /// The addresses of the runners on which the task has failed.
    pub(crate) failed_on: BTreeSet<String>,
    /// How far the search for a bad record got after the task's last failure.
    pub(crate) suspect: Option<BadRecordSearch>,
    pub(super) winner: Option<Winner>,
}

/// The attempt whose result counts for a task.
#[derive(Clone, Copy)]
pub(super) struct Winner {
    pub(super) number: u32,
    /// The position of the attempt's entry in the journal.
    pub(super) entry: usize,
    /// The task must run again. This attempt's counters and files count until another wins, because
    /// the job may finish without that, as when every reduce has already fetched a lost output.
    pub(super) revoked: bool,
}

/// What the scheduler knows of a running attempt.
pub(crate) struct ActiveAttempt {
    /// The runner's address.
    pub(crate) runner: String,
    pub(super) boot: u64,
    /// The attempt as its runner last reported it.
    pub(crate) reported: RunningAttempt,
    pub(crate) started: Instant,
    /// When the attempt's progress last rose.
    pub(crate) advanced: Instant,
    /// When the attempt last showed any activity.
    pub(crate) active: Instant,
    pub(super) locality: Locality,
    pub(super) is_speculative: bool,
    /// Whether the attempt's start is on a stored journal page.
    pub(crate) is_start_stored: bool,
    /// What became of the log, once the runner has reported the attempt's end.
    pub(super) log: Option<LogReceipt>,
}
