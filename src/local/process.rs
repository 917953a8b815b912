//! The process of one local node.
//!
//! No pid is stored, since a stored one could come to mean another process. A node holds a POSIX
//! lock on a file in its folder for as long as it lives, and the kernel says who the holder is.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;
use rustix::io::{Errno, FdFlags};
use rustix::process::{self, Flock, FlockType, Pid, Signal};

use super::plan::Role;

/// How often a wait for a node or a lock checks again.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LOG_TAIL_LINES: usize = 10;
const LOG_TAIL_BYTES_MAX: u64 = 16 * 1024;

/// How long a node may outlive the command that starts it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// The node runs until it is stopped.
    Detached,
    /// The kernel kills the node when the thread that started the node ends, in whatever way.
    BoundToParent,
}

/// A node's folder, and the process that runs in that folder, if any.
pub(super) struct NodeProcess {
    pub(super) dir: PathBuf,
}

impl NodeProcess {
    pub(super) fn config_file(&self) -> PathBuf {
        self.dir.join("node.toml")
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.dir.join("node.log")
    }

    fn lock_file(&self) -> PathBuf {
        self.dir.join("node.lock")
    }

    /// Starts the node in a session of its own, away from the terminal and its signals.
    pub(super) fn spawn(&self, role: Role, lifetime: Lifetime) -> io::Result<Child> {
        let log = File::options().create(true).append(true).open(self.log_file())?;
        let lock = File::create(self.lock_file())?;
        let parent = process::getpid();
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(role.command()).arg("--config").arg(self.config_file());
        command.current_dir(&self.dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let prepare = move || {
            process::setsid()?;
            // A POSIX lock survives `exec` if its descriptor does.
            rustix::io::fcntl_setfd(&lock, FdFlags::empty())?;
            rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive)?;
            if lifetime == Lifetime::BoundToParent {
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                if process::getppid() != Some(parent) {
                    return Err(Errno::SRCH.into());
                }
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls. It neither allocates nor takes a lock in
        // memory, so it may run between `fork` and `exec`.
        unsafe { command.pre_exec(prepare) }.spawn()
    }

    /// The node's pid, or `None` if it is down. A zombie holds no locks, and so is down.
    pub(super) fn pid(&self) -> Result<Option<Pid>> {
        let find = || -> Result<Option<Pid>> {
            let lock = match File::open(self.lock_file()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };
            let holder = process::fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock))?;
            holder.map(|holder| holder.pid.context("it runs in another pid namespace")).transpose()
        };
        find().with_context(|| format!("find the node in {}", self.dir.display()))
    }

    /// Signals the node if it is up, and says whether it was.
    pub(super) fn signal(&self, signal: Signal) -> Result<bool> {
        let Some(pid) = self.pid()? else { return Ok(false) };
        match process::kill_process(pid, signal) {
            Ok(()) => Ok(true),
            Err(Errno::SRCH) => Ok(false),
            Err(error) => Err(error).context(format!("signal the node in {}", self.dir.display())),
        }
    }

    pub(super) fn log_length(&self) -> u64 {
        fs::metadata(self.log_file()).map_or(0, |metadata| metadata.len())
    }

    /// The last lines of the log that follow `offset`, indented.
    pub(super) fn log_tail(&self, offset: u64) -> io::Result<String> {
        let mut log = File::open(self.log_file())?;
        let start = self.log_length().saturating_sub(LOG_TAIL_BYTES_MAX).max(offset);
        log.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        log.take(LOG_TAIL_BYTES_MAX).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let skipped = text.lines().count().saturating_sub(LOG_TAIL_LINES);
        Ok(text.lines().skip(skipped).map(|line| format!("\n  {line}")).collect())
    }
}

/// Whether a process has been sent SIGKILL and has not exited yet. Such a node still holds its lock
/// and its port, but must not be taken for a running one.
pub(super) fn is_being_killed(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()));
    let status = status.unwrap_or_default();
    let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
    let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    pending.is_some_and(|mask| mask & (1 << (Signal::KILL.as_raw() - 1)) != 0)
}
