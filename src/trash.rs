//! Emptying every user's trash, which the leader's process does.

use std::path::Path;
use std::time::Duration;

use keelfs_client::internal::acting_as;
use keelfs_client::{Client, Config, ErrorKind, Result};
use keelfs_proto::token::Secret;
use keelfs_proto::wire::Claims;
use tokio::sync::watch;
use tracing::{info, warn};

/// Things stay for their lifetime, and up to about this part of it more.
const PERIODS: u32 = 24;
const PAUSE_MIN: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(300);

/// Runs for ever, unless there is no trash.
pub(crate) async fn empty(
    cluster: Config,
    secret: Secret,
    lifetime: Duration,
    leading: watch::Receiver<Option<u64>>,
) {
    let (config, period) =
        (acting_as(&cluster, &secret, &Claims::of_cluster()), lifetime / PERIODS);
    while !lifetime.is_zero() {
        tokio::time::sleep(period.clamp(PAUSE_MIN, PAUSE_MAX)).await;
        if leading.borrow().is_some()
            && let Err(error) = sweep(config.clone(), period, lifetime).await
            && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ReadOnly)
        {
            warn!(%error, "cannot empty the trash");
        }
    }
}

async fn sweep(config: Config, period: Duration, lifetime: Duration) -> Result<()> {
    let (client, homes) = (Client::connect(config).await?, Path::new("/user"));
    let mut failure = None;
    for home in client.list(homes).await?.into_iter().filter(|entry| entry.status.is_dir()) {
        match client.expire_trash(homes.join(&home.name).join(".Trash"), period, lifetime).await {
            Ok(0) => {}
            Ok(_) => info!(user = ?home.name, "old trash was deleted"),
            // The next user's may fare better.
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(()), Err)
}
