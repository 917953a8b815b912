//! The `hdfs-native` crate, which shares no code with Java's client.

use bytes::Bytes;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use keelfs_client::{CreateOptions, ErrorKind};
use rustix::process::Signal;

use super::start;
use crate::support::cluster::{Cluster, assert_holds};
use crate::support::node::Node;
use crate::support::proxy::Taps;
use crate::support::{PATIENCE, eventually, pattern, succeed, wait_for};

/// Connects with the files that `hadoop-config` writes, as the user who runs the nodes.
fn connect(cluster: &Cluster) -> Client {
    let dir = cluster.home.path().join("conf");
    succeed(cluster.keelfs("admin hadoop-config").arg(&dir));
    ClientBuilder::new().with_config_dir(dir.to_str().unwrap()).build().unwrap()
}

async fn read(hdfs: &Client, path: &str) -> Bytes {
    let reader = hdfs.read(path).await.unwrap();
    reader.read_range(0, reader.file_length()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn files_and_names_are_the_same_through_both_clients() {
    let cluster = start(1, 3).await;
    let (hdfs, client, data) =
        (connect(&cluster), cluster.client().await, pattern(1, (2 << 20) + 700));
    let mut writer = hdfs.create("/d/file", WriteOptions::default()).await.unwrap();
    writer.write_bytes(data.slice(..1000)).await.unwrap();
    writer.close().await.unwrap();
    let mut writer = hdfs.append("/d/file").await.unwrap();
    writer.write_bytes(data.slice(1000..)).await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client, "/d/file", &data).await;
    let reader = hdfs.read("/d/file").await.unwrap();
    for (start, length) in
        [(0, data.len()), (1, 1), (999, 2), ((1 << 20) - 3, 600), (data.len() - 1, 1)]
    {
        assert!(
            reader.read_range(start, length).await.unwrap() == data[start..start + length],
            "{start}"
        );
    }

    // Neighbours in one pack, a file cut in mid-chunk, and one that is all hole.
    for length in [5, 512, 3000] {
        client
            .write(format!("/d/{length}"), data.slice(..length), &CreateOptions::new())
            .await
            .unwrap();
    }
    client.truncate("/d/3000", 1500).await.unwrap();
    client.write("/d/hole", "", &CreateOptions::new()).await.unwrap();
    client.truncate("/d/hole", 3 << 20).await.unwrap();
    for (path, length) in [("/d/5", 5), ("/d/512", 512), ("/d/3000", 1500)] {
        assert!(read(&hdfs, path).await == data[..length], "{path}");
    }
    assert!(read(&hdfs, "/d/hole").await == vec![0; 3 << 20]);

    hdfs.rename("/d/5", "/d/512", true).await.unwrap();
    assert!(matches!(
        hdfs.rename("/d/512", "/d/hole", false).await,
        Err(HdfsError::AlreadyExists(_))
    ));
    assert!(matches!(hdfs.get_file_info("/d/5").await, Err(HdfsError::FileNotFound(_))));
    hdfs.set_permission("/d/512", 0o640).await.unwrap();
    assert_eq!(client.stat("/d/512").await.unwrap().mode, 0o640);
    let listed = hdfs.list_status("/", true).await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|status| &status.path)),
        ["/d", "/d/3000", "/d/512", "/d/file", "/d/hole"]
    );
    assert_eq!(hdfs.get_content_summary("/d").await.unwrap().file_count, 4);
    assert!(
        hdfs.delete("/d/hole", false).await.unwrap()
            && !hdfs.delete("/d/hole", false).await.unwrap()
    );
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_goes_on_when_a_datanode_and_the_leader_die() {
    let cluster = start(3, 4).await;
    let (hdfs, client, data) = (connect(&cluster), cluster.client().await, pattern(2, 12 << 20));
    let mut writer =
        hdfs.create("/file", WriteOptions::default().block_size(8 << 20)).await.unwrap();
    writer.write_bytes(data.slice(..2 << 20)).await.unwrap();
    let is_written = |node: &&_| Node::files(node, ".data").len() == 1;
    let victim =
        wait_for("a replica", || cluster.datanodes.iter().map(|node| &**node).find(is_written));
    // Wait until every NameNode has heard from the victim. One that has not would never log, below,
    // that it is waiting for that DataNode.
    let is_live = format!("a DataNode is live node={:?}", victim.name);
    cluster.namenodes.iter().for_each(|node| node.await_log(&is_live));
    victim.kill();
    writer.write_bytes(data.slice(2 << 20..6 << 20)).await.unwrap();
    // This client cannot give up a new block whose first node is dead.
    cluster.namenodes.iter().for_each(|node| node.await_log("waiting for a DataNode"));
    cluster.leader().await.kill();
    // This client repeats only reads on a connection that turns out to be dead, so a read goes first.
    hdfs.get_file_info("/file").await.unwrap();
    writer.write_bytes(data.slice(6 << 20..)).await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client, "/file", &data).await;
    assert!(read(&hdfs, "/file").await == data);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_file_survives_a_power_cut_of_everything() {
    let cluster = start(1, 3).await;
    let data = pattern(4, (1 << 20) + 777);
    let hdfs = connect(&cluster);
    let mut writer = hdfs.create("/file", WriteOptions::default()).await.unwrap();
    writer.write_bytes(data.clone()).await.unwrap();
    writer.close().await.unwrap();
    cluster.nodes().for_each(|node| node.power_cut(0));
    cluster.verify().await;
    assert_holds(&cluster.client().await, "/file", &data).await;
}

