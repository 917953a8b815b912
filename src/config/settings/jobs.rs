//! The settings of the scheduler and of the task runners.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use keelfs_executor::scratch_limit::ScratchLimit;
use keelfs_runner::{Destination, RunnerConfig, Sandbox};
use keelfs_scheduler::{PolicyName, Queue, SchedulerConfig};

use super::table::{Policy, QueueSettings, Settings};
use crate::config::units::TimeSpan;

impl Settings {
    pub(super) fn task_destinations(&self) -> Result<Vec<Destination>> {
        let entries = self.task_network.iter().flatten();
        entries.map(|entry| entry.parse::<Destination>().context("task_network")).collect()
    }

    pub(crate) fn scheduler(&self) -> SchedulerConfig {
        let span = |given: Option<TimeSpan>, default| given.map_or(default, |span| span.0);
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

    /// The configuration of the task runner beside `node`. Its tasks cannot see the `hidden` paths.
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
            // By default tasks share three quarters of the machine's memory, but at least 2 GiB, so
            // that a task of the default size fits even on a small machine.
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
