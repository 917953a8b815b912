//! A local cluster with the default settings, run by the `keelfs` that lies beside this program.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keelfs_client::Config;
use rustix::process::Pid;

/// One NameNode and three DataNodes. They stop on drop.
pub(crate) struct Cluster {
    executable: PathBuf,
    pub(crate) dir: PathBuf,
}

impl Cluster {
    pub(crate) fn start(scratch: &Path) -> Result<Cluster> {
        let executable = std::env::current_exe()?.with_file_name("keelfs");
        let cluster = Cluster { executable, dir: scratch.join("cluster") };
        cluster.start_nodes()?;
        Ok(cluster)
    }

    /// Starts those that are down.
    pub(crate) fn start_nodes(&self) -> Result<()> {
        self.local(&["start"]).map(drop)
    }

    pub(crate) fn config(&self) -> Result<Config> {
        Ok(Config::load(self.dir.join("client.toml"))?)
    }

    /// `keelfs`, pointed at this cluster.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.env("KEELFS_CONFIG", self.dir.join("client.toml"));
        command
    }

    /// The name and the process of each node that is up.
    pub(crate) fn processes(&self) -> Result<Vec<(String, Pid)>> {
        let status: serde_json::Value =
            serde_json::from_slice(&self.local(&["status", "--json"])?)?;
        let process = |node: &serde_json::Value| {
            Some((node["name"].as_str()?.into(), Pid::from_raw(node["pid"].as_i64()? as i32)?))
        };
        Ok(status["nodes"].as_array().into_iter().flatten().filter_map(process).collect())
    }

    fn local(&self, args: &[&str]) -> Result<Vec<u8>> {
        let output = self.command().arg("local").args(args).arg("--dir").arg(&self.dir).output();
        let output = output.with_context(|| format!("run {}", self.executable.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.local(&["stop"]) {
            eprintln!("cannot stop the cluster: {error:#}");
        }
    }
}
