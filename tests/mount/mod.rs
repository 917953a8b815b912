//! The mount: its file system unmounted, and real mounts.

mod acls;
mod command;
mod compaction;
mod directory_leases;
mod files;
mod locks;
mod quotas;
mod stale_names;
mod unmounted;
mod users;

use crate::support::cluster::Cluster;

/// One NameNode and three DataNodes that compact at every chance.
async fn compacting_cluster() -> Cluster {
    let cluster = Cluster::unstarted(1, 3);
    cluster.set(&cluster.namenodes[0], "compaction_interval", "200ms");
    cluster.start_all().await;
    cluster
}

fn rewrites(cluster: &Cluster) -> usize {
    cluster.datanodes.iter().map(|node| node.log().matches(" compacted ").count()).sum()
}
