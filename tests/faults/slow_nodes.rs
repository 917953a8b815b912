//! Writers leave DataNodes that are slow or frozen, without waiting for `io_timeout`.

use keelfs_client::{Client, CreateOptions, FileWriter};
use keelfs_disk::faults::Op;
use rustix::process::Signal;
use tokio::time::timeout;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::node::Node;
use crate::support::{PATIENCE, eventually, succeed};

async fn start(datanodes: usize) -> Cluster {
    let cluster = Cluster::unstarted(1, datanodes).with("io_timeout", "1h");
    cluster.start_all().await;
    cluster
}

/// Adds a byte to a file, and returns the names of the nodes that synced it.
async fn sync_byte(client: &Client, writer: &mut FileWriter, path: &str) -> Vec<String> {
    writer.write_bytes("x".into()).await.unwrap();
    timeout(PATIENCE, writer.sync()).await.expect("the writer is stuck").unwrap();
    let last = client.block_locations(path, 0..u64::MAX).await.unwrap().pop().unwrap();
    last.nodes.into_iter().map(|node| node.name).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_leaves_a_frozen_node_once_it_is_stale() {
    let cluster = start(3).await;
    // The first node of the pipeline, and one further down.
    for frozen in &cluster.datanodes[..2] {
        let (client, path) =
            (cluster.client_on(&cluster.datanodes[0]).await, &format!("/{}", frozen.name));
        let mut writer = client.create(path, &CreateOptions::new()).await.unwrap();
        assert!(sync_byte(&client, &mut writer, path).await.contains(&frozen.name));
        frozen.signal(Signal::STOP);
        assert!(!sync_byte(&client, &mut writer, path).await.contains(&frozen.name));
        writer.close().await.unwrap();
        frozen.signal(Signal::CONT);
        cluster.verify().await;
        assert_holds(&client, path, b"xx").await;
    }
}

/// Writes until the open file has moved off `slow`, and checks that a new client avoids it too.
async fn await_avoidance(cluster: &Cluster, client: &Client, writer: &mut FileWriter, slow: &Node) {
    eventually("the writer to move", async || {
        (!sync_byte(client, writer, "/open").await.contains(&slow.name)).then_some(())
    })
    .await;
    let report = succeed(&mut cluster.keelfs("admin report"));
    assert!(report.contains(&format!("{} is slow", slow.name)), "{report}");
    put(&cluster.client_on(slow).await, "/new", 3).await;
    let holders = cluster.first_block("/new").await.1;
    assert!(holders.len() == 3 && holders.iter().all(|node| node.name != slow.name));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_slow_disks_is_named_and_avoided_at_the_head_of_a_pipeline_or_further_down() {
    let avoid = async |is_first: bool| {
        let (cluster, first) = (start(5).await, "dn1");
        let client = cluster.client_on(cluster.datanode(first)).await;
        let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
        sync_byte(&client, &mut writer, "/open").await;
        let open = client.block_locations("/open", 0..1).await.unwrap().remove(0);
        // The second and third node are the two of the other rack, in either order.
        let slow = cluster.datanode(if is_first { first } else { &open.nodes[2].name });
        slow.delay(Op::Sync, ".data", 1000);
        await_avoidance(&cluster, &client, &mut writer, slow).await;
    };
    tokio::join!(avoid(true), avoid(false));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_keeps_pausing_is_avoided_before_any_writer_has_met_it() {
    let cluster = start(4).await;
    let (slow, admin) = (&cluster.datanodes[0], cluster.admin());
    let cause = eventually("the node to count as slow", async || {
        slow.signal(Signal::STOP);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        slow.signal(Signal::CONT);
        admin.report().await.unwrap().datanodes.remove(0).slow
    });
    assert_eq!(cause.await, "its process keeps pausing");
    put(&cluster.client_on(slow).await, "/file", 3).await;
    assert!(slow.files(".data").is_empty());
}
