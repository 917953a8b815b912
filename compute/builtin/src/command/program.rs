//! The command line of a stage: how it is started, and what can be found wrong before it runs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use keelfs_compute_core::task::Task;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::environment::variables;
use super::lookup::{pipeline, script_fault};
use super::pipefail::{self, notes};

/// A Unix socket's path has at most 107 bytes, and Python's `multiprocessing` adds up to 36 to
/// `TMPDIR`.
const TMPDIR_BYTES_MAX: usize = 71;

pub(super) enum CommandLine {
    /// A line for `/bin/sh -c`.
    Shell(String),
    /// A program and its arguments.
    Words(Vec<String>),
}

impl CommandLine {
    /// The command for an error message. It is on one line, since the job history keeps only the
    /// first line of an error.
    pub(super) fn excerpt(&self) -> String {
        let text = match self {
            CommandLine::Shell(line) => line.clone(),
            CommandLine::Words(words) => words.join(" "),
        };
        format!("`{}`", text.trim().replace('\n', " "))
    }

    /// The programs that the command runs, as far as that can be told without running anything.
    fn names(&self) -> Vec<&str> {
        match self {
            CommandLine::Shell(line) => pipeline(line),
            CommandLine::Words(words) => vec![&words[0]],
        }
    }

    pub(super) fn command(&self, task: &Task) -> Result<Command> {
        let words = match self {
            CommandLine::Shell(line) => &vec!["/bin/sh".into(), "-c".into(), line.clone()],
            CommandLine::Words(words) => words,
        };
        let words =
            pipefail::prepare(words).map_err(|error| format!("prepare a script: {error}"))?;
        let mut command = Command::new(&words[0]);
        command.envs(short_tmpdir().map(|dir| ("TMPDIR", dir)));
        command.args(&words[1..]).envs(variables(task)?);
        command.env(notes::VARIABLE, notes::file());
        Ok(command)
    }

    /// Fails if a program that the command names is missing or cannot run.
    pub(super) fn check(&self, task: &Task) -> Result<()> {
        for name in self.names() {
            if let Some(fault) = script_fault(name) {
                fatal!("the script {name:?} {fault}");
            }
            let mut lookup = Command::new("/bin/sh");
            lookup.args(["-c", r#"command -v -- "$0""#, name]).envs(variables(task)?);
            if !lookup.stdout(Stdio::null()).status()?.success() {
                fatal!(
                    "the command {name:?} does not exist on the node; is it a file to be shipped?"
                );
            }
        }
        Ok(())
    }
}

/// A short name for the task's `TMPDIR`, if its own is too long for a socket in it. The name leads
/// through a descriptor that this process keeps open.
fn short_tmpdir() -> Option<PathBuf> {
    static PARENT: OnceLock<Option<File>> = OnceLock::new();
    let dir = Some(std::env::temp_dir()).filter(|dir| dir.as_os_str().len() > TMPDIR_BYTES_MAX)?;
    // The descriptor is that of the parent directory, since programs such as `find` do not follow a
    // link at the end of a path.
    let parent = PARENT.get_or_init(|| File::open(dir.parent()?).ok()).as_ref()?;
    let link = format!("/proc/{}/fd/{}", std::process::id(), parent.as_raw_fd());
    Some(PathBuf::from(link).join(dir.file_name()?))
}
