//! A real `keelfs mount` process.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use keelfs_client::Config;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{keelfs, succeed, wait_for};

/// The environment variable that marks the child process in which one mount test runs.
const ALONE: &str = "KEELFS_TEST_ALONE";

/// The first statement of a test that mounts. It runs the test again in a process of its own.
///
/// In a shared process, any child that another test starts would inherit this test's open files.
/// The child would commit them by closing them, or block on a stalled mount.
///
/// If this machine cannot mount, the test prints a notice and returns, or fails if `CI` is set.
macro_rules! require_mounts {
    () => {
        if !crate::support::mount::should_run_here() {
            return;
        }
    };
}
pub(crate) use require_mounts;

pub(crate) fn should_run_here() -> bool {
    if std::env::var_os(ALONE).is_some() {
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let obstacle = match File::options().read(true).write(true).open("/dev/fuse") {
        Err(error) => format!("/dev/fuse: {error}"),
        Ok(_) if !rustix::process::geteuid().is_root() => "it needs root".into(),
        Ok(_) => {
            let mut alone = Command::new(std::env::current_exe().unwrap());
            let output = succeed(alone.args(["--exact", &test]).env(ALONE, "1"));
            assert!(output.contains(" 1 passed"), "{output}");
            return false;
        }
    };
    assert!(std::env::var_os("CI").is_none(), "this test cannot mount: {obstacle}");
    // Not `eprintln`, which is hidden for a test that passes.
    let notice = format!("\n*** NOT RUN: {test} cannot mount: {obstacle} ***\n");
    io::stderr().write_all(notice.as_bytes()).unwrap();
    false
}

/// A mount process and its folder, which holds `mnt/`, `client.toml` and `log`. On drop, the file
/// system is unmounted and the process is killed.
pub(crate) struct Mount {
    pub(crate) home: TempDir,
    process: Option<Child>,
}

impl Mount {
    pub(crate) fn start(config: &Config, flags: &[&str]) -> Mount {
        let mut mount = Mount::unstarted(config);
        mount.restart(flags);
        mount
    }

    pub(crate) fn unstarted(config: &Config) -> Mount {
        let mount = Mount { home: tempfile::tempdir().unwrap(), process: None };
        fs::set_permissions(mount.home.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(mount.at("")).unwrap();
        let (namenodes, token, timeout) = (config.namenodes(), config.token(), config.timeout());
        let text = format!("namenodes = {namenodes:?}\ntoken = {token:?}\ntimeout = '{timeout:?}'");
        fs::write(mount.config_file(), text).unwrap();
        mount
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.home.path().join("client.toml")
    }

    /// `keelfs`, pointed at the mount's cluster.
    pub(crate) fn keelfs(&self) -> Command {
        let mut command = keelfs(self.home.path());
        command.env("KEELFS_CONFIG", self.config_file()).env_remove("KEELFS_LOG");
        command
    }

    pub(crate) fn restart(&mut self, flags: &[&str]) {
        let log = File::create(self.home.path().join("log")).unwrap();
        let child = self.keelfs().args(["mount", "mnt"]).args(flags).stderr(log).spawn().unwrap();
        let _ = self.process.insert(child);
        wait_for("the mount", || {
            let exited = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(exited, None, "{}", self.log());
            self.log().contains(" mounted ").then_some(())
        });
    }

    /// A path within the mount.
    pub(crate) fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.home.path().join("mnt").join(path)
    }

    /// A shell that runs `script` in the mount.
    pub(crate) fn sh(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-ec", &format!("cd mnt; {script}")]).current_dir(self.home.path());
        command.env("LC_ALL", "C");
        command
    }

    /// The mount's line in the kernel's table of mounts.
    pub(crate) fn listed(&self) -> Option<String> {
        let point = format!(" {}/mnt ", self.home.path().display());
        let table = fs::read_to_string("/proc/mounts").unwrap();
        table.lines().find(|line| line.contains(&point)).map(Into::into)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub(crate) fn await_exit(&mut self) -> ExitStatus {
        wait_for("the mount to end", || self.process.as_mut().unwrap().try_wait().unwrap())
    }

    pub(crate) fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.await_exit();
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if self.listed().is_some() {
            // Unmount by force, so that no process stays blocked on the mount.
            let _ = Command::new("umount").arg("-flc").arg(self.home.path().join("mnt")).output();
        }
        if let Some(mut child) = self.process.take() {
            let _ = (child.kill(), child.wait());
        }
        if std::thread::panicking() {
            eprintln!("-- mount\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

/// The errno of a failed call.
#[track_caller]
pub(crate) fn errno<T>(result: Result<T, impl Into<io::Error>>) -> i32 {
    result.err().expect("the call succeeded").into().raw_os_error().unwrap()
}

/// Closes a file and returns the error of `close`, which dropping the file would discard.
pub(crate) fn close(file: File) -> io::Result<()> {
    // SAFETY: The descriptor is ours, and is not used again.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn read_write(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

/// Compares without printing all the bytes.
#[track_caller]
pub(crate) fn assert_same(actual: &[u8], expected: &[u8]) {
    if actual != expected {
        let first = actual.iter().zip(expected).position(|(actual, expected)| actual != expected);
        panic!(
            "{} bytes, not {}; the first difference is at {first:?}",
            actual.len(),
            expected.len()
        );
    }
}
