//! The compactor that a DataNode's process hosts.

use keelfs_client::internal::{Compactor, acting_as};
use keelfs_client::{Client, Config};
use keelfs_proto::wire::Claims;
use tokio::time::sleep;
use tracing::{debug, info, warn};

/// Asks the leader for work for ever, at every heartbeat while there is none.
pub(crate) async fn run(node: keelfs_datanode::Config, cluster: Config, bytes_per_second: u64) {
    let (config, pause) =
        (acting_as(&cluster, &node.secret, &Claims::of_cluster()), node.heartbeat);
    let client = loop {
        match Client::connect(config.clone()).await {
            Ok(client) => break client,
            // The node's heartbeats say so more loudly.
            Err(error) => debug!(%error, "the compactor cannot connect"),
        }
        sleep(pause).await;
    };
    let mut compactor = Compactor::new(client, node.advertise, bytes_per_second);
    loop {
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
