//! The settings of a runner.

use std::path::PathBuf;
use std::time::Duration;

use keelfs_client::Config;
use keelfs_executor::scratch_limit::ScratchLimit;
use keelfs_net::token::Secret;

use crate::sandbox::Sandbox;

/// The settings of one runner.
#[derive(Clone, Debug)]
pub struct RunnerConfig {
    /// The DataNode's data port, which also serves map output.
    pub address: String,
    /// The NameNodes, among which the runner finds the scheduler. The token is not used.
    pub cluster: Config,
    /// The DataNode's volumes. The runner keeps to `jobs/` in each.
    pub volumes: Vec<PathBuf>,
    /// The cluster's secret, with which the runner signs its calls.
    pub secret: Secret,
    /// How many maps run at once, and as many reduces.
    pub slots: u32,
    /// The most that the memory limits of the runner's tasks may add up to.
    pub memory: u64,
    /// The processes and threads that one task may have.
    pub task_processes: u32,
    /// How much of each volume jobs may take.
    pub scratch: ScratchLimit,
    /// A script that is run periodically to check the node. If it prints a line that starts with
    /// `ERROR`, the node gets no more tasks.
    pub health_script: Option<PathBuf>,
    /// The time between runs of the health script, and between probes of the volumes.
    pub health_interval: Duration,
    /// How many bytes of shipped files are cached while no task uses them.
    pub cache_bytes: u64,
    /// What tasks may reach. The runner adds the volumes to the hidden paths.
    pub sandbox: Sandbox,
}
