//! The submitting side: from a [`Job`] to splits and shipped files, and waiting for the result.

mod definitions;
pub(crate) mod dry_run;
mod local;
mod plan;
mod program;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use definitions::Definitions;
use keelfs_client::blocking::Client;
use keelfs_client::{Bytes, Config, Error, ErrorKind, Result};
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::ids::{path_bytes, steps_dir};
use keelfs_job_protocol::link::SchedulerLink;
use keelfs_job_protocol::logs::{self, AttemptLog};
use keelfs_job_protocol::properties::key;
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::status::{JobState, JobStatus, Priority};
use keelfs_job_protocol::wire::{
    self, Credentials, Empty, JobRef, NewPriority, Spec, State, Submission,
};
use keelfs_proto::fail;
pub use program::Program;
use tokio_util::sync::CancellationToken;

use crate::progress::Progress;

/// Runs jobs on one cluster. Its methods block, so it is not for use inside a Tokio task.
pub struct Driver {
    definitions: Definitions,
    /// An error in loading the configuration is reported only when the cluster is needed.
    pub(crate) config: Result<Config>,
    connection: OnceLock<Result<(Client, SchedulerLink)>>,
    /// What the generic options add to every job.
    pub(crate) defaults: Job,
    pub(crate) local: bool,
    pub(crate) quiet: bool,
}

impl Driver {
    /// Runs tasks as processes of this machine, without the scheduler. Input and output are still
    /// in the cluster. Tasks' standard error is this process's, and the first failure ends the job.
    ///
    /// A job that ships an [archive](Job::archive) needs the feature `archives` to run locally.
    ///
    /// From the first local job on, SIGINT and SIGTERM clean up the local jobs that are running,
    /// and then end the process.
    #[must_use]
    pub fn local(self, local: bool) -> Driver {
        Driver { local, ..self }
    }

    /// Leaves out the progress and the summary, which otherwise go to standard error.
    #[must_use]
    pub fn quiet(self, quiet: bool) -> Driver {
        Driver { quiet, ..self }
    }

    /// A client for the cluster's files.
    pub fn client(&self) -> Result<&Client> {
        Ok(&self.connect()?.0)
    }

    /// Runs a job to its end, and returns its status. Returns an error if the job does not succeed.
    pub fn run(&self, job: &Job) -> Result<JobStatus> {
        succeeded(self.run_to_end(job)?)
    }

    /// Runs a job to its end, and returns its status whether or not it succeeded. Returns an error
    /// only if the job cannot be started or followed.
    pub fn run_to_end(&self, job: &Job) -> Result<JobStatus> {
        self.run_showing(job, !self.quiet)
    }

    /// Starts a job without waiting for its end. The job keeps running even if this process exits.
    pub fn submit(&self, job: &Job) -> Result<JobStatus> {
        if self.local || job.first.is_some() {
            fail!(InvalidInput, "a job that is local, or made of several, must be waited for");
        }
        let submission = self.plan(job)?;
        self.call(async |link| link.submit(submission).await).map(JobStatus::from_wire)
    }

    /// Waits for the end of a job.
    pub fn wait(&self, id: &str) -> Result<JobStatus> {
        self.follow(self.watch(id, false)?, Progress::new(!self.quiet), |status| {
            self.watch(&status.id, true)
        })
    }

    /// The status of a job, whether it is running or has ended and is in the history.
    pub fn status(&self, id: &str) -> Result<JobStatus> {
        self.watch(id, false).map(JobStatus::from_wire)
    }

    /// The jobs that run and the last 1,000 to have ended, as far as the caller may view them. They
    /// come oldest first, without counters and attempts.
    pub fn list(&self) -> Result<Vec<JobStatus>> {
        let list = self.call(async |link| link.list(Empty {}).await)?;
        Ok(list.jobs.into_iter().map(JobStatus::from_wire).collect())
    }

    /// Kills a job, removes what it has written, and returns its final status. A job whose tasks
    /// are all done is not killed any more.
    pub fn kill(&self, id: &str) -> Result<JobStatus> {
        // Repeat the request until the job has ended. If the leader dies before it has stored the
        // kill, the next leader knows nothing of it.
        let kill =
            || self.call(async |link| link.kill(JobRef { id: id.into(), wait: false }).await);
        self.follow(kill()?, Progress::new(false), |_| kill())
    }

    /// Sets a job's priority, which decides which job of a queue gets the next free slot. Running
    /// tasks are left alone.
    pub fn set_priority(&self, id: &str, priority: Priority) -> Result<JobStatus> {
        let change = NewPriority { job: id.into(), priority: priority as i32 };
        self.call(async |link| link.set_priority(change).await).map(JobStatus::from_wire)
    }

