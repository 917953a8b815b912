//! Replicas that are corrupted on disk: detection by checksum, and repair.

use std::fs;
use std::path::Path;

use keelfs_client::ErrorKind;
use keelfs_disk::faults::{Action, Op};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::{eventually, flip, throughout};

const HARMS: [&str; 5] = ["data", "checksum", "cut", "swapped", "removed"];

fn harm(kind: &str, data: &Path, other: &Path) {
    let meta = data.with_extension("meta");
    match kind {
        "data" => flip(data, 200_000),
        "checksum" => flip(&meta, 8192 + 100),
        "cut" => fs::File::options().write(true).open(data).and_then(|file| file.set_len(1000)),
        "swapped" => {
            fs::copy(other, data).and(fs::copy(other.with_extension("meta"), meta)).map(drop)
        }
        _ => fs::remove_file(data).and(fs::remove_file(meta)),
    }
    .unwrap();
}

/// For each kind of damage, corrupts one replica of a file. Then waits until the first node alone
/// can serve every file.
async fn harm_and_await_repair(cluster: Cluster, reads: bool) {
    cluster.start_all().await;
    let node = &cluster.datanodes[0];
    let (client, mut files) = (cluster.client_on(node).await, Vec::new());
    put(&client, "/other", 3).await;
    let other = node.files(".data").remove(0);
    for kind in HARMS {
        let path = format!("/{kind}");
        let data = put(&client, &path, 3).await;
        let replica = node.replica(cluster.first_block(&path).await.0).unwrap();
        harm(kind, &replica, &other);
        if reads {
            assert_holds(&client, &path, &data).await;
        }
        files.push((path, data, replica));
    }
    let found =
        async || (node.log().matches("a replica is damaged").count() == HARMS.len()).then_some(());
    eventually("each harm to be found", found).await;
    let is_whole = |(_, data, replica): &(_, keelfs_client::Bytes, _)| {
        fs::read(replica).is_ok_and(|bytes| bytes == *data)
    };
    eventually("the repairs", async || {
        (files.iter().all(is_whole) && node.files(".bad").is_empty()).then_some(())
    })
    .await;
    cluster.verify().await;
    cluster.datanodes[1..].iter().for_each(|node| node.kill());
    for (path, data, _) in files {
        assert_holds(&client, &path, &data).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_gets_right_bytes_and_has_the_damaged_replica_replaced() {
    harm_and_await_repair(Cluster::unstarted(3, 3).with("scrub_rate", 0), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scrubber_finds_damage_that_nobody_reads() {
    harm_and_await_repair(Cluster::unstarted(3, 3).with("scrub_interval", "200ms"), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_cannot_be_read_counts_as_damaged() {
    let cluster = Cluster::unstarted(1, 4).with("scrub_interval", "200ms");
    cluster.start_all().await;
    put(&cluster.client().await, "/file", 3).await;
    let node = cluster.first_block("/file").await.1[0];
    node.set_rule(Op::Read, ".data", Action::FailOnce);
    node.await_log("a replica is damaged");
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_counts_after_a_crash_survives_a_later_power_cut() {
    let cluster = Cluster::unstarted(1, 2).with("scrub_interval", "200ms");
    cluster.start_all().await;
    let data = put(&cluster.client().await, "/file", 2).await;
    let (block, holders) = cluster.first_block("/file").await;
    let (node, source) = (holders[0], holders[1]);
    // An orderly stop writes the index out, and a start trusts the rows in it.
    node.signal(rustix::process::Signal::TERM);
    node.await_exit();
    source.kill();
    flip(&node.replica(block).unwrap(), 1000).unwrap();
    node.start();
    node.await_log("a replica is damaged");
    // The copy has taken the damaged replica's name, and its directory is not synced yet.
    node.set_rule(Op::SyncDir, "replicas/", Action::CrashBefore);
    source.start();
    node.await_exit();
    node.start();
    cluster.verify().await;
    node.power_cut(0);
    assert!(fs::read(node.replica(block).unwrap()).unwrap() == data);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_only_live_replica_is_neither_copied_nor_deleted_when_it_is_damaged() {
    let cluster = Cluster::start(3, 5).await;
    let data = put(&cluster.client().await, "/file", 3).await;
    let (block, holders) = cluster.first_block("/file").await;
    let (replica, admin) = (holders[0].replica(block).unwrap(), cluster.admin());
    flip(&replica, 1000).unwrap();
    holders[1..].iter().for_each(|node| node.kill());
    let impatient = cluster.client_of(&cluster.roles().await, 2).await;
    assert_eq!(impatient.read("/file").await.unwrap_err().kind(), ErrorKind::Unavailable);
    eventually("repair to say why it is stuck", async || {
        let obstacles = admin.report().await.ok()?.repairs.obstacles;
        obstacles.iter().any(|obstacle| obstacle.cause.contains("bad checksum")).then_some(())
    })
    .await;
    cluster.miss(&holders[1..]).await;
    let fsck = String::from_utf8(cluster.keelfs("admin fsck").output().unwrap().stdout).unwrap();
    assert!(fsck.starts_with("/file: 1 CORRUPT block; bring back dn"), "{fsck}");
    let copies = || cluster.datanodes.iter().filter_map(|node| node.replica(block)).count();
    throughout(3, async || assert_eq!((copies(), replica.exists()), (3, true))).await;
    cluster.verify().await;
    assert_holds(&impatient, "/file", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_damaged_in_different_chunks_add_up_and_in_the_same_chunk_are_kept() {
    let cluster = Cluster::unstarted(3, 3).with("scrub_rate", 0);
    cluster.start_all().await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    let data = put(&client, "/apart", 3).await;
    put(&client, "/together", 3).await;
    let (apart, together) =
        (cluster.first_block("/apart").await.0, cluster.first_block("/together").await.0);
    for (offset, node) in [1000, 2000, 290_000].into_iter().zip(&cluster.datanodes) {
        flip(&node.replica(apart).unwrap(), offset).unwrap();
        flip(&node.replica(together).unwrap(), 5000).unwrap();
    }
    assert_holds(&client, "/apart", &data).await;
    assert_eq!(client.read("/together").await.unwrap_err().kind(), ErrorKind::Corrupt);
    let is_whole = |node: &std::sync::Arc<_>| {
        crate::support::node::Node::replica(node, apart)
            .and_then(|path| fs::read(path).ok())
            .is_some_and(|bytes| bytes == data)
    };
    eventually("the pieces to be put together", async || {
        cluster.datanodes.iter().all(is_whole).then_some(())
    })
    .await;
    let named =
        async || Some(admin.fsck("/").await.ok()?.troubles).filter(|troubles| troubles.len() == 1);
    let trouble = eventually("one file in trouble", named).await.remove(0);
    assert_eq!((trouble.path.to_str(), trouble.corrupt_blocks), (Some("/together"), 1));
    assert!(cluster.datanodes.iter().all(|node| node.replica(together).is_some()));
    client.open("/together").await.unwrap().read_at(10_000, 1000).await.unwrap();
    client.remove_file("/together").await.unwrap();
    cluster.verify().await;
}
