//! What an attempt shares with its runner while it runs: its reports, its log, and ways to end it.

use std::sync::OnceLock;
use std::time::Duration;

use keelfs_job_protocol::wire::{AttemptId, Report, RunningAttempt};
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::log::Log;

/// The status of an attempt whose processes are trials.
pub(crate) const SEARCHING: &str = "has failed; looking for the record that caused it";

/// The state of a running attempt, which its runner reads and through which the runner ends it.
#[derive(Default)]
pub struct LiveAttempt {
    pub stop: CancellationToken,
    /// The latest report, or `None` until the attempt's process has made one.
    pub report: Mutex<Option<Report>>,
    pub log: Mutex<Log>,
    /// The task's own process, while there is one.
    pub process: Mutex<Option<Pid>>,
    /// The attempt's progress when it failed. From then on, its processes are trials.
    pub(crate) failed_at: OnceLock<f32>,
    /// Whether the log is also written to this process's standard error.
    pub(crate) echoes: bool,
    /// Why the runner has made the attempt fail, if it has.
    eviction: watch::Sender<Option<String>>,
}

impl LiveAttempt {
    /// For an attempt in a local job or a replay, which ends early only if `stop` is cancelled.
    pub fn until(stop: CancellationToken, echoes: bool) -> LiveAttempt {
        LiveAttempt { stop, echoes, ..LiveAttempt::default() }
    }

    /// Makes the attempt fail with `reason`. In contrast, an attempt that is ended through `stop`
    /// counts as killed, and is not reported.
    pub fn evict(&self, reason: String) {
        self.eviction.send_replace(Some(reason));
    }

    /// Waits for [`LiveAttempt::evict`], and returns the reason.
    pub(crate) async fn evicted(&self) -> String {
        let mut eviction = self.eviction.subscribe();
        let reason = eviction.wait_for(Option::is_some).await.expect("the sender is in `self`");
        reason.clone().unwrap_or_default()
    }

    pub fn is_ending(&self) -> bool {
        self.stop.is_cancelled() || self.eviction.borrow().is_some()
    }

    pub fn to_wire(&self, id: &AttemptId, elapsed: Duration) -> RunningAttempt {
        let (report, log) = (self.report.lock().clone(), self.log.lock().last_lines().into());
        let (activity, elapsed_ms) =
            (report.as_ref().map(|report| report.activity), elapsed.as_millis() as u64);
        let Report { progress, status, .. } = report.unwrap_or_default();
        let (progress, status) =
            self.failed_at.get().map_or((progress, status), |at| (*at, SEARCHING.into()));
        RunningAttempt {
            id: Some(id.clone()),
            progress,
            status,
            log,
            log_bytes: Some(self.log.lock().written()),
            activity,
            elapsed_ms,
            host: String::new(),
        }
    }
}
