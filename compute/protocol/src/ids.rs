//! Names of jobs and attempts, in Hadoop's forms, and paths on the wire.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use keelfs_proto::paths::SYSTEM_DIR;
pub use keelfs_proto::paths::home;

use crate::wire::AttemptId;

/// The id of the `number`th job of the leader whose term began at `epoch`.
pub fn job_id(epoch: &str, number: u64) -> String {
    format!("job_{epoch}_{number:04}")
}

/// Whether `text` is safe as the name of a job's files.
pub fn is_job_id(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    text.starts_with("job_") && text.len() < 64 && is_plain
}

/// What a map's output adds to the fingerprint of a reduce that reads it. The shares are summed, so
/// the order in which the outputs are fetched does not matter.
pub fn input_fingerprint_term(map: u32, fingerprint: u64) -> u64 {
    let hash = blake3::hash(&(u128::from(map) << 64 | u128::from(fingerprint)).to_be_bytes());
    u64::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"))
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

impl AttemptId {
    /// The reverse of [`fmt::Display`].
    pub fn parse(text: &str) -> Option<AttemptId> {
        let mut parts = text.strip_prefix("attempt_")?.rsplitn(4, '_');
        let (number, task) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let (reduce, job) = (parts.next()? == "r", format!("job_{}", parts.next()?));
        Some(AttemptId { job, reduce, task, number }).filter(|id| id.to_string() == text)
    }

    /// Such as `1700000000000_0001_m_000007`.
    pub fn task_stem(&self) -> String {
        let kind = if self.reduce { 'r' } else { 'm' };
        format!("{}_{kind}_{:06}", self.job.trim_start_matches("job_"), self.task)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt_{}_{}", self.task_stem(), self.number)
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn path_bytes(path: impl AsRef<Path>) -> Bytes {
    Bytes::copy_from_slice(path.as_ref().as_os_str().as_bytes())
}

/// The directory of the cluster's own files.
pub fn system_dir() -> PathBuf {
    Path::new("/").join(SYSTEM_DIR)
}

/// The files that a user has shipped, named by digest.
pub fn shipped_dir(user: &str) -> PathBuf {
    home(user).join(".keelfs/shipped")
}

/// A directory for each job whose tasks have written to standard error.
pub fn logs_dir(user: &str) -> PathBuf {
    home(user).join(".keelfs/logs")
}

/// The directory for intermediate outputs: what the first of two chained jobs writes for the
/// second, and what a replayed task writes.
pub fn steps_dir(user: &str) -> PathBuf {
    home(user).join(".keelfs/steps")
}

/// Whether `path` is the system directory, or the `.keelfs` directory in a user's home.
pub fn is_job_system_dir(path: &Path) -> bool {
    path == system_dir()
        || (path.ends_with(".keelfs") && path.ancestors().nth(2) == Some(&home("")))
}

/// The first argument of a task's process. The second is the file with its assignment.
pub const TASK_FLAG: &str = "--keelfs-task";
