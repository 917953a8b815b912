//! A cluster whose disks are full can be read, administered and emptied.

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{CreateOptions, ErrorKind, Verdict};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::mount::require_mounts;
use crate::support::small_disk::SmallDisk;
use crate::support::{eventually, pattern, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn deleting_most_small_files_makes_room_though_no_block_is_wholly_free() {
    require_mounts!();
    const RESERVED: u64 = 2 << 20;
    let cluster = Cluster::unstarted(1, 3).with("reserved_space", RESERVED as i64);
    let cluster = cluster.with("compaction_interval", "200ms");
    let disks =
        Vec::from_iter(cluster.datanodes.iter().map(|node| SmallDisk::mount(&node.home, 16)));
    cluster.start_all().await;
    let (client, options) = (cluster.client().await, CreateOptions::new());
    let write = |n| client.write(format!("/{n}"), pattern(n, 20_000), &options);
    stream::iter(0..400).map(write).buffered(20).try_collect::<()>().await.unwrap();
    client.close().await.unwrap();
    disks.iter().for_each(|disk| disk.fill(RESERVED));
    let (admin, obstacle) = (cluster.admin(), ErrorKind::NoSpace);
    eventually("a full cluster", async || {
        admin.report().await.ok()?.write_obstacle.filter(|error| error.kind() == obstacle)
    })
    .await;
    assert_eq!(write(400).await.unwrap_err().kind(), obstacle);

    for n in (0..400).filter(|n| n % 20 != 0) {
        client.remove_file(format!("/{n}")).await.unwrap();
    }
    let has_room = |disk: &SmallDisk| disk.free_bytes() > RESERVED + (6 << 20);
    eventually("the space to come back", async || disks.iter().all(has_room).then_some(())).await;
    eventually("a write", async || write(400).await.ok()).await;
    for n in (0..=400).step_by(20) {
        assert_holds(&client, &format!("/{n}"), &pattern(n, 20_000)).await;
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namenode_whose_disk_is_full_serves_reads_and_deletes_and_says_that_writes_fail() {
    require_mounts!();
    let cluster = Cluster::unstarted(1, 1);
    let disk = SmallDisk::mount(&cluster.namenodes[0].home, 64);
    cluster.start_all().await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    let data = put(&client, "/kept", 1).await;
    client.create_dir_all("/remove/tree", 0o755).await.unwrap();
    disk.fill(0);
    // The edit log can still fill its current segment, which holds fewer than a hundred of these
    // edits.
    let grow = async || client.set_xattr("/kept", "user.a", vec![1; 60_000]).await;
    let refusal = eventually("a refusal", async || grow().await.err()).await;
    assert!(refusal.kind() == ErrorKind::NoSpace && refusal.to_string().contains("NameNode 1"));
    assert!(!Verdict::of(&admin.report().await.unwrap()).writable);

    // These edits are larger than the whole reserve, so the NameNode must reclaim log space to take
    // them.
    let long_way = format!("{}/", "x".repeat(250)).repeat(32) + "missing";
    let delete = async |_| {
        let attempt = async || {
            let refusal = client.remove_file(format!("/{long_way}")).await.unwrap_err();
            (refusal.kind() != ErrorKind::NoSpace).then_some(refusal.kind())
        };
        assert_eq!(eventually("room for a delete", attempt).await, ErrorKind::NotFound);
        disk.fill(0);
    };
    stream::iter(0..4000).for_each_concurrent(16, delete).await;

    cluster.namenodes[0].kill();
    disk.fill(0);
    cluster.start_all().await;
    assert_holds(&client, "/kept", &data).await;
    client.remove_all("/remove").await.unwrap();
    succeed(&mut cluster.keelfs("admin backup saved"));
    disk.empty();
    eventually("writes to work", async || grow().await.ok()).await;
    cluster.verify().await;
}
