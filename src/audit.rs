//! The audit log's files: lines of JSON, of which the oldest are dropped past a size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// `audit.log`, and then `audit.log.1` and so on.
const FILES: u64 = 8;
/// Past this, callers wait for the disk, so that no line is lost to load.
const QUEUED_LINES_MAX: usize = 4096;
const BATCH_BYTES: usize = 64 * 1024;
/// After the queue has run empty. Lines gather meanwhile, where each would wake the thread.
const PAUSE_WHEN_IDLE: Duration = Duration::from_millis(20);

/// The newest file, and the size at which it is put aside.
static DESTINATION: OnceLock<(PathBuf, u64)> = OnceLock::new();

/// Until this is called, and with a `size` of 0, lines are dropped. The node makes the folder.
pub(crate) fn write_to(folder: &Path, size: u64) {
    if size > 0 {
        DESTINATION.get_or_init(|| (folder.join("audit.log"), size / FILES));
    }
}

/// The lines that are queued are written when the guard is dropped.
///
/// With `is_lossy`, lines are dropped when the queue is full. That is for a DataNode, whose log is on its
/// first volume: if that disk hangs, callers who waited for it would stop the whole node.
pub(crate) fn writer(is_lossy: bool) -> (NonBlocking, WorkerGuard) {
    let builder =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES_MAX).lossy(is_lossy);
    builder.thread_name("audit").finish(Batch::default())
}

#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    is_failing: bool,
}

impl Write for Batch {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.lines.extend_from_slice(line);
        if self.lines.len() >= BATCH_BYTES {
            self.store();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.store();
        std::thread::sleep(PAUSE_WHEN_IDLE);
        Ok(())
    }
}

impl Batch {
    fn store(&mut self) {
        if let Some((path, size)) = DESTINATION.get().filter(|_| !self.lines.is_empty()) {
            let outcome = append(path, *size, &self.lines);
            if let (false, Err(error)) =
                (std::mem::replace(&mut self.is_failing, outcome.is_err()), outcome)
            {
                tracing::error!(file = %path.display(), %error, "lines of the audit log are being lost");
            }
        }
        self.lines.clear();
    }
}

/// The file is opened each time, so it may be moved or deleted.
fn append(path: &Path, size: u64, lines: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).mode(0o600).open(path)?;
    file.write_all(lines)?;
    if file.metadata()?.size() >= size {
        let numbered = |number: u64| path.with_extension(format!("log.{number}"));
        for number in (1..FILES - 1).rev().filter(|number| numbered(*number).exists()) {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
        fs::rename(path, numbered(1))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_lines_are_dropped() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("audit.log");
        (10..31).for_each(|line| append(&path, 6, format!("{line}\n").as_bytes()).unwrap());
        let read =
            |suffix| fs::read_to_string(home.path().join(format!("audit.log{suffix}"))).unwrap();
        assert_eq!(["", ".1", ".7"].map(read), ["30\n", "28\n29\n", "16\n17\n"]);
        assert_eq!(fs::read_dir(home.path()).unwrap().count() as u64, FILES);
    }
}
