//! The logs of running attempts, which the data port gives to whoever has the job's key.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_job_protocol::wire::AttemptId;
use keelfs_proto::{Result, fail};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct RunningLogs(Mutex<BTreeMap<AttemptId, RunningLog>>);

struct RunningLog {
    /// The hash of the job's key. A `Hash` is compared in constant time.
    key: blake3::Hash,
    live: Arc<LiveAttempt>,
}

impl RunningLogs {
    pub(crate) fn add(&self, attempt: AttemptId, job_key: &[u8], live: Arc<LiveAttempt>) {
        let key = blake3::hash(job_key);
        self.0.lock().insert(attempt, RunningLog { key, live });
    }

    pub(crate) fn remove(&self, attempt: &AttemptId) {
        self.0.lock().remove(attempt);
    }

    /// What the attempt has written so far.
    pub(crate) fn read(&self, attempt: &AttemptId, job_key: &[u8]) -> Result<Vec<u8>> {
        let key = blake3::hash(job_key);
        match self.0.lock().get(attempt) {
            Some(found) if found.key == key => Ok(found.live.log.lock().to_bytes()),
            Some(_) => fail!(Unauthenticated, "the key is not that of {}", attempt.job),
            None => fail!(NotFound, "the node is not running {attempt}"),
        }
    }
}
