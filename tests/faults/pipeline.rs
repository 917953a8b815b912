//! Pipeline recovery: a write pipeline loses a DataNode or corrupts a packet.

use std::fs;

use keelfs_client::{Client, CreateOptions};
use keelfs_proto::wire::PacketHeader;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::pattern;
use crate::support::proxy::Taps;

/// Two blocks of two packets each, and then part of a chunk.
const LENGTH: usize = (2 << 20) + 700;

async fn start(datanodes: usize) -> (Cluster, Taps) {
    let cluster = Cluster::unstarted(3, datanodes);
    let taps = Taps::install(&cluster);
    cluster.start_all().await;
    (cluster, taps)
}

/// The flush leaves acknowledged bytes that are neither synced nor a whole chunk.
async fn write(client: &Client, path: &str, data: &[u8]) {
    let mut writer = client.create(path, &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data[..1000].to_vec().into()).await.unwrap();
    writer.flush().await.unwrap();
    writer.write_bytes(data[1000..].to_vec().into()).await.unwrap();
    writer.close().await.unwrap();
}

async fn kill_each_position_at_each_moment(datanodes: usize) {
    type Moment = fn(Option<PacketHeader>) -> bool;
    let moments: [(&str, Moment); 4] = [
        ("setup", |header| header.is_none()),
        ("mid-block", |header| header.is_some_and(|header| header.sequence == 2)),
        ("block end", |header| header.is_some_and(|header| header.last)),
        ("close", |header| header.is_some_and(|header| header.last && header.offset < 1 << 20)),
    ];
    let (cluster, taps) = start(datanodes).await;
    let cases = moments.into_iter().flat_map(|moment| (0..3).map(move |at| (moment, at)));
    let mut written = Vec::new();
    for (seed, ((name, is_due), position)) in (0..).zip(cases) {
        taps.set(move |arrival| {
            let due = arrival.position == position && is_due(arrival.header);
            due.then(|| arrival.node.kill()).is_some()
        });
        // Use a new client each time, since a client avoids the nodes that have failed it.
        let (client, path) = (cluster.client().await, format!("/{name} {position}"));
        let data = pattern(seed, LENGTH);
        write(&client, &path, &data).await;
        assert!(taps.has_sprung(), "{path}");
        assert_holds(&client, &path, &data).await;
        cluster.start_all().await;
        written.push((path, data));
    }

    cluster.verify().await;
    let client = cluster.client().await;
    for (path, data) in written {
        assert_holds(&client, &path, &data).await;
        assert_replicas_hold(&cluster, &client, &path, &data).await;
    }
}

/// Checks the replica files on the DataNodes directly, since a reader would skip a bad replica
/// unnoticed.
async fn assert_replicas_hold(cluster: &Cluster, client: &Client, path: &str, data: &[u8]) {
    for part in client.block_locations(path, 0..u64::MAX).await.unwrap() {
        let expected = &data[part.offset as usize..][..part.length as usize];
        let stored = cluster.datanodes.iter().filter_map(|node| node.replica(part.block));
        // A surplus replica may be deleted at any moment.
        let stored = stored.filter_map(|path| fs::read(path).ok());
        let whole =
            stored.filter(|bytes| bytes[part.block_offset as usize..].starts_with(expected));
        assert!(whole.count() >= 3, "{path}: block {} lacks good replicas", part.block);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_goes_on_when_any_node_of_its_pipeline_dies() {
    kill_each_position_at_each_moment(5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_spare_node_a_write_goes_on_and_is_topped_up_later() {
    kill_each_position_at_each_moment(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bit_flipped_on_any_hop_is_caught_and_stored_nowhere() {
    let (cluster, taps) = start(5).await;
    for position in 0..3 {
        let (path, data) = (format!("/{position}"), pattern(position.into(), LENGTH));
        let (flipped, damage) = std::sync::mpsc::channel();
        taps.set(move |arrival| {
            let due = arrival.position == position && arrival.data.len() > 100_000;
            if due {
                arrival.data[70_000] ^= 1;
                let offset = arrival.header.unwrap().offset as usize + 69_990;
                flipped.send((offset, arrival.data[69_990..70_010].to_vec())).unwrap();
            }
            due
        });
        let client = cluster.client().await;
        write(&client, &path, &data).await;

        let (offset, bad) = damage.try_recv().expect("a packet was damaged");
        for file in cluster.datanodes.iter().flat_map(|node| node.files(".data")) {
            let stored = fs::read(&file).unwrap_or_default();
            assert_ne!(stored.get(offset..offset + bad.len()), Some(&bad[..]), "{file:?}");
        }
        cluster.verify().await;
        assert_holds(&client, &path, &data).await;
        assert_replicas_hold(&cluster, &client, &path, &data).await;
    }
}
