//! Changes of leader among NameNodes that are slow, behind, or lose power.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use keelfs_client::CreateOptions;
use keelfs_disk::faults::Op;
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::links::Links;
use crate::support::node::Node;
use crate::support::{eventually, pattern};

/// Checks the stored logs: each NameNode cast at most one vote in a term, and all agree on the
/// entry at each term and index.
pub(super) fn assert_one_history<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
    let (mut entries, mut leaders) = (BTreeMap::new(), BTreeMap::new());
    for node in nodes {
        let mut votes = BTreeMap::new();
        for line in node.dump() {
            let (vote, entry) = (&line["vote"], &line["entry"]);
            if let Some(term) = vote["term"].as_u64() {
                // Following the winner is recorded as a vote too, which is then marked as committed.
                let cast = if vote["committed"] == true { &mut leaders } else { &mut votes };
                assert_eq!(
                    *cast.entry(term).or_insert(vote["node"].clone()),
                    vote["node"],
                    "term {term}"
                );
            } else if entry.is_object() {
                assert_eq!(entries.entry(entry["id"].to_string()).or_insert(entry.clone()), entry);
            }
        }
    }
    assert!(leaders.len() > 1 && entries.len() > 4);
}

pub(super) fn times_in_log(node: &Node, text: &str) -> usize {
    let start =
        node.files(".log").first().and_then(|segment| fs::read(segment).ok()).unwrap_or_default();
    start[..start.len().min(1 << 17)]
        .windows(text.len())
        .filter(|there| *there == text.as_bytes())
        .count()
}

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
async fn a_leader_that_is_still_applying_its_log_answers_only_once_it_has() {
    let cluster = Cluster::unstarted(3, 3);
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let (client, admin, [leader, slow, _]) =
        (cluster.client().await, cluster.admin(), cluster.roles().await);
    let paths: Vec<_> = (0..20).map(|number| format!("/{number}")).collect();
    for path in &paths {
        put(&client, path, 3).await;
    }
    cluster.assert_namenodes_agree().await;
    // After a restart, the slow member reads the entries from its disk, once a leader says that
    // they are committed.
    links.isolate(slow, "nn");
    slow.start();
    eventually("it to start", async || admin.namenode_status(&slow.address()).await.ok()).await;
    slow.delay(Op::Read, ".log", 3000);
    links.heal();
    let applied =
        async |node: &Node| admin.namenode_status(&node.address()).await.unwrap().applied_index;
    let committed = applied(leader).await;
    let ask = async {
        eventually("it to be elected", async || {
            (cluster.term(slow).await > 0
                && slow.dump().iter().any(|line| {
                    line["vote"]["node"] == slow.id()
                        && line["vote"]["committed"] == true
                        && line["vote"]["term"].as_u64() > Some(1)
                }))
            .then_some(())
        })
        .await;
        assert!(applied(slow).await < committed, "it was not behind");
        let direct = cluster.client_of(&[slow], 60).await;
        assert_eq!(direct.list("/").await.unwrap().len(), paths.len());
        put(&direct, "/new", 3).await;
    };
    let transfer =
        eventually("the transfer", async || admin.transfer_leadership(slow.id()).await.ok());
    tokio::join!(transfer, ask);
    let (mut inodes, mut blocks) = (BTreeSet::new(), BTreeSet::new());
    for path in paths.iter().map(String::as_str).chain(["/new"]) {
        assert!(
            inodes.insert(client.stat(path).await.unwrap().inode)
                && blocks.insert(cluster.first_block(path).await.0)
        );
    }
    slow.lift_rule();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn power_cuts_after_a_vote_or_before_the_leaders_sync_leave_one_history() {
    let cluster = Cluster::start(3, 0).await;
    let client = cluster.client().await;
    for round in 0..2 {
        // The two that are left cannot elect without each other, so both have voted.
        let [old, ..] = cluster.roles().await;
        old.kill();
        let leader = cluster.leader().await;
        let term = cluster.term(leader).await;
        for node in cluster.namenodes.iter().filter(|node| node.name != old.name) {
            node.power_cut(round);
            assert!(node.dump().iter().any(|line| line["vote"]["term"] == term && line["vote"]["node"] == leader.id()));
        }
        cluster.start_all().await;

        let ([leader, follower, _], name) = (cluster.roles().await, format!("/sent{round}"));
        leader.delay(Op::Sync, ".log", 20_000);
        let cut = async {
            eventually("the entry to be sent", async || {
                (times_in_log(follower, &name) > 0).then_some(())
            })
            .await;
            leader.power_cut(0);
            assert_eq!(times_in_log(leader, &name), 0);
            leader.start();
            cluster.client().await.create_dir(format!("/other{round}"), 0o755).await.unwrap();
        };
        tokio::join!(client.create_dir(&name, 0o755), cut).0.unwrap();
        assert_eq!(client.list("/").await.unwrap().len() as u64, 2 * round + 2);
    }
    cluster.verify().await;
    assert_one_history(cluster.namenodes.iter().map(|node| &**node));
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
