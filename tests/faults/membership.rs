//! Changes to the NameNodes' member list, and members so far behind that they must be sent a
//! checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use keelfs_client::{CreateOptions, ErrorKind, MemberState};
use keelfs_disk::faults::Op;
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::links::Links;
use crate::support::node::Node;
use crate::support::{eventually, pattern, refuse, succeed, throughout};

async fn start_empty(cluster: &Cluster, node: &Node) {
    node.start();
    let answers = async || cluster.admin().namenode_status(&node.address()).await.ok();
    eventually("the new NameNode", answers).await;
}

/// Checks the stored logs: each NameNode cast at most one vote in a term, and all agree on the
/// entry at each term and index.
fn assert_one_history<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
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

fn times_in_log(node: &Node, text: &str) -> usize {
    let start =
        node.files(".log").first().and_then(|segment| fs::read(segment).ok()).unwrap_or_default();
    start[..start.len().min(1 << 17)]
        .windows(text.len())
        .filter(|there| *there == text.as_bytes())
        .count()
}

/// No client's or DataNode's file names the added members.
#[tokio::test(flavor = "multi_thread")]
async fn clients_datanodes_and_jobs_follow_when_every_first_namenode_is_replaced() {
    let mut cluster = Cluster::unstarted(4, 2).with("replication", 2);
    let mut added_members: Vec<_> = (0..3).map(|_| cluster.hold_back()).collect();
    added_members.reverse();
    cluster.start_all().await;
    let client = cluster.client().await;
    let mut writer = client.create("/words", &CreateOptions::new()).await.unwrap();
    writer.write_bytes("before ".into()).await.unwrap();
    writer.sync().await.unwrap();

    let add = |id: u64, node: &Node| format!("admin namenode add {id} {}", node.address());
    assert!(refuse(&mut cluster.keelfs(&add(2, &added_members[0]))).contains("[members]"));
    let first = &cluster.namenodes[0];
    cluster.configure(first, |file| {
        drop(
            file["members"]
                .as_table_mut()
                .unwrap()
                .insert("2".into(), added_members[0].address().into()),
        )
    });
    first.start();
    client.stat("/").await.unwrap();
    assert!(refuse(&mut cluster.keelfs(&add(2, &added_members[0]))).contains("start it first"));
    assert!(refuse(&mut cluster.keelfs("admin namenode remove 1")).contains("no majority"));
    assert!(refuse(&mut cluster.keelfs("admin namenode remove 9")).contains("no NameNode 9"));
    assert!(refuse(&mut cluster.keelfs("admin namenode lead 9")).contains("no NameNode 9"));
    for (node, flags) in added_members.iter().zip(["", "", " --replace 1"]) {
        start_empty(&cluster, node).await;
        assert!(refuse(&mut cluster.keelfs(&add(7, node))).contains("has the id"));
        succeed(&mut cluster.keelfs(&(add(node.id(), node) + flags)));
        client.stat("/").await.unwrap();
    }
    // The removed leader runs on, and must neither lead nor hide the added members.
    let removed = cluster.namenodes[0].clone();
    eventually("it to step down", async || {
        (!cluster.admin().namenode_status(&removed.address()).await.ok()?.leader).then_some(())
    })
    .await;
    cluster.namenodes = added_members;
    cluster.leader().await.kill();
    writer.write_bytes("after".into()).await.unwrap();
    writer.close().await.unwrap();
    put(&client, "/new", 2).await;
    succeed(&mut cluster.keelfs("job wordcount /words /counts"));
    assert!(succeed(&mut cluster.keelfs("fs cat /counts/part*")).contains("after\t1"));
    cluster.verify().await;
    assert_eq!(cluster.admin().report().await.unwrap().namenodes.len(), 3);
}

/// The remaining member needs no other vote, so it can become leader before the removed one has
/// stepped down.
#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_has_left_a_group_of_two_answers_from_no_old_state() {
    let cluster = Cluster::start(2, 0).await;
    let (leaving, staying) = (&*cluster.namenodes[0], &*cluster.namenodes[1]);
    cluster.admin().transfer_leadership(leaving.id()).await.unwrap();
    let reader = cluster.client_of(&[leaving], 3).await;
    cluster.admin().remove_namenode(leaving.id()).await.unwrap();
    leaving.signal(Signal::STOP);
    cluster.client_of(&[staying], 60).await.create_dir("/new", 0o755).await.unwrap();
    let resume = async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        leaving.signal(Signal::CONT);
    };
    let (found, ()) = tokio::join!(reader.stat("/new"), resume);
    assert!(
        found.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unavailable),
        "{found:?}"
    );
}

