//! Retrying the steps of a job's lifecycle while the cluster cannot take them.

use std::time::Duration;

/// How long a step is retried while the cluster is unavailable or read-only.
pub(super) const TRANSIENT_RETRY_TIME: Duration = Duration::from_secs(600);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The pause between tries to resume a suspended job, or to store an ended job's history.
pub(super) const WRITE_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The pause before a job is resumed again. If this leader has been deposed, its term ends first.
pub(super) const RESUME_PAUSE: Duration = Duration::from_secs(10);

/// Evaluates a step until it succeeds, fails with an error that is not transient, or has been tried
/// for [`TRANSIENT_RETRY_TIME`]. A macro lets the step borrow mutably, as a closure's future could
/// not.
macro_rules! retry_transient {
    ($step:expr) => {{
        use keelfs_client::ErrorKind::{OutcomeUnknown, ReadOnly, SessionExpired, Unavailable};
        use $crate::lifecycle::retry::{RETRY_PAUSE, TRANSIENT_RETRY_TIME};
        let deadline = std::time::Instant::now() + TRANSIENT_RETRY_TIME;
        loop {
            match async { $step }.await {
                keelfs_client::Result::Err(error)
                    if matches!(
                        error.kind(),
                        Unavailable | OutcomeUnknown | ReadOnly | SessionExpired
                    ) && std::time::Instant::now() < deadline =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                outcome => break outcome,
            }
        }
    }};
}

pub(super) use retry_transient;
