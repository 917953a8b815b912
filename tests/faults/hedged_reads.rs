//! Readers beside a DataNode that is frozen, or whose disk has hung.
//!
//! Here a client waits an hour for a silent node, and the NameNode takes minutes to notice one. So a read
//! that is not hedged does not merely take long: it fails the test.

use keelfs_client::{Client, CreateOptions};
use keelfs_disk::faults::{Action, Op};
use rustix::process::Signal;
use tokio::time::timeout;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::hadoop::{http, location};
use crate::support::{PATIENCE, pattern};

async fn start() -> Cluster {
    let cluster = Cluster::unstarted(1, 3).with("io_timeout", "1h").with("dead_after", "1h");
    let cluster = cluster.with("hedge_after", "100ms").with("hadoop_login", "simple");
    cluster.set(&cluster.namenodes[0], "heartbeat", "1min");
    cluster.set(&cluster.datanodes[0], "local_reads", true);
    cluster.start_all().await;
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_read_goes_around_two_frozen_nodes() {
    let cluster = start().await;
    let (client, data) = (cluster.client().await, pattern(1, 3_000_000));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let checksum = client.checksum("/file").await.unwrap();
    let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.slice(..1000)).await.unwrap();
    writer.flush().await.unwrap();
    cluster.datanodes[..2].iter().for_each(|node| node.signal(Signal::STOP));

    // Each client is new, and so asks the frozen node on its own host first.
    let fresh = async || -> Client { cluster.client_on(&cluster.datanodes[0]).await };
    let reads = async {
        assert_holds(&fresh().await, "/file", &data).await;
        assert_holds(&fresh().await, "/open", &data[..1000]).await;
        assert_eq!(fresh().await.checksum("/file").await.unwrap(), checksum);
        let ranges = Vec::from_iter((0..100).map(|page| page * 30_000..page * 30_000 + 10));
        let parts = fresh().await.open("/file").await.unwrap().read_ranges(&ranges).await.unwrap();
        assert!(parts.iter().map(|part| &part[..]).eq(data.chunks(30_000).map(|page| &page[..10])));
    };
    timeout(PATIENCE, reads).await.unwrap();

    // The blocks start on different nodes.
    for offset in [0, 1 << 20, 2 << 20] {
        let request =
            format!("GET /webhdfs/v1/file?op=OPEN&user.name=root&offset={offset}&length=9");
        let (address, path) = location(&http(&cluster.namenodes[0].address(), &request));
        assert_eq!(address, cluster.datanodes[2].address());
        let response = http(&address, &format!("GET {path}"));
        assert!(response.ends_with(&*String::from_utf8_lossy(&data[offset..][..9])), "{response}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_leaves_a_node_whose_disk_has_hung_and_prefers_others_afterwards() {
    let cluster = start().await;
    let near = &cluster.datanodes[0];
    let client = cluster.client_on(near).await;
    let data = put(&client, "/file", 3).await;
    near.set_rule(Op::Read, "/replicas/", Action::Hang);
    let reader = client.open("/file").await.unwrap();
    assert!(timeout(PATIENCE, reader.read_at(0, u64::MAX)).await.unwrap().unwrap() == data);
    near.lift_rule();
    assert!(reader.read_at(0, u64::MAX).await.unwrap() == data);
    assert!(reader.take_bytes_by_node().iter().all(|(node, _)| node.name != near.name));
}
