//! Taking over the jobs of earlier leaders.

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_job_protocol::ids::unix_ms;
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptList, JobStatus, JobSummary, PastAttempt, State,
};
use keelfs_proto::fail;
use tokio::sync::OnceCell;
use tracing::{error, info, warn};

use super::conclude::supervised_job;
use super::retry::{RESUME_PAUSE, WRITE_RETRY_PAUSE, retry_transient};
use crate::job::{Job, Lifecycle, Verdict};
use crate::journal::{Appended, Journal};
use crate::state::SchedulerState;
use crate::term::LeaderTerm;

/// How far a new leader has got with a job of an earlier one.
enum Restored {
    /// There is nothing left to do.
    Finished,
    /// The job is taken over. It has no staging if its hidden directory is gone.
    Running(Job, Option<Box<Staging>>),
    /// The cluster refuses the writes that taking the job over needs.
    Suspended(Job, Error),
}

impl LeaderTerm {
    /// Starts resuming each job that an earlier leader left and that this term has not seen yet.
    pub(crate) async fn resume_all(self: &Arc<Self>) -> Result<()> {
        for journal in self.job_store().await?.running().await? {
            if journal.id.starts_with(&format!("job_{}_", self.epoch))
                || !self.inherited.lock().insert(journal.id.clone())
            {
                continue;
            }
            let admitted = Arc::new(OnceCell::from(journal.id.clone()));
            self.admissions.lock().insert(journal.nonce, (Instant::now(), admitted));
            self.with(|scheduler| scheduler.start_loading(journal.id.clone()));
            self.spawn(self.clone().resume(journal));
        }
        Ok(())
    }

    /// Restores one job and starts it, or else ends it. Retries for as long as the job is
    /// suspended.
    pub(super) async fn resume(self: Arc<Self>, mut journal: Journal) {
        loop {
            let failure = match retry_transient!(self.restore(&mut journal).await) {
                Ok(Restored::Running(job, staging)) => {
                    info!(job = job.id, maps_done = job.counts[0].succeeded, "resumed");
                    return self.launch(job, journal, staging.map(|staging| *staging));
                }
                Ok(Restored::Finished) => {
                    return self.with(|scheduler| scheduler.remove(&journal.id, Instant::now()));
                }
                Ok(Restored::Suspended(job, refusal)) => {
                    self.with(|scheduler| scheduler.suspend(job, refusal.to_string()));
                    let has_failed = |scheduler: &mut SchedulerState| {
                        let verdict = supervised_job(scheduler, &journal.id).verdict().cloned();
                        verdict.filter(|(state, _)| *state != State::Succeeded)
                    };
                    match self.wait_for(Some(&journal.id), WRITE_RETRY_PAUSE, has_failed).await {
                        Some(verdict) => return self.end_suspended(&journal, verdict).await,
                        None => continue,
                    }
                }
                Err(failure) => failure,
            };
            error!(job = journal.id, error = %failure, "cannot resume a job");
            let is_too_new = failure.kind() == ErrorKind::Unsupported;
            let outlook = if is_too_new { "; a leader of the newer release can" } else { "" };
            let (id, error) =
                (journal.id.clone(), format!("it cannot be resumed: {failure}{outlook}"));
            let status =
                JobStatus { id, state: State::Failed.into(), error, ..JobStatus::default() };
            let summary = JobSummary { status: Some(status), ..JobSummary::default() };
            if is_too_new {
                return self.retire(&journal, summary, false).await;
            }
            // The job has failed only once its history says so. If an earlier leader has stored a
            // history, report that one.
            if self.store_history(&journal, &summary, &AttemptList::default()).await
                && let Ok(stored) = self.ended_job(&journal.id).await
            {
                return self.retire(&journal, stored, true).await;
            }
            tokio::time::sleep(RESUME_PAUSE).await;
        }
    }

    /// Rebuilds a job from its files, fences the previous leader, and takes over the output's
    /// claim.
    async fn restore(&self, journal: &mut Journal) -> Result<Restored> {
        let job_store = self.job_store().await?;
        let Some(record) = job_store.record(journal).await? else {
            self.admissions.lock().remove(&journal.nonce);
            return job_store.discard(journal).await.map(|()| Restored::Finished);
        };
        let spec = record.spec.clone().unwrap_or_default();
        let tuning = JobSettings::of_spec(&spec)?;
        let mut job = Job::new(record, tuning, (Instant::now(), unix_ms()));
        job.resume(job_store.pages(journal).await?, Instant::now());
        if let Some(verdict) = job_store.noted_verdict(journal).await? {
            job.lifecycle = Lifecycle::Decided(verdict);
        }
        let (config, page) = (self.context.acting_as(&job.submitter), job.page());
        let take_over = async {
            if job_store.append(journal, page).await? == Appended::Fenced {
                fail!(Unavailable, "an earlier leader is still writing its journal");
            }
            Staging::take_over(config, journal.nonce, &spec).await
        };
        let staging = match take_over.await {
            Err(error) if matches!(error.kind(), ErrorKind::NoSpace | ErrorKind::ReadOnly) => {
                return Ok(Restored::Suspended(job, error));
            }
            staging => staging?,
        };
        if job_store.summary(&job.id).await?.is_some() {
            if let Some(staging) = staging {
                staging.clean_up().await;
            }
            return job_store.discard(journal).await.map(|()| Restored::Finished);
        } else if staging.is_none() {
            job.decide(
                State::Failed,
                "its hidden directory has been removed".into(),
                Instant::now(),
            );
        }
        if let Some(staging) = &staging {
            attempts_with_dirs(staging)
                .await
                .into_iter()
                .for_each(|started| job.note_start(started));
        }
        job.since = (Instant::now(), unix_ms());
        Ok(Restored::Running(job, staging.map(Box::new)))
    }

    /// Ends a suspended job that has failed or was killed.
    async fn end_suspended(&self, journal: &Journal, verdict: Verdict) {
        let (spec, submitter) = self.with(|scheduler| {
            let job = supervised_job(scheduler, &journal.id);
            (job.spec.clone(), job.submitter.clone())
        });
        let (summary, attempts) = self.summarise(&journal.id, verdict.clone());
        let note = async || self.job_store().await?.note_verdict(journal, verdict.clone()).await;
        let is_noted = note().await.is_ok();
        info!(job = journal.id, state = verdict.0.as_str_name(), "ended");
        self.retire(journal, summary.clone(), false).await;
        // In safe mode nothing can be written or removed. The tasks have been stopped all the same,
        // and the rest waits here until the cluster takes writes.
        while !is_noted && note().await.is_err() {
            tokio::time::sleep(WRITE_RETRY_PAUSE).await;
        }
        let abandon = || Staging::abandon(self.context.acting_as(&submitter), journal.nonce, &spec);
        if let Err(error) = retry_transient!(abandon().await) {
            warn!(job = journal.id, %error, "cannot remove a job's hidden directory");
        }
        self.store_history_later(journal, &summary, &attempts).await;
    }
}

/// The attempts that have made their directories, which each does before it runs the job's code.
/// This finds attempts that started just before a crash and are on no page. They are needed only
/// for the history, so a failure to list them is ignored.
async fn attempts_with_dirs(staging: &Staging) -> Vec<PastAttempt> {
    let dirs = staging.client().list(staging.attempts_dir()).await.unwrap_or_default();
    let started = dirs.into_iter().filter_map(|dir| {
        let id = Some(AttemptId::parse(dir.name.to_str()?)?);
        let started_ms = dir.status.modified.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64;
        Some(PastAttempt { id, host: "unknown".into(), started_ms, ..PastAttempt::default() })
    });
    started.collect()
}
