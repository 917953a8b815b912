//! One job of a workflow, and the states that it goes through.

use std::collections::BTreeMap;
use std::fmt;

use keelfs_client::{Error, ErrorKind};
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::status::JobStatus;

#[derive(Clone, Debug)]
pub(super) struct WorkflowStep {
    pub(super) name: String,
    pub(super) job: Job,
    /// The names of the steps that must succeed, or be skipped, before this one starts.
    pub(super) after: Vec<String>,
}

/// Where one job of a workflow stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StepState {
    /// The job waits for an earlier job, which has not succeeded yet.
    Waiting,
    /// The job starts as soon as fewer than 8 of the workflow's jobs are running.
    Ready,
    /// The job has been started. The first thing done is to check whether it can be skipped.
    Running,
    /// The job's output is in place.
    Succeeded(Box<JobStatus>),
    /// The job has failed, or will not run because a job that it comes after has failed.
    Failed(Error),
    /// The job was not run: an earlier run of the workflow has made its output, and nothing that
    /// the output depends on has changed.
    Skipped,
}

impl WorkflowStep {
    /// The state that a waiting step moves on to, if any.
    pub(super) fn next_state(&self, states: &BTreeMap<String, StepState>) -> Option<StepState> {
        let mut before = self.after.iter().map(|name| (name, &states[name]));
        if !matches!(states[&self.name], StepState::Waiting) {
            None
        } else if let Some((name, _)) =
            before.clone().find(|(_, state)| matches!(state, StepState::Failed(_)))
        {
            Some(StepState::Failed(Error::new(
                ErrorKind::Other,
                format!("not run, since {name} failed"),
            )))
        } else {
            before
                .all(|(_, state)| matches!(state, StepState::Succeeded(_) | StepState::Skipped))
                .then_some(StepState::Ready)
        }
    }
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            StepState::Waiting => "waiting",
            StepState::Ready => "ready",
            StepState::Running => "running",
            StepState::Succeeded(_) => "succeeded",
            StepState::Failed(_) => "failed",
            StepState::Skipped => "skipped",
        })
    }
}