/// Adding a member takes three log entries: the learner, the joint configuration, and the new
/// member list. Removing one takes the last two.
#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_members_survives_the_loss_of_its_leader_at_each_step() {
    let mut cluster = Cluster::unstarted(4, 0);
    let links = Links::install(&cluster);
    let spare = cluster.hold_back();
    cluster.start_all().await;
    let (client, admin, address) = (cluster.client().await, cluster.admin(), spare.address());
    let members = async || admin.report().await.unwrap().namenodes;
    let mut acknowledged = 0;
    for (round, adds) in (0..6).flat_map(|round| [(round, true), (round, false)]) {
        let (step, kills) = (1 + round % if adds { 3 } else { 2 }, round < 3);
        if adds {
            start_empty(&cluster, &spare).await;
        }
        let first = &cluster.namenodes[0];
        admin.transfer_leadership(first.id()).await.unwrap();
        let entries = || times_in_log(first, &first.address());
        let before = entries();
        cluster.namenodes.iter().for_each(|node| node.delay(Op::Sync, ".log", 150));
        let interfere = async {
            eventually("the step", async || (entries() >= before + step).then_some(())).await;
            if kills {
                first.kill()
            } else {
                links.isolate(first, "")
            }
            cluster.namenodes.iter().for_each(|node| node.lift_rule());
            let others = cluster
                .client_of(&[&cluster.namenodes[1], &cluster.namenodes[2], &spare], 60)
                .await;
            others.create_dir(format!("/{round} {adds}"), 0o755).await.unwrap();
            links.heal();
        };
        let change = async {
            if adds {
                admin.add_namenode(4, &address).await
            } else {
                admin.remove_namenode(4).await
            }
        };
        tokio::join!(change, interfere).0.unwrap();
        acknowledged += 1;
        cluster.start_all().await;
        assert_eq!(
            (members().await.len(), client.list("/").await.unwrap().len()),
            (3 + usize::from(adds), acknowledged)
        );
        if !adds {
            assert_one_history(cluster.namenodes.iter().chain([&spare]).map(|node| &**node));
            spare.erase();
        }
    }

    // A member that was removed while it was down still takes itself for a voter.
    let [leader, removed, _] = cluster.roles().await;
    removed.kill();
    admin.remove_namenode(removed.id()).await.unwrap();
    let term = cluster.term(leader).await;
    removed.start();
    throughout(3, async || client.set_xattr("/", "user.a", "b").await.unwrap()).await;
    assert!(
        cluster.term(leader).await == term
            && !admin.namenode_status(&removed.address()).await.unwrap().leader
    );
    assert!(
        matches!(&members().await[..], [one, other] if [one.state, other.state] == [MemberState::Voting; 2])
    );
    let name = removed.name.clone();
    cluster.namenodes.retain(|node: &Arc<Node>| node.name != name);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_checkpoint_is_installed_whole_or_not_at_all_and_causes_no_election() {
    let cluster = Cluster::unstarted(3, 3).with("election_timeout", "600ms");
    let links = Links::install(&cluster);
    cluster.start_all().await;
    let (client, admin, [leader, behind, other]) =
        (cluster.client().await, cluster.admin(), cluster.roles().await);
    behind.kill();
    let data = put(&client, "/file", 3).await;
    for number in 0..32 {
        client.set_xattr("/", format!("user.{number}"), pattern(number, 64 << 10)).await.unwrap();
        if number >= 30 {
            for node in [leader, other] {
                admin.checkpoint(&node.address()).await.unwrap();
            }
        }
    }
    let until_partway = async || {
        links.throttle(behind, 400_000);
        eventually("part of the image", async || (links.passed(behind) > 500_000).then_some(()))
            .await;
        assert!(behind.files(".image").is_empty());
    };
    behind.start();
    until_partway().await;
    behind.start();
    until_partway().await;
    leader.kill();
    other.await_log("sending a checkpoint");
    let term = cluster.term(other).await;
    assert!(behind.files(".image").is_empty());
    // The two remaining members need each other for a majority.
    client.create_dir("/after", 0o755).await.unwrap();
    assert_eq!((behind.files(".image").len(), cluster.term(other).await), (1, term));
    links.heal();
    cluster.verify().await;
    assert_holds(&client, "/file", &data).await;
}
