//! The compactor that a DataNode's process hosts.

use std::time::{Duration, Instant};

use keelfs_client::internal::Compactor;
use keelfs_client::{Client, Config};
use tokio::time::sleep;
use tracing::{debug, info, warn};

const USER: &str = "keelfs";
/// A connection is made anew, with a new token, when half of this has passed.
const TOKEN_LIFETIME: Duration = Duration::from_secs(96 * 3600);

/// Asks the leader for work for ever, at every heartbeat while there is none.
pub(crate) async fn run(node: keelfs_datanode::Config, cluster: Config, bytes_per_second: u64) {
    loop {
        let token = node.secret.user_token(USER, &[], true, TOKEN_LIFETIME);
        match Client::connect(cluster.clone().with_token(token)).await {
            Ok(client) => {
                let compactor = Compactor::new(client, node.advertise.clone(), bytes_per_second);
                work(&compactor, node.heartbeat).await;
            }
            // The node's heartbeats say so more loudly.
            Err(error) => debug!(%error, "the compactor cannot connect"),
        }
        sleep(node.heartbeat).await;
    }
}

async fn work(compactor: &Compactor, pause: Duration) {
    let connected = Instant::now();
    while connected.elapsed() < TOKEN_LIFETIME / 2 {
        match compactor.work().await {
            Ok(Some(bytes)) => info!(bytes, "compacted"),
            Ok(None) => sleep(pause).await,
            Err(error) => {
                warn!(%error, "cannot compact");
                sleep(10 * pause).await;
            }
        }
    }
}
