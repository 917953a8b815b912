//! `--background`: the command runs itself again as a child, which writes one byte to its standard
//! output once it has mounted. The parent then returns, and leaves the child running.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use keelfs_proto::settings::default_local_dir;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

/// Set in the child's environment.
const CHILD: &str = "KEELFS_MOUNT_CHILD";

pub(super) fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Starts the child, and returns once the child has mounted or failed. Until then the child shares
/// this process's standard error, and so prints its own error.
pub(super) async fn spawn() -> Result<ExitCode> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(&super::fstab::arguments()?[1..]).env(CHILD, "1");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    if child.stdout.take().expect("it is piped").read_u8().await.is_ok() {
        return Ok(ExitCode::SUCCESS);
    }
    let status = child.wait().await?;
    let code = status.code().with_context(|| format!("the mount's process ended with {status}"))?;
    Ok(ExitCode::from(code.max(1) as u8))
}

pub(super) fn open_log(chosen: Option<&Path>) -> Result<File> {
    let open = |path: &Path| File::options().create(true).append(true).open(path);
    if let Some(path) = chosen {
        return open(path).with_context(|| format!("the log {}", path.display()));
    }
    let default = || -> Result<File> {
        let path = default_local_dir()?.with_file_name("mount.log");
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        Ok(open(&path)?)
    };
    // At boot, the home directory may be missing or read-only.
    default().or_else(|error| {
        eprintln!("keelfs: this mount keeps no log; choose a file with --log ({error})");
        Ok(open(Path::new("/dev/null"))?)
    })
}

/// Leaves the terminal and the working directory, and lets the parent return.
pub(super) fn detach(log: &File) -> Result<()> {
    // `setsid` fails only for the leader of a process group, which a new child is not.
    let _ = rustix::process::setsid();
    std::env::set_current_dir("/")?;
    rustix::stdio::dup2_stderr(log)?;
    // The parent may have been killed, and the mount is wanted all the same.
    let _ = std::io::stdout().write_all(b"\n");
    Ok(rustix::stdio::dup2_stdout(log)?)
}
