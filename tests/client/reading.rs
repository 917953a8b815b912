//! The read path: reads at any offset, and failover to another replica.

use std::fs::File;
use std::io::SeekFrom;
use std::os::unix::fs::FileExt;

use keelfs_client::{Client, CreateOptions, ErrorKind};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::{eventually, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn seeks_and_ranges_give_the_bytes_at_their_offsets() {
    let cluster = Cluster::start(1, 3).await;
    let (client, data) = (cluster.client().await, pattern(1, 3_000_001));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let (mut reader, mut random) = (client.open("/file").await.unwrap(), StdRng::seed_from_u64(1));
    let mut range = || {
        let start = random.random_range(0..3_100_000);
        start..start + (random.random_range(0..1_200_000) >> random.random_range(0..16))
    };
    let expected = |range: &std::ops::Range<u64>| {
        let [start, end] = [range.start, range.end].map(|at| data.len().min(at as usize));
        &data[start..end]
    };
    for range in (0..60).map(|_| range()) {
        let length = range.end - range.start;
        assert!(reader.read_at(range.start, length).await.unwrap() == expected(&range));
        let mut streamed = Vec::new();
        reader.seek(SeekFrom::Start(range.start)).await.unwrap();
        (&mut reader).take(length).read_to_end(&mut streamed).await.unwrap();
        assert!(streamed == expected(&range), "{range:?}");
    }
    // More ranges than one request takes.
    let ranges: Vec<_> =
        (0..4000).map(|_| range()).map(|r| r.start..r.end.min(r.start + 900)).collect();
    let pieces = reader.read_ranges(&ranges).await.unwrap();
    assert!(pieces.iter().map(|piece| &piece[..]).eq(ranges.iter().map(expected)));
    assert!(reader.seek(SeekFrom::End(-3_000_002)).await.is_err());
}

/// A client to which the node `name` is nearest.
async fn beside(cluster: &Cluster, name: &str) -> Client {
    Client::connect(cluster.config().with_host(name)).await.unwrap()
}

fn flip(cluster: &Cluster, name: &str, block: u64, offset: u64) {
    let path = cluster.datanode(name).replica(block).unwrap();
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_moves_on_from_a_dead_node() {
    let cluster = Cluster::start(1, 3).await;
    let (client, data) = (beside(&cluster, "dn2").await, pattern(1, 20 << 20));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let (mut reader, mut read) = (client.open("/file").await.unwrap(), vec![0; 1000]);
    reader.read_exact(&mut read).await.unwrap();
    cluster.datanode("dn2").kill();
    cluster.datanode("dn1").kill();
    reader.read_to_end(&mut read).await.unwrap();
    assert!(read == data);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_moves_on_from_a_bad_checksum_and_never_returns_bad_bytes() {
    let cluster = Cluster::start(1, 3).await;
    let (client, data) = (beside(&cluster, "dn1").await, pattern(1, 800_000));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    let block = client.block_locations("/file", 0..1).await.unwrap()[0].block;
    flip(&cluster, "dn1", block, 700_000);
    assert_holds(&client, "/file", &data).await;
    let stored = || std::fs::read(cluster.datanode("dn1").replica(block)?).ok();
    eventually("the repair", async || stored().filter(|bytes| *bytes == data)).await;
    cluster.verify().await;

    cluster.datanodes.iter().for_each(|node| flip(&cluster, &node.name, block, 5000));
    assert_eq!(client.read("/file").await.unwrap_err().kind(), ErrorKind::Corrupt);
    let admin = cluster.admin();
    let damage = async || admin.fsck("/").await.ok().filter(|health| health.missing_blocks == 1);
    assert_eq!(eventually("the report", damage).await.troubles[0].path.to_str(), Some("/file"));
    cluster.nodes().for_each(|node| node.kill());
    cluster.start_all().await;
    assert_eq!(eventually("the damage to be remembered", damage).await.corrupt_replicas, 3);
    // The other chunks can still be read.
    let reader = client.open("/file").await.unwrap();
    assert!(reader.read_at(5120, u64::MAX).await.unwrap() == data[5120..]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_outlives_an_overwritten_block_gets_the_new_bytes() {
    let cluster = Cluster::start(1, 3).await;
    let (client, new) = (cluster.client().await, pattern(2, 500_000));
    client.write("/file", pattern(1, 500_000), &CreateOptions::new()).await.unwrap();
    let block = client.block_locations("/file", 0..1).await.unwrap()[0].block;
    let reader = client.open("/file").await.unwrap();
    let mut updater = client.open_for_update("/file").await.unwrap();
    updater.write_at(0, &new).await.unwrap();
    updater.close().await.unwrap();
    let is_gone = async || cluster.datanodes.iter().all(|node| node.replica(block).is_none());
    eventually("the old block to go", async || is_gone().await.then_some(())).await;
    assert!(reader.read_at(0, u64::MAX).await.unwrap() == new);
}
