//! The runner's main loop: heartbeats to the scheduler, starting and stopping attempts, and serving
//! their output and logs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_client::{Config, Result};
use keelfs_client_core::config::acting_as;
use keelfs_executor::execute::execute;
use keelfs_executor::executor::Executor;
use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_executor::scratch_limit::ScratchLimit;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::link::Link;
use keelfs_job_protocol::tuning::Tuning;
use keelfs_job_protocol::wire::{
    AttemptId, Beat, Ended, Fetch, Launch, Load, Machine, MapOutput, Orders,
};
use keelfs_net::data::frame;
use keelfs_net::threads::blocking;
use keelfs_net::token::Secret;
use keelfs_net::transport::Socket;
use keelfs_proto::fail;
use keelfs_proto::wire::{Claims, OpReply};
use keelfs_sandbox::confine::Powers;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::map_outputs::Outputs;
use crate::network::Network;
use crate::sandbox::{self, NodeSandbox, Sandbox};
use crate::{health, scratch};

/// How long a heartbeat may be held while there is progress to show, and otherwise.
const HOLD_BUSY: Duration = Duration::from_millis(400);
const HOLD_IDLE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The settings of one runner.
#[derive(Clone, Debug)]
pub struct RunnerConfig {
    /// The DataNode's data port, which also serves map output.
    pub address: String,
    /// The scheduler is with whichever NameNode leads. The token is not used.
    pub cluster: Config,
    /// The DataNode's volumes. The runner keeps to `jobs/` in each.
    pub volumes: Vec<PathBuf>,
    /// Signs its calls.
    pub secret: Secret,
    /// How many maps run at once, and as many reduces.
    pub slots: u32,
    /// What the memory limits of its tasks may add up to.
    pub memory: u64,
    /// The processes and threads that one task may have.
    pub task_processes: u32,
    /// How much of each volume jobs may take.
    pub scratch: ScratchLimit,
    /// Takes the node out by printing a line that starts with `ERROR`.
    pub health_script: Option<PathBuf>,
    /// Between runs of that script, and between probes of the volumes.
    pub health_interval: Duration,
    /// How much of shipped files it keeps when no task uses them.
    pub cache_bytes: u64,
    /// The volumes are hidden too.
    pub sandbox: Sandbox,
}

/// Clones share it.
#[derive(Clone)]
pub struct Runner {
    config: Arc<RunnerConfig>,
    outputs: Arc<Outputs>,
    readable: Arc<Mutex<BTreeMap<AttemptId, ReadableLog>>>,
}

/// A running attempt, whose log the data port gives to whoever has the job's key.
struct ReadableLog {
    /// `Hash` compares in constant time.
    key: blake3::Hash,
    live: Arc<LiveAttempt>,
}

/// What the runner has in hand.
struct Work {
    site: Arc<Executor>,
    boot: u64,
    /// Of the last reply in this boot.
    scheduler: u64,
    /// An attempt keeps its slot until it is gone, even once it is told to stop.
    running: BTreeMap<AttemptId, Slot>,
    /// The same attempts, for those that watch the volumes.
    watched: watch::Sender<scratch::Attempts>,
    tasks: JoinSet<(Launch, Ended, Option<MapOutput>)>,
    ended: BTreeMap<AttemptId, Ended>,
}

struct Slot {
    live: Arc<LiveAttempt>,
    memory: u64,
    since: Instant,
}

impl Runner {
    /// A runner that does nothing until it is [run](Runner::run).
    pub fn new(config: RunnerConfig) -> Runner {
        Runner { config: Arc::new(config), outputs: Arc::default(), readable: Arc::default() }
    }

    /// Answers one request for a map's output or a running attempt's log.
    pub fn serve(&self, input: &mut BufReader<&Socket>) -> Result<()> {
        let (fetch, mut socket): (Fetch, _) = (frame::read_blocking(input)?, *input.get_ref());
        if !fetch.log {
            return self.outputs.serve(&fetch, socket);
        }
        let (attempt, key) = (fetch.attempt.unwrap_or_default(), blake3::hash(&fetch.job_key));
        let log = match self.readable.lock().get(&attempt) {
            Some(found) if found.key == key => found.live.log.lock().to_bytes(),
            Some(_) => fail!(Unauthenticated, "the key is not that of {}", attempt.job),
            None => fail!(NotFound, "the node is not running {attempt}"),
        };
        let reply = OpReply { length: Some(log.len() as u64), ..OpReply::default() };
        Ok(socket.write_all(&[reply.encode_length_delimited_to_vec(), log].concat())?)
    }

