//! DataNodes that rejoin during a repair, with empty disks, or as two copies of one node.

use std::fs;
use std::process::Command;
use std::time::Duration;

use keelfs_client::{CreateOptions, NodeState};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::{eventually, keelfs, pattern, refuse, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn repair_ends_though_its_sources_and_targets_keep_restarting() {
    let cluster = Cluster::unstarted(3, 5).with("repair_rate", "1MiB").with("block_size", "2MiB");
    cluster.start_all().await;
    let (lost, rest) = cluster.datanodes.split_first().unwrap();
    let (client, admin, data) =
        (cluster.client_on(lost).await, cluster.admin(), pattern(1, 24 << 20));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    lost.erase();
    let is_copying =
        |node: &&std::sync::Arc<crate::support::node::Node>| !node.files(".data.tmp").is_empty();
    // A DataNode is given at most 32 copy orders at a time, so go past that number.
    for round in 0..36 {
        let target = eventually("a copy", async || rest.iter().find(is_copying)).await;
        [target, &rest[round % rest.len()]][round % 2].start();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    eventually("the queue to drain", async || {
        let (health, repairs) = (admin.fsck("/").await.ok()?, admin.report().await.ok()?.repairs);
        (health.is_healthy() && repairs.blocks == 0).then_some(())
    })
    .await;
    for part in client.block_locations("/file", 0..u64::MAX).await.unwrap() {
        let stored = rest.iter().filter_map(|node| fs::read(node.replica(part.block)?).ok());
        let whole: Vec<_> = stored
            .map(|bytes| bytes == data[part.offset as usize..][..part.length as usize])
            .collect();
        assert!(whole.len() >= 3 && !whole.contains(&false), "{whole:?}");
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_node_is_filled_again_and_no_directory_counts_twice() {
    let cluster = Cluster::unstarted(3, 4).with("dead_after", "10min");
    let [emptied, original, _, twin] = &cluster.datanodes[..] else { unreachable!() };
    cluster.nodes().filter(|node| node.name != twin.name).for_each(|node| node.start());
    let (client, admin) = (cluster.client().await, cluster.admin());
    let live = async || {
        let nodes = admin.report().await.unwrap().datanodes;
        nodes.iter().filter(|node| node.state == NodeState::Live).count()
    };
    eventually("three nodes", async || (live().await == 3).then_some(())).await;
    let data = put(&client, "/file", 3).await;
    emptied.erase();
    emptied.start();
    eventually("its replica", async || emptied.files(".data").pop()).await;

    let mut second = keelfs(&twin.home);
    cluster.configure(twin, |file| {
        file["volumes"] = vec![original.home.join("data").to_str().unwrap()].into()
    });
    assert!(
        refuse(second.args(["datanode", "--config", "node.toml"]))
            .contains("in use by another node")
    );

    cluster.configure(twin, |file| file["volumes"] = vec!["data"].into());
    succeed(Command::new("cp").arg("-r").arg(original.home.join("data")).arg(&twin.home));
    twin.start();
    twin.await_log("its volumes are those of dn2");
    assert_eq!((live().await, cluster.first_block("/file").await.1.len()), (3, 3));
    twin.erase();
    cluster.verify().await;
    assert_holds(&client, "/file", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_stays_open_gets_its_replicas_when_a_node_returns() {
    let cluster = Cluster::unstarted(1, 3).with("io_timeout", "1s");
    cluster.start_all().await;
    cluster.datanodes[2].kill();
    let client = cluster.client().await;
    let mut writer = client.create("/log", &CreateOptions::new()).await.unwrap();
    writer.write_bytes("first".into()).await.unwrap();
    writer.sync().await.unwrap();
    cluster.verify().await;
    writer.write_bytes(" second".into()).await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client, "/log", b"first second").await;
}
