//! The blocks that snapshots hold: they are compacted, repaired and checked like any others, and
//! freed with the snapshot.

use futures::future::try_join_all;
use keelfs_client::{CreateOptions, ErrorKind};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::mount::require_mounts;
use crate::support::small_disk::SmallDisk;
use crate::support::{eventually, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn what_only_a_snapshot_holds_is_compacted_repaired_checked_and_at_last_freed() {
    let cluster = Cluster::unstarted(1, 4).with("compaction_interval", "200ms");
    cluster.start_all().await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    let options = CreateOptions::new().parents(true);
    let path = |n| format!("/{}/{n}", if n % 10 == 0 { "kept" } else { "other" });
    try_join_all((0..100).map(|n| client.write(path(n), pattern(n, 5000), &options)))
        .await
        .unwrap();
    client.close().await.unwrap();
    client.create_snapshot("/kept", Some("s")).await.unwrap();
    let (kept, packed_in) = ("/kept/.snapshot/s/50", cluster.first_block("/kept/50").await.0);
    let status = client.stat(kept).await.unwrap();
    try_join_all((0..100).step_by(10).map(|n| client.remove_file(path(n)))).await.unwrap();
    client.remove_all("/other").await.unwrap();

    let is_stored = |block| cluster.datanodes.iter().any(|node| node.replica(block).is_some());
    eventually("the old pack to go", async || (!is_stored(packed_in)).then_some(())).await;
    let (block, holders) = cluster.first_block(kept).await;
    holders[0].kill();
    let has_three = || cluster.datanodes.iter().all(|node| node.replica(block).is_some());
    eventually("a new third copy", async || has_three().then_some(())).await;
    for n in (0..100).step_by(10) {
        assert_holds(&client, &format!("/kept/.snapshot/s/{n}"), &pattern(n, 5000)).await;
    }
    assert_eq!(client.stat(kept).await.unwrap(), status);

    cluster.datanodes.iter().for_each(|node| node.kill());
    eventually("fsck to name the file", async || {
        let troubles = admin.fsck("/").await.ok()?.troubles;
        troubles.iter().any(|one| *one.path == *kept && one.missing_blocks > 0).then_some(())
    })
    .await;
    cluster.verify().await;
    assert_eq!(admin.report().await.unwrap().snapshot_space, 3 * 10 * 5000);
    client.delete_snapshot("/kept", "s").await.unwrap();
    let is_empty = || cluster.datanodes.iter().all(|node| node.files(".data").is_empty());
    eventually("every replica to go", async || is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_cluster_says_that_snapshots_hold_its_space_and_deleting_one_makes_room() {
    require_mounts!();
    const RESERVED: u64 = 1 << 20;
    let cluster = Cluster::unstarted(1, 1);
    let disk = SmallDisk::mount(&cluster.datanodes[0].home, 16);
    cluster.start_all().await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    client
        .write("/large", pattern(1, 6 << 20), &CreateOptions::new().replication(1))
        .await
        .unwrap();
    client.create_snapshot("/", Some("s")).await.unwrap();
    client.remove_file("/large").await.unwrap();
    disk.fill(RESERVED);
    eventually("a full cluster", async || admin.report().await.ok()?.write_obstacle).await;
    let refusal = client.write("/small", "x", &CreateOptions::new()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NoSpace);
    assert!(refusal.to_string().contains("snapshots hold 6.0 MiB"), "{refusal}");

    client.delete_snapshot("/", "s").await.unwrap();
    eventually("room", async || admin.report().await.ok()?.write_obstacle.is_none().then_some(()))
        .await;
    put(&client, "/new", 1).await;
}
