//! The submitting side: from a [`Job`] to splits and shipped files, and waiting for the result.

mod inputs;
mod interruption;
mod local;
mod plan;
mod program;
mod progress;
mod sample;
mod ship;
mod splits;
mod workflow;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use keelfs_client::blocking::Client;
use keelfs_client::{Bytes, Config, Error, ErrorKind, Result};
use keelfs_proto::fail;
pub use program::Program;
pub(crate) use program::{assignment, take_generic, value_of};
use progress::Progress;
pub use sample::Sampler;
pub use workflow::{StepState, Workflow};

use crate::ids::{logs_dir, path_bytes, steps_dir};
use crate::link::Link;
use crate::properties::key;
use crate::staging::Staging;
use crate::wire::{Empty, JobRef, Spec};
use crate::{Job, JobState, JobStatus};

/// Runs jobs on one cluster. Its methods block, so it is not for use inside a Tokio task.
pub struct Driver {
    program: Program,
    /// An error here shows only when the cluster is needed.
    config: Result<Config>,
    connection: OnceLock<Result<(Client, Link)>>,
    /// What the generic options add to every job.
    defaults: Job,
    local: bool,
    quiet: bool,
}

impl Driver {
    /// Runs tasks as processes of this machine, without the scheduler. Input and output are still in
    /// the cluster. Tasks' standard error is this process's, and the first failure ends the job.
    ///
    /// From the first such job on, SIGINT and SIGTERM clean up any that run, and end the process.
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

    /// Runs a job to its end. It is an error if the job does not succeed.
    pub fn run(&self, job: &Job) -> Result<JobStatus> {
        succeeded(self.run_to_end(job)?)
    }

    /// Runs a job to its end, whatever that is. It is an error only if the job cannot be started or
    /// followed.
    pub fn run_to_end(&self, job: &Job) -> Result<JobStatus> {
        self.run_showing(job, !self.quiet)
    }

    /// Starts a job, which goes on whatever becomes of this process.
    pub fn submit(&self, job: &Job) -> Result<JobStatus> {
        if self.local || job.first.is_some() {
            fail!(InvalidInput, "a job that is local, or made of several, must be waited for");
        }
        let submission = self.plan(job)?;
        self.call(async |link| link.submit(submission).await).map(JobStatus::from_wire)
    }

    /// Waits for the end of a job.
    pub fn wait(&self, id: &str) -> Result<JobStatus> {
        self.follow(self.status(id)?, Progress::new(!self.quiet))
    }

    /// What a job has done so far. The scheduler remembers the last 1,000 that have ended.
    pub fn status(&self, id: &str) -> Result<JobStatus> {
        self.watch(id, false).map(JobStatus::from_wire)
    }

    /// Every job that the scheduler knows, oldest first, without counters and attempts.
    pub fn list(&self) -> Result<Vec<JobStatus>> {
        let list = self.call(async |link| link.list(Empty {}).await)?;
        Ok(list.jobs.into_iter().map(JobStatus::from_wire).collect())
    }

    /// Ends a job and removes its output, unless all its tasks are done.
    pub fn kill(&self, id: &str) -> Result<JobStatus> {
        let status =
            self.call(async |link| link.kill(JobRef { id: id.into(), wait: false }).await)?;
        self.follow(JobStatus::from_wire(status), Progress::new(false))
    }

    /// What each attempt of a job has written to standard error. Of one that is running, it is the
    /// last lines.
    pub fn logs(&self, id: &str) -> Result<BTreeMap<String, Bytes>> {
        let (client, mut logs, status) = (self.client()?, BTreeMap::new(), self.watch(id, false));
        let dir = logs_dir(status.as_ref().map_or(client.user(), |status| &status.user)).join(id);
        // Logs outlive the scheduler's memory of their job.
        let is_stored =
            Path::new(id).file_name().is_some_and(|name| name == id) && client.exists(&dir)?;
        let running = if is_stored { status.unwrap_or_default().running } else { status?.running };
        for attempt in running.into_iter().filter(|attempt| !attempt.log.is_empty()) {
            logs.insert(attempt.id.unwrap_or_default().to_string(), attempt.log);
        }
        for entry in if is_stored { client.list(&dir)? } else { Vec::new() } {
            logs.insert(entry.name.to_string_lossy().into(), client.read(dir.join(&entry.name))?);
        }
        Ok(logs)
    }

    fn run_showing(&self, job: &Job, show: bool) -> Result<JobStatus> {
        match &job.first {
            Some(first) => self.run_both(first, job, show),
            None if self.local => local::run(self, self.plan(job)?, Progress::new(show)),
            None => self.follow(self.submit(job)?, Progress::new(show)),
        }
    }

    fn run_both(&self, first: &Job, second: &Job, show: bool) -> Result<JobStatus> {
        self.check(second)?;
        let (client, output) = (self.client()?, self.output_of(second)?);
        let step = format!("{:016x}", rand::random::<u64>());
        let between = steps_dir(client.user()).join(&step);
        let (mut first, mut shared) = (first.clone().output(&between), second.properties.clone());
        shared.0.remove(key::REDUCES);
        first.properties.inherit(&shared);

        // The output is claimed from here until the second job can claim it for itself.
        let mut spec = Spec { output: path_bytes(output), ..Spec::default() };
        let claim = client
            .block_on(async |_| Staging::claim(self.config.clone()?, &step, &mut spec).await)?;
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

    fn follow(&self, mut status: JobStatus, mut progress: Progress) -> Result<JobStatus> {
        progress.show(&status);
        while status.state == JobState::Running {
            status = JobStatus::from_wire(self.watch(&status.id, true)?);
            progress.show(&status);
        }
        Ok(status)
    }

    fn watch(&self, id: &str, wait: bool) -> Result<crate::wire::JobStatus> {
        self.call(async |link| link.watch(JobRef { id: id.into(), wait }).await)
    }

    fn call<T>(&self, call: impl AsyncFnOnce(&Link) -> Result<T>) -> Result<T> {
        let (client, link) = self.connect()?;
        client.block_on(async |_| call(link).await)
    }

    fn connect(&self) -> Result<&(Client, Link)> {
        let connect = || {
            let config = self.config.clone()?;
            Ok((Client::connect(config.clone())?, Link::new(config)))
        };
        self.connection.get_or_init(connect).as_ref().map_err(Error::clone)
    }
}

fn succeeded(status: JobStatus) -> Result<JobStatus> {
    match &status.error {
        None => Ok(status),
        Some(error) => {
            Err(Error::new(ErrorKind::Other, format!("{} {}: {error}", status.id, status.state)))
        }
    }
}
