//! The background task that keeps one job's journal, and then publishes its output.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client::Result;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::wire::{Spec, State};
use keelfs_proto::wire::Claims;
use tracing::{info, warn};

use super::conclude::supervised_job;
use super::retry::{RESUME_PAUSE, retry_transient};
use crate::job::Job;
use crate::journal::{Appended, Journal};
use crate::state::SchedulerState;
use crate::term::LeaderTerm;

/// The time between journal pages. A runner repeats each success until it is on a stored page, so
/// none is lost meanwhile.
const PAGE_INTERVAL: Duration = Duration::from_secs(1);

impl LeaderTerm {
    /// Hands a job to the state machine, and supervises it in the background.
    pub(super) fn launch(
        self: &Arc<Self>,
        mut job: Job,
        journal: Journal,
        staging: Option<Staging>,
    ) {
        job.key = journal.job_key().to_vec().into();
        job.attempts_dir =
            staging.as_ref().map(|at| path_bytes(at.attempts_dir())).unwrap_or_default();
        self.with(|scheduler| scheduler.add(job));
        self.spawn(self.clone().supervise(journal, staging));
    }

    /// Keeps a job's journal up to its verdict, publishes its output, stores its history and cleans
    /// up.
    async fn supervise(self: Arc<Self>, mut journal: Journal, staging: Option<Staging>) {
        let id = journal.id.clone();
        let appended = match self.keep_journal(&mut journal).await {
            Ok(Appended::Fenced) => {
                warn!(job = id, "another leader has taken a job over");
                // Calls about the job then fail as unavailable, so callers look for the new leader.
                self.with(|scheduler| {
                    scheduler.remove(&id, Instant::now());
                    scheduler.start_loading(id.clone());
                });
                tokio::time::sleep(RESUME_PAUSE).await;
                return self.resume(Journal::new(id, journal.nonce)).await;
            }
            appended => appended.map_err(|error| error.context("cannot store its journal")),
        };
        let (verdict, winners, spec, submitter) = self.with(|scheduler| {
            scheduler.job(&id).into_iter().for_each(Job::settle);
            let job = supervised_job(scheduler, &id);
            (job.verdict().cloned(), job.winners(), job.spec.clone(), job.submitter.clone())
        });
        let (mut state, mut error) = verdict.expect("the journal is kept until there is one");
        if state == State::Succeeded {
            let published = match (appended, &staging) {
                (Err(error), _) => Err(error),
                (Ok(_), Some(staging)) => retry_transient!(staging.publish(winners.clone()).await),
                (Ok(_), None) => {
                    retry_transient!(self.find_output(&submitter, journal.nonce, &spec).await)
                }
            };
            if let Err(failure) = published {
                (state, error) = (State::Failed, format!("cannot publish the output: {failure}"));
            }
        }

        let (summary, attempts) = self.summarise(&id, (state, error.clone()));
        let (is_stored, ()) =
            tokio::join!(self.store_history(&journal, &summary, &attempts), self.store_plan(&id));
        if !is_stored && state != State::Succeeded {
            let note =
                async { self.job_store().await?.note_verdict(&journal, (state, error)).await };
            if let Err(error) = note.await {
                warn!(job = id, %error, "cannot record that a job has ended");
            }
        }
        if let Some(staging) = staging {
            staging.clean_up().await;
        }
        info!(job = id, state = state.as_str_name(), "ended");
        self.retire(&journal, summary.clone(), is_stored).await;
        if !is_stored {
            self.store_history_later(&journal, &summary, &attempts).await;
        }
        self.prune(&submitter).await;
    }

    /// Appends pages until one holds the job's verdict, or until this leader is fenced.
    async fn keep_journal(&self, journal: &mut Journal) -> Result<Appended> {
        let id = journal.id.clone();
        let mut priority = self.with(|scheduler| supervised_job(scheduler, &id).priority as i32);
        loop {
            let has_verdict =
                |scheduler: &mut SchedulerState| supervised_job(scheduler, &id).verdict().map(drop);
            self.wait_for(Some(&id), PAGE_INTERVAL, has_verdict).await;
            let page = self.with(|scheduler| supervised_job(scheduler, &id).page());
            let (end, is_last) =
                (page.first as usize + page.entries.len(), page.verdict() != State::Running);
            if is_last {
                return retry_transient!(
                    self.job_store().await?.append(journal, page.clone()).await
                );
            } else if page.entries.is_empty()
                && page.started.is_empty()
                && page.priority == priority
            {
                continue;
            }
            let (new_priority, started) = (page.priority, page.started.clone());
            match async { self.job_store().await?.append(journal, page).await }.await {
                Ok(Appended::Fenced) => return Ok(Appended::Fenced),
                Ok(Appended::Stored) => {
                    priority = new_priority;
                    self.with(|scheduler| {
                        scheduler
                            .job(&id)
                            .into_iter()
                            .for_each(|job| job.note_stored(end, &started))
                    });
                }
                Err(error) => warn!(job = id, %error, "cannot store a page of a job's journal"),
            }
        }
    }

    /// Checks that a job's output is published, for a job whose hidden directory an earlier leader
    /// removed without storing a history.
    async fn find_output(&self, submitter: &Claims, nonce: u64, spec: &Spec) -> Result<()> {
        let client = keelfs_client::Client::connect(self.context.acting_as(submitter)).await?;
        Staging::require_published(&client, nonce, spec).await
    }
}