/// This client renews its lease every 30 seconds, and the tests' `session_timeout` is 4.
#[tokio::test(flavor = "multi_thread")]
async fn a_silent_writer_loses_only_the_file_that_another_writer_wants() {
    let cluster = start(1, 3).await;
    let (hdfs, client) = (connect(&cluster), cluster.client().await);
    let mut wanted = hdfs.create("/wanted", WriteOptions::default()).await.unwrap();
    let mut kept = hdfs.create("/kept", WriteOptions::default()).await.unwrap();
    assert_eq!(client.append("/wanted").await.unwrap_err().kind(), ErrorKind::Busy);
    let mut appender = eventually("the lease", async || client.append("/wanted").await.ok()).await;
    let other_user = cluster.config().with_token(cluster.token("outsider", false));
    let refusal = keelfs_client::Client::connect(other_user)
        .await
        .unwrap()
        .append("/kept")
        .await
        .unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);

    appender.write_bytes("new".into()).await.unwrap();
    appender.close().await.unwrap();
    let late = async { wanted.write_bytes("old".into()).await.and(wanted.close().await) };
    assert!(format!("{:?}", late.await.unwrap_err()).contains("LeaseExpiredException"));
    kept.write_bytes("kept".into()).await.unwrap();
    kept.close().await.unwrap();
    assert_holds(&client, "/wanted", b"new").await;
    assert_holds(&client, "/kept", b"kept").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_reader_never_mixes_versions_of_a_file() {
    let cluster = start(1, 3).await;
    let (hdfs, client, data) = (connect(&cluster), cluster.client().await, pattern(3, 5000));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    client.truncate("/file", 9000).await.unwrap();
    let reader = hdfs.read("/file").await.unwrap();
    let mut appender = client.append("/file").await.unwrap();
    appender.write_bytes("more".into()).await.unwrap();
    appender.close().await.unwrap();
    assert!(reader.read_range(0, 5000).await.unwrap() == data);
    client.truncate("/file", 10).await.unwrap();
    client.truncate("/file", 9000).await.unwrap();
    assert!(reader.read_range(0, 5000).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_reader_follows_a_file_that_compaction_has_moved() {
    let cluster = Cluster::unstarted(1, 3)
        .with("hadoop_login", "simple")
        .with("compaction_interval", "200ms");
    cluster.start_all().await;
    let (hdfs, client, data) = (connect(&cluster), cluster.client().await, pattern(5, 3000));
    client.write("/before", pattern(6, 200_000), &CreateOptions::new()).await.unwrap();
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let (reader, (pack, _)) =
        (hdfs.read("/file").await.unwrap(), cluster.first_block("/file").await);
    client.remove_file("/before").await.unwrap();
    client.close().await.unwrap();
    eventually("the pack to go", async || {
        assert!(reader.read_range(0, data.len()).await.unwrap() == data);
        cluster.datanodes.iter().all(|node| node.replica(pack).is_none()).then_some(())
    })
    .await;
    assert!(reader.read_range(7, 2000).await.unwrap() == data[7..2007]);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_default_nobody_is_believed() {
    let cluster = Cluster::start(1, 0).await;
    let refusal = connect(&cluster).mkdirs("/d", 0o755, true).await.unwrap_err();
    assert!(format!("{refusal:?}").contains("hadoop_login"), "{refusal:?}");
    let answer = crate::support::hadoop::http(
        &cluster.addresses()[0],
        "PUT /webhdfs/v1/d?op=MKDIRS&user.name=root",
    );
    assert!(answer.starts_with("HTTP/1.1 401") && answer.contains("hadoop_login"), "{answer}");
    assert!(!cluster.client().await.exists("/d").await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_is_left_with_one_node_cannot_close_its_file() {
    let cluster = start(1, 3).await;
    let (hdfs, data) = (connect(&cluster), pattern(7, 2 << 20));
    let mut writer =
        hdfs.create("/file", WriteOptions::default().block_size(8 << 20)).await.unwrap();
    writer.write_bytes(data.clone()).await.unwrap();
    let has_replica = |node: &std::sync::Arc<Node>| !node.files(".data").is_empty();
    wait_for("the pipeline", || cluster.datanodes.iter().all(has_replica).then_some(()));
    cluster.datanodes[1..].iter().for_each(|node| node.kill());
    let rest = async { writer.write_bytes(data).await.and(writer.close().await) };
    assert!(rest.await.is_err());
}

/// This client does not ask the leader about its nodes, so the DataNodes must cut the pipeline.
#[tokio::test(flavor = "multi_thread")]
async fn a_writer_leaves_a_frozen_node_once_it_is_stale() {
    let cluster = Cluster::unstarted(1, 4).with("hadoop_login", "simple").with("io_timeout", "1h");
    let taps = Taps::install(&cluster);
    cluster.start_all().await;
    taps.set(|arrival| {
        let is_due = arrival.position == 2 && arrival.header.is_some_and(|one| one.offset > 0);
        is_due.then(|| arrival.node.signal(Signal::STOP)).is_some()
    });
    let (hdfs, data) = (connect(&cluster), pattern(8, 900_000));
    let mut writer = hdfs.create("/file", WriteOptions::default()).await.unwrap();
    let write = async { writer.write_bytes(data.clone()).await.and(writer.close().await) };
    tokio::time::timeout(PATIENCE, write).await.expect("the writer is stuck").unwrap();
    assert!(taps.has_sprung());
    cluster.datanodes.iter().for_each(|node| node.signal(Signal::CONT));
    assert_holds(&cluster.client().await, "/file", &data).await;
}
