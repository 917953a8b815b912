//! The range of each setting, and the rules that tie settings together.

use std::fmt::Display;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::limits::{BLOCK_BYTES_MAX, BLOCK_BYTES_MIN, REPLICATION_MAX};

use super::table::Settings;
use crate::config::units::{Size, TimeSpan};

const QUEUES_MAX: usize = 1000;
const QUEUE_NAME_BYTES_MAX: usize = 64;

impl Settings {
    /// Checks the settings for a cluster of this many DataNodes.
    pub(crate) fn check_for(&self, datanodes: usize) -> Result<()> {
        let least = self.replication_min.unwrap_or(1);
        ensure!(
            least as usize <= datanodes,
            "replication_min: no write could reach {least} DataNodes in a cluster of {datanodes}"
        );
        self.check()
    }

    /// Checks each range, and the keys that depend on each other.
    pub(in crate::config) fn check(&self) -> Result<()> {
        let ms = |millis| TimeSpan(Duration::from_millis(millis));
        let hours = |hours: u64| TimeSpan(Duration::from_secs(hours * 3600));
        within("block_size", self.block_size, Size(BLOCK_BYTES_MIN), Size(BLOCK_BYTES_MAX))?;
        within("replication", self.replication, 1, REPLICATION_MAX)?;
        within("replication_min", self.replication_min, 1, REPLICATION_MAX)?;
        within("heartbeat", self.heartbeat, ms(10), ms(60_000))?;
        within("dead_after", self.dead_after, ms(100), hours(7 * 24))?;
        within("session_timeout", self.session_timeout, ms(100), hours(24))?;
        within("io_timeout", self.io_timeout, ms(100), hours(1))?;
        within("hedge_after", self.hedge_after, ms(1), hours(1))?;
        within("election_timeout", self.election_timeout, ms(50), ms(60_000))?;
        within("superseded_grace", self.superseded_grace, ms(0), hours(7 * 24))?;
        within("compaction_interval", self.compaction_interval, ms(100), hours(7 * 24))?;
        let rate = self.compaction_rate.filter(|rate| rate.0 != 0);
        within("compaction_rate", rate, Size(64 << 10), Size(1 << 40))?;
        within("repair_rate", self.repair_rate, Size(1 << 20), Size(1 << 40))?;
        within(
            "scrub_rate",
            self.scrub_rate.filter(|rate| rate.0 != 0),
            Size(64 << 10),
            Size(1 << 40),
        )?;
        within("scrub_interval", self.scrub_interval, ms(100), hours(366 * 24))?;
        self.check_jobs()?;
        within("trash_lifetime", self.trash_lifetime, ms(0), hours(3660 * 24))?;
        let size = self.audit_log_size.filter(|size| size.0 != 0);
        within("audit_log_size", size, Size(1 << 20), Size(1 << 50))?;
        within("connections_max", self.connections_max, 64, 1_000_000)?;
        within("checkpoint_after", self.checkpoint_after, Size(1 << 10), Size(1 << 40))?;

        let config = self.effective();
        ensure!(
            config.block_size.is_multiple_of(CHUNK_BYTES as u64),
            "block_size: {} is not a multiple of {CHUNK_BYTES} bytes",
            Size(config.block_size)
        );
        let least = config.replication_min.unwrap_or(1);
        ensure!(
            least <= config.replication,
            "replication_min: {least} is more than replication, which is {}",
            config.replication
        );
        ensure!(
            config.dead_after >= 2 * config.heartbeat,
            "dead_after: {} is less than twice the heartbeat of {}",
            TimeSpan(config.dead_after),
            TimeSpan(config.heartbeat)
        );
        ensure!(
            self.topology_table.is_none() || self.topology_script.is_none(),
            "topology_table and topology_script: set only one of the two"
        );
        Ok(())
    }

    /// Checks that the topology table or script is usable. Only a NameNode's machine needs to have
    /// it.
    pub(crate) fn check_topology_files(&self) -> Result<()> {
        if let Some(path) = &self.topology_table {
            File::open(path).with_context(|| format!("topology_table: {}", path.display()))?;
        }
        if let Some(path) = &self.topology_script {
            rustix::fs::access(path, rustix::fs::Access::EXEC_OK)
                .with_context(|| format!("topology_script: cannot run {}", path.display()))?;
        }
        Ok(())
    }

    fn check_jobs(&self) -> Result<()> {
        let seconds = |seconds| TimeSpan(Duration::from_secs(seconds));
        let days = |days: u64| seconds(days * 24 * 3600);
        within("task_slots", self.task_slots, 0, 1024)?;
        within("task_memory", self.task_memory, Size(64 << 20), Size(1 << 50))?;
        within("task_processes", self.task_processes, 64, 1_000_000)?;
        within("task_scratch_percent", self.task_scratch_percent, 1, 100)?;
        self.task_destinations()?;
        within("runner_timeout", self.runner_timeout, seconds(3), days(1))?;
        within(
            "health_interval",
            self.health_interval,
            TimeSpan(Duration::from_millis(100)),
            days(1),
        )?;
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

    /// Checks that the health script can be run. Only a DataNode's machine needs to have it.
    pub(crate) fn check_health_script(&self) -> Result<()> {
        let Some(path) = &self.health_script else { return Ok(()) };
        rustix::fs::access(path, rustix::fs::Access::EXEC_OK)
            .with_context(|| format!("health_script: cannot run {}", path.display()))
    }
}

fn within<T: PartialOrd + Display>(key: &str, value: Option<T>, least: T, most: T) -> Result<()> {
    match value {
        Some(value) if value < least || value > most => {
            bail!("{key}: {value} is outside the range from {least} to {most}")
        }
        _ => Ok(()),
    }
}
