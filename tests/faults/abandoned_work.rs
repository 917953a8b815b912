//! Requests that would keep a server busy for very long, and whose callers leave.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::CreateOptions;
use md5::{Digest, Md5};
use tokio::time::{sleep, timeout};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::hadoop::{NAMENODE, dial, frame, greeting, http, location, message};
use crate::support::node::Node;
use crate::support::{eventually, pattern};

/// Waits until the node spends most of half a second idle.
async fn await_idle(node: &Node) {
    eventually("the node to stop working", async || {
        let before = node.cpu_ticks();
        sleep(Duration::from_millis(500)).await;
        (node.cpu_ticks() - before < 4).then_some(())
    })
    .await;
}

async fn await_work(node: &Node) {
    let before = node.cpu_ticks();
    eventually("the node to work", async || (node.cpu_ticks() - before > 20).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn checksums_of_a_huge_sparse_file_hold_up_nobody_and_end_with_their_callers() {
    let cluster = Cluster::unstarted(1, 1).with("hadoop_login", "simple").with("replication", 1);
    cluster.start_all().await;
    let (client, node) = (cluster.client().await, &cluster.datanodes[0]);
    let data = put(&client, "/other", 1).await;
    client.write("/sparse", "boot", &CreateOptions::new()).await.unwrap();
    client.truncate("/sparse", 1 << 62).await.unwrap();
    assert!(timeout(Duration::from_millis(100), client.checksum("/sparse")).await.is_err());

    let request = "GET /webhdfs/v1/sparse?op=GETFILECHECKSUM&user.name=root";
    let (address, path) = location(&http(&cluster.namenodes[0].address(), request));
    // A server that still has a second request to read does not see the end of the connection.
    let requests = |count| format!("GET {path} HTTP/1.1\r\n\r\n").repeat(count);
    let callers = Vec::from_iter((0..16).map(|n| dial(&address, requests(1 + n % 2).as_bytes())));
    await_work(node).await;
    assert_holds(&client, "/other", &data).await;
    assert!(http(&address, "GET /health").ends_with("ok\n"));
    drop(callers);
    await_idle(node).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holes_have_the_checksum_of_zeros() {
    let cluster = Cluster::start(1, 1).await;
    let (client, options) =
        (cluster.client().await, CreateOptions::new().block_size(2048).replication(1));
    for (offset, length) in [(0, 2048), (5, 4096), (4096, 10_000), (9000, 9100), (7000, 40_961)] {
        let (mut whole, patch) = (vec![0; length], pattern(1, 100));
        whole[offset..][..100].copy_from_slice(&patch);
        let path = format!("/{offset}");
        client.write(&path, "", &options).await.unwrap();
        client.truncate(&path, length as u64).await.unwrap();
        let mut updater = client.open_for_update(&path).await.unwrap();
        updater.write_at(offset as u64, &patch).await.unwrap();
        updater.close().await.unwrap();

        let of_block = |block: &[u8]| {
            let mut sums = Vec::new();
            keelfs_proto::checksum::append_sums(block, &mut sums);
            Md5::digest(sums)
        };
        let mut digests = Vec::from_iter(whole.chunks(2048).flat_map(of_block));
        digests.resize(digests.len().next_power_of_two().max(32), 0);
        assert!(client.checksum(&path).await.unwrap().bytes.ends_with(&Md5::digest(digests)));
    }
}

/// A call that is dropped counts as one whose outcome is unknown.
#[tokio::test(flavor = "multi_thread")]
async fn tree_walks_end_with_their_callers() {
    let cluster = Cluster::unstarted(1, 0).with("hadoop_login", "simple");
    cluster.start_all().await;
    let (client, node) = (cluster.client().await, &cluster.namenodes[0]);
    let chain = "/d".repeat(900);
    let make = |number| client.create_dir_all(format!("/{number}{chain}"), 0o755);
    stream::iter(0..50).map(make).buffer_unordered(4).try_collect::<()>().await.unwrap();
    let walks = || {
        cluster.metrics(node).get(r#"keelfs_call_failures_total{code="outcome_unknown"}"#).copied()
    };

    // The client's connection stays open, as does that of a NameNode which serves WebHDFS.
    let summaries = futures::future::join_all((0..200).map(|_| client.summary("/")));
    tokio::select! {
        _ = summaries => panic!("the walks are too short for this test"),
        () = await_work(node) => {}
    }
    await_idle(node).await;
    let cancelled = walks().unwrap();
    assert!(cancelled > 50.0, "only {cancelled} walks were cancelled");

    let method = message(1, &[b"getContentSummary", NAMENODE.as_bytes()]);
    let calls = (0..200).flat_map(|number| frame(number, &[&method, &message(1, &[b"/"])]));
    let caller = dial(&node.address(), &[greeting("root"), calls.collect()].concat());
    await_work(node).await;
    drop(caller);
    await_idle(node).await;
    assert!(walks().unwrap() > cancelled + 50.0);
    assert_eq!(client.summary("/").await.unwrap().directories, 50 * 901 + 1);
}
