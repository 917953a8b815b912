//! A cluster that the real `keelfs local start` runs in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use keelfs_client::Config;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{keelfs, succeed};

/// A cluster made by `keelfs local start`. Its nodes are stopped on drop.
pub(crate) struct LocalCluster {
    home: TempDir,
}

impl LocalCluster {
    /// Runs `keelfs local start` with `flags`, such as `["--datanodes", "1"]`.
    pub(crate) fn start(flags: &[&str]) -> LocalCluster {
        let cluster = LocalCluster::unstarted();
        succeed(cluster.local("start").args(flags));
        cluster
    }

    /// A place for a cluster, with nothing in it yet.
    pub(crate) fn unstarted() -> LocalCluster {
        LocalCluster { home: tempfile::tempdir().unwrap() }
    }

    /// A folder for the test's own files. Commands run in it, and it is their `HOME`.
    pub(crate) fn scratch(&self) -> &Path {
        self.home.path()
    }

    /// The cluster's `--dir`.
    pub(crate) fn dir(&self) -> PathBuf {
        self.scratch().join("cluster")
    }

    /// An administrator's configuration.
    pub(crate) fn config(&self) -> Config {
        Config::load(self.dir().join("client.toml")).unwrap()
    }

    /// `keelfs`, pointed at this cluster.
    pub(crate) fn command(&self) -> Command {
        let mut command = keelfs(self.scratch());
        command.env("KEELFS_CONFIG", self.dir().join("client.toml"));
        command
    }

    /// Runs `keelfs ARGS`, and returns its output whether it succeeds or fails.
    pub(crate) fn run(&self, args: &[&str]) -> Output {
        self.command().args(args).output().unwrap()
    }

    /// Runs `keelfs ARGS`, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn ok(&self, args: &[&str]) -> String {
        succeed(self.command().args(args))
    }

    /// `keelfs local VERB --dir DIR`.
    pub(crate) fn local(&self, verb: &str) -> Command {
        let mut command = self.command();
        command.args(["local", verb, "--dir"]).arg(self.dir());
        command
    }

    /// The `nodes` of `local status --json`.
    pub(crate) fn nodes(&self) -> Vec<Value> {
        let status = succeed(self.local("status").arg("--json"));
        serde_json::from_str::<Value>(&status).unwrap()["nodes"].as_array().unwrap().clone()
    }

    /// The process of a node such as `dn1`, if it is up.
    pub(crate) fn pid(&self, name: &str) -> Option<Pid> {
        let node = self.nodes().into_iter().find(|node| node["name"] == name).unwrap();
        node["pid"].as_i64().map(|pid| Pid::from_raw(pid as i32).unwrap())
    }

    /// Sends a node SIGKILL.
    pub(crate) fn kill(&self, name: &str) {
        kill_process(self.pid(name).unwrap(), Signal::KILL).unwrap();
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        // This fails if the cluster was never made, and then there is nothing to stop.
        let _ = self.local("stop").output();
    }
}
