//! An attempt's log as a file in its submitter's home. It is also saved while the attempt runs, so
//! that most of it outlasts a node that dies.

use std::path::Path;
use std::time::Duration;

use keelfs_client::{Client, Config, CreateOptions, Result};
use keelfs_job_protocol::logs::UNFINISHED;
use keelfs_job_protocol::wire::LogReceipt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::log::Log;

/// The pause between saves doubles from the minimum to the maximum. So a short attempt saves its
/// log once, and a long one once a minute, if it has written more.
const SAVE_PAUSE_MIN: Duration = Duration::from_secs(1);
const SAVE_PAUSE_MAX: Duration = Duration::from_secs(60);

/// Saves `log` from time to time, and once more when the attempt is `done`.
pub(crate) async fn keep_saved(
    config: &Config,
    path: &Path,
    log: &Mutex<Log>,
    done: &CancellationToken,
) -> LogReceipt {
    let (mut pause, mut saved) = (SAVE_PAUSE_MIN, 0);
    while tokio::time::timeout(pause, done.cancelled()).await.is_err() {
        let written = log.lock().written();
        if written > saved {
            let text = [&log.lock().to_bytes(), UNFINISHED.as_bytes()].concat();
            // A failure here is not reported, since the last save replaces this one.
            saved = save(config, path, text).await.map_or(saved, |()| written);
            pause = SAVE_PAUSE_MAX.min(2 * pause);
        }
    }
    let mut receipt =
        LogReceipt { bytes: log.lock().written(), is_final: true, ..LogReceipt::default() };
    let text = log.lock().to_bytes();
    if !text.is_empty()
        && let Err(error) = save(config, path, text).await
    {
        tracing::warn!(?path, %error, "cannot save a task's log");
        (receipt.error, receipt.end) = (error.to_string(), log.lock().last_lines().into());
    }
    receipt
}

/// Each save has its own session, since an open session can hold a block open and so delay a drain.
async fn save(config: &Config, path: &Path, text: Vec<u8>) -> Result<()> {
    let client = Client::connect(config.clone()).await?;
    let options = CreateOptions::new().parents(true).parent_mode(0o755).mode(0o600).overwrite(true);
    let written = client.write(path, text, &options).await;
    // If this fails, the session expires.
    let _ = client.close().await;
    written
}
