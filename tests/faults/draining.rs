//! Admin states and the balancer: DataNodes that are decommissioned, put in maintenance or
//! balanced.

use keelfs_client::{CreateOptions, Duty, NodeState};
use serde_json::Value;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::{eventually, pattern, refuse, succeed, throughout};

#[tokio::test(flavor = "multi_thread")]
async fn nodes_under_an_open_file_are_safe_to_stop_only_when_its_bytes_are_elsewhere() {
    let cluster = Cluster::unstarted(3, 6).with("io_timeout", "2s");
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 5000));
    let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(data.slice(..3000)).await.unwrap();
    writer.sync().await.unwrap();
    let (block, holders) = cluster.first_block("/open").await;
    let spare = cluster.datanodes.iter().find(|node| node.replica(block).is_none()).unwrap();
    spare.kill();
    let names: Vec<_> = holders.iter().map(|node| node.name.as_str()).collect();
    let drain = |flags: &str| {
        cluster.keelfs(&format!("admin decommission {} --wait {flags}", names.join(" ")))
    };

    assert!(refuse(&mut cluster.keelfs("admin decommission dn1 dn9")).contains("dn9"));
    assert!(
        cluster
            .admin()
            .report()
            .await
            .unwrap()
            .datanodes
            .iter()
            .all(|listed| listed.duty == Duty::InService)
    );
    eventually("the drain to say what blocks it", async || {
        let stuck = drain("--timeout 1s").output().unwrap();
        let text = String::from_utf8(stuck.stdout).unwrap();
        assert!(
            stuck.status.code() == Some(1) && text.matches("NOT safe to stop").count() == 3,
            "{text}"
        );
        text.contains("too few DataNodes").then_some(())
    })
    .await;

    cluster.leader().await.kill();
    spare.start();
    let done: Value = serde_json::from_str(&succeed(&mut drain("--timeout 60s --json"))).unwrap();
    assert_eq!(done["datanodes"][2]["duty"], "decommissioned");
    assert_eq!(cluster.datanodes.iter().filter_map(|node| node.replica(block)).count(), 6);
    holders[0].erase();
    cluster.miss(&holders[..1]).await;
    let forget = format!("admin forget {}", names.join(" "));
    assert!(refuse(&mut cluster.keelfs(&forget)).contains("running"));
    let listed = cluster.admin().report().await.unwrap().datanodes;
    assert_eq!(listed.len(), 6);
    let running = listed.iter().find(|one| one.node.name == names[1]).unwrap();
    assert!(cluster.admin().forget(running).await.unwrap_err().to_string().contains("running"));
    holders[1..].iter().for_each(|node| node.erase());
    assert_holds(&client, "/open", &data[..3000]).await;
    writer.write_bytes(data.slice(3000..)).await.unwrap();
    writer.close().await.unwrap();
    eventually("them to be forgotten", async || {
        cluster.keelfs(&forget).output().unwrap().status.success().then_some(())
    })
    .await;
    assert_eq!(cluster.admin().report().await.unwrap().datanodes.len(), 3);
    cluster.verify().await;
    assert_holds(&client, "/open", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_in_maintenance_is_waited_for_until_its_time_is_over() {
    let cluster = Cluster::start(1, 4).await;
    let (node, admin) = (&cluster.datanodes[0], cluster.admin());
    let client = cluster.client_on(node).await;
    put(&client, "/three", 3).await;
    let single = put(&client, "/one", 1).await;
    let block = cluster.first_block("/three").await.0;
    let copies = || cluster.datanodes.iter().filter_map(|node| node.replica(block)).count();
    assert!(
        succeed(&mut cluster.keelfs("admin maintenance DN1 --for 1h --wait"))
            .contains("; safe to stop")
    );
    node.kill();
    assert_holds(&client, "/one", &single).await;
    let listed = async || admin.report().await.unwrap().datanodes.remove(0);
    eventually("it to count as dead", async || {
        (listed().await.state == NodeState::Dead).then_some(())
    })
    .await;
    throughout(2, async || assert_eq!(copies(), 3)).await;
    succeed(&mut cluster.keelfs("admin maintenance dn1 --for 1s"));
    eventually("the repair", async || (copies() == 4).then_some(())).await;
    assert_eq!(listed().await.duty, Duty::InService);

    cluster.start_all().await;
    succeed(&mut cluster.keelfs("admin decommission dn1 --wait"));
    assert_eq!(succeed(&mut cluster.keelfs("admin recommission dn1")), "dn1: in service\n");
    eventually("the spare replica to go", async || (copies() == 3).then_some(())).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_balancer_fills_new_nodes_and_keeps_every_block_in_two_racks() {
    let cluster = Cluster::unstarted(1, 4).with("replication", 2).with("block_size", "64KiB");
    cluster.start_all().await;
    succeed(&mut cluster.keelfs("admin maintenance dn3 dn4"));
    let (client, data) = (cluster.client().await, pattern(1, 4 << 20));
    client.write("/file", data.clone(), &CreateOptions::new()).await.unwrap();
    succeed(&mut cluster.keelfs("admin recommission dn3 dn4"));
    let counts = || Vec::from_iter(cluster.datanodes.iter().map(|node| node.files(".data").len()));
    assert_eq!(counts(), [64, 64, 0, 0]);
    assert!(succeed(&mut cluster.keelfs("admin balance --threshold 5")).contains("within 5%"));
    assert!(
        counts().iter().all(|count| (30..=34).contains(count))
            && counts().iter().sum::<usize>() == 128,
        "{:?}",
        counts()
    );
    assert_eq!(cluster.admin().fsck("/").await.unwrap().misplaced_blocks, 0);
    assert!(succeed(&mut cluster.keelfs("admin balance")).contains("0 moves"));
    assert_holds(&client, "/file", &data).await;
    cluster.verify().await;
}
