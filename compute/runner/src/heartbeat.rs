//! The runner's main loop: reporting its attempts to the scheduler, and carrying out the orders
//! that come back.
//!
//! Each heartbeat lists everything that the runner has, so a lost heartbeat or reply needs no
//! recovery. `keelfs-scheduler` describes the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_executor::execute::execute;
use keelfs_executor::executor::Executor;
use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::link::SchedulerLink;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptResult, Launch, Load, MapOutput, RunnerHeartbeat, RunnerOrders,
    RunnerResources,
};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::config::RunnerConfig;
use crate::map_outputs::MapOutputStore;
use crate::running_logs::RunningLogs;
use crate::scratch;

/// How long the scheduler may hold a heartbeat while attempts have progress to report.
const HOLD_BUSY: Duration = Duration::from_millis(400);
/// How long the scheduler may hold the heartbeat of an idle runner.
const HOLD_IDLE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The runner's attempts, and its standing with the scheduler.
pub(crate) struct HeartbeatLoop<'a> {
    config: &'a RunnerConfig,
    outputs: &'a MapOutputStore,
    logs: &'a RunningLogs,
    executor: Arc<Executor>,
    /// A random id, which changes whenever the runner has dropped everything.
    boot: u64,
    /// The id of the scheduler's term, from the last reply in this boot.
    scheduler: u64,
    /// An attempt keeps its slot until its processes are gone, even after it is told to stop.
    running: BTreeMap<AttemptId, Slot>,
    /// The same attempts, for the watchers of the volumes' scratch space.
    watched: watch::Sender<scratch::Attempts>,
    tasks: JoinSet<(Launch, AttemptResult, Option<MapOutput>)>,
    /// The results that the scheduler has not acknowledged yet.
    ended: BTreeMap<AttemptId, AttemptResult>,
}

/// An attempt that is running or stopping.
struct Slot {
    live: Arc<LiveAttempt>,
    memory: u64,
    since: Instant,
}

