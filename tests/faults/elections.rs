//! Changes of leader that writers must not notice, and slow disks that must cause none.

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use keelfs_client::CreateOptions;
use keelfs_disk::faults::Op;
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::pattern;

#[tokio::test(flavor = "multi_thread")]
async fn open_writers_carry_on_through_a_kill_a_stop_and_a_transfer() {
    let cluster = Cluster::start(3, 3).await;
    let (client, data) = (cluster.client().await, pattern(1, 4_000_000));
    let mut writer = client.create("/file", &CreateOptions::new()).await.unwrap();
    for (round, part) in data.chunks(1_000_000).enumerate() {
        writer.write_bytes(part.to_vec().into()).await.unwrap();
        writer.sync().await.unwrap();
        cluster.start_all().await;
        let [leader, next_leader, _] = cluster.roles().await;
        match round {
            0 => leader.kill(),
            1 => {
                leader.signal(Signal::TERM);
                leader.await_exit();
                assert!(leader.log().contains("handing over"));
            }
            _ => {
                crate::support::succeed(
                    &mut cluster.keelfs(&format!("admin namenode lead {}", next_leader.id())),
                );
                assert_eq!(cluster.leader().await.name, next_leader.name);
            }
        }
    }
    writer.close().await.unwrap();
    assert_holds(&client, "/file", &data).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_syncs_and_the_largest_entries_only_slow_the_group_down() {
    let cluster =
        Cluster::unstarted(3, 0).with("election_timeout", "1s").with("checkpoint_after", "1GiB");
    cluster.start_all().await;
    let (client, [leader, behind, other]) = (cluster.client().await, cluster.roles().await);
    let term = cluster.term(leader).await;
    // A heartbeat is due every 200 ms.
    cluster.namenodes.iter().for_each(|node| node.delay(Op::Sync, ".log", 300));
    try_join_all((0..100).map(|number| client.create_dir(format!("/{number}"), 0o755)))
        .await
        .unwrap();

    // Each of these edits is logged whole and then refused. Together they are several times the
    // size of the largest message.
    behind.kill();
    let (sources, resident) = (vec!["/".repeat(8180); 127], leader.resident_kib());
    let clients = futures::future::join_all((0..8).map(|_| cluster.client())).await;
    let calls = stream::iter(0..48).map(|number| clients[number % 8].concat("/absent", &sources));
    for refused in calls.buffer_unordered(48).collect::<Vec<_>>().await {
        assert_eq!(refused.unwrap_err().kind(), keelfs_client::ErrorKind::NotFound);
    }
    let segments = leader.files(".log").len();
    assert!((12..=24).contains(&segments), "48 MiB of edits took {segments} segments of 4 MiB");
    assert!(leader.resident_kib() < resident + 256 * 1024);
    [leader, other].iter().for_each(|node| node.lift_rule());
    cluster.verify().await;
    assert_eq!(cluster.term(leader).await, term);
}