    /// Runs tasks for ever, unless there is no room for them. The DataNode must have locked the
    /// volumes, since what an earlier runner left there is removed.
    pub async fn run(&self) {
        let config = self.config.clone();
        let dirs = config.volumes.iter().map(|volume| volume.join("jobs")).collect();
        let itself = acting_as(&config.cluster, &config.secret, &Claims::of_cluster());
        let task_threads = u64::from(config.task_processes);
        let mut walls = NodeSandbox {
            sandbox: config.sandbox.clone(),
            powers: Powers::probe(),
            account: blocking(sandbox::task_account).await,
            network: Network::new(itself, config.address.clone(), config.sandbox.network.clone()),
            task_threads,
            // Room for every slot, and for one task to be seen going over its limit.
            node_threads: (2 * u64::from(config.slots) + 1) * task_threads,
        };
        walls.sandbox.hidden.extend(config.volumes.iter().cloned());
        let weakness = walls.weakness();
        if let Some(cause) = weakness {
            warn!(cause, "this node has no sandbox, so it runs only administrators' tasks");
        }
        let (cluster, limit) = (config.cluster.clone(), config.scratch);
        let walls = Arc::new(walls);
        let confiner = walls.clone();
        let prepare =
            move || Executor::new(dirs, cluster, config.cache_bytes, Some(limit), Some(confiner));
        let site = match blocking(prepare).await {
            Ok(site) => Arc::new(site),
            Err(error) => return warn!(%error, "this node cannot run tasks"),
        };
        let (health, checked) = watch::channel(Machine::default());
        let watched = watch::Sender::default();
        let watch_volume =
            |dir: &PathBuf| scratch::watch_volume(&site, dir.clone(), limit, watched.subscribe());
        let volumes = futures::future::join_all(site.dirs.iter().map(watch_volume));
        tokio::join!(
            volumes,
            walls.network.keep_current(),
            self.watch_health(&site.dirs, weakness.is_none(), health),
            self.serve_scheduler(site.clone(), checked, watched.clone())
        );
    }

    async fn watch_health(&self, dirs: &[PathBuf], confines: bool, health: watch::Sender<Machine>) {
        let (config, version) = (&self.config, env!("CARGO_PKG_VERSION"));
        let mut pending = health::Pending::new();
        loop {
            let found =
                health::check(dirs, config.health_script.as_deref(), health::TIMEOUT, &mut pending)
                    .await;
            match &found.trouble {
                same if *same == health.borrow().trouble => {}
                trouble if trouble.is_empty() => info!("this node takes tasks again"),
                trouble => warn!(trouble, "this node takes no tasks"),
            }
            health.send_replace(Machine {
                version: version.into(),
                cpus: config.slots,
                memory: config.memory,
                confines,
                ..found
            });
            tokio::time::sleep(config.health_interval).await;
        }
    }

