//! The task runner beside a DataNode: it asks the scheduler for work, and keeps the maps' output.

mod attempt;
mod cache;
mod log;
mod site;
mod supervise;

use std::collections::BTreeMap;
use std::io::BufReader;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use attempt::{Live, execute};
use keelfs_client::{Config, Result};
use keelfs_proto::token::Secret;
pub(crate) use site::Site;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::link::Link;
use crate::shuffle::Outputs;
use crate::wire::{AttemptId, Beat, Ended, Launch, MapOutput, Orders};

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
    /// How much of shipped files it keeps when no task uses them.
    pub cache_bytes: u64,
}

/// Clones share it.
#[derive(Clone)]
pub struct Runner {
    config: Arc<RunnerConfig>,
    outputs: Arc<Outputs>,
}

/// What the runner has in hand.
struct Work {
    site: Arc<Site>,
    /// An attempt keeps its slot until it is gone, even once it is told to stop.
    running: BTreeMap<AttemptId, Arc<Live>>,
    tasks: JoinSet<(Launch, Ended, Option<MapOutput>)>,
    ended: Vec<Ended>,
}

impl Runner {
    /// A runner that does nothing until it is [run](Runner::run).
    pub fn new(config: RunnerConfig) -> Runner {
        Runner { config: Arc::new(config), outputs: Arc::default() }
    }

    /// Answers one request for map output.
    pub fn serve(&self, input: &mut BufReader<&TcpStream>) -> Result<()> {
        self.outputs.serve(input)
    }

    /// Runs tasks for ever, unless there is no room for them. The DataNode must have locked the
    /// volumes, since what an earlier runner left there is removed.
    pub async fn run(&self) {
        let config = self.config.clone();
        let dirs = config.volumes.iter().map(|volume| volume.join("jobs")).collect();
        let prepare = move || Site::new(dirs, config.cluster.clone(), config.cache_bytes, false);
        let site = match blocking(prepare).await {
            Ok(site) => Arc::new(site),
            Err(error) => return warn!(%error, "this node cannot run tasks"),
        };
        let link = Link::new(self.config.cluster.clone());
        let mut work =
            Work { site, running: BTreeMap::new(), tasks: JoinSet::new(), ended: vec![] };
        let boot = rand::random();
        for sequence in 1.. {
            let (beat, token) = (self.compose(&work), self.config.secret.node_token());
            // An attempt that ends cuts the call short, so that its slot is filled at once.
            tokio::select! {
                Some(done) = work.tasks.join_next() => {
                    self.take_in(&mut work, done.expect("a panic stops the node"));
                }
                orders = link.heartbeat(Beat { boot, sequence, ..beat }, &token) => match orders {
                    Ok(orders) => self.obey(&mut work, orders),
                    Err(error) => {
                        debug!(%error, "cannot reach the scheduler");
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                },
            }
        }
    }

    fn compose(&self, work: &Work) -> Beat {
        let free = |reduce| {
            let taken = work.running.keys().filter(|id| id.reduce == reduce).count();
            self.config.slots.saturating_sub(taken as u32)
        };
        let running = work.running.iter().filter(|(_, live)| !live.stop.is_cancelled());
        let is_idle = work.running.is_empty() && work.ended.is_empty();
        Beat {
            address: self.config.address.clone(),
            hold_ms: if is_idle { HOLD_IDLE } else { HOLD_BUSY }.as_millis() as u32,
            free_map_slots: free(false),
            free_reduce_slots: free(true),
            running: running.map(|(id, live)| live.to_wire(id)).collect(),
            ended: work.ended.clone(),
            jobs: self.outputs.jobs(),
            ..Beat::default()
        }
    }

    fn take_in(
        &self,
        work: &mut Work,
        (launch, ended, output): (Launch, Ended, Option<MapOutput>),
    ) {
        let id = launch.id.unwrap_or_default();
        if !ended.error.is_empty() {
            info!(attempt = %id, error = ended.error.lines().next(), "an attempt did not succeed");
        }
        work.running.remove(&id);
        work.ended.push(ended);
        if let Some(output) = output {
            self.outputs.add(id, &launch.job_key, output);
        }
    }

    fn obey(&self, work: &mut Work, orders: Orders) {
        work.ended.clear();
        orders
            .kills
            .iter()
            .filter_map(|id| work.running.get(id))
            .for_each(|live| live.stop.cancel());
        for launch in orders.launches {
            let (site, live) = (work.site.clone(), Arc::<Live>::default());
            work.running.insert(launch.id.clone().unwrap_or_default(), live.clone());
            work.tasks.spawn(async move {
                let (ended, output) = execute(&site, &launch, None, &live).await;
                (launch, ended, output)
            });
        }
        let files: Vec<_> =
            orders.releases.iter().flat_map(|job| self.outputs.release(job)).collect();
        if !files.is_empty() {
            // The next start removes whatever this cannot.
            tokio::task::spawn_blocking(|| {
                files.into_iter().for_each(|f| _ = std::fs::remove_file(f))
            });
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a panic stops the node")
}
