//! DataNodes that keep their connections open and do nothing.

use std::time::Duration;

use keelfs_client::CreateOptions;
use keelfs_disk::faults::Op;
use rustix::process::Signal;
use tokio::time::timeout;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::links::Links;
use crate::support::pattern;

const MIB: usize = 1 << 20;
/// Several times `io_timeout`, and well short of the client's own timeout.
const DEADLINE: Duration = Duration::from_secs(30);

/// The NameNodes take long to notice, so it is the writer that must pick the right node.
#[tokio::test(flavor = "multi_thread")]
async fn the_stalled_node_of_a_pipeline_is_dropped_and_not_its_neighbour() {
    let cluster = Cluster::unstarted(3, 3).with("io_timeout", "2s").with("dead_after", "10min");
    cluster.namenodes.iter().for_each(|node| cluster.set(node, "heartbeat", "10s"));
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let (data, options) = (pattern(1, 14 * MIB), CreateOptions::new().block_size(64 << 20));
    for (stalled, is_frozen) in
        cluster.datanodes.iter().flat_map(|node| [(node, true), (node, false)])
    {
        let (client, path) = (
            cluster.client_on(&cluster.datanodes[0]).await,
            format!("/{} {is_frozen}", stalled.name),
        );
        let mut writer = client.create(&path, &options).await.unwrap();
        writer.write_bytes(data.slice(..1000)).await.unwrap();
        writer.flush().await.unwrap();
        if is_frozen {
            stalled.signal(Signal::STOP)
        } else {
            links.mute(stalled)
        }
        let mut write_rest = async || {
            while let at = writer.position() as usize
                && at < data.len()
            {
                writer.write_bytes(data.slice(at..data.len().min(at + MIB / 2))).await.unwrap();
            }
        };
        assert!(
            timeout(Duration::from_secs(1), write_rest()).await.is_err(),
            "{path}: it buffered everything"
        );
        timeout(DEADLINE, write_rest()).await.unwrap();
        timeout(DEADLINE, writer.close()).await.unwrap().unwrap();
        let last = client.block_locations(&path, 0..u64::MAX).await.unwrap().pop().unwrap();
        let others = last.nodes.iter().filter(|node| node.name != stalled.name).count();
        assert!(others == 2 && last.offset == 1000, "{path}: {last:?}");
        stalled.signal(Signal::CONT);
        links.heal();
        assert_holds(&client, &path, &data).await;
        client.remove_file(&path).await.unwrap();
    }

    let near = &cluster.datanodes[0];
    let client = cluster.client_on(near).await;
    let data = put(&client, "/read", 3).await;
    let reader = client.open("/read").await.unwrap();
    reader.read_at(0, 10).await.unwrap();
    assert_eq!(reader.take_bytes_by_node()[0].0.name, near.name);
    near.signal(Signal::STOP);
    assert!(timeout(DEADLINE, reader.read_at(0, 300_000)).await.unwrap().unwrap() == data);
    near.signal(Signal::CONT);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_outlasts_survivors_that_are_slow_to_sync() {
    let cluster = Cluster::unstarted(1, 3).with("io_timeout", "2s");
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 600_000));
    let mut writer = client.create("/file", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.slice(..1000)).await.unwrap();
    writer.flush().await.unwrap();
    let (block, nodes) = cluster.first_block("/file").await;
    nodes[1..].iter().for_each(|node| node.delay(Op::Sync, &format!("{block}.data"), 6000));
    nodes[0].kill();
    writer.write_bytes(data.slice(1000..)).await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client, "/file", &data).await;
}
