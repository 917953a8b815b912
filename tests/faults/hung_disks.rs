//! Disks that stop answering, or answer slowly, without an error.

use keelfs_client::{CreateOptions, NodeState, VolumeTrouble};
use keelfs_disk::faults::{self, Action, Op, Rule};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds, await_recovery, put};
use crate::support::{eventually, pattern, refuse, succeed};

/// Two DataNodes that hold everything, of which the first has the volumes `data` and `sick`.
fn unstarted() -> Cluster {
    let cluster = Cluster::unstarted(1, 2).with("replication", 2).with("scrub_rate", 0);
    let cluster = cluster.with("io_timeout", "2s").with("hedge_after", "100ms");
    cluster.configure(&cluster.datanodes[0], |file| file["volumes"] = vec!["data", "sick"].into());
    cluster
}

/// Waits until the report shows `trouble` for the volume `sick`, and checks that its node stays
/// live.
async fn await_trouble(cluster: &Cluster, trouble: Option<VolumeTrouble>) {
    let admin = cluster.admin();
    eventually("the volume's state to be reported", async || {
        let listed = admin.report().await.unwrap().datanodes.remove(0);
        assert_eq!(listed.state, NodeState::Live);
        let sick = listed.troubled_volumes.iter().find(|volume| volume.path.ends_with("sick"));
        (sick.map(|volume| volume.trouble) == trouble).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_volume_is_named_and_made_up_for_while_its_node_goes_on() {
    let cluster = unstarted();
    cluster.start_all().await;
    let node = &cluster.datanodes[0];
    let (client, mut files) = (cluster.client_on(node).await, Vec::new());
    for path in (0..6).map(|number| format!("/{number}")) {
        files.push((put(&client, &path, 2).await, path));
    }
    node.set_rule(Op::Any, "/sick", Action::Hang);
    // Each volume holds one of these files. The order to delete the one on the hung volume must not
    // hold up the heartbeats.
    for (_, path) in files.drain(..2) {
        client.remove_file(path).await.unwrap();
    }
    for (data, path) in &files {
        assert_holds(&client, path, data).await;
    }
    await_trouble(&cluster, Some(VolumeTrouble::Hung)).await;
    let report = succeed(&mut cluster.keelfs("admin report"));
    assert!(report.contains("dn1: hung volume /") && report.contains("/sick"), "{report}");

    files.push((put(&client, "/later", 2).await, "/later".into()));
    let admin = cluster.admin();
    eventually("the good volume to have all that is left", async || {
        (node.files(".data").len() == 5 && admin.fsck("/").await.ok()?.is_healthy()).then_some(())
    })
    .await;
    cluster.datanodes[1].kill();
    for (data, path) in &files {
        assert_holds(&client, path, data).await;
    }
    node.lift_rule();
    await_trouble(&cluster, None).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn blocks_that_are_open_on_a_hung_volume_are_recovered_and_repaired() {
    let cluster = unstarted();
    cluster.start_all().await;
    let (node, data) = (&cluster.datanodes[0], pattern(1, 5000));
    let (client, mut writers) = (cluster.client().await, Vec::new());
    for path in ["/0", "/1"] {
        let mut writer = client.create(path, &CreateOptions::new()).await.unwrap();
        writer.write_bytes(data.clone()).await.unwrap();
        writer.flush().await.unwrap();
        writers.push(writer);
    }
    node.set_rule(Op::Any, "/sick", Action::Hang);
    for path in ["/0", "/1"] {
        succeed(&mut cluster.keelfs(&format!("admin recover {path}")));
        await_recovery(&client, path).await;
    }
    cluster.verify().await;
    cluster.datanodes[1].kill();
    for path in ["/0", "/1"] {
        assert_holds(&client, path, &data).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_waits_for_a_hung_volume_that_has_the_only_copy_of_flushed_bytes() {
    let cluster = Cluster::unstarted(1, 1).with("io_timeout", "1s").with("scrub_rate", 0);
    cluster.configure(&cluster.datanodes[0], |file| file["volumes"] = vec!["sick"].into());
    cluster.start_all().await;
    let (node, client, data) = (&cluster.datanodes[0], cluster.client().await, pattern(1, 5000));
    let mut writer = client.create("/f", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.clone()).await.unwrap();
    writer.flush().await.unwrap();
    node.set_rule(Op::Any, "/sick", Action::Hang);
    node.await_log("a volume still hangs");
    assert!(refuse(&mut cluster.keelfs("admin recover /f")).contains("do not answer"));
    node.lift_rule();
    await_recovery(&client, "/f").await;
    await_trouble(&cluster, None).await;
    assert_holds(&client, "/f", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_volume_is_named_and_gets_no_new_replicas() {
    let cluster = unstarted().with("io_timeout", "20s");
    cluster.start_all().await;
    let (node, client) = (&cluster.datanodes[0], cluster.client().await);
    node.delay(Op::Sync, "/sick", 30_000);
    await_trouble(&cluster, Some(VolumeTrouble::Slow)).await;
    for number in 0..4 {
        put(&client, &format!("/{number}"), 2).await;
    }
    assert_eq!(node.files(".data").len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_stops_and_starts_without_its_hung_volume() {
    let cluster = unstarted();
    cluster.start_all().await;
    let (node, client) = (&cluster.datanodes[0], cluster.client().await);
    let files = [put(&client, "/0", 2).await, put(&client, "/1", 2).await];
    node.set_rule(Op::Any, "/sick", Action::Hang);
    await_trouble(&cluster, Some(VolumeTrouble::Hung)).await;
    node.signal(Signal::TERM);
    node.await_exit();

    // Starting a node clears the fault rule in its usual folder, so this rule goes into another
    // folder.
    let rules = node.home.join("hanging");
    std::fs::create_dir(&rules).unwrap();
    faults::set_rule(&rules, Some(&Rule::new(Op::Any, "/sick", Action::Hang))).unwrap();
    let mut command = node.command();
    command.env(faults::VARIABLE, rules);
    node.start_with(command);
    cluster.verify().await;
    await_trouble(&cluster, Some(VolumeTrouble::Failed)).await;
    assert_eq!(node.files(".data").len(), files.len());
}
