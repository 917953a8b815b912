//! Short-circuit reads: a reader on a DataNode's machine is handed a replica's open files, and
//! reads them without the DataNode. Covers when that is allowed, corrupt replicas, and a frozen
//! node.

use futures::future::try_join_all;
use keelfs_client::{CreateOptions, ErrorKind};
use keelfs_net::data::Connection;
use keelfs_net::transport::Transport;
use keelfs_proto::wire::Grant;
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::{PATIENCE, eventually, flip, pattern};

const SHORT_CIRCUIT_READS: &str = "keelfs_loans_total";
const SENT: &str = "keelfs_read_bytes_total";

async fn with_short_circuit(datanodes: usize) -> Cluster {
    let cluster =
        Cluster::unstarted(1, datanodes).with("local_reads", true).with("io_timeout", "2s");
    let cluster = cluster.with("block_size", "2MiB").with("replication", datanodes as i64);
    cluster.start_all().await;
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn large_replicas_are_opened_once_and_closed_again_unless_short_circuit_is_off() {
    let cluster = with_short_circuit(1).await;
    let (client, data) = (cluster.client().await, pattern(1, (5 << 20) + 77));
    let node = &cluster.datanodes[0];
    let counts = || [SHORT_CIRCUIT_READS, SENT].map(|name| cluster.metrics(node)[name]);
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    client.write("/small", "small", &CreateOptions::new()).await.unwrap();
    assert_holds(&client, "/file", &data).await;
    assert_eq!(counts(), [3.0, 0.0]);
    let reader = client.open("/file").await.unwrap();
    for (offset, length) in [(0, 1), ((2 << 20) - 9, 5000), (3 << 20, 70_000), (5 << 20, 77)] {
        let found = reader.read_at(offset as u64, length as u64).await.unwrap();
        assert!(found == data[offset..][..length], "{length} bytes at {offset}");
    }
    assert_holds(&client, "/small", b"small").await;
    assert_eq!(counts()[1], 512.0);

    let replica = node.replica(cluster.first_block("/file").await.0).unwrap();
    let replica = replica.canonicalize().unwrap();
    let is_open = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.and_then(|entry| entry.path().read_link()).is_ok_and(|file| file == replica)
    };
    let holds_a_replica = || std::fs::read_dir("/proc/self/fd").unwrap().any(is_open);
    assert!(reader.read_at(0, 1).await.is_ok() && holds_a_replica());
    eventually("the reader to close the replica files", async || {
        (!holds_a_replica()).then_some(())
    })
    .await;

    node.kill();
    cluster.set(node, "local_reads", false);
    cluster.start_all().await;
    assert_holds(&client, "/file", &data).await;
    assert_eq!(counts(), [0.0, data.len() as f64]);
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_found_by_a_short_circuit_read_is_passed_over_and_repaired() {
    let cluster = with_short_circuit(2).await;
    let (node, data) = (&cluster.datanodes[0], pattern(1, 1_500_000));
    let client = cluster.client_on(node).await;
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let (block, _) = cluster.first_block("/file").await;
    flip(&node.replica(block).unwrap(), 1_499_999).unwrap();
    assert_holds(&client, "/file", &data).await;
    assert_eq!(cluster.metrics(node)[SHORT_CIRCUIT_READS], 1.0);
    let stored = || std::fs::read(node.replica(block)?).ok();
    eventually("the repair", async || stored().filter(|bytes| *bytes == data)).await;

    cluster.datanodes.iter().for_each(|node| flip(&node.replica(block).unwrap(), 9).unwrap());
    let error = cluster.client().await.read("/file").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
}

#[tokio::test(flavor = "multi_thread")]
async fn short_circuit_needs_a_sealed_replica_that_the_grant_covers_whole() {
    let cluster = with_short_circuit(1).await;
    let (client, data) = (cluster.client().await, pattern(1, 1_500_000));
    client.write("/closed", data.clone(), &CreateOptions::new()).await.unwrap();
    let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.clone()).await.unwrap();
    writer.sync().await.unwrap();
    let (closed, open) =
        (cluster.first_block("/closed").await.0, cluster.first_block("/open").await.0);
    let address = cluster.datanodes[0].address();
    let mut connection = Connection::open(&Transport::default(), &address, PATIENCE).await.unwrap();
    let whole = Grant { block: closed, end: 1_500_000, sealed: true, ..Grant::default() };
    for refused in [
        Grant { start: 512, ..whole.clone() },
        Grant { end: 1_499_999, ..whole.clone() },
        Grant { sealed: false, ..whole.clone() },
        Grant { paced: true, ..whole.clone() },
        Grant { block: open, end: 1 << 30, ..whole.clone() },
    ] {
        let replica = connection.short_circuit(cluster.secret.sign_grant(refused.clone())).await;
        assert!(replica.unwrap().is_none(), "{refused:?}");
    }
    let replica =
        connection.short_circuit(cluster.secret.sign_grant(whole)).await.unwrap().unwrap();
    assert!(replica.read(0, 1_500_000, |_, _| ()).unwrap() == data);
    let forged = connection.short_circuit(vec![0; 40].into()).await;
    assert_eq!(forged.unwrap_err().kind(), ErrorKind::Unauthenticated);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_readers_of_one_block_wait_for_a_frozen_node_together() {
    let cluster = with_short_circuit(2).await;
    let (node, data) = (&cluster.datanodes[0], pattern(1, 1_500_000));
    let client = cluster.client_on(node).await;
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let reader = client.open("/file").await.unwrap();
    node.signal(Signal::STOP);
    // If the reads waited for the node one after another, they would take 200 seconds.
    let reads = try_join_all((0..100).map(|page| reader.read_at(page * 4096, 4096)));
    let pages = tokio::time::timeout(PATIENCE, reads).await.unwrap().unwrap();
    assert!(pages.concat() == data[..100 * 4096]);
}
