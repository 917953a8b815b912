//! Network partitions and loss of quorum: NameNodes that are cut off, frozen, or too few.

use std::time::Duration;

use futures::future::join_all;
use keelfs_client::{Client, CreateOptions, ErrorKind, NodeState};
use keelfs_disk::faults::Op;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::links::Links;
use crate::support::{eventually, pattern, throughout};

async fn start(cluster: Cluster) -> (Cluster, Links) {
    let links = Links::install(&cluster);
    cluster.start_all().await;
    (cluster, links)
}

async fn overwrite(client: &Client, text: &'static str) -> keelfs_client::Result<()> {
    client.set_xattr("/", "user.value", text).await
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_to_an_isolated_leader_end_though_the_rest_pass_a_checkpoint() {
    let (cluster, links) = start(Cluster::unstarted(3, 0)).await;
    let [old, one, other] = cluster.roles().await;
    let client = cluster.client_of(&[old, one, other], 60).await;
    let loyal = cluster.client_of(&[old], 3).await;
    links.isolate(old, "nn");
    let pending = join_all(
        (0..20).map(|number| [&client, &loyal][number % 2].create_dir(format!("/{number}"), 0o755)),
    );
    let pass_checkpoints = async {
        let ahead = cluster.client_of(&[one, other], 60).await;
        for round in 0..3 {
            ahead.create_dir(format!("/ahead{round}"), 0o755).await.unwrap();
            for node in [one, other] {
                cluster.admin().checkpoint(&node.address()).await.unwrap();
            }
        }
        links.heal();
    };
    for (number, result) in tokio::join!(pending, pass_checkpoints).0.into_iter().enumerate() {
        match result {
            Ok(()) => assert!(client.exists(format!("/{number}")).await.unwrap()),
            Err(error) => assert_eq!((number % 2, error.kind()), (1, ErrorKind::OutcomeUnknown)),
        }
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn heavy_writes_go_on_with_frequent_checkpoints_and_a_slow_member() {
    let cluster = Cluster::unstarted(3, 0).with("checkpoint_after", "1KiB");
    cluster.start_all().await;
    let (client, [leader, slow, _]) = (cluster.client().await, cluster.roles().await);
    slow.delay(Op::Sync, "", 300);
    let writer = async |number: usize| {
        throughout(6, async || {
            client.set_xattr("/", format!("user.{number}"), pattern(1, 2000)).await.unwrap()
        })
        .await
    };
    join_all((0..32).map(writer)).await;
    assert!(
        leader.log().matches("wrote a checkpoint").count() > 10
            && cluster.nodes().all(|node| node.is_running())
    );
    slow.lift_rule();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connected_majority_keeps_committing_and_a_returning_node_does_not_depose_it() {
    let (cluster, links) = start(Cluster::unstarted(3, 0).with("election_timeout", "600ms")).await;
    let client = cluster.client().await;
    let keep_committing =
        async |seconds| throughout(seconds, async || overwrite(&client, "x").await.unwrap()).await;
    for is_deaf in [true, false] {
        let [leader, one, other] = cluster.roles().await;
        for follower in [one, other] {
            let [from, to] = if is_deaf { [follower, leader] } else { [leader, follower] };
            links.cut(&from.name, &to.name);
        }
        keep_committing(2).await;
        let [new, ..] = cluster.roles().await;
        let term = cluster.term(new).await;
        links.heal();
        keep_committing(2).await;
        assert!(new.name != leader.name && cluster.term(new).await == term);
        cluster.assert_namenodes_agree().await;
    }
    let [leader, follower, _] = cluster.roles().await;
    let term = cluster.term(leader).await;
    links.cut(&leader.name, &follower.name);
    keep_committing(4).await;
    for _ in 0..3 {
        links.heal();
        keep_committing(1).await;
        links.isolate(follower, "nn");
        keep_committing(1).await;
    }
    links.heal();
    cluster.verify().await;
    assert_eq!(cluster.term(leader).await, term);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_step_of_the_clock_nor_a_long_freeze_costs_a_lease_or_a_replica() {
    let cluster = Cluster::unstarted(3, 5);
    cluster.nodes().for_each(|node| node.start_with(cluster.preloaded(node)));
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 8 << 20));
    client.write("/closed", data.clone(), &CreateOptions::new()).await.unwrap();
    let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
    let mut write = async || {
        writer.write_bytes("x".into()).await.unwrap();
        writer.sync().await.unwrap();
    };
    write().await;
    let replicas = || Vec::from_iter(cluster.datanodes.iter().map(|node| node.files(".data")));
    let ([leader, one, other], before) = (cluster.roles().await, replicas());
    for node in [leader, cluster.first_block("/open").await.1[0]] {
        for days in [1, -1, 0] {
            node.skew_clock(days * 24 * 3600);
            throughout(1, &mut write).await;
            let age = client
                .stat("/open")
                .await
                .unwrap()
                .modified
                .elapsed()
                .map_or(-1, |age| age.as_secs() as i64 / 80_000);
            assert_eq!(age, if node.name == leader.name { -days } else { 0 });
        }
    }
    // Then the leader alone keeps running, with nobody to renew leases for it.
    for frozen in [&[leader, one, other][..], &[one, other]] {
        frozen.iter().for_each(|node| node.signal(Signal::STOP));
        sleep(Duration::from_secs(6)).await;
        frozen.iter().for_each(|node| node.signal(Signal::CONT));
        throughout(2, &mut write).await;
    }
    assert_eq!(replicas(), before);
    assert!(cluster.namenodes.iter().all(|node| !node.log().contains("counts as dead")));
    writer.close().await.unwrap();
    cluster.verify().await;
    assert_holds(&client, "/closed", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_calls_fail_in_time_and_unreported_blocks_are_not_ready() {
    let cluster = Cluster::start(3, 5).await;
    let roles @ [_, one, other] = cluster.roles().await;
    let client = cluster.client_of(&roles, 2).await;
    let data = put(&client, "/file", 3).await;
    [one, other].iter().for_each(|node| node.kill());
    let calls = async { tokio::join!(client.read("/file"), client.create_dir("/dir", 0o755)) };
    let (read, made) = timeout(Duration::from_secs(10), calls).await.unwrap();
    assert!(read.unwrap_err().kind() == ErrorKind::Unavailable && made.is_err());

    cluster.nodes().for_each(|node| node.kill());
    roles.iter().for_each(|node| node.start());
    let admin = cluster.admin();
    eventually("the DataNodes to count as dead", async || {
        let nodes = admin.report().await.ok()?.datanodes;
        assert_eq!(client.stat("/file").await.ok()?.length, 300_000);
        assert_eq!(client.read("/file").await.unwrap_err().kind(), ErrorKind::Unavailable);
        nodes.iter().all(|node| node.state == NodeState::Dead).then_some(())
    })
    .await;
    cluster.verify().await;
    assert_holds(&client, "/file", &data).await;
}

/// With this many DataNodes, a reader cannot just try them all.
#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_namenode_knows_where_blocks_were_before_any_report() {
    let (cluster, links) =
        start(Cluster::unstarted(1, 10).with("dead_after", "60s").with("task_slots", 0)).await;
    let (client, node) = (cluster.client().await, &cluster.namenodes[0]);
    let in_image = put(&client, "/in image", 3).await;
    cluster.admin().checkpoint(&node.address()).await.unwrap();
    let in_log = put(&client, "/in log", 3).await;
    links.isolate(node, "dn");
    node.start();
    assert_holds(&client, "/in image", &in_image).await;
    assert_holds(&client, "/in log", &in_log).await;
    assert!(
        cluster
            .admin()
            .report()
            .await
            .unwrap()
            .datanodes
            .iter()
            .all(|node| node.state == NodeState::Stale)
    );
    links.heal();
    cluster.verify().await;
}
