//! The `[settings]` table. It is the same for both roles, and each takes the keys that it needs.

mod jobs;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jobs::{Policy, QueueSettings};
use keelfs_disk::Engine;
use keelfs_hadoop::Logins;
use keelfs_namenode::Topology;
use keelfs_net::token::Secret;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::limits::{BLOCK_BYTES_MAX, BLOCK_BYTES_MIN, REPLICATION_MAX};
use serde::{Deserialize, Serialize};

use super::units::{Size, Span};
use super::{from_table, resolve};

/// With only `dead_after` given, a node may miss this many heartbeats before it counts as dead.
const HEARTBEATS_PER_DEAD_AFTER: u32 = 4;

/// The settings that were given. `None` leaves a key at its default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings")]
pub(crate) struct Settings {
    block_size: Option<Size>,
    replication: Option<u32>,
    replication_min: Option<u32>,
    heartbeat: Option<Span>,
    dead_after: Option<Span>,
    session_timeout: Option<Span>,
    io_timeout: Option<Span>,
    hedge_after: Option<Span>,
    election_timeout: Option<Span>,
    superseded_grace: Option<Span>,
    compaction_interval: Option<Span>,
    compaction_rate: Option<Size>,
    repair_rate: Option<Size>,
    scrub_rate: Option<Size>,
    scrub_interval: Option<Span>,
    checkpoint_after: Option<Size>,
    topology_table: Option<PathBuf>,
    topology_script: Option<PathBuf>,
    reserved_space: Option<Size>,
    io_engine: Option<IoEngine>,
    local_reads: Option<bool>,
    task_slots: Option<u32>,
    job_cache_size: Option<Size>,
    runner_timeout: Option<Span>,
    task_memory: Option<Size>,
    health_script: Option<PathBuf>,
    health_interval: Option<Span>,
    scheduler: Option<Policy>,
    graylist_window: Option<Span>,
    job_history_lifetime: Option<Span>,
    hadoop_login: Option<HadoopLogin>,
    trash_lifetime: Option<Span>,
    audit_log_size: Option<Size>,
    connections_max: Option<u32>,
    http_hosts: Option<Vec<String>>,
    task_readable: Option<Vec<PathBuf>>,
    task_writable: Option<Vec<PathBuf>>,
    task_network: Option<Vec<String>>,
    task_processes: Option<u32>,
    task_scratch_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    queues: BTreeMap<String, QueueSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum IoEngine {
    IoUring,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum HadoopLogin {
    None,
    Token,
    Simple,
}

impl Settings {
    /// These settings after each `KEY=VALUE` in turn. An empty value restores the default.
    pub(crate) fn with(&self, assignments: &[String]) -> Result<Settings> {
        let mut table = toml::Table::try_from(self)?;
        for assignment in assignments {
            let Some((key, value)) = assignment.split_once('=') else {
                bail!("{assignment:?} is not of the form KEY=VALUE");
            };
            assign(&mut table, key.trim(), value).with_context(|| key.to_owned())?;
        }
        from_table(table)
    }

    /// Makes the paths absolute, starting from `folder`.
    pub(crate) fn anchor(&mut self, folder: &Path) -> Result<()> {
        for (key, path) in [
            ("topology_table", &mut self.topology_table),
            ("topology_script", &mut self.topology_script),
            ("health_script", &mut self.health_script),
        ] {
            if let Some(path) = path {
                *path = resolve(key, folder, path)?;
            }
        }
        for (key, paths) in
            [("task_readable", &mut self.task_readable), ("task_writable", &mut self.task_writable)]
        {
            for path in paths.iter_mut().flatten() {
                *path = resolve(key, folder, path)?;
            }
        }
        Ok(())
    }

    /// A cluster keeps the numbers of replicas that it was given, unless others are chosen.
    pub(crate) fn keep_replication(&mut self, earlier: &Settings) {
        self.replication = self.replication.or(earlier.replication);
        self.replication_min = self.replication_min.or(earlier.replication_min);
    }

    /// For a new cluster of several DataNodes. Unless it is told, its NameNodes take it for a
    /// cluster of one, which may write to one disk, until the second DataNode has joined.
    pub(crate) fn require_two_replicas(&mut self) {
        if self.effective().replication >= 2 {
            self.replication_min.get_or_insert(2);
        }
    }

    /// Checks the settings for a cluster of this many DataNodes.
    pub(crate) fn check_for(&self, datanodes: usize) -> Result<()> {
        let least = self.replication_min.unwrap_or(1);
        ensure!(
            least as usize <= datanodes,
            "replication_min: no write could reach {least} DataNodes in a cluster of {datanodes}"
        );
        self.check()
    }

    /// In bytes a second.
    pub(crate) fn compaction_rate(&self) -> u64 {
        self.compaction_rate.map_or(32 << 20, |size| size.0)
    }

    /// With the defaults of a cluster that only this machine can reach.
    pub(crate) fn on_loopback(&self) -> Settings {
        Settings { hadoop_login: self.hadoop_login.or(Some(HadoopLogin::Simple)), ..self.clone() }
    }

    pub(crate) fn admits_hadoop(&self) -> bool {
        self.hadoop_login.is_some_and(|login| login != HadoopLogin::None)
    }

    pub(crate) fn audit_log_size(&self) -> u64 {
        self.audit_log_size.map_or(256 << 20, |size| size.0)
    }

    pub(super) fn connections_max(&self) -> usize {
        self.connections_max.map_or(32_768, |most| most as usize)
    }

    pub(crate) fn http_hosts(&self) -> &[String] {
        self.http_hosts.as_deref().unwrap_or_default()
    }

    pub(crate) fn hadoop(
        &self,
        cluster: keelfs_client::Config,
        secret: &Secret,
    ) -> keelfs_hadoop::Server {
        keelfs_hadoop::Server::new(keelfs_hadoop::Config {
            cluster,
            secret: secret.clone(),
            logins: match self.hadoop_login {
                None | Some(HadoopLogin::None) => Logins::None,
                Some(HadoopLogin::Token) => Logins::Token,
                Some(HadoopLogin::Simple) => Logins::Simple,
            },
        })
    }

    pub(crate) fn trusts_names(&self) -> bool {
        matches!(self.hadoop_login, Some(HadoopLogin::Simple))
    }

    pub(crate) fn replication(&self) -> Option<u32> {
        self.replication
    }

    /// Whether the NameNodes look up racks in a table or ask a script.
    pub(crate) fn has_topology(&self) -> bool {
        self.topology_table.is_some() || self.topology_script.is_some()
    }

    /// Checks each range, and the keys that depend on each other.
    pub(super) fn check(&self) -> Result<()> {
        let ms = |millis| Span(Duration::from_millis(millis));
        let hours = |hours: u64| Span(Duration::from_secs(hours * 3600));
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
            Span(config.dead_after),
            Span(config.heartbeat)
        );
        ensure!(
            self.topology_table.is_none() || self.topology_script.is_none(),
            "topology_table and topology_script: set only one of the two"
        );
        Ok(())
    }

    /// Checks the files that only a NameNode's machine needs to have.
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

    pub(super) fn apply_to_namenode(&self, config: &mut keelfs_namenode::Config) {
        let span = |given: Option<Span>, default| given.map_or(default, |span| span.0);
        let size = |given: Option<Size>, default| given.map_or(default, |size| size.0);
        config.block_size = size(self.block_size, config.block_size);
        config.replication = self.replication.unwrap_or(config.replication);
        config.replication_min = self.replication_min;
        config.heartbeat = self.heartbeat(config.heartbeat);
        config.dead_after = span(self.dead_after, config.dead_after);
        config.session_timeout = span(self.session_timeout, config.session_timeout);
        config.io_timeout = span(self.io_timeout, config.io_timeout);
        config.hedge_after = span(self.hedge_after, config.hedge_after);
        config.election_timeout = span(self.election_timeout, config.election_timeout);
        config.superseded_grace = span(self.superseded_grace, config.superseded_grace);
        config.compaction_interval = span(self.compaction_interval, config.compaction_interval);
        config.trash_lifetime = span(self.trash_lifetime, config.trash_lifetime);
        config.checkpoint_after = size(self.checkpoint_after, config.checkpoint_after);
        if let Some(table) = &self.topology_table {
            config.topology = Topology::Table(table.clone());
        }
        if let Some(script) = &self.topology_script {
            config.topology = Topology::Script(script.clone());
        }
    }

    pub(super) fn apply_to_datanode(&self, config: &mut keelfs_datanode::Config) {
        config.heartbeat = self.heartbeat(config.heartbeat);
        config.io_timeout = self.io_timeout.map_or(config.io_timeout, |span| span.0);
        config.dead_after = self.dead_after.map_or(config.dead_after, |span| span.0);
        config.repair_rate = self.repair_rate.map_or(config.repair_rate, |size| size.0);
        config.scrub_rate = self.scrub_rate.map_or(config.scrub_rate, |size| size.0);
        config.scrub_interval = self.scrub_interval.map_or(config.scrub_interval, |span| span.0);
        config.reserved_space = self.reserved_space.map_or(config.reserved_space, |size| size.0);
        config.local_reads = self.local_reads.unwrap_or(config.local_reads);
        match self.io_engine {
            Some(IoEngine::IoUring) => config.io_engine = Engine::Uring,
            Some(IoEngine::Plain) => config.io_engine = Engine::Plain,
            None => {}
        }
    }

    fn heartbeat(&self, default: Duration) -> Duration {
        match (self.heartbeat, self.dead_after) {
            (Some(heartbeat), _) => heartbeat.0,
            (None, Some(dead_after)) => default.min(dead_after.0 / HEARTBEATS_PER_DEAD_AFTER),
            (None, None) => default,
        }
    }

    /// What any NameNode would run with, defaults included.
    fn effective(&self) -> keelfs_namenode::Config {
        let mut config =
            keelfs_namenode::Config::new(0, BTreeMap::new(), PathBuf::new(), Secret::generate());
        self.apply_to_namenode(&mut config);
        config
    }
}

/// A key with dots is one in a table, such as `queues.etl.weight`.
fn assign(table: &mut toml::Table, key: &str, value: &str) -> Result<()> {
    if let Some((name, rest)) = key.split_once('.') {
        let inner = table.entry(name).or_insert_with(|| toml::Table::new().into());
        return assign(inner.as_table_mut().context("it is not a table")?, rest, value);
    }
    // In a list of users, a leading space says that only groups follow.
    let is_list = matches!(key, "submit" | "administer");
    let value = if is_list { value } else { value.trim() };
    if matches!(key, "http_hosts" | "task_network" | "task_readable" | "task_writable")
        && !value.is_empty()
    {
        table.insert(key.into(), Vec::from_iter(value.split(',').map(str::trim)).into());
    } else if let ("local_reads", Ok(flag)) = (key, value.to_lowercase().parse::<bool>()) {
        table.insert(key.into(), flag.into());
    } else if !value.is_empty() || table.remove(key).is_none() {
        let number = value.parse::<i64>().ok().filter(|_| !is_list);
        table.insert(key.into(), number.map_or_else(|| value.into(), Into::into));
    }
    Ok(())
}

fn within<T: PartialOrd + Display>(key: &str, value: Option<T>, least: T, most: T) -> Result<()> {
    match value {
        Some(value) if value < least || value > most => {
            bail!("{key}: {value} is outside the range from {least} to {most}")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(assignments: &str) -> Result<Settings> {
        let assignments: Vec<_> = assignments.split(' ').map(String::from).collect();
        let settings = Settings::default().with(&assignments)?;
        settings.check().map(|()| settings)
    }

    fn datanode(settings: &Settings) -> keelfs_datanode::Config {
        let mut config =
            keelfs_datanode::Config::new("a:1".into(), vec![], vec![], Secret::generate());
        settings.apply_to_datanode(&mut config);
        config
    }

    #[test]
    fn every_key_reaches_its_node() {
        let settings = set("block_size=1MiB replication=5 replication_min=2 heartbeat=2s \
             dead_after=9s session_timeout=3s io_timeout=4s election_timeout=5s \
             superseded_grace=6s checkpoint_after=4096 topology_script=/racks \
             reserved_space=1GiB io_engine=plain compaction_interval=7s compaction_rate=1MiB \
            repair_rate=2MiB scrub_rate=0 scrub_interval=8s local_reads=false")
        .unwrap();
        let nn = settings.effective();
        assert_eq!((nn.block_size, nn.checkpoint_after), (1 << 20, 4096));
        assert_eq!((nn.replication, nn.replication_min), (5, Some(2)));
        assert_eq!([nn.heartbeat, nn.dead_after].map(|span| span.as_secs()), [2, 9]);
        let waits = [nn.session_timeout, nn.io_timeout, nn.election_timeout, nn.superseded_grace];
        assert_eq!(waits.map(|span| span.as_secs()), [3, 4, 5, 6]);
        assert!(matches!(nn.topology, Topology::Script(path) if path == Path::new("/racks")));
        assert_eq!((nn.compaction_interval.as_secs(), settings.compaction_rate()), (7, 1 << 20));
        let dn = datanode(&settings);
        assert_eq!((dn.heartbeat, dn.io_timeout), (nn.heartbeat, nn.io_timeout));
        assert_eq!((dn.reserved_space, dn.repair_rate, dn.scrub_rate), (1 << 30, 2 << 20, 0));
        assert_eq!((dn.dead_after, dn.scrub_interval.as_secs()), (nn.dead_after, 8));
        assert!(matches!(dn.io_engine, Engine::Plain) && !dn.local_reads);
        assert_eq!(settings.with(&[]).unwrap(), settings);
    }

    #[test]
    fn the_default_heartbeat_shrinks_to_fit_on_both_roles() {
        let settings = set("dead_after=1s").unwrap();
        assert_eq!(settings.effective().heartbeat, Duration::from_millis(250));
        assert_eq!(datanode(&settings).heartbeat, Duration::from_millis(250));
        let default = Settings::default().effective().heartbeat;
        assert_eq!(set("dead_after=1h").unwrap().effective().heartbeat, default);
    }

    #[test]
    fn an_empty_value_restores_the_default() {
        assert_eq!(set("replication=2 replication=").unwrap(), Settings::default());
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (assignments, named) in [
            ("blocksize=1MiB", "blocksize"),
            ("blocksize=", "blocksize"),
            ("block_size", "KEY=VALUE"),
            ("block_size=128MB", "block_size"),
            ("block_size=128", "block_size"),
            ("block_size=4GiB", "block_size"),
            ("block_size=1025", "block_size"),
            ("replication=0", "replication"),
            ("replication=-1", "replication"),
            ("replication=three", "replication"),
            ("replication_min=4", "replication_min"),
            ("dead_after=5", "dead_after"),
            ("dead_after=5M", "dead_after"),
            ("dead_after=3s heartbeat=2s", "dead_after"),
            ("hadoop_login=kerberos", "hadoop_login"),
            ("io_engine=fast", "io_engine"),
            ("scheduler=capacity", "scheduler"),
            ("queues.etl.weight=0", "queues.etl.weight"),
            ("queues.etl.wait=1", "wait"),
            ("queues.a/b.weight=1", "a/b"),
            ("replication=2 replication.x=1", "replication.x"),
            ("task_memory=1MiB", "task_memory"),
            ("topology_table=a topology_script=b", "topology_script"),
        ] {
            let message = format!("{:#}", set(assignments).unwrap_err());
            assert!(message.contains(named), "{assignments}: {message}");
        }
    }
}
