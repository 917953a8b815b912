//! The settings of the scheduler and of the task runners.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelfs_executor::scratch_limit::ScratchLimit;
use keelfs_runner::{Destination, RunnerConfig, Sandbox};
use keelfs_scheduler::{PolicyName, Queue, SchedulerConfig};
use serde::{Deserialize, Serialize};

use super::{Settings, Size, Span, within};

const QUEUES_MAX: usize = 1000;
const QUEUE_NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Policy {
    Fifo,
    Fair,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table with weight, submit or administer")]
pub(super) struct QueueSettings {
    weight: Option<u32>,
    submit: Option<String>,
    administer: Option<String>,
}

impl Settings {
    pub(super) fn check_jobs(&self) -> Result<()> {
        let seconds = |seconds| Span(Duration::from_secs(seconds));
        let days = |days: u64| seconds(days * 24 * 3600);
        within("task_slots", self.task_slots, 0, 1024)?;
        within("task_memory", self.task_memory, Size(64 << 20), Size(1 << 50))?;
        within("task_processes", self.task_processes, 64, 1_000_000)?;
        within("task_scratch_percent", self.task_scratch_percent, 1, 100)?;
        self.task_destinations()?;
        within("runner_timeout", self.runner_timeout, seconds(3), days(1))?;
        within("health_interval", self.health_interval, Span(Duration::from_millis(100)), days(1))?;
        within("graylist_window", self.graylist_window, seconds(1), days(366))?;
        within("job_history_lifetime", self.job_history_lifetime, seconds(1), days(36_600))?;
        ensure!(self.queues.len() <= QUEUES_MAX, "queues: there may be at most {QUEUES_MAX}");
        for (name, queue) in &self.queues {
            let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            ensure!(
                is_plain && (1..=QUEUE_NAME_BYTES_MAX).contains(&name.len()),
                "queues: {name:?} is not 1 to {QUEUE_NAME_BYTES_MAX} bytes of letters, digits and - _ ."
            );
            within(&format!("queues.{name}.weight"), queue.weight, 1, 1_000_000)?;
        }
        Ok(())
    }

    fn task_destinations(&self) -> Result<Vec<Destination>> {
        let entries = self.task_network.iter().flatten();
        entries.map(|entry| entry.parse::<Destination>().context("task_network")).collect()
    }

    /// Checks the file that only a DataNode's machine needs to have.
    pub(crate) fn check_health_script(&self) -> Result<()> {
        let Some(path) = &self.health_script else { return Ok(()) };
        rustix::fs::access(path, rustix::fs::Access::EXEC_OK)
            .with_context(|| format!("health_script: cannot run {}", path.display()))
    }

    pub(crate) fn scheduler(&self) -> SchedulerConfig {
        let span = |given: Option<Span>, default| given.map_or(default, |span| span.0);
        let mut config = SchedulerConfig::default();
        config.runner_timeout = span(self.runner_timeout, config.runner_timeout);
        config.graylist_window = span(self.graylist_window, config.graylist_window);
        config.history_lifetime = span(self.job_history_lifetime, config.history_lifetime);
        config.policy = match self.scheduler {
            Some(Policy::Fifo) => PolicyName::Fifo,
            Some(Policy::Fair) => PolicyName::Fair,
            None => config.policy,
        };
        for (name, QueueSettings { weight, submit, administer }) in &self.queues {
            let queue = Queue::new(*weight, submit.as_deref(), administer.as_deref());
            config.queues.insert(name.clone(), queue);
        }
        config
    }

    pub(crate) fn runner(
        &self,
        node: &keelfs_datanode::Config,
        cluster: keelfs_client::Config,
        hidden: Vec<PathBuf>,
    ) -> RunnerConfig {
        let processors = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let machine = rustix::system::sysinfo();
        let installed = machine.totalram * u64::from(machine.mem_unit);
        RunnerConfig {
            address: node.advertise.clone(),
            cluster,
            volumes: node.volumes.clone(),
            secret: node.secret.clone(),
            slots: self.task_slots.unwrap_or(processors),
            // A task of the default size fits even on a small machine.
            memory: self.task_memory.map_or((installed / 4 * 3).max(2 << 30), |size| size.0),
            task_processes: self.task_processes.unwrap_or(4096),
            scratch: ScratchLimit {
                reserved_bytes: node.reserved_space,
                percent: self.task_scratch_percent.unwrap_or(75),
            },
            health_script: self.health_script.clone(),
            health_interval: self.health_interval.map_or(Duration::from_secs(30), |span| span.0),
            cache_bytes: self.job_cache_size.map_or(10 << 30, |size| size.0),
            sandbox: Sandbox {
                hidden,
                readable: self.task_readable.clone().unwrap_or_default(),
                writable: self.task_writable.clone().unwrap_or_default(),
                network: self.task_destinations().expect("the settings have been checked"),
            },
        }
    }
}
