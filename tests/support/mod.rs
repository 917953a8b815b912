//! What the integration tests share.

pub(crate) mod local;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Generous, because tests run side by side in debug builds.
const PATIENCE: Duration = Duration::from_secs(60);

/// The executable, run in `home` and cut off from the developer's own clusters.
pub(crate) fn keelfs(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelfs"));
    command.current_dir(home).env("HOME", home).env_remove("KEELFS_CONFIG").stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Runs a command that must fail in an orderly way, and returns its standard error.
#[track_caller]
pub(crate) fn refuse(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?}: {}\n{stderr}",
        output.status
    );
    stderr.into_owned()
}

/// Polls until `probe` finds something.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
