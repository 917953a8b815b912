//! One NameNode or DataNode process, on a disk that the test controls.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use keelfs_disk::faults::{self, Action, Op, Rule};
use rustix::process::{Pid, Signal, kill_process};

use super::{Port, keelfs, wait_for};

/// One node of a test cluster. On drop its process is killed, and its log is printed if the test is
/// failing.
pub(crate) struct Node {
    /// Such as `nn1` or `dn3`.
    pub(crate) name: String,
    pub(crate) port: Port,
    /// Holds `node.toml`, `log`, `faults/` and the node's own `data/`.
    pub(crate) home: PathBuf,
    /// The proxy through which other processes reach this node, if any.
    pub(super) front: OnceLock<String>,
    process: Mutex<Option<Child>>,
}

impl Node {
    pub(super) fn new(name: String, home: PathBuf) -> Node {
        fs::create_dir_all(home.join("faults")).unwrap();
        Node { name, port: Port::claim(), home, front: OnceLock::new(), process: Mutex::default() }
    }

    /// The address at which other processes reach this node.
    pub(crate) fn address(&self) -> String {
        self.front.get().cloned().unwrap_or_else(|| self.port.address())
    }

    /// A NameNode's id.
    pub(crate) fn id(&self) -> u64 {
        self.name[2..].parse().unwrap()
    }

    /// The command that runs the node, for a test to add to.
    pub(crate) fn command(&self) -> Command {
        let role = if self.name.starts_with("nn") { "namenode" } else { "datanode" };
        let log = File::options().create(true).append(true).open(self.home.join("log")).unwrap();
        let mut command = keelfs(&self.home);
        command.args([role, "--config", "node.toml"]).env_remove("KEELFS_LOG").stderr(log);
        // The fault injector's journal cannot follow a node onto a `SmallDisk`, so such a node runs
        // without it.
        if !self.home.join("disk").exists() {
            command.env(faults::VARIABLE, self.home.join("faults"));
        }
        command
    }

    pub(crate) fn start(&self) {
        self.start_with(self.command());
    }

    /// Kills the node if it runs, removes any fault rule from its disk, and starts it with
    /// `command`.
    pub(crate) fn start_with(&self, mut command: Command) {
        self.kill();
        self.lift_rule();
        *self.process.lock().unwrap() = Some(command.spawn().unwrap());
    }

    pub(crate) fn pid(&self) -> u32 {
        self.try_pid().expect("the node was started")
    }

    pub(crate) fn try_pid(&self) -> Option<u32> {
        self.process.lock().unwrap().as_ref().map(Child::id)
    }

    pub(crate) fn resident_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// The processor time that the process has used, in ticks of 10 ms.
    pub(crate) fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    pub(crate) fn is_running(&self) -> bool {
        let mut process = self.process.lock().unwrap();
        process.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
        // Threads run on until one of them is scheduled to take the signal.
        if signal == Signal::STOP {
            let runs = |thread: fs::DirEntry| {
                let status = fs::read_to_string(thread.path().join("status"));
                status.is_ok_and(|text| ["\tR (", "\tS ("].iter().any(|state| text.contains(state)))
            };
            let threads = || fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
            wait_for("the node to stop", || (!threads().any(runs)).then_some(()));
        }
    }

    /// Sends SIGKILL, and returns when the process is gone.
    pub(crate) fn kill(&self) {
        if let Some(mut child) = self.process.lock().unwrap().take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Makes each `op` on a path that contains `path` go wrong from now on.
    pub(crate) fn set_rule(&self, op: Op, path: &str, action: Action) {
        faults::set_rule(&self.home.join("faults"), Some(&Rule::new(op, path, action))).unwrap();
    }

    pub(crate) fn delay(&self, op: Op, path: &str, millis: u64) {
        let rule = Rule::delay(op, path, Duration::from_millis(millis));
        faults::set_rule(&self.home.join("faults"), Some(&rule)).unwrap();
    }

    /// Sets the time of day of a node that runs [preloaded](super::cluster::Cluster::preloaded).
    pub(crate) fn skew_clock(&self, seconds: i64) {
        fs::write(self.home.join("skew"), seconds.to_string()).unwrap();
    }

    /// Kills the node, and takes away its directory.
    pub(crate) fn erase(&self) {
        self.power_cut(0);
        fs::remove_dir_all(self.home.join("data")).unwrap();
    }

    /// The lines of `keelfs admin dump`.
    pub(crate) fn dump(&self) -> Vec<serde_json::Value> {
        let lines = super::succeed(keelfs(&self.home).args(["admin", "dump", "data"]));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        wait_for(&format!("{} to log {text:?}", self.name), || {
            self.log().contains(text).then_some(())
        });
    }

    pub(crate) fn lift_rule(&self) {
        faults::set_rule(&self.home.join("faults"), None).unwrap();
    }

    #[track_caller]
    pub(crate) fn await_exit(&self) {
        wait_for(&format!("{} to stop", self.name), || (!self.is_running()).then_some(()));
    }

    /// Simulates a power cut: kills the node and undoes its unsynced writes, all of them with seed
    /// 0, and otherwise some.
    pub(crate) fn power_cut(&self, seed: u64) {
        self.kill();
        faults::power_cut(&self.home.join("faults"), seed).unwrap();
    }

    /// The node's stored files whose names end in `suffix`, in order. The audit log is not one.
    pub(crate) fn files(&self, suffix: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.home.join("data")).sort_by_file_name();
        let paths = entries.into_iter().flatten().map(walkdir::DirEntry::into_path);
        let paths = paths.filter(|path| !path.ends_with("audit.log"));
        paths.filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
    }

    /// The data file of the node's replica of `block`.
    pub(crate) fn replica(&self, block: u64) -> Option<PathBuf> {
        self.files(&format!("/{block}.data")).pop()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.home.join("log")).unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            // A backtrace would push the message of a panic out of the last lines.
            let panic = lines.iter().position(|line| line.contains("panicked at"));
            let shown = panic.map_or(lines.len().saturating_sub(15), |at| at.saturating_sub(5));
            eprintln!("-- {}\n{}", self.name, lines[shown..lines.len().min(shown + 60)].join("\n"));
        }
    }
}
