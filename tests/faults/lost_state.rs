//! Nodes that restart after losing part of their stored state.

use std::fs;
use std::process::Command;
use std::time::Duration;

use keelfs_client::{Client, CreateOptions, ErrorKind, MemberState, NodeState};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::{eventually, pattern, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn a_namenode_that_lost_its_directory_votes_only_once_it_has_caught_up() {
    let cluster = Cluster::start(3, 0).await;
    let (client, admin, leader) = (cluster.client().await, cluster.admin(), cluster.leader().await);
    let all_vote = async || {
        let members = admin.report().await.ok()?.namenodes;
        members.iter().all(|member| member.state == MemberState::Voting).then_some(())
    };
    let followers: Vec<_> = cluster.namenodes.iter().filter(|n| n.name != leader.name).collect();
    let (behind, erased) = (followers[0], followers[1]);
    behind.kill();
    client.create_dir("/acknowledged", 0o755).await.unwrap();
    let members = admin.report().await.unwrap().namenodes;
    assert_eq!(members.iter().filter(|member| member.state == MemberState::Unreachable).count(), 1);

    // Neither of these two has the edit, so they must not elect a leader.
    leader.kill();
    erased.kill();
    fs::remove_dir_all(erased.home.join("data")).unwrap();
    followers.iter().for_each(|node| node.start());
    let impatient = Client::connect(cluster.config().with_timeout(Duration::from_secs(4))).await;
    assert_eq!(impatient.unwrap_err().kind(), ErrorKind::Unavailable);
    leader.start();
    eventually("the erased member to vote", all_vote).await;

    // Repeat the loss under a leader that stays in office, and believes that the member has every
    // entry.
    let leader = cluster.leader().await;
    let erased = cluster.namenodes.iter().find(|node| node.name != leader.name).unwrap();
    erased.kill();
    fs::remove_dir_all(erased.home.join("data")).unwrap();
    erased.start();
    eventually("the erased member to vote", all_vote).await;
    leader.kill();
    client.create_dir("/acknowledged/later", 0o755).await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namenode_restored_from_a_backup_reuses_no_block_id_and_deletes_nothing() {
    let cluster = Cluster::start(1, 2).await;
    let (node, one_copy) = (&cluster.namenodes[0], CreateOptions::new().replication(1));
    let write_on = async |host: &str, path: &str, seed| {
        let client = Client::connect(cluster.config().with_host(host)).await?;
        client.write(path, pattern(seed, 300_000), &one_copy).await
    };
    succeed(Command::new("cp").args(["-r", "data", "backup"]).current_dir(&node.home));
    write_on("dn1", "/old", 1).await.unwrap();
    let old = cluster.datanode("dn1").files(".data");
    cluster.datanode("dn1").kill();
    node.kill();
    fs::remove_dir_all(node.home.join("data")).unwrap();
    fs::rename(node.home.join("backup"), node.home.join("data")).unwrap();
    node.start();
    write_on("dn2", "/new", 2).await.unwrap();

    cluster.start_all().await;
    let client = Client::connect(cluster.config().with_host("dn1")).await.unwrap();
    assert_holds(&client, "/new", &pattern(2, 300_000)).await;
    let obstacle = cluster.admin().report().await.unwrap().write_obstacle.unwrap();
    assert!(obstacle.to_string().contains("dn1"), "{obstacle}");
    assert_eq!(write_on("dn2", "/newer", 3).await.unwrap_err().kind(), ErrorKind::ReadOnly);
    assert_eq!(client.remove_file("/new").await.unwrap_err().kind(), ErrorKind::ReadOnly);
    assert!(!cluster.admin().fsck("/").await.unwrap().is_healthy());
    assert!(old.len() == 1 && old[0].exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn flushed_bytes_wait_for_nodes_that_count_as_dead_and_unflushed_ones_stay_hidden() {
    let cluster = Cluster::start(1, 1).await;
    let (client, admin, node) = (cluster.client().await, cluster.admin(), &cluster.datanodes[0]);
    let (data, options) = (pattern(1, 600_000), CreateOptions::new().replication(1));
    let mut writer = client.create("/log", &options).await.unwrap();
    writer.write_bytes(data.slice(..1000)).await.unwrap();
    writer.flush().await.unwrap();
    writer.write_bytes(data.slice(1000..)).await.unwrap();
    let has_packet = async || (node.files(".data")[0].metadata().ok()?.len() > 1000).then_some(());
    eventually("the packet that nobody flushed", has_packet).await;
    let stop = || {
        node.signal(Signal::TERM);
        node.await_exit();
    };
    stop();
    cluster.start_all().await;
    assert_holds(&client, "/log", &data[..1000]).await;

    stop();
    drop(writer);
    let is_dead = async || {
        let listed = admin.report().await.unwrap().datanodes.remove(0);
        (listed.state == NodeState::Dead && listed.silent_for.as_secs() >= 4).then_some(())
    };
    eventually("the node to count as dead", is_dead).await;
    assert_holds(&client, "/log", b"").await;
    cluster.start_all().await;
    let is_closed = async || (!client.stat("/log").await.unwrap().being_written).then_some(());
    eventually("the end of the lease", is_closed).await;
    let kept = client.read("/log").await.unwrap();
    assert!(kept.len() >= 1000 && data.starts_with(&kept));
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_waits_for_a_namenode_that_is_only_slow() {
    let cluster = Cluster::start(1, 0).await;
    let node = &cluster.namenodes[0];
    node.signal(Signal::STOP);
    let thaw = async {
        // Wait for longer than a client keeps retrying a NameNode that refuses it.
        tokio::time::sleep(Duration::from_secs(7)).await;
        node.signal(Signal::CONT);
    };
    tokio::join!(Client::connect(cluster.config()), thaw).0.unwrap();
}
