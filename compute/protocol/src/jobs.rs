//! Looking at jobs and the scheduler from async code, as the web console does.

use keelfs_client::{Config, Result};

use crate::attempt_history::PastAttempt;
use crate::link::SchedulerLink;
use crate::logs::{self, AttemptLog};
use crate::status::JobStatus;
use crate::wire::{Empty, JobRef, Overview};

/// The jobs that one user may view. Unlike a `Driver`, this type does not block.
pub struct Jobs(SchedulerLink);

impl Jobs {
    /// Connects only when the first call is made.
    pub fn new(config: Config) -> Jobs {
        Jobs(SchedulerLink::new(config))
    }

    /// The jobs that run and those in the history, oldest first.
    pub async fn list(&self) -> Result<Vec<JobStatus>> {
        Ok(self.0.list(Empty {}).await?.jobs.into_iter().map(JobStatus::from_wire).collect())
    }

    /// What one job has done so far.
    pub async fn status(&self, id: &str) -> Result<JobStatus> {
        self.0.watch(named(id)).await.map(JobStatus::from_wire)
    }

    /// The attempts that have ended, and then those that run.
    pub async fn timeline(&self, id: &str) -> Result<Vec<PastAttempt>> {
        Ok(PastAttempt::list(self.0.timeline(named(id)).await?.attempts))
    }

    /// The log of each attempt whose id holds `like`, or what has become of that log.
    pub async fn logs(&self, id: &str, like: &str) -> Result<Vec<AttemptLog>> {
        logs::read(&self.0, id, like).await
    }

    /// The queues and the runners.
    pub async fn overview(&self) -> Result<Overview> {
        self.0.survey(Empty {}).await
    }
}

fn named(id: &str) -> JobRef {
    JobRef { id: id.into(), wait: false }
}