    async fn serve_scheduler(
        &self,
        site: Arc<Executor>,
        mut health: watch::Receiver<Machine>,
        watched: watch::Sender<scratch::Attempts>,
    ) {
        let (link, (running, tasks, ended)) =
            (Link::new(self.config.cluster.clone()), Default::default());
        let mut work =
            Work { site, boot: rand::random(), scheduler: 0, running, watched, tasks, ended };
        health.changed().await.expect("the checks never end");
        for sequence in 1.. {
            let beat =
                Beat { sequence, machine: Some(health.borrow().clone()), ..self.compose(&work) };
            let token = self.config.secret.node_token();
            // An attempt that ends cuts the call short, so that its slot is filled at once.
            tokio::select! {
                biased;
                orders = link.heartbeat(beat, &token) => match orders {
                    Ok(orders) => self.obey(&mut work, orders),
                    Err(error) => {
                        debug!(%error, "cannot reach the scheduler");
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                },
                Some(done) = work.tasks.join_next() => {
                    self.take_in(&mut work, done.expect("a panic stops the node"));
                }
            }
            while let Some(done) = work.tasks.try_join_next() {
                self.take_in(&mut work, done.expect("a panic stops the node"));
            }
        }
    }

    fn compose(&self, work: &Work) -> Beat {
        let average = rustix::system::sysinfo().loads[0] as f32 / 65536.0;
        let (mut load, mut running) = (Load { average, ..Load::default() }, Vec::new());
        for (id, slot) in &work.running {
            load.add(id.reduce, slot.memory);
            match slot.live.stop.is_cancelled() {
                true => load.stopping += 1,
                false => running.push(slot.live.to_wire(id, slot.since.elapsed())),
            }
        }
        let attempts = running.iter().flat_map(|shown| &shown.id).chain(work.ended.keys());
        let jobs: BTreeSet<_> =
            attempts.map(|id| id.job.clone()).chain(self.outputs.jobs()).collect();
        let is_idle = work.running.is_empty() && work.ended.is_empty();
        Beat {
            address: self.config.address.clone(),
            boot: work.boot,
            scheduler: work.scheduler,
            hold_ms: if is_idle { HOLD_IDLE } else { HOLD_BUSY }.as_millis() as u32,
            load: Some(load),
            running,
            ended: work.ended.values().cloned().collect(),
            jobs: jobs.into_iter().collect(),
            ..Beat::default()
        }
    }

    fn take_in(
        &self,
        work: &mut Work,
        (launch, ended, output): (Launch, Ended, Option<MapOutput>),
    ) {
        let id = launch.id.unwrap_or_default();
        let slot = work.running.remove(&id).expect("it had a slot");
        self.readable.lock().remove(&id);
        work.watched.send_modify(|attempts| drop(attempts.remove(&id)));
        if slot.live.stop.is_cancelled() {
            return remove_later(
                output.iter().map(|output| as_path(&output.path).into()).collect(),
            );
        } else if !ended.error.is_empty() {
            info!(attempt = %id, error = ended.error.lines().next(), "an attempt did not succeed");
        }
        let elapsed_ms = slot.since.elapsed().as_millis() as u64;
        work.ended.insert(id.clone(), Ended { elapsed_ms, ..ended });
        if let Some(output) = output {
            self.outputs.add(id, &launch.job_key, output);
        }
    }

    fn obey(&self, work: &mut Work, orders: Orders) {
        let Orders { launches, kills, mut job_kills, commits, reinitialise, scheduler } = orders;
        work.scheduler = scheduler;
        if reinitialise {
            warn!("the scheduler has given this runner up; its tasks are dropped");
            (work.boot, work.scheduler, job_kills) = (rand::random(), 0, self.outputs.jobs());
        }
        let is_unwanted =
            |id: &AttemptId| reinitialise || kills.contains(id) || job_kills.contains(&id.job);
        for (_, slot) in work.running.iter().filter(|(id, _)| is_unwanted(id)) {
            slot.live.stop.cancel();
        }
        work.ended.retain(|id, ended| {
            ended.error.is_empty() && !commits.contains(id) && !is_unwanted(id)
        });
        remove_later(job_kills.iter().flat_map(|job| self.outputs.release(job)).collect());

        for launch in launches {
            let (site, live, id) = (
                work.site.clone(),
                Arc::<LiveAttempt>::default(),
                launch.id.clone().unwrap_or_default(),
            );
            // If the properties are wrong, the attempt says so.
            let tuning = launch.spec.as_ref().and_then(|spec| Tuning::of_spec(spec).ok());
            let memory = tuning.map_or(0, |tuning| tuning.memory[usize::from(id.reduce)]);
            work.watched.send_modify(|attempts| drop(attempts.insert(id.clone(), live.clone())));
            let key = blake3::hash(&launch.job_key);
            self.readable.lock().insert(id.clone(), ReadableLog { key, live: live.clone() });
            work.running.insert(id, Slot { live: live.clone(), memory, since: Instant::now() });
            work.tasks.spawn(async move {
                let (ended, output) = execute(&site, &launch, None, &live).await;
                (launch, ended, output)
            });
        }
    }
}

/// The next start removes whatever this cannot.
fn remove_later(files: Vec<PathBuf>) {
    if !files.is_empty() {
        tokio::task::spawn_blocking(|| {
            files.into_iter().for_each(|file| _ = std::fs::remove_file(file))
        });
    }
}
