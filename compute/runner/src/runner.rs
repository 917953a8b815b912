//! Starting a runner and its background tasks, and answering requests on the data port.

use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;

use keelfs_client::Result;
use keelfs_client_core::config::acting_as;
use keelfs_executor::executor::Executor;
use keelfs_job_protocol::wire::{Fetch, RunnerResources};
use keelfs_net::data::frame;
use keelfs_net::threads::blocking;
use keelfs_net::transport::Socket;
use keelfs_proto::wire::{Claims, OpReply};
use keelfs_sandbox::confine::KernelSupport;
use prost::Message;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::config::RunnerConfig;
use crate::heartbeat::HeartbeatLoop;
use crate::map_outputs::MapOutputStore;
use crate::network::NetworkPolicy;
use crate::running_logs::RunningLogs;
use crate::sandbox::{self, NodeSandbox};
use crate::{health, scratch};

/// A DataNode's task runner. Clones refer to the same runner.
#[derive(Clone)]
pub struct Runner {
    config: Arc<RunnerConfig>,
    outputs: Arc<MapOutputStore>,
    logs: Arc<RunningLogs>,
}

impl Runner {
    /// A runner that does nothing until it is [run](Runner::run).
    pub fn new(config: RunnerConfig) -> Runner {
        Runner { config: Arc::new(config), outputs: Arc::default(), logs: Arc::default() }
    }

    /// Answers one request for a map's output or a running attempt's log.
    pub fn serve(&self, input: &mut BufReader<&Socket>) -> Result<()> {
        let (fetch, mut socket): (Fetch, _) = (frame::read_blocking(input)?, *input.get_ref());
        if !fetch.log {
            return self.outputs.serve(&fetch, socket);
        }
        let log = self.logs.read(&fetch.attempt.unwrap_or_default(), &fetch.job_key)?;
        let reply = OpReply { length: Some(log.len() as u64), ..OpReply::default() };
        Ok(socket.write_all(&[reply.encode_length_delimited_to_vec(), log].concat())?)
    }

    /// Runs tasks for ever, or returns if the runner's directories cannot be set up. The DataNode
    /// must have locked the volumes, since this removes what an earlier runner left there.
    pub async fn run(&self) {
        let config = self.config.clone();
        let dirs = config.volumes.iter().map(|volume| volume.join("jobs")).collect();
        let itself = acting_as(&config.cluster, &config.secret, &Claims::of_cluster());
        let task_threads = u64::from(config.task_processes);
        let mut node_sandbox = NodeSandbox {
            sandbox: config.sandbox.clone(),
            support: KernelSupport::probe(),
            task_ids: blocking(sandbox::task_user_ids).await,
            network: NetworkPolicy::new(
                itself,
                config.address.clone(),
                config.sandbox.network.clone(),
            ),
            task_threads,
            // Allow the threads of a task in every map and reduce slot, and of one task more, so
            // that a task can exceed its own limit and be noticed.
            node_threads: (2 * u64::from(config.slots) + 1) * task_threads,
        };
        node_sandbox.sandbox.hidden.extend(config.volumes.iter().cloned());
        let unsupported_reason = node_sandbox.unsupported_reason();
        if let Some(cause) = unsupported_reason {
            warn!(cause, "this node has no sandbox, so it runs only administrators' tasks");
        }
        let (cluster, limit) = (config.cluster.clone(), config.scratch);
        let node_sandbox = Arc::new(node_sandbox);
        let confiner = node_sandbox.clone();
        let prepare =
            move || Executor::new(dirs, cluster, config.cache_bytes, Some(limit), Some(confiner));
        let executor = match blocking(prepare).await {
            Ok(executor) => Arc::new(executor),
            Err(error) => return warn!(%error, "this node cannot run tasks"),
        };
        let (health, checked) = watch::channel(RunnerResources::default());
        let watched = watch::Sender::default();
        let watch_volume = |dir: &PathBuf| {
            scratch::watch_volume(&executor, dir.clone(), limit, watched.subscribe())
        };
        let volumes = futures::future::join_all(executor.dirs.iter().map(watch_volume));
        let heartbeats = HeartbeatLoop::new(
            &self.config,
            &self.outputs,
            &self.logs,
            executor.clone(),
            watched.clone(),
        );
        tokio::join!(
            volumes,
            node_sandbox.network.keep_current(),
            self.watch_health(&executor.dirs, unsupported_reason.is_none(), health),
            heartbeats.run(checked)
        );
    }

    async fn watch_health(
        &self,
        dirs: &[PathBuf],
        confines: bool,
        health: watch::Sender<RunnerResources>,
    ) {
        let (config, version) = (&self.config, env!("CARGO_PKG_VERSION"));
        let mut pending = health::PendingProbes::new();
        loop {
            let found =
                health::check(dirs, config.health_script.as_deref(), health::TIMEOUT, &mut pending)
                    .await;
            match &found.trouble {
                same if *same == health.borrow().trouble => {}
                trouble if trouble.is_empty() => info!("this node takes tasks again"),
                trouble => warn!(trouble, "this node takes no tasks"),
            }
            health.send_replace(RunnerResources {
                version: version.into(),
                cpus: config.slots,
                memory: config.memory,
                confines,
                ..found
            });
            tokio::time::sleep(config.health_interval).await;
        }
    }
}
