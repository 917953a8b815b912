//! DataNodes whose disks fail, fill, vanish or cannot be reached.

use std::fs;

use keelfs_client::{CreateOptions, NodeState};
use keelfs_disk::faults::{Action, Op};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::{eventually, pattern, throughout};

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_whose_write_or_sync_fails_is_not_counted() {
    let cluster = Cluster::start(3, 5).await;
    let node = &cluster.datanodes[0];
    let steps = [(Op::Write, ".data"), (Op::Sync, ".data"), (Op::Sync, ".meta")];
    for action in [Action::FailWithIoError, Action::FailWithNoSpace] {
        for (op, file) in steps {
            let (client, path) =
                (cluster.client_on(node).await, format!("/{action:?} {op:?} {file}"));
            let seen = node.log().len();
            node.set_rule(op, file, action);
            let data = put(&client, &path, 3).await;
            assert!(
                node.log()[seen..].contains("cannot write a replica"),
                "{path}: it was not tried"
            );
            eventually("three other copies", async || {
                let holders = cluster.first_block(&path).await.1;
                assert!(holders.iter().all(|holder| holder.name != node.name), "{path}");
                (holders.len() == 3).then_some(())
            })
            .await;
            assert_holds(&client, &path, &data).await;
            node.kill();
            cluster.start_all().await;
        }
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_writes_are_completed() {
    let cluster = Cluster::unstarted(1, 1);
    for node in cluster.nodes() {
        let mut command = cluster.preloaded(node);
        command.env("SHORT_WRITES", node.home.join("shortened"));
        node.start_with(command);
    }
    cluster.start_all().await;
    let (data, options) = (pattern(1, (2 << 20) + 777), CreateOptions::new().replication(1));
    cluster.client().await.write("/file", data.clone(), &options).await.unwrap();
    assert!(cluster.nodes().all(|node| node.home.join("shortened").exists()));
    cluster.nodes().for_each(|node| node.power_cut(0));
    cluster.verify().await;
    assert_holds(&cluster.client().await, "/file", &data).await;
}

/// Nothing reads or writes when the volumes go, so the node has to notice by itself.
#[tokio::test(flavor = "multi_thread")]
async fn a_volume_that_fails_or_vanishes_is_made_up_for_and_its_node_goes_on() {
    let cluster = Cluster::unstarted(1, 2).with("replication", 2).with("scrub_rate", 0);
    let node = &cluster.datanodes[0];
    cluster.configure(node, |file| file["volumes"] = vec!["data", "failing", "vanishing"].into());
    cluster.start_all().await;
    let (client, admin, mut files) = (cluster.client().await, cluster.admin(), Vec::new());
    for path in (0..6).map(|number| format!("/{number}")) {
        files.push((put(&client, &path, 2).await, path));
    }
    assert_eq!(node.files(".data").len(), 2);
    node.set_rule(Op::Sync, "failing/", Action::FailWithIoError);
    fs::rename(node.home.join("vanishing"), node.home.join("gone")).unwrap();
    eventually("the good volume to have all", async || {
        (node.files(".data").len() == 6).then_some(())
    })
    .await;
    let listed = admin.report().await.unwrap().datanodes.remove(0);
    assert_eq!((listed.state, listed.failed_volumes), (NodeState::Live, 2));
    files.push((put(&client, "/later", 2).await, "/later".into()));
    // When both work again, no block stays on two volumes.
    node.kill();
    fs::rename(node.home.join("gone"), node.home.join("vanishing")).unwrap();
    cluster.verify().await;
    let stored = walkdir::WalkDir::new(&node.home).into_iter().flatten();
    assert_eq!(
        stored.filter(|file| file.path().extension().is_some_and(|end| end == "data")).count(),
        7
    );
    cluster.datanodes[1].kill();
    for (data, path) in files {
        assert_holds(&client, &path, &data).await;
    }
}

/// A crash in the middle of a delete leaves this, with the replica still in the volume's index.
/// Nothing reads the file, so the node has to notice when it starts.
#[tokio::test(flavor = "multi_thread")]
async fn a_replica_without_its_checksums_is_not_counted_after_a_restart() {
    let cluster = Cluster::unstarted(1, 2).with("replication", 2).with("scrub_rate", 0);
    cluster.start_all().await;
    let (client, node) = (cluster.client().await, &cluster.datanodes[0]);
    let data = put(&client, "/file", 2).await;
    // An orderly stop writes the index out.
    node.signal(Signal::TERM);
    node.await_exit();
    fs::remove_file(&node.files(".meta")[0]).unwrap();
    node.start();
    eventually("a new copy", async || (node.files(".meta").len() == 1).then_some(())).await;
    cluster.datanodes[1].kill();
    assert_holds(&client, "/file", &data).await;
}

/// A disk is added, and at the next start the old one is not mounted.
#[tokio::test(flavor = "multi_thread")]
async fn a_node_takes_no_new_identity_while_the_volume_with_its_own_is_away() {
    let cluster = Cluster::start(1, 1).await;
    let (client, node) = (cluster.client().await, &cluster.datanodes[0]);
    let data = put(&client, "/file", 1).await;
    node.kill();
    let [old, away] = ["data", "away"].map(|name| node.home.join(name));
    fs::rename(&old, &away).unwrap();
    fs::write(&old, "").unwrap();
    cluster.configure(node, |file| file["volumes"] = vec!["data", "added"].into());
    node.start();
    node.await_log("only empty volumes can be used");
    node.await_exit();

    fs::remove_file(&old).unwrap();
    fs::rename(&away, &old).unwrap();
    node.start();
    assert_holds(&client, "/file", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lack_of_descriptors_or_a_hidden_directory_condemns_nothing() {
    let cluster = Cluster::unstarted(3, 4)
        .with("scrub_interval", "100ms")
        .with("dead_after", "60s")
        .with("io_timeout", "2s");
    cluster.start_all().await;
    let node = &cluster.datanodes[0];
    let data = put(&cluster.client_on(node).await, "/kept", 3).await;
    let replicas = node.files(".data");
    let (pid, (seen, hidden)) =
        (Pid::from_raw(node.pid() as i32), (node.home.join("data"), node.home.join("hidden")));
    for fault in ["/descriptors", "/hidden"] {
        // This client keeps a connection and an open block from before the fault.
        let client = cluster.client_on(node).await;
        let (mut writer, mut written) =
            (client.create(fault, &CreateOptions::new()).await.unwrap(), vec![0]);
        writer.write_bytes(written.clone().into()).await.unwrap();
        writer.flush().await.unwrap();
        client.open(fault).await.unwrap();

        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let limit = |current| prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
        if fault == "/hidden" {
            fs::rename(&seen, &hidden).unwrap()
        } else {
            _ = limit(Some(3))
        }
        throughout(2, async || {
            assert_holds(&client, "/kept", &data).await;
            written.push(written.len() as u8);
            writer.write_bytes(written[written.len() - 1..].to_vec().into()).await.unwrap();
            writer.sync().await.unwrap();
        })
        .await;
        if fault == "/hidden" {
            fs::rename(&hidden, &seen).unwrap()
        } else {
            _ = limit(maximum)
        }
        writer.close().await.unwrap();
        cluster.verify().await;
        assert_holds(&client, fault, &written).await;
        let failed = async || {
            (cluster.admin().report().await.ok()?.datanodes[0].failed_volumes == 0).then_some(())
        };
        eventually("the volume to count again", failed).await;
    }
    assert!(!node.log().contains("is damaged") && replicas.iter().all(|replica| replica.exists()));
    assert!(cluster.first_block("/kept").await.1.iter().any(|holder| holder.name == node.name));
}
