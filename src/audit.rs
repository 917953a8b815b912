//! The audit log's files: one JSON audit record a line, rotated by size. `keelfs_net::audit` makes
//! the records, and a thread here writes them in batches.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// How many files are kept: `audit.log`, and `audit.log.1` to `audit.log.7` from newer to older.
const FILES: u64 = 8;
/// The length of the writer thread's queue. [`writer`] says what happens when it is full.
const QUEUED_LINES_MAX: usize = 4096;
const BATCH_BYTES: usize = 64 * 1024;
/// How long the writer thread sleeps once its queue is empty. Records gather meanwhile; without the
/// pause, each record would wake the thread.
const PAUSE_WHEN_IDLE: Duration = Duration::from_millis(20);

/// The path of the current file, and the size at which it is rotated.
static DESTINATION: OnceLock<(PathBuf, u64)> = OnceLock::new();

/// Starts keeping at most about `size` bytes of audit log in `folder`, which the node creates.
/// Records are dropped before this call, and always if `size` is 0.
pub(crate) fn write_to(folder: &Path, size: u64) {
    if size > 0 {
        DESTINATION.get_or_init(|| (folder.join("audit.log"), size / FILES));
    }
}

/// Starts the writer thread. Dropping the guard writes the records that are still queued.
///
/// When the queue is full, callers wait for the disk, so that load cannot lose a record. With
/// `is_lossy` the record is dropped instead. A DataNode needs that, because its log is on its first
/// volume: if that disk hung, the waiting callers would stop the whole node.
pub(crate) fn writer(is_lossy: bool) -> (NonBlocking, WorkerGuard) {
    let builder =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES_MAX).lossy(is_lossy);
    builder.thread_name("audit").finish(Batch::default())
}

/// Records that wait to be appended to the file in one write.
#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    /// Whether the last append failed. Only the first failure of a series is logged.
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

/// Appends `lines`, and rotates the files if the current one has reached `size`. The file is opened
/// on every call, so an operator may move or delete it at any time.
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
