//! Minimum replication: no write is acknowledged on one disk, and a writer uses as many DataNodes
//! as it can get.

use std::time::Duration;

use keelfs_client::{Client, CreateOptions, Error, ErrorKind, FileWriter};

use crate::support::cluster::{Cluster, assert_holds, await_recovery, put};
use crate::support::{eventually, pattern};

async fn impatient(cluster: &Cluster) -> Client {
    Client::connect(cluster.config().with_timeout(Duration::from_secs(3))).await.unwrap()
}

/// How many DataNodes have a replica file of the block that holds a file's last byte.
async fn disks_with_end(cluster: &Cluster, client: &Client, path: &str) -> usize {
    let block = client.block_locations(path, 0..u64::MAX).await.unwrap().pop().unwrap().block;
    cluster.datanodes.iter().filter_map(|node| node.replica(block)).count()
}

async fn flushed(client: &Client, path: &str) -> FileWriter {
    let mut writer = client.create(path, &CreateOptions::new()).await.unwrap();
    writer.write_bytes("flushed".into()).await.unwrap();
    writer.flush().await.unwrap();
    writer
}

#[track_caller]
fn assert_names_the_cause(error: &Error) {
    let text = error.to_string();
    let is_clear = text.contains("a write needs 2") && text.contains("dn2 is");
    assert!(error.kind() == ErrorKind::Unavailable && is_clear, "{error:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_one_node_left_every_kind_of_write_waits_and_then_fails() {
    let cluster = Cluster::start(1, 3).await;
    let (client, options) = (impatient(&cluster).await, CreateOptions::new());
    put(&client, "/updated", 3).await;
    let mut updater = client.open_for_update("/updated").await.unwrap();
    updater.write_at(0, b"new").await.unwrap();
    let broken = flushed(&client, "/broken").await;
    cluster.datanodes[1..].iter().for_each(|node| node.kill());
    cluster.miss(&[&cluster.datanodes[1], &cluster.datanodes[2]]).await;

    let results = tokio::join!(
        client.write("/packed", "small", &options),
        client.write("/streamed", pattern(1, 600_000), &options),
        updater.close(),
        broken.close(),
    );
    <[_; 4]>::from(results)
        .iter()
        .for_each(|end| assert_names_the_cause(end.as_ref().unwrap_err()));
    assert_names_the_cause(&cluster.admin().report().await.unwrap().write_obstacle.unwrap());
    await_recovery(&client, "/broken").await;
    assert_holds(&client, "/broken", b"flushed").await;
    put(&client, "/asks for one", 1).await;

    let patient = cluster.client().await;
    tokio::join!(put(&patient, "/waited", 3), async { cluster.datanodes[1].start() });
    assert_eq!(disks_with_end(&cluster, &patient, "/waited").await, 2);
    cluster.verify().await;
}

/// Both a stream and the session's pack stay open throughout.
#[tokio::test(flavor = "multi_thread")]
async fn a_writer_returns_to_three_disks_after_each_step_of_a_rolling_restart() {
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    let mut log = flushed(&client, "/log").await;
    let mut write = async || {
        log.write_bytes("more".into()).await.unwrap();
        log.sync().await.unwrap();
        client.write("/small", "small", &CreateOptions::new().overwrite(true)).await.unwrap();
        // These are the pipelines of open blocks, so no replica in them can have come from
        // re-replication.
        let ends = ["/log", "/small"].map(|path| client.block_locations(path, 0..u64::MAX));
        let ends = futures::future::try_join_all(ends).await.unwrap();
        Vec::from_iter(ends.iter().map(|parts| parts.last().unwrap().nodes.len()))
    };
    for node in &cluster.datanodes {
        node.kill();
        assert_eq!(write().await, [2, 2]);
        cluster.start_all().await;
        // Far fewer rounds than it takes for an exclusion to expire or a pack to grow old.
        let mut rounds = 0;
        while write().await != [3, 3] {
            rounds += 1;
            assert!(rounds < 30, "{} was not taken back", node.name);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    cluster.datanodes[0].kill();
    cluster.start_all().await;
    assert_eq!(write().await, [3, 3], "the writer did not see this node down");
    log.close().await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_of_one_node_is_healthy_and_its_files_get_three_replicas_as_it_grows() {
    let cluster = Cluster::unstarted(1, 3);
    cluster.nodes().take(2).for_each(|node| node.start());
    let (client, admin) = (cluster.client().await, cluster.admin());
    client.write("/file", "early", &CreateOptions::new()).await.unwrap();
    client.close().await.unwrap();
    for nodes in 1..=3 {
        cluster.datanodes[1..nodes].last().inspect(|node| node.start());
        eventually("a replica on each node", async || {
            let is_healthy = admin.fsck("/").await.ok()?.is_healthy();
            (is_healthy && disks_with_end(&cluster, &client, "/file").await == nodes).then_some(())
        })
        .await;
    }
}
