//! Moving a job that has ended from the state machine to the history.

use std::time::Instant;

use keelfs_job_protocol::wire::{AttemptList, JobStatus, JobSummary};
use tracing::warn;

use super::retry::WRITE_RETRY_PAUSE;
use crate::job::{Job, Verdict};
use crate::journal::Journal;
use crate::state::SchedulerState;
use crate::term::LeaderTerm;

impl LeaderTerm {
    /// The history of a job that has ended with `verdict`.
    pub(super) fn summarise(&self, id: &str, (state, error): Verdict) -> (JobSummary, AttemptList) {
        self.with(|scheduler| {
            let job = supervised_job(scheduler, id);
            let status =
                JobStatus { state: state.into(), error, ..scheduler.status(job, Instant::now()) };
            let (viewers, modifiers) =
                (job.tuning.viewers.to_string(), job.tuning.modifiers.to_string());
            (JobSummary { status: Some(status), viewers, modifiers }, job.past_attempts())
        })
    }

    /// Returns whether the history is stored.
    pub(super) async fn store_history(
        &self,
        journal: &Journal,
        summary: &JobSummary,
        attempts: &AttemptList,
    ) -> bool {
        let stored =
            async { self.job_store().await?.conclude(&journal.id, summary, attempts).await };
        stored
            .await
            .inspect_err(|error| warn!(job = journal.id, %error, "cannot store a job's history"))
            .is_ok()
    }

    /// Stores what `job replay` needs. If that fails, the job still ends, but cannot be replayed.
    pub(super) async fn store_plan(&self, id: &str) {
        let plan = self.with(|scheduler| supervised_job(scheduler, id).plan(None));
        if let Err(error) = async { self.job_store().await?.keep_plan(id, &plan).await }.await {
            warn!(job = id, %error, "cannot store a job's plan");
        }
    }

    /// Tries until the cluster has room for the history, and then discards the job's record.
    pub(super) async fn store_history_later(
        &self,
        journal: &Journal,
        summary: &JobSummary,
        attempts: &AttemptList,
    ) {
        let store = async || {
            let job_store = self.job_store().await?;
            job_store.conclude(&journal.id, summary, attempts).await?;
            job_store.discard(journal).await
        };
        while store().await.is_err() {
            tokio::time::sleep(WRITE_RETRY_PAUSE).await;
        }
    }

    /// Takes an ended job out of the state machine, and removes its record if its history
    /// `is_stored`. If the record stays, the next leader resumes the job and ends it again.
    pub(super) async fn retire(&self, journal: &Journal, summary: JobSummary, is_stored: bool) {
        self.remember(summary);
        self.with(|scheduler| scheduler.remove(&journal.id, Instant::now()));
        if is_stored
            && let Err(error) = async { self.job_store().await?.discard(journal).await }.await
        {
            warn!(job = journal.id, %error, "cannot remove an ended job's record");
        }
    }
}

/// The job that the calling task supervises.
pub(super) fn supervised_job<'a>(scheduler: &'a SchedulerState, id: &str) -> &'a Job {
    scheduler.get(id).expect("only its supervisor removes a job")
}
