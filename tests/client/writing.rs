//! The write path: streamed files, packed small files and overwrites, and what becomes of their
//! blocks.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom, Write};

use futures::future::try_join_all;
use keelfs_client::{CreateOptions, ErrorKind, blocking};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::AsyncWriteExt;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::{eventually, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn files_of_every_boundary_length_come_back() {
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    let edges = [1, 512, 4096, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20];
    for length in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        let (data, options) =
            (pattern(length as u64, length), CreateOptions::new().overwrite(true));
        client.write("/whole", data.clone(), &options).await.unwrap();
        let mut writer = client.create("/pieces", &options).await.unwrap();
        for piece in data.chunks(70_001) {
            writer.write_all(piece).await.unwrap();
        }
        writer.close().await.unwrap();
        assert_holds(&client, "/whole", &data).await;
        assert_holds(&client, "/pieces", &data).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn others_see_only_what_the_writer_has_flushed() {
    let cluster = Cluster::start(1, 3).await;
    let (client, other, data) =
        (cluster.client().await, cluster.client().await, pattern(1, 900_000));
    let mut writer = client.create("/log", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.slice(..100)).await.unwrap();
    assert_holds(&other, "/log", b"").await;
    writer.flush().await.unwrap();
    writer.write_bytes(data.slice(100..)).await.unwrap();
    let mut reader = other.open("/log").await.unwrap();
    assert_eq!((reader.length(), reader.status().length), (100, 0));
    assert_eq!(other.append("/log").await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(other.truncate("/log", 0).await.unwrap_err().kind(), ErrorKind::Busy);

    other.rename("/log", "/renamed").await.unwrap();
    writer.sync().await.unwrap();
    assert_eq!(reader.read_at(0, u64::MAX).await.unwrap(), data[..100]);
    reader.refresh().await.unwrap();
    assert_eq!((reader.length(), reader.status().length), (900_000, 900_000));
    writer.close().await.unwrap();
    assert_holds(&other, "/renamed", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_agrees_with_a_vector_under_random_changes() {
    let cluster = Cluster::start(1, 3).await;
    let (client, options) = (cluster.client().await, CreateOptions::new().block_size(8192));
    let (mut random, mut model) = (StdRng::seed_from_u64(1), Vec::new());
    client.write("/file", "", &options).await.unwrap();
    for step in 0..150 {
        let data = pattern(step, random.random_range(0..20_000) >> random.random_range(0..8));
        let offset = random.random_range(0..model.len() + 3000);
        match random.random_range(0..8) {
            0..3 => {
                let mut writer = client.append("/file").await.unwrap();
                for piece in data.chunks(data.len() / 3 + 1) {
                    writer.write_all(piece).await.unwrap();
                    match random.random_range(0..3) {
                        0 => writer.flush().await.unwrap(),
                        1 => writer.sync().await.unwrap(),
                        _ => {}
                    }
                }
                writer.close().await.unwrap();
                model.extend_from_slice(&data);
            }
            3..6 if !data.is_empty() => {
                let mut updater = client.open_for_update("/file").await.unwrap();
                updater.write_at(offset as u64, &data).await.unwrap();
                updater.close().await.unwrap();
                model.resize(model.len().max(offset + data.len()), 0);
                model[offset..][..data.len()].copy_from_slice(&data);
            }
            6 => {
                client.write("/part", data.clone(), &options).await.unwrap();
                client.concat("/file", &["/part"]).await.unwrap();
                model.extend_from_slice(&data);
            }
            _ => {
                client.truncate("/file", offset as u64).await.unwrap();
                model.resize(offset, 0);
            }
        }
        assert_holds(&client, "/file", &model).await;
    }
    // A file's checksum depends only on its bytes, not on how they are laid out in blocks.
    client.write("/copy", model, &options).await.unwrap();
    assert_eq!(client.checksum("/file").await.unwrap(), client.checksum("/copy").await.unwrap());
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn small_files_share_a_block_that_goes_with_the_last_of_them() {
    let cluster = Cluster::start(1, 3).await;
    let (client, options) = (cluster.client().await, CreateOptions::new().parents(true));
    let write = |number: u64| client.write(format!("/d/{number}"), pattern(number, 999), &options);
    try_join_all((0..200).map(write)).await.unwrap();
    client.write("/large", pattern(0, 3 << 20), &options).await.unwrap();
    client.close().await.unwrap();
    assert_eq!(cluster.admin().fsck("/d").await.unwrap().blocks, 1);

    let replicas = || cluster.datanodes.iter().map(|node| node.files(".data").len()).sum::<usize>();
    assert_eq!(replicas(), 3 * 4);
    client.rename("/d/77", "/kept").await.unwrap();
    client.remove_all("/d").await.unwrap();
    client.remove_file("/large").await.unwrap();
    eventually("the large file's replicas to go", async || (replicas() == 3).then_some(())).await;
    assert_holds(&client, "/kept", &pattern(77, 999)).await;
    client.remove_file("/kept").await.unwrap();
    eventually("the pack to go", async || (replicas() == 0).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replication_changes_for_one_file_and_not_its_neighbour_in_a_pack() {
    let cluster = Cluster::start(1, 4).await;
    let (client, options) = (cluster.client().await, CreateOptions::new().replication(2));
    let files = [("/small", 100), ("/neighbour", 100), ("/large", 1_500_000)];
    for (path, length) in files {
        client.write(path, pattern(length as u64, length), &options).await.unwrap();
    }
    client.close().await.unwrap();
    let copies = async |path| -> BTreeSet<usize> {
        let parts = client.block_locations(path, 0..u64::MAX).await.unwrap();
        let holds = |block| cluster.datanodes.iter().filter_map(|n| n.replica(block)).count();
        parts.iter().flat_map(|part| [part.nodes.len(), holds(part.block)]).collect()
    };
    for wanted in [4, 1] {
        for (path, length) in [files[0], files[2]] {
            client.set_replication(path, wanted as u32).await.unwrap();
            eventually(path, async || (copies(path).await == [wanted].into()).then_some(())).await;
            assert_holds(&client, path, &pattern(length as u64, length)).await;
        }
        assert_eq!(copies("/neighbour").await, [2].into());
    }

    // This writer chooses its pack while the file's replication is 1.
    let mut writer = client.append("/small").await.unwrap();
    client.set_replication("/small", 3).await.unwrap();
    writer.write_all(b"more").await.unwrap();
    writer.close().await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_writer_keeps_what_it_flushed_and_loses_its_lease() {
    let cluster = Cluster::start(1, 3).await;
    let (config, data) = (cluster.config(), pattern(1, 5000));
    let flushed = data.clone();
    // Dropping a runtime ends its connections and its lease renewals, as a crash would.
    let crash = move || {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let writers = runtime.block_on(async {
            let client = keelfs_client::Client::connect(config).await.unwrap();
            let mut writers = Vec::new();
            for (path, atomic) in [("/log", false), ("/atomic", true)] {
                let options = CreateOptions::new().atomic(atomic);
                let mut writer = client.create(path, &options).await.unwrap();
                writer.write_bytes(flushed.clone()).await.unwrap();
                writer.flush().await.unwrap();
                writer.write_all(b"never flushed").await.unwrap();
                writers.push(writer);
            }
            (client, writers)
        });
        drop((runtime, writers));
    };
    tokio::task::spawn_blocking(crash).await.unwrap();

    let client = cluster.client().await;
    let mut writer = eventually("the lease", async || client.append("/log").await.ok()).await;
    writer.write_all(b"more").await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client, "/log", &[&data[..], b"more"].concat()).await;
    assert!(!client.exists("/atomic").await.unwrap());
    let admin = cluster.admin();
    let is_freed = async || (admin.report().await.unwrap().inodes == 2).then_some(());
    eventually("the unnamed file to be freed", is_freed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_blocking_client_works_with_the_std_io_traits() {
    let cluster = Cluster::start(1, 3).await;
    let (config, data) = (cluster.config(), pattern(1, 2_500_000));
    let work = move || {
        let client = blocking::Client::connect(config).unwrap();
        let mut writer = client.create("/file", &CreateOptions::new()).unwrap();
        writer.write_all(&data).unwrap();
        writer.close().unwrap();
        let (mut reader, mut tail) = (client.open("/file").unwrap(), Vec::new());
        assert_eq!(reader.seek(SeekFrom::End(-1_600_000)).unwrap(), 900_000);
        reader.read_to_end(&mut tail).unwrap();
        assert!(tail == data[900_000..]);
    };
    tokio::task::spawn_blocking(work).await.unwrap();
}