impl<'a> HeartbeatLoop<'a> {
    pub(crate) fn new(
        config: &'a RunnerConfig,
        outputs: &'a MapOutputStore,
        logs: &'a RunningLogs,
        executor: Arc<Executor>,
        watched: watch::Sender<scratch::Attempts>,
    ) -> HeartbeatLoop<'a> {
        let (boot, (running, tasks, ended)) = (rand::random(), Default::default());
        HeartbeatLoop {
            config,
            outputs,
            logs,
            executor,
            boot,
            scheduler: 0,
            running,
            watched,
            tasks,
            ended,
        }
    }

    /// Sends heartbeats for ever, beginning once the first health check has ended.
    pub(crate) async fn run(mut self, mut health: watch::Receiver<RunnerResources>) {
        let link = SchedulerLink::new(self.config.cluster.clone());
        health.changed().await.expect("the checks never end");
        for sequence in 1.. {
            let heartbeat = RunnerHeartbeat {
                sequence,
                machine: Some(health.borrow().clone()),
                ..self.build_heartbeat()
            };
            let token = self.config.secret.node_token();
            // An attempt that ends cuts the held call short, so that its slot is filled at once.
            tokio::select! {
                biased;
                orders = link.heartbeat(heartbeat, &token) => match orders {
                    Ok(orders) => self.apply_orders(orders),
                    Err(error) => {
                        debug!(%error, "cannot reach the scheduler");
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                },
                Some(done) = self.tasks.join_next() => {
                    self.finish_attempt(done.expect("a panic stops the node"));
                }
            }
            while let Some(done) = self.tasks.try_join_next() {
                self.finish_attempt(done.expect("a panic stops the node"));
            }
        }
    }

    /// A heartbeat with everything that the runner has.
    fn build_heartbeat(&self) -> RunnerHeartbeat {
        let average = rustix::system::sysinfo().loads[0] as f32 / 65536.0;
        let (mut load, mut running) = (Load { average, ..Load::default() }, Vec::new());
        for (id, slot) in &self.running {
            load.add(id.reduce, slot.memory);
            match slot.live.stop.is_cancelled() {
                true => load.stopping += 1,
                false => running.push(slot.live.to_wire(id, slot.since.elapsed())),
            }
        }
        let attempts = running.iter().flat_map(|reported| &reported.id).chain(self.ended.keys());
        let jobs: BTreeSet<_> =
            attempts.map(|id| id.job.clone()).chain(self.outputs.jobs()).collect();
        let is_idle = self.running.is_empty() && self.ended.is_empty();
        RunnerHeartbeat {
            address: self.config.address.clone(),
            boot: self.boot,
            scheduler: self.scheduler,
            hold_ms: if is_idle { HOLD_IDLE } else { HOLD_BUSY }.as_millis() as u32,
            load: Some(load),
            running,
            ended: self.ended.values().cloned().collect(),
            jobs: jobs.into_iter().collect(),
            ..RunnerHeartbeat::default()
        }
    }

    /// Frees the slot of an attempt that has ended, and keeps its result unless it was told to
    /// stop.
    fn finish_attempt(
        &mut self,
        (launch, ended, output): (Launch, AttemptResult, Option<MapOutput>),
    ) {
        let id = launch.id.unwrap_or_default();
        let slot = self.running.remove(&id).expect("it had a slot");
        self.logs.remove(&id);
        self.watched.send_modify(|attempts| drop(attempts.remove(&id)));
        if slot.live.stop.is_cancelled() {
            return remove_later(
                output.iter().map(|output| as_path(&output.path).into()).collect(),
            );
        } else if !ended.error.is_empty() {
            info!(attempt = %id, error = ended.error.lines().next(), "an attempt did not succeed");
        }
        let elapsed_ms = slot.since.elapsed().as_millis() as u64;
        self.ended.insert(id.clone(), AttemptResult { elapsed_ms, ..ended });
        if let Some(output) = output {
            self.outputs.add(id, &launch.job_key, output);
        }
    }

    fn apply_orders(&mut self, orders: RunnerOrders) {
        let RunnerOrders { launches, kills, mut job_kills, commits, reinitialise, scheduler } =
            orders;
        self.scheduler = scheduler;
        if reinitialise {
            warn!("the scheduler has given this runner up; its tasks are dropped");
            (self.boot, self.scheduler, job_kills) = (rand::random(), 0, self.outputs.jobs());
        }
        let is_unwanted =
            |id: &AttemptId| reinitialise || kills.contains(id) || job_kills.contains(&id.job);
        for (_, slot) in self.running.iter().filter(|(id, _)| is_unwanted(id)) {
            slot.live.stop.cancel();
        }
        // Any reply acknowledges a failure. A success is kept until it is committed or killed.
        self.ended.retain(|id, ended| {
            ended.error.is_empty() && !commits.contains(id) && !is_unwanted(id)
        });
        remove_later(job_kills.iter().flat_map(|job| self.outputs.release(job)).collect());

        for launch in launches {
            let (executor, live, id) = (
                self.executor.clone(),
                Arc::<LiveAttempt>::default(),
                launch.id.clone().unwrap_or_default(),
            );
            // If the properties are invalid, the attempt fails with that error by itself.
            let tuning = launch.spec.as_ref().and_then(|spec| JobSettings::of_spec(spec).ok());
            let memory = tuning.map_or(0, |tuning| tuning.memory[usize::from(id.reduce)]);
            self.watched.send_modify(|attempts| drop(attempts.insert(id.clone(), live.clone())));
            self.logs.add(id.clone(), &launch.job_key, live.clone());
            self.running.insert(id, Slot { live: live.clone(), memory, since: Instant::now() });
            self.tasks.spawn(async move {
                let (ended, output) = execute(&executor, &launch, None, &live).await;
                (launch, ended, output)
            });
        }
    }
}

/// Removes files in the background. Errors are ignored, since the runner's next start removes what
/// is left.
fn remove_later(files: Vec<PathBuf>) {
    if !files.is_empty() {
        tokio::task::spawn_blocking(|| {
            files.into_iter().for_each(|file| _ = std::fs::remove_file(file))
        });
    }
}
