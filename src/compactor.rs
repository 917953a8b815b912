//! The compactor that a DataNode's process hosts.

use keelfs_client_core::config::{Config, acting_as};
use keelfs_maintenance::Compactor;
use keelfs_proto::wire::Claims;

/// Runs a compactor with the cluster's own rights. It asks the leader for work once in each
/// heartbeat interval.
pub(crate) async fn run(node: keelfs_datanode::Config, cluster: Config, bytes_per_second: u64) {
    let config = acting_as(&cluster, &node.secret, &Claims::of_cluster());
    Compactor::run(config, node.advertise, bytes_per_second, node.heartbeat).await;
}
