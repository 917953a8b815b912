//! Turning settings into the configuration of a NameNode, a DataNode and the services beside them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use keelfs_disk::Engine;
use keelfs_hadoop::Logins;
use keelfs_namenode::Topology;
use keelfs_net::token::Secret;

use super::table::{HadoopLogin, IoEngine, Settings};
use crate::config::units::{Size, TimeSpan};

/// If `dead_after` is set and `heartbeat` is not, the heartbeat interval shrinks so that at least
/// this many fit into `dead_after`.
const HEARTBEATS_PER_DEAD_AFTER: u32 = 4;

impl Settings {
    /// Takes `replication` and `replication_min` from a cluster's `earlier` settings, unless they
    /// are set here.
    pub(crate) fn keep_replication(&mut self, earlier: &Settings) {
        self.replication = self.replication.or(earlier.replication);
        self.replication_min = self.replication_min.or(earlier.replication_min);
    }

    /// Defaults `replication_min` to 2, for a new cluster of several DataNodes. Without that, the
    /// NameNodes would see a one-node cluster until the second DataNode had joined, and would
    /// acknowledge writes that are on one disk.
    pub(crate) fn require_two_replicas(&mut self) {
        if self.effective().replication >= 2 {
            self.replication_min.get_or_insert(2);
        }
    }

    /// The compactor's rate limit in bytes a second. 0 turns the compactor off.
    pub(crate) fn compaction_rate(&self) -> u64 {
        self.compaction_rate.map_or(32 << 20, |size| size.0)
    }

    /// Returns these settings with the defaults of a cluster that only this machine can reach,
    /// where Hadoop's clients may log in by user name alone.
    pub(crate) fn on_loopback(&self) -> Settings {
        Settings { hadoop_login: self.hadoop_login.or(Some(HadoopLogin::Simple)), ..self.clone() }
    }

    pub(crate) fn accepts_hadoop_logins(&self) -> bool {
        self.hadoop_login.is_some_and(|login| login != HadoopLogin::None)
    }

    pub(crate) fn audit_log_size(&self) -> u64 {
        self.audit_log_size.map_or(256 << 20, |size| size.0)
    }

    pub(in crate::config) fn connections_max(&self) -> usize {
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

    /// Whether a Hadoop client may claim any user name, without a token.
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

    pub(in crate::config) fn apply_to_namenode(&self, config: &mut keelfs_namenode::Config) {
        let span = |given: Option<TimeSpan>, default| given.map_or(default, |span| span.0);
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

    pub(in crate::config) fn apply_to_datanode(&self, config: &mut keelfs_datanode::Config) {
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

    /// The configuration that a NameNode would get from these settings, with the defaults filled
    /// in. Its id, members, directory and secret are placeholders.
    pub(super) fn effective(&self) -> keelfs_namenode::Config {
        let mut config =
            keelfs_namenode::Config::new(0, BTreeMap::new(), PathBuf::new(), Secret::generate());
        self.apply_to_namenode(&mut config);
        config
    }
}
