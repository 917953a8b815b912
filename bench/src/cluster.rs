//! A local cluster with the default settings, run by the `keelfs` that lies beside this program.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keelfs_client::Config;
use rustix::process::Pid;

/// One NameNode and three DataNodes, unless its flags say otherwise. They stop on drop.
pub(crate) struct Cluster {
    executable: PathBuf,
    dir: PathBuf,
}

impl Cluster {
    pub(crate) fn start(scratch: &Path, flags: &[&str]) -> Result<Cluster> {
        let executable = std::env::current_exe()?.with_file_name("keelfs");
        let cluster = Cluster { executable, dir: scratch.join("cluster") };
        cluster.local(&[&["start"], flags].concat())?;
        Ok(cluster)
    }

    /// Starts the nodes that are down.
    pub(crate) fn start_nodes(&self) -> Result<()> {
        self.local(&["start"]).map(drop)
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.dir.join("client.toml")
    }

    pub(crate) fn config(&self) -> Result<Config> {
        Ok(Config::load(self.config_file())?)
    }

    /// `keelfs`, pointed at this cluster.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.env("KEELFS_CONFIG", self.config_file());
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

    /// Runs `keelfs LINE`, whose words are split at spaces, and returns what it printed.
    pub(crate) fn keelfs(&self, line: &str) -> Result<Vec<u8>> {
        self.output(self.command().args(line.split(' ')))
    }

    /// Loads every replica into the page cache, where the DataNodes' direct writes left nothing.
    pub(crate) fn cache_replicas(&self) -> Result<()> {
        Ok(self.replica_files(&["data"]).try_for_each(|path| load_into_cache(&path))?)
    }

    /// What the replicas and their checksums take on the disk.
    pub(crate) fn stored_bytes(&self) -> u64 {
        let files = self.replica_files(&["data", "meta"]).flat_map(|path| path.metadata());
        files.map(|file| file.blocks() * 512).sum()
    }

    fn replica_files(&self, suffixes: &[&str]) -> impl Iterator<Item = PathBuf> {
        let entries = walkdir::WalkDir::new(&self.dir).into_iter().flatten();
        let paths = entries.map(walkdir::DirEntry::into_path);
        paths.filter(|path| path.extension().is_some_and(|end| suffixes.iter().any(|s| end == *s)))
    }

    fn local(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.output(self.command().arg("local").args(args).arg("--dir").arg(&self.dir))
    }

    pub(crate) fn output(&self, command: &mut Command) -> Result<Vec<u8>> {
        let output =
            command.output().with_context(|| format!("run {}", self.executable.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }
}

/// The bytes in a field of a process's status, such as `VmRSS`.
pub(crate) fn memory(pid: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.context("the process has ended")?.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

/// Evicts a file from the page cache and reads it back in. Every contestant's file is loaded this
/// way, since how a file was cached decides the size of its pages, and so the speed of reading it.
pub(crate) fn load_into_cache(path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    io::copy(&mut file, &mut io::sink()).map(drop)
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.local(&["stop"]) {
            eprintln!("cannot stop the cluster: {error:#}");
        }
    }
}
