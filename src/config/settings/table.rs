//! The keys of the `[settings]` table and their types, as they are read from TOML.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::units::{Size, TimeSpan};

/// The settings that were given. `None` leaves a key at its default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings")]
pub(crate) struct Settings {
    pub(super) block_size: Option<Size>,
    pub(super) replication: Option<u32>,
    pub(super) replication_min: Option<u32>,
    pub(super) heartbeat: Option<TimeSpan>,
    pub(super) dead_after: Option<TimeSpan>,
    pub(super) session_timeout: Option<TimeSpan>,
    pub(super) io_timeout: Option<TimeSpan>,
    pub(super) hedge_after: Option<TimeSpan>,
    pub(super) election_timeout: Option<TimeSpan>,
    pub(super) superseded_grace: Option<TimeSpan>,
    pub(super) compaction_interval: Option<TimeSpan>,
    pub(super) compaction_rate: Option<Size>,
    pub(super) repair_rate: Option<Size>,
    pub(super) scrub_rate: Option<Size>,
    pub(super) scrub_interval: Option<TimeSpan>,
    pub(super) checkpoint_after: Option<Size>,
    pub(super) topology_table: Option<PathBuf>,
    pub(super) topology_script: Option<PathBuf>,
    pub(super) reserved_space: Option<Size>,
    pub(super) io_engine: Option<IoEngine>,
    pub(super) local_reads: Option<bool>,
    pub(super) task_slots: Option<u32>,
    pub(super) job_cache_size: Option<Size>,
    pub(super) runner_timeout: Option<TimeSpan>,
    pub(super) task_memory: Option<Size>,
    pub(super) health_script: Option<PathBuf>,
    pub(super) health_interval: Option<TimeSpan>,
    pub(super) scheduler: Option<Policy>,
    pub(super) graylist_window: Option<TimeSpan>,
    pub(super) job_history_lifetime: Option<TimeSpan>,
    pub(super) hadoop_login: Option<HadoopLogin>,
    pub(super) trash_lifetime: Option<TimeSpan>,
    pub(super) audit_log_size: Option<Size>,
    pub(super) connections_max: Option<u32>,
    pub(super) http_hosts: Option<Vec<String>>,
    pub(super) task_readable: Option<Vec<PathBuf>>,
    pub(super) task_writable: Option<Vec<PathBuf>>,
    pub(super) task_network: Option<Vec<String>>,
    pub(super) task_processes: Option<u32>,
    pub(super) task_scratch_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) queues: BTreeMap<String, QueueSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum IoEngine {
    IoUring,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum HadoopLogin {
    None,
    Token,
    Simple,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Policy {
    Fifo,
    Fair,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table with weight, submit or administer")]
pub(super) struct QueueSettings {
    pub(super) weight: Option<u32>,
    pub(super) submit: Option<String>,
    pub(super) administer: Option<String>,
}
