//! Erasing one disk at a time, as when an operator replaces it with an empty one.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Run, TWO_VOLUMES};
use crate::support::cluster::Cluster;

/// Waits until the cluster has made up for all earlier faults, erases a disk, and starts its node again.
/// By `number`, the disks take turns: one of a DataNode's two, a NameNode's, and a DataNode's only one.
pub(super) async fn erase_a_disk(run: &Run, cluster: &Cluster, number: usize, random: &mut StdRng) {
    run.step("the repair before a disk is erased", await_repair(cluster)).await;
    let (kind, nodes, disk) = match number % 3 {
        0 => ("volume", &cluster.datanodes[..2], *TWO_VOLUMES.choose(random).unwrap()),
        1 => ("NameNode", &cluster.namenodes[..], "data"),
        _ => ("DataNode", &cluster.datanodes[2..], "data"),
    };
    let node = nodes.choose(random).unwrap();
    block_in_place(|| {
        node.power_cut(0);
        std::fs::remove_dir_all(node.home.join(disk)).unwrap();
        node.start();
    });
    run.note(&format!("fault erased {kind}"), format_args!("{} {disk}", node.name));
}

/// Returns once every NameNode votes, every DataNode is live and every block has all its replicas.
async fn await_repair(cluster: &Cluster) {
    cluster.start_all().await;
    let admin = cluster.admin();
    while !admin.fsck("/").await.is_ok_and(|health| health.is_healthy()) {
        sleep(Duration::from_millis(100)).await;
    }
}
