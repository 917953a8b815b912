//! Whether this machine is fit for tasks: a probe of each volume, and the operator's script.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use keelfs_executor::scratch_limit::free_bytes;
use keelfs_job_protocol::wire::RunnerResources;
use keelfs_proto::text::printable;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::task::{JoinHandle, spawn_blocking};

/// How long the script may take, and each probe of a volume.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
const OUTPUT_BYTES_MAX: u64 = 1 << 20;
const TROUBLE_CHARS_MAX: usize = 300;

/// The probes that have not returned yet. A hung volume is not probed again, since each probe would
/// take up another thread.
pub(crate) type PendingProbes = HashMap<PathBuf, JoinHandle<io::Result<u64>>>;

/// Probes `dirs` and runs `script`, and fills in the fields about disks and trouble. Of the
/// directories, only the first makes the node unfit by failing, because every task needs it.
pub(crate) async fn check(
    dirs: &[PathBuf],
    script: Option<&Path>,
    limit: Duration,
    pending: &mut PendingProbes,
) -> RunnerResources {
    let mut machine = RunnerResources { disks: dirs.len() as u32, ..RunnerResources::default() };
    for dir in dirs {
        let own = dir.clone();
        let mut asked = pending.remove(dir).unwrap_or_else(|| spawn_blocking(move || probe(&own)));
        let found = match tokio::time::timeout(limit, &mut asked).await {
            Ok(found) => found.expect("a panic stops the node"),
            Err(late) => {
                pending.insert(dir.clone(), asked);
                Err(late.into())
            }
        };
        machine.failed_disks += u32::from(found.is_err());
        match found {
            Ok(free) => machine.disk_available += free,
            Err(error) if *dir == dirs[0] => {
                machine.trouble = format!("cannot write in {}: {error}", dir.display())
            }
            Err(_) => {}
        }
    }
    if let Some(script) = script.filter(|_| machine.trouble.is_empty()) {
        machine.trouble = match tokio::time::timeout(limit, error_line(script)).await {
            Ok(Ok(line)) => line.unwrap_or_default(),
            Ok(Err(error)) => format!("cannot run {}: {error}", script.display()),
            Err(_) => format!("the health script took over {limit:?}"),
        };
    }
    machine
}

/// Writes a small file in `dir`, and returns the free bytes there.
fn probe(dir: &Path) -> io::Result<u64> {
    let mut file = tempfile::tempfile_in(dir)?;
    io::Write::write_all(&mut file, b"probe")?;
    free_bytes(dir)
}

/// Runs the health script, and returns its first line that starts with `ERROR`. As in Hadoop, the
/// exit status is ignored, so that a mistake in a script does not take every node out of service.
async fn error_line(script: &Path) -> io::Result<Option<String>> {
    let mut command = Command::new(script);
    // The script must not inherit the capabilities with which the node confines its tasks.
    // SAFETY: the closure makes one system call, so it may run between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(rustix::thread::clear_ambient_capability_set()?)) };
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (mut output, stdout) = (Vec::new(), child.stdout.take().expect("it is piped"));
    stdout.take(OUTPUT_BYTES_MAX).read_to_end(&mut output).await?;
    child.wait().await?;
    let text = String::from_utf8_lossy(&output);
    let line = text.lines().find(|line| line.starts_with("ERROR"));
    Ok(line.map(|line| printable(line).chars().take(TROUBLE_CHARS_MAX).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_first_volume_or_a_script_that_cannot_run_takes_the_node_out() {
        let home = tempfile::tempdir().unwrap();
        let (good, bad) = (home.path().to_owned(), home.path().join("gone"));
        let machine =
            check(&[good.clone(), bad.clone()], None, TIMEOUT, &mut PendingProbes::new()).await;
        assert_eq!((machine.disks, machine.failed_disks, &*machine.trouble), (2, 1, ""));
        assert!(
            check(&[bad.clone(), good.clone()], None, TIMEOUT, &mut PendingProbes::new())
                .await
                .trouble
                .contains("gone")
        );
        let dirs = [good];
        assert!(
            check(&dirs, Some(&bad), TIMEOUT, &mut PendingProbes::new())
                .await
                .trouble
                .contains("cannot run")
        );
        assert_eq!(
            check(&dirs, Some(Path::new("false")), TIMEOUT, &mut PendingProbes::new())
                .await
                .trouble,
            ""
        );
    }
}
