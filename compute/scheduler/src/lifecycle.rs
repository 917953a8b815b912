//! A job from its submission to its history, under one leader or several.
//!
//! The order is: claim the output, store the record, store pages as attempts end, store the verdict,
//! publish, store the history, clean up, and discard the record. A new leader can take up any step.
//!
//! A full or read-only cluster stores no page. A job that a new leader finds there is *suspended*
//! until it does. Killing a job needs no page: its tasks stop at once, and the records follow.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, UNIX_EPOCH};

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_job_protocol::ids::{job_id, path_bytes, unix_ms};
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::tuning::{MAPS_MAX, REDUCES_MAX, Tuning};
use keelfs_job_protocol::wire::{
    AttemptId, AttemptList, JobRecord, JobStatus, JobSummary, PastAttempt, Spec, State, Submission,
};
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;
use tokio::sync::OnceCell;
use tracing::{error, info, warn};

use crate::job::Job;
use crate::journal::{Appended, Journal};
use crate::state::SchedulerState;
use crate::term::Term;

const ACTIVE_JOBS_MAX: usize = 1000;
/// Longer than any client retries.
const NONCE_LIFETIME: Duration = keelfs_proto::limits::RETRY_TIME_MAX;
/// Between pages. A runner keeps each result until it is on one, so none is lost meanwhile.
const PAGE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a step is tried while the cluster cannot take it.
const PATIENCE: Duration = Duration::from_secs(600);
/// Before a job is taken up once more. A leader that has been replaced learns of it sooner.
const RESUME_PAUSE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Between tries to resume a suspended job, or to store the history of one that has ended.
const WRITE_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// How far a new leader has got with a job of an earlier one.
enum Restored {
    /// There is nothing left to do.
    Ended,
    Running(Job, Option<Box<Staging>>),
    /// The cluster refuses the writes that taking the job over needs.
    Suspended(Job, Error),
}

/// Evaluates a step until it ends otherwise than the passing state of the cluster explains.
macro_rules! patiently {
    ($step:expr) => {{
        use ErrorKind::{OutcomeUnknown, ReadOnly, SessionExpired, Unavailable};
        let deadline = Instant::now() + PATIENCE;
        loop {
            match async { $step }.await {
                Result::Err(error)
                    if matches!(
                        error.kind(),
                        Unavailable | OutcomeUnknown | ReadOnly | SessionExpired
                    ) && Instant::now() < deadline =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                outcome => break outcome,
            }
        }
    }};
}

impl Term {
    /// Returns the job's id. A repeated submission gets the first one's.
    pub(crate) async fn admit(
        self: Arc<Self>,
        submitter: Claims,
        submission: Submission,
    ) -> Result<String> {
        let admission = {
            let mut admissions = self.admissions.lock();
            admissions.retain(|_, (since, _)| since.elapsed() < NONCE_LIFETIME);
            admissions.entry(submission.nonce).or_insert((Instant::now(), Arc::default())).1.clone()
        };
        admission.get_or_try_init(|| self.start(submitter, submission)).await.cloned()
    }

