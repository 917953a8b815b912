//! Block reports from DataNodes, and the NameNode's orders to them, that arrive late, twice or out
//! of order.

use std::sync::mpsc;

use keelfs_client::CreateOptions;
use keelfs_proto::wire::{HeartbeatRequest, ReplicaState};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::heartbeat_proxy::HeartbeatProxy;
use crate::support::{eventually, flip, pattern, throughout};

async fn start(datanodes: usize) -> (Cluster, HeartbeatProxy) {
    let cluster =
        Cluster::unstarted(3, datanodes).with("dead_after", "60s").with("session_timeout", "60s");
    let tap = HeartbeatProxy::install(&cluster);
    cluster.start_all().await;
    (cluster, tap)
}

fn sender(beat: &HeartbeatRequest) -> &str {
    beat.identity.as_ref().map_or("", |identity| &identity.name)
}

#[tokio::test(flavor = "multi_thread")]
async fn old_block_reports_override_nothing() {
    let (cluster, tap) = start(3).await;
    let (client, admin, data) = (cluster.client().await, cluster.admin(), pattern(1, 900_000));
    let [_, next_leader, _] = cluster.roles().await;
    let mut writer = client.create("/file", &CreateOptions::new()).await.unwrap();
    for (index, part) in data.chunks(300_000).enumerate() {
        writer.write_bytes(part.to_vec().into()).await.unwrap();
        writer.sync().await.unwrap();
        if let Some(node) = cluster.datanodes[..2].get(index) {
            // The pipeline breaks, and the node's full block report reaches the next leader only
            // after the next blocks are written.
            let (name, member) = (node.name.clone(), next_leader.id());
            tap.set_gate(move |beat, _| {
                !(beat.full_report_starts && beat.member == member && sender(beat) == name)
            });
            node.kill();
            cluster.start_all().await;
            put(&cluster.client().await, &format!("/{index}"), 3).await;
        }
    }
    writer.close().await.unwrap();
    let mut writer = cluster.client().await.append("/file").await.unwrap();
    writer.write_bytes("more".into()).await.unwrap();
    writer.sync().await.unwrap();
    tap.open_gate();
    cluster.verify().await;
    let replicas = || Vec::from_iter(cluster.datanodes.iter().map(|node| node.files(".data")));
    let (before, mut reports) = (replicas(), tap.reports());
    assert!(reports.iter().filter(|beat| beat.full_report_starts).count() >= 15);
    reports.shuffle(&mut StdRng::seed_from_u64(1));
    for beat in reports {
        tap.send_again(beat).await;
        let health = admin.fsck("/").await.unwrap();
        assert!(health.is_healthy() && health.corrupt_replicas == 0, "{health:?}");
    }
    admin.transfer_leadership(next_leader.id()).await.unwrap();
    throughout(2, async || {
        assert!(admin.fsck("/").await.unwrap().is_healthy() && replicas() == before)
    })
    .await;
    writer.close().await.unwrap();
    assert_holds(&client, "/file", &[&data[..], b"more"].concat()).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_trims_nothing_on_block_reports_from_before_its_term() {
    let (cluster, tap) = start(4).await;
    let client = cluster.client().await;
    let data = put(&client, "/file", 4).await;
    let copies = || cluster.datanodes.iter().filter(|node| !node.files(".data").is_empty()).count();
    let [leader, next_leader, _] = cluster.roles().await;
    // Keep the NameNodes from learning that the replica was deleted.
    tap.set_gate(|beat, _| {
        beat.replicas.iter().all(|replica| replica.state() != ReplicaState::Absent)
    });
    client.set_replication("/file", 3).await.unwrap();
    eventually("the first deletion", async || (copies() == 3).then_some(())).await;
    let (ordered, orders) = mpsc::channel();
    let old = leader.id();
    tap.set_gate(move |beat, orders| {
        orders
            .filter(|orders| beat.member != old && !orders.deletes.is_empty())
            .map(|_| ordered.send(()));
        beat.replicas.iter().all(|replica| replica.state() != ReplicaState::Absent)
    });
    cluster.admin().transfer_leadership(next_leader.id()).await.unwrap();
    throughout(4, async || assert!(copies() == 3 && orders.try_recv().is_err())).await;
    tap.open_gate();
    cluster.verify().await;
    assert_eq!(copies(), 3);
    assert_holds(&client, "/file", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_order_to_delete_is_refused() {
    let (cluster, tap) = start(4).await;
    let client = cluster.client().await;
    for is_replaced in [false, true] {
        let (path, [leader, next_leader, _]) = (format!("/{is_replaced}"), cluster.roles().await);
        let data = put(&client, &path, 4).await;
        let ((held, holding), member) = (mpsc::channel(), leader.id());
        tap.set_gate(move |beat, orders| {
            let deletes =
                orders.is_some_and(|orders| beat.member == member && !orders.deletes.is_empty());
            deletes.then(|| held.send(sender(beat).to_owned())).is_none()
        });
        client.set_replication(&path, 3).await.unwrap();
        let node =
            cluster.datanode(&eventually("the order", async || holding.try_recv().ok()).await);
        client.set_replication(&path, 4).await.unwrap();
        cluster.admin().transfer_leadership(next_leader.id()).await.unwrap();
        let replica = node.replica(cluster.first_block(&path).await.0).unwrap();
        if is_replaced {
            flip(&replica, 0).unwrap();
            assert_holds(&cluster.client_on(node).await, &path, &data).await;
            eventually("a newer replica", async || {
                (std::fs::read(&replica).ok()? == data).then_some(())
            })
            .await;
        }
        // A second is ten heartbeats, in which the node hears of the new term.
        throughout(1, async || assert!(replica.exists())).await;
        let changed = || std::os::unix::fs::MetadataExt::ctime_nsec(&replica.metadata().unwrap());
        let before = changed();
        tap.open_gate();
        throughout(1, async || assert_eq!(changed(), before)).await;
        cluster.verify().await;
    }
}
