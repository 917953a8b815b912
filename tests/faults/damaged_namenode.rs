//! NameNodes whose files are damaged, or whose disk fails.

use std::fs;

use keelfs_client::ErrorKind;
use keelfs_disk::faults::{Action, Op};

use crate::support::cluster::{Cluster, assert_holds, put, tree};
use crate::support::{flip, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_record_is_named_and_its_node_serves_only_once_it_has_a_peers_log() {
    let cluster = Cluster::start(3, 0).await;
    for part in ["body", "length"] {
        let (client, [leader, damaged, behind]) = (cluster.client().await, cluster.roles().await);
        behind.kill();
        client.create_dir(format!("/{part}"), 0o755).await.unwrap();
        client.create_dir(format!("/{part}/later"), 0o755).await.unwrap();
        [leader, damaged].iter().for_each(|node| node.kill());

        let segment = damaged.files(".log").pop().unwrap();
        let bytes = fs::read(&segment).unwrap();
        let name = bytes.windows(part.len()).position(|there| there == part.as_bytes()).unwrap();
        let length =
            |at: usize| u32::from_be_bytes(bytes[at + 4..][..4].try_into().unwrap()) as usize;
        let records =
            std::iter::successors(Some(512), |at| Some(at + 16 + length(*at).next_multiple_of(8)));
        let record = records.take_while(|at| *at < name).last().unwrap();
        flip(&segment, if part == "body" { name } else { record + 6 } as u64).unwrap();

        // Neither of the two running NameNodes has an intact copy of the edit, so they must not
        // elect a leader.
        let term = behind.dump().iter().filter_map(|line| line["vote"]["term"].as_u64()).max();
        [behind, damaged].iter().for_each(|node| node.start());
        damaged.await_exit();
        let named = format!("0000000001.log: the synced record at offset {record} is damaged");
        assert!(damaged.log().contains(&named), "{named}");
        assert_eq!(Some(cluster.term(behind).await), term);

        leader.start();
        cluster.leader().await;
        cluster.verify().await;
        assert!(damaged.home.join("data/log.damaged").is_dir());
        cluster.admin().transfer_leadership(damaged.id()).await.unwrap();
        assert!(client.exists(format!("/{part}/later")).await.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_a_damaged_checkpoint_leads_only_with_the_whole_namespace() {
    let cluster = Cluster::start(3, 3).await;
    let (client, admin, mut files) = (cluster.client().await, cluster.admin(), Vec::new());
    for (harm, count) in [("flip", 1), ("cut", 1), ("empty", 1), ("flip", 2)] {
        let [_, node, _] = cluster.roles().await;
        for _ in 0..2 {
            let path = format!("/{}", files.len());
            files.push((put(&client, &path, 3).await, path));
            cluster.assert_namenodes_agree().await;
            admin.checkpoint(&node.address()).await.unwrap();
        }
        client.set_xattr("/", "user.after", harm).await.unwrap();
        cluster.assert_namenodes_agree().await;
        let expected = tree(&client, "/").await;
        node.kill();
        for image in node.files(".image").iter().rev().take(count) {
            let bytes = fs::read(image).unwrap();
            match harm {
                "flip" => flip(image, bytes.len() as u64 / 2),
                "cut" => fs::write(image, &bytes[..bytes.len() / 2]),
                _ => fs::write(image, []),
            }
            .unwrap();
        }
        cluster.start_all().await;
        admin.transfer_leadership(node.id()).await.unwrap();
        assert_eq!(tree(&cluster.client_of(&[node], 30).await, "/").await, expected, "{harm}");
        assert_eq!(node.home.join("data/images.damaged").exists(), count == 2, "{harm}");
    }
    cluster.verify().await;
    assert!(cluster.datanodes.iter().all(|node| node.files(".data").len() == files.len()));
    for (data, path) in files {
        assert_holds(&client, &path, &data).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_checkpoint_has_rotted_writes_another_for_a_member_that_needs_it() {
    let cluster = Cluster::start(3, 0).await;
    let (client, [leader, erased, _]) = (cluster.client().await, cluster.roles().await);
    erased.erase();
    for name in ["/a", "/b"] {
        client.create_dir(name, 0o755).await.unwrap();
        cluster.admin().checkpoint(&leader.address()).await.unwrap();
    }
    flip(&leader.files(".image").pop().unwrap(), 100).unwrap();
    cluster.verify().await;
    assert!(leader.log().contains("is written again"));
}

/// There is only one NameNode, so no peer can acknowledge an edit in its place.
#[tokio::test(flavor = "multi_thread")]
async fn a_failed_sync_or_write_stops_the_node_and_acknowledges_nothing() {
    let cluster = Cluster::start(1, 0).await;
    let node = &cluster.namenodes[0];
    for (op, action, cause) in [
        (Op::Sync, Action::FailOnce, "Input/output error"),
        (Op::Write, Action::FailWithIoError, "Input/output error"),
    ] {
        let client = cluster.client_of(&[node], 2).await;
        client.create_dir(format!("/{op:?}"), 0o755).await.unwrap();
        node.set_rule(op, ".log", action);
        let refused = client.create_dir("/lost", 0o755).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::OutcomeUnknown);
        node.await_exit();
        assert!(node.log().lines().last().unwrap().contains(cause));
        node.power_cut(0);
        node.start();
        let client = cluster.client().await;
        assert!(
            client.exists(format!("/{op:?}")).await.unwrap()
                && !client.exists("/lost").await.unwrap()
        );
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_on_a_full_disk_fails_and_keeps_the_last_one_with_its_log() {
    let cluster = Cluster::start(1, 0).await;
    let (node, client, admin) = (&cluster.namenodes[0], cluster.client().await, cluster.admin());
    admin.checkpoint(&node.address()).await.unwrap();
    client.set_xattr("/", "user.a", pattern(1, 60_000)).await.unwrap();
    let before = node.files(".image");
    node.set_rule(Op::Write, ".image", Action::FailWithNoSpace);
    assert_eq!(admin.checkpoint(&node.address()).await.unwrap_err().kind(), ErrorKind::NoSpace);
    assert_eq!((node.files(".image"), node.files(".tmp").len()), (before, 0));
    client.create_dir("/meanwhile", 0o755).await.unwrap();
    node.power_cut(0);
    node.start();
    assert_eq!(client.xattr("/", "user.a").await.unwrap(), pattern(1, 60_000));
    assert!(client.exists("/meanwhile").await.unwrap());
    admin.checkpoint(&node.address()).await.unwrap();
    cluster.verify().await;
}