    /// What each attempt of a job has written to standard error. A log that is cut short or missing
    /// ends with a line in square brackets that says why.
    pub fn logs(&self, id: &str) -> Result<BTreeMap<String, Bytes>> {
        let with_note = |log: AttemptLog| match log.note.filter(|_| log.state != "running") {
            Some(note) => {
                (log.attempt, [&log.text, format!("\n[{note}]\n").as_bytes()].concat().into())
            }
            None => (log.attempt, log.text),
        };
        let logs = self.call(async |link| logs::read(link, id, "").await)?;
        Ok(logs.into_iter().map(with_note).collect())
    }

    pub(crate) fn run_showing(&self, job: &Job, show: bool) -> Result<JobStatus> {
        match &job.first {
            Some(first) => self.run_chained(first, job, show),
            None => self.run_planned(self.plan(job)?, Progress::new(show), None),
        }
    }

    /// Runs a job that has been planned already. A job on the cluster is killed once `stop` is
    /// cancelled.
    #[doc(hidden)]
    pub fn run_planned(
        &self,
        submission: Submission,
        progress: Progress,
        stop: Option<&CancellationToken>,
    ) -> Result<JobStatus> {
        if self.local {
            return local::run(self.client()?, self.config.clone()?, submission, progress);
        }
        let credentials = submission.credentials.clone();
        let first = self.call(async |link| link.submit(submission).await)?;
        self.follow(first, progress, |status| {
            if stop.is_some_and(CancellationToken::is_cancelled) {
                self.kill(&status.id)?;
            } else if status.wants_credentials {
                let again =
                    Credentials { job: status.id.clone(), credentials: credentials.clone() };
                self.call(async |link| link.supply(again).await)?;
            }
            self.watch(&status.id, true)
        })
    }

    /// Runs `first` into a temporary directory, and then `second` with that directory as an input.
    fn run_chained(&self, first: &Job, second: &Job, show: bool) -> Result<JobStatus> {
        let (properties, tuning, _) = self.check(second)?;
        let (client, output) = (self.client()?, self.output_of(second)?);
        let nonce: u64 = rand::random();
        let between = steps_dir(client.user()).join(format!("{nonce:016x}"));
        let (mut first, mut shared) = (first.clone().output(&between), second.properties.clone());
        shared.0.remove(key::REDUCES);
        first.properties.inherit(&shared);

        if tuning.overwrite {
            self.check_overwrite(&first, &output)?;
        }
        // The second job's output is claimed while the first runs, so that another job cannot take
        // it in the meantime.
        let mut spec =
            Spec { output: path_bytes(output), properties: properties.0, ..Spec::default() };
        let claim = client
            .block_on(async |_| Staging::claim(self.config.clone()?, nonce, &mut spec).await)?;
        let status = self.run_showing(&first, show);
        client.block_on(async |_| claim.clean_up().await);
        let status = status?;
        if status.state != JobState::Succeeded {
            return Ok(status);
        }
        let status = self.run_showing(&Job { first: None, ..second.clone() }.input(&between), show);
        let removed = client.remove_all(between);
        status.and_then(|status| removed.map(|()| status))
    }

    /// Shows each status that `next` returns, until the job has ended.
    fn follow(
        &self,
        mut status: wire::JobStatus,
        mut progress: Progress,
        next: impl Fn(&wire::JobStatus) -> Result<wire::JobStatus>,
    ) -> Result<JobStatus> {
        loop {
            let shown = JobStatus::from_wire(status.clone());
            if status.maps.is_some() {
                progress.show(&shown);
            }
            if status.state() != State::Running {
                return Ok(shown);
            }
            status = next(&status)?;
        }
    }

    fn watch(&self, id: &str, wait: bool) -> Result<wire::JobStatus> {
        self.call(async |link| link.watch(JobRef { id: id.into(), wait }).await)
    }

    pub(crate) fn call<T>(&self, call: impl AsyncFnOnce(&SchedulerLink) -> Result<T>) -> Result<T> {
        let (client, link) = self.connect()?;
        client.block_on(async |_| call(link).await)
    }

    fn connect(&self) -> Result<&(Client, SchedulerLink)> {
        let connect = || {
            let config = self.config.clone()?;
            Ok((Client::connect(config.clone())?, SchedulerLink::new(config)))
        };
        self.connection.get_or_init(connect).as_ref().map_err(Error::clone)
    }
}

pub(crate) fn succeeded(status: JobStatus) -> Result<JobStatus> {
    match &status.error {
        None => Ok(status),
        Some(error) => {
            Err(Error::new(ErrorKind::Other, format!("{} {}: {error}", status.id, status.state)))
        }
    }
}
