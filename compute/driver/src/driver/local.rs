//! Running a job without the scheduler. Its tasks are the same processes as on a cluster, but all
//! on this machine, and all maps end before any reduce starts.

use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use keelfs_client::blocking::Client;
use keelfs_client::{Config, Result};
use keelfs_executor::execute::execute;
use keelfs_executor::executor::Executor;
use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_job_protocol::ids::{job_id, path_bytes, unix_ms};
use keelfs_job_protocol::properties::key;
use keelfs_job_protocol::staging::Staging;
use keelfs_job_protocol::status::{JobStatus, Totals};
use keelfs_job_protocol::wire::{
    self, AttemptId, Launch, MapOutput, Phase, Split, State, Submission,
};
use tokio_util::sync::CancellationToken;

use crate::interruption;
use crate::progress::Progress;

struct LocalJob {
    executor: Arc<Executor>,
    /// What every task's launch has in common.
    launch: Launch,
    splits: Vec<Split>,
    stop: CancellationToken,
    status: wire::JobStatus,
    totals: Totals,
    started: Instant,
    progress: Progress,
}

/// Runs a planned job to its end, and publishes its output if it succeeds.
pub(crate) fn run(
    client: &Client,
    config: Config,
    submission: Submission,
    progress: Progress,
) -> Result<JobStatus> {
    let (stop, _running) = interruption::enter()?;
    let scratch = tempfile::Builder::new().prefix("keelfs-").tempdir()?;
    let executor = Executor::local(scratch.path().join("jobs"), config.clone())?;
    let id = job_id(&format!("local{}", unix_ms()), rand::random_range(0..10_000));
    client.block_on(async |_| {
        let mut spec = submission.spec.unwrap_or_default();
        let staging = Staging::claim(config.clone(), submission.nonce, &mut spec).await?;
        let phase = |total| Some(Phase { total, ..Phase::default() });
        let status = wire::JobStatus {
            id,
            name: spec.properties.get(key::NAME).unwrap_or(&spec.logic).clone(),
            user: staging.client().user().into(),
            output: spec.output.clone(),
            notes: spec.notes.clone(),
            submitted_ms: unix_ms(),
            maps: phase(spec.maps),
            reduces: phase(spec.reduces),
            ..wire::JobStatus::default()
        };
        let (token, attempts_dir) = (config.token().into(), path_bytes(staging.attempts_dir()));
        let (spec, credentials) = (Some(spec), submission.credentials);
        let launch = Launch { spec, token, attempts_dir, credentials, ..Launch::default() };
        let (executor, splits, stop) = (Arc::new(executor), submission.splits, stop.clone());
        let (totals, started) = (Totals::default(), Instant::now());
        let mut job =
            LocalJob { executor, launch, splits, stop, status, totals, started, progress };
        let outcome = job.run(&staging).await;
        staging.clean_up().await;
        job.status.set_state(outcome.as_ref().err().map_or(State::Succeeded, |(state, _)| *state));
        job.status.error = outcome.err().map(|(_, error)| error).unwrap_or_default();
        Ok(job.show())
    })
}

impl LocalJob {
    async fn run(&mut self, staging: &Staging) -> Result<(), (State, String)> {
        self.show();
        let (maps, outputs) = self.run_phase(false, &[]).await?;
        let (reduces, _) = self.run_phase(true, &outputs).await?;
        let published = staging.publish([maps, reduces].concat()).await;
        published.map_err(|error| (State::Failed, format!("cannot publish the output: {error}")))
    }

    /// Runs all maps or all reduces. After a failure it stops the other tasks, and waits for their
    /// processes to be gone.
    async fn run_phase(
        &mut self,
        reduce: bool,
        map_outputs: &[MapOutput],
    ) -> Result<(Vec<AttemptId>, Vec<MapOutput>), (State, String)> {
        let (executor, common, stop) =
            (self.executor.clone(), self.launch.clone(), self.stop.child_token());
        let splits = std::mem::take(&mut self.splits);
        let attempt = async |id: AttemptId| {
            let split = splits.get(id.task as usize).cloned();
            let launch = Launch { id: Some(id), split, ..common.clone() };
            execute(
                &executor,
                &launch,
                Some(map_outputs.into()),
                &LiveAttempt::until(stop.clone(), true),
            )
            .await
        };
        let total = self.counts(reduce).total;
        let id = |task| AttemptId { job: self.status.id.clone(), reduce, task, number: 0 };
        let ids: Vec<_> = (0..total).map(id).collect();
        let at_once = std::thread::available_parallelism().map_or(1, Into::into);
        let attempts = stream::iter(ids.clone()).take_until(stop.cancelled()).map(attempt);
        let mut attempts = std::pin::pin!(attempts.buffer_unordered(at_once));

        let (mut outputs, mut failure) = (Vec::new(), None);
        while let Some((ended, output)) = attempts.next().await {
            if ended.error.is_empty() {
                outputs.extend(output);
                self.totals.add(&ended.counts, 1);
                let counts = self.counts(reduce);
                counts.succeeded += 1;
                counts.progress = counts.succeeded as f32 / counts.total as f32;
                self.show();
            } else if !stop.is_cancelled() {
                stop.cancel();
                self.counts(reduce).failed_attempts += 1;
                let error = ended.error_with_position();
                failure = Some(format!("{}: {error}", ended.id.unwrap_or_default()));
            }
        }
        match failure {
            Some(error) => Err((State::Failed, error)),
            None if stop.is_cancelled() => Err((State::Killed, "it was interrupted".into())),
            None => Ok((ids, outputs)),
        }
    }

    fn counts(&mut self, reduce: bool) -> &mut Phase {
        if reduce { &mut self.status.reduces } else { &mut self.status.maps }
            .get_or_insert_default()
    }

    fn show(&mut self) -> JobStatus {
        let (counts, elapsed_ms) =
            (self.totals.to_wire(), self.started.elapsed().as_millis() as u64);
        let status =
            JobStatus::from_wire(wire::JobStatus { counts, elapsed_ms, ..self.status.clone() });
        self.progress.show(&status);
        status
    }
}