    async fn start(self: &Arc<Self>, submitter: Claims, submission: Submission) -> Result<String> {
        let Submission { nonce, spec, splits, credentials } = submission;
        let mut spec = spec.unwrap_or_default();
        let tuning = Tuning::of_spec(&spec)?;
        self.setting.config.check_submit(&submitter, &tuning.queue)?;
        if !submitter.admin && self.with(|board| board.lacks_sandbox()) {
            fail!(
                PermissionDenied,
                "Permission denied: no DataNode has a sandbox for tasks, so only administrators may submit jobs; their logs say why"
            );
        }
        if spec.maps as usize != splits.len() || spec.maps > MAPS_MAX || spec.reduces > REDUCES_MAX
        {
            fail!(LimitExceeded, "a job has at most {MAPS_MAX} maps and {REDUCES_MAX} reduces");
        } else if self.with(|board| board.jobs().len()) >= ACTIVE_JOBS_MAX {
            fail!(Busy, "the scheduler has reached its limit of {ACTIVE_JOBS_MAX} running jobs");
        }
        let archive = self.archive().await?;
        let id = job_id(&self.epoch, self.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        for shipped in spec.program.iter_mut().chain(&mut spec.shipped) {
            shipped.origin = shipped.path.clone();
        }
        let staging = Staging::claim(self.setting.acting_as(&submitter), nonce, &mut spec).await?;

        let token_expires = if submitter.parent_expires == 0 {
            submitter.expires
        } else {
            submitter.parent_expires
        };
        let (Claims { user, groups, admin, id: token, .. }, maps, reduces) =
            (submitter, spec.maps, spec.reduces);
        let record = JobRecord {
            id: id.clone(),
            nonce,
            user,
            groups,
            admin,
            submitted_ms: unix_ms(),
            spec: Some(spec),
            splits,
            has_credentials: !credentials.is_empty(),
            token,
            token_expires,
        };
        let mut journal = Journal::new(id.clone(), nonce);
        if let Err(error) = archive.begin(&mut journal, &record).await {
            // If it stays, the next leader finds the job's files gone.
            let _ = archive.discard(&journal).await;
            staging.clean_up().await;
            return Err(error.context("cannot store the job's record"));
        }
        info!(job = id, user = record.user, queue = tuning.queue, maps, reduces, "submitted");
        let mut job = Job::new(record, tuning, (Instant::now(), unix_ms()));
        job.credentials = Some(credentials);
        self.launch(job, journal, Some(staging));
        Ok(id)
    }

    /// Takes up, in the background, the jobs that earlier leaders left and this one has not seen.
    pub(crate) async fn resume_all(self: &Arc<Self>) -> Result<()> {
        for journal in self.archive().await?.running().await? {
            if journal.id.starts_with(&format!("job_{}_", self.epoch))
                || !self.inherited.lock().insert(journal.id.clone())
            {
                continue;
            }
            let admitted = Arc::new(OnceCell::from(journal.id.clone()));
            self.admissions.lock().insert(journal.nonce, (Instant::now(), admitted));
            self.with(|board| board.resuming.insert(journal.id.clone()));
            self.spawn(self.clone().resume(journal));
        }
        Ok(())
    }

    async fn resume(self: Arc<Self>, mut journal: Journal) {
        loop {
            let failure = match patiently!(self.restore(&mut journal).await) {
                Ok(Restored::Running(job, staging)) => {
                    info!(job = job.id, maps_done = job.counts[0].succeeded, "resumed");
                    return self.launch(job, journal, staging.map(|staging| *staging));
                }
                Ok(Restored::Ended) => {
                    return self.with(|board| board.remove(&journal.id, Instant::now()));
                }
                Ok(Restored::Suspended(job, refusal)) => {
                    self.with(|board| board.suspend(job, refusal.to_string()));
                    let has_failed = |board: &mut SchedulerState| {
                        let verdict = own(board, &journal.id).verdict.clone();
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
            // It has not failed until that is stored, and an earlier leader's word stands.
            if self.store_history(&journal, &summary, &AttemptList::default()).await
                && let Ok(stored) = self.past(&journal.id).await
            {
                return self.retire(&journal, stored, true).await;
            }
            tokio::time::sleep(RESUME_PAUSE).await;
        }
    }

    async fn restore(&self, journal: &mut Journal) -> Result<Restored> {
        let archive = self.archive().await?;
        let Some(record) = archive.record(journal).await? else {
            self.admissions.lock().remove(&journal.nonce);
            return archive.discard(journal).await.map(|()| Restored::Ended);
        };
        let spec = record.spec.clone().unwrap_or_default();
        let tuning = Tuning::of_spec(&spec)?;
        let mut job = Job::new(record, tuning, (Instant::now(), unix_ms()));
        job.resume(archive.pages(journal).await?, Instant::now());
        job.verdict = archive.noted_verdict(journal).await?.or(job.verdict);
        let (config, page) = (self.setting.acting_as(&job.submitter), job.page());
        let take_over = async {
            if archive.append(journal, page).await? == Appended::ShutOut {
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
        if archive.summary(&job.id).await?.is_some() {
            if let Some(staging) = staging {
                staging.clean_up().await;
            }
            return archive.discard(journal).await.map(|()| Restored::Ended);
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
    async fn end_suspended(&self, journal: &Journal, verdict: (State, String)) {
        let (spec, submitter) = self.with(|board| {
            let job = own(board, &journal.id);
            (job.spec.clone(), job.submitter.clone())
        });
        let (summary, attempts) = self.summarise(&journal.id, verdict.clone());
        let note = async || self.archive().await?.note_verdict(journal, verdict.clone()).await;
        let is_noted = note().await.is_ok();
        info!(job = journal.id, state = verdict.0.as_str_name(), "ended");
        self.retire(journal, summary.clone(), false).await;
        // In safe mode the tasks have stopped by now, though nothing can be written or removed yet.
        while !is_noted && note().await.is_err() {
            tokio::time::sleep(WRITE_RETRY_PAUSE).await;
        }
        let abandon = || Staging::abandon(self.setting.acting_as(&submitter), journal.nonce, &spec);
        if let Err(error) = patiently!(abandon().await) {
            warn!(job = journal.id, %error, "cannot remove a job's hidden directory");
        }
        self.store_history_later(journal, &summary, &attempts).await;
    }

    fn launch(self: &Arc<Self>, mut job: Job, journal: Journal, staging: Option<Staging>) {
        job.key = journal.job_key().to_vec().into();
        job.attempts_dir =
            staging.as_ref().map(|at| path_bytes(at.attempts_dir())).unwrap_or_default();
        self.with(|board| board.add(job));
        self.spawn(self.clone().see_through(journal, staging));
    }

    async fn see_through(self: Arc<Self>, mut journal: Journal, staging: Option<Staging>) {
        let id = journal.id.clone();
        let recorded = match self.keep_journal(&mut journal).await {
            Ok(Appended::ShutOut) => {
                warn!(job = id, "another leader has taken a job over");
                // Its callers are sent on, to find that leader.
                self.with(|board| {
                    board.remove(&id, Instant::now());
                    board.resuming.insert(id.clone());
                });
                tokio::time::sleep(RESUME_PAUSE).await;
                return self.resume(Journal::new(id, journal.nonce)).await;
            }
            recorded => recorded.map_err(|error| error.context("cannot store its journal")),
        };
        let (verdict, winners, spec, submitter) = self.with(|board| {
            board
                .job(&id)
                .into_iter()
                .for_each(|job| (job.is_settled, job.has_news) = (true, true));
            let job = own(board, &id);
            (job.verdict.clone(), job.winners(), job.spec.clone(), job.submitter.clone())
        });
        let (mut state, mut error) = verdict.expect("the journal is kept until there is one");
        if state == State::Succeeded {
            let published = match (recorded, &staging) {
                (Err(error), _) => Err(error),
                (Ok(_), Some(staging)) => patiently!(staging.publish(winners.clone()).await),
                (Ok(_), None) => {
                    patiently!(self.find_output(&submitter, journal.nonce, &spec).await)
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
            let note = async { self.archive().await?.note_verdict(&journal, (state, error)).await };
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

    /// The history of a job that has ended with `verdict`.
    fn summarise(&self, id: &str, (state, error): (State, String)) -> (JobSummary, AttemptList) {
        self.with(|board| {
            let job = own(board, id);
            let status =
                JobStatus { state: state.into(), error, ..board.status(job, Instant::now()) };
            let (viewers, modifiers) =
                (job.tuning.viewers.to_string(), job.tuning.modifiers.to_string());
            (JobSummary { status: Some(status), viewers, modifiers }, job.past_attempts())
        })
    }

    /// Stores what happens to a job, up to its verdict.
    async fn keep_journal(&self, journal: &mut Journal) -> Result<Appended> {
        let id = journal.id.clone();
        let mut priority = self.with(|board| own(board, &id).priority as i32);
        loop {
            let has_verdict =
                |board: &mut SchedulerState| own(board, &id).verdict.as_ref().map(drop);
            self.wait_for(Some(&id), PAGE_INTERVAL, has_verdict).await;
            let page = self.with(|board| own(board, &id).page());
            let (recorded, is_last) =
                (page.first as usize + page.entries.len(), page.verdict() != State::Running);
            if is_last {
                return patiently!(self.archive().await?.append(journal, page.clone()).await);
            } else if page.entries.is_empty()
                && page.started.is_empty()
                && page.priority == priority
            {
                continue;
            }
            let (new_priority, started) = (page.priority, page.started.clone());
            match async { self.archive().await?.append(journal, page).await }.await {
                Ok(Appended::ShutOut) => return Ok(Appended::ShutOut),
                Ok(Appended::Stored) => {
                    priority = new_priority;
                    self.with(|board| {
                        board
                            .job(&id)
                            .into_iter()
                            .for_each(|job| job.note_stored(recorded, &started))
                    });
                }
                Err(error) => warn!(job = id, %error, "cannot store a page of a job's journal"),
            }
        }
    }

    /// An earlier leader has cleaned up without leaving a history.
    async fn find_output(&self, submitter: &Claims, nonce: u64, spec: &Spec) -> Result<()> {
        let client = keelfs_client::Client::connect(self.setting.acting_as(submitter)).await?;
        Staging::require_published(&client, nonce, spec).await
    }

    async fn store_history(
        &self,
        journal: &Journal,
        summary: &JobSummary,
        attempts: &AttemptList,
    ) -> bool {
        let stored = async { self.archive().await?.conclude(&journal.id, summary, attempts).await };
        stored
            .await
            .inspect_err(|error| warn!(job = journal.id, %error, "cannot store a job's history"))
            .is_ok()
    }

    /// A job whose plan cannot be stored ends all the same, and cannot be replayed.
    async fn store_plan(&self, id: &str) {
        let plan = self.with(|board| own(board, id).plan(None));
        if let Err(error) = async { self.archive().await?.keep_plan(id, &plan).await }.await {
            warn!(job = id, %error, "cannot store a job's plan");
        }
    }

    /// Tries until the cluster has room for the history, and then discards the job's record.
    async fn store_history_later(
        &self,
        journal: &Journal,
        summary: &JobSummary,
        attempts: &AttemptList,
    ) {
        let store = async || {
            let archive = self.archive().await?;
            archive.conclude(&journal.id, summary, attempts).await?;
            archive.discard(journal).await
        };
        while store().await.is_err() {
            tokio::time::sleep(WRITE_RETRY_PAUSE).await;
        }
    }

    /// A record that stays is taken up by the next leader.
    async fn retire(&self, journal: &Journal, summary: JobSummary, is_stored: bool) {
        self.remember(summary);
        self.with(|board| board.remove(&journal.id, Instant::now()));
        if is_stored
            && let Err(error) = async { self.archive().await?.discard(journal).await }.await
        {
            warn!(job = journal.id, %error, "cannot remove an ended job's record");
        }
    }
}

/// The attempts that have made their directories, as each does before it runs the job's code. One
/// that started in the last second before a crash is on no page. They are only shown, so a failure to
/// list them is no reason to give the job up.
async fn attempts_with_dirs(staging: &Staging) -> Vec<PastAttempt> {
    let dirs = staging.client().list(staging.attempts_dir()).await.unwrap_or_default();
    let started = dirs.into_iter().filter_map(|dir| {
        let id = Some(AttemptId::parse(dir.name.to_str()?)?);
        let started_ms = dir.status.modified.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64;
        Some(PastAttempt { id, host: "unknown".into(), started_ms, ..PastAttempt::default() })
    });
    started.collect()
}

fn own<'a>(board: &'a SchedulerState, id: &str) -> &'a Job {
    board.get(id).expect("only its own course retires it")
}
