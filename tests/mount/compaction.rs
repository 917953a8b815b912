//! Space comes back and extents join, unasked and without harm.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use keelfs_client::{Client, CreateOptions};
use keelfs_maintenance::Compactor;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::unmounted::{READ_WRITE, ROOT, connect, create};
use super::{compacting_cluster, rewrites};
use crate::support::cluster::{Cluster, assert_holds};
use crate::support::node::Node;
use crate::support::{eventually, pattern};

/// Waits until the replicas take at most 1.3 times what three copies of `live` bytes would.
async fn await_space(cluster: &Cluster, live: usize) {
    eventually("the space to come back", async || {
        let replicas = cluster.datanodes.iter().flat_map(|node| node.files(".data"));
        let stored: u64 = replicas.flat_map(|path| path.metadata()).map(|file| file.len()).sum();
        (stored * 10 <= live as u64 * 3 * 13).then_some(())
    })
    .await;
}

/// Writes 1,000 files of 5,000 bytes, and deletes all but each tenth.
async fn leave_a_tenth(client: &Client) {
    let options = CreateOptions::new();
    let write = |n| client.write(format!("/{n}"), pattern(n, 5000), &options);
    futures::future::try_join_all((0..1000).map(write)).await.unwrap();
    let doomed = (0..1000).filter(|n| n % 10 != 0).map(|n| client.remove_file(format!("/{n}")));
    futures::future::try_join_all(doomed).await.unwrap();
    client.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overwritten_file_shrinks_and_joins_under_an_open_reader() {
    let cluster = compacting_cluster().await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    let ((_, file), mut model) = (create(&fs, "f").await, pattern(0, 4 << 20).to_vec());
    let mut random = StdRng::seed_from_u64(1);
    file.write(Some(0), model.clone().into(), false).await.unwrap();
    for seed in 1..=3072 {
        let (offset, data) = (random.random_range(0..1024) * 4096, pattern(seed, 4096));
        model[offset..][..4096].copy_from_slice(&data);
        file.write(Some(offset as u64), data, false).await.unwrap();
        if seed % 100 == 0 {
            file.fsync().await.unwrap();
        }
    }
    file.fsync().await.unwrap();
    let (reader, before) = (client.open("/f").await.unwrap(), client.stat("/f").await.unwrap());
    eventually("the extents to join", async || {
        (client.block_locations("/f", 0..u64::MAX).await.unwrap().len() <= 40).then_some(())
    })
    .await;
    await_space(&cluster, model.len()).await;
    assert!(reader.read_at(0, u64::MAX).await.unwrap() == model);
    assert_eq!(client.stat("/f").await.unwrap(), before);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_nine_in_ten_small_files_frees_their_space() {
    let cluster = compacting_cluster().await;
    let client = cluster.client().await;
    leave_a_tenth(&client).await;
    await_space(&cluster, 100 * 5000).await;
    for n in (0..1000).step_by(10) {
        assert_holds(&client, &format!("/{n}"), &pattern(n, 5000)).await;
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_never_leaves_bytes_with_fewer_copies() {
    let cluster = Cluster::unstarted(1, 3);
    cluster.set(&cluster.namenodes[0], "compaction_interval", "200ms");
    cluster.set(&cluster.namenodes[0], "dead_after", "1h");
    cluster.datanodes.iter().for_each(|node| cluster.set(node, "compaction_rate", 0));
    cluster.start_all().await;
    let client = cluster.client().await;
    leave_a_tenth(&client).await;
    let before = client.block_locations("/0", 0..1).await.unwrap()[0].block;

    let (worker, absent) = (&cluster.datanodes[0], &cluster.datanodes[2]);
    absent.kill();
    cluster.set(worker, "compaction_rate", "32MiB");
    worker.start();
    eventually("a refusal", async || worker.log().contains("to keep 3 copies").then_some(())).await;
    let now = client.block_locations("/0", 0..1).await.unwrap()[0].block;
    assert_eq!((now, rewrites(&cluster)), (before, 0));
    cluster.start_all().await;
    await_space(&cluster, 100 * 5000).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clones_stay_shared_when_their_block_is_rewritten() {
    let cluster = compacting_cluster().await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    let ((_, source), data) = (create(&fs, "source").await, pattern(0, 1 << 20));
    source.write(Some(0), data.clone(), false).await.unwrap();
    for n in 0..10 {
        let clone = create(&fs, &n.to_string()).await.1;
        assert_eq!(clone.clone_from(&source, 0, 0, 200_000).await.unwrap(), 200_000);
    }
    client.truncate("/source", 0).await.unwrap();
    await_space(&cluster, 200_000).await;
    for n in 0..10 {
        assert_holds(&client, &format!("/{n}"), &data[..200_000]).await;
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_is_made_after_the_plan_does_not_part_other_files_from_their_clones() {
    const MIB: u64 = 1 << 20;
    let cluster = Cluster::unstarted(1, 3).with("compaction_interval", "200ms");
    let cluster = cluster.with("compaction_rate", 0);
    cluster.start_all().await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    // `one` has bytes of the source's first block, and `both` has those and some of its second.
    let ((_, source), data) = (create(&fs, "source").await, pattern(0, 2 << 20));
    source.write(Some(0), data.clone(), false).await.unwrap();
    let ((_, one), (_, both)) = (create(&fs, "one").await, create(&fs, "both").await);
    for (clone, offset) in [(&one, 0), (&both, 0), (&both, MIB)] {
        clone.clone_from(&source, offset, offset, 200_000).await.unwrap();
    }
    fs.close().await.unwrap();
    client.truncate("/source", 0).await.unwrap();

    // The first claim starts a search, whose plan then waits for the next.
    let mut compactor =
        Compactor::new(cluster.client().await.core().clone(), "test".into(), u64::MAX);
    assert_eq!(compactor.work().await.unwrap(), None);
    tokio::time::sleep(Duration::from_millis(500)).await;
    let fs = connect(&cluster, |_| {}).await;
    let entry = fs.lookup(ROOT, OsStr::new("both")).await.unwrap();
    let both = fs.open(entry.attr.attr.ino, READ_WRITE, 0).await.unwrap();
    create(&fs, "late").await.1.clone_from(&both, MIB, 0, 200_000).await.unwrap();
    let compact = async {
        loop {
            compactor.work().await.unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = await_space(&cluster, 400_000) => {}
        () = compact => {}
    }
    assert_holds(&client, "/one", &data[..200_000]).await;
    assert_holds(&client, "/late", &data[MIB as usize..][..200_000]).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_blocks_of_separate_tiny_puts_are_merged() {
    let cluster = compacting_cluster().await;
    let client = cluster.client().await;
    for n in 0..40 {
        client.write(format!("/{n}"), pattern(n, 100), &CreateOptions::new()).await.unwrap();
        client.close().await.unwrap();
    }
    let node = &cluster.datanodes[0];
    eventually("the merge", async || (node.files(".data").len() < 16).then_some(())).await;
    for n in 0..40 {
        assert_holds(&client, &format!("/{n}"), &pattern(n, 100)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cluster_finishes_a_setrep_of_packed_files_and_never_by_losing_copies() {
    let cluster =
        Cluster::unstarted(1, 4).with("compaction_interval", "200ms").with("dead_after", "1h");
    cluster.start_all().await;
    let (client, options) = (cluster.client().await, CreateOptions::new());
    let write = |n| client.write(format!("/{n}"), pattern(n, 5000), &options);
    futures::future::try_join_all((0..3).map(write)).await.unwrap();
    client.close().await.unwrap();
    let (block, holders) = cluster.first_block("/0").await;
    holders[1..].iter().for_each(|node| node.kill());
    cluster.miss(&holders[1..]).await;

    // Two nodes are up, so a new block would have fewer replicas than the old one.
    client.set_replication("/0", 4).await.unwrap();
    let has_refused = |node: &Arc<Node>| node.log().contains("to keep 3 copies");
    eventually("a refusal", async || cluster.datanodes.iter().any(has_refused).then_some(())).await;
    assert_eq!(cluster.first_block("/0").await.0, block);
    assert!(cluster.admin().report().await.unwrap().raising_replication);
    client.set_replication("/1", 2).await.unwrap();

    // Neither the client nor this leader's memory is needed for the rest.
    drop(client);
    cluster.namenodes[0].kill();
    cluster.start_all().await;
    for (n, copies) in [4, 2, 3].into_iter().enumerate() {
        let (path, client) = (format!("/{n}"), cluster.client().await);
        let has_them = async || (cluster.first_block(&path).await.1.len() == copies).then_some(());
        eventually("the copies that the file asks for", has_them).await;
        assert_holds(&client, &path, &pattern(n as u64, 5000)).await;
    }
    let is_done =
        async || (!cluster.admin().report().await.ok()?.raising_replication).then_some(());
    eventually("the end of the warning", is_done).await;
    cluster.verify().await;
}
