//! A client that only reads names, and so is answered by a follower.

use keelfs_client::ErrorKind;
use keelfs_disk::faults::Op;
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::node::Node;

fn stats(cluster: &Cluster, node: &Node) -> f64 {
    cluster.metrics(node).get("keelfs_call_seconds_count{op=\"stat\"}").copied().unwrap_or(0.0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_gives_fresh_answers_and_the_leader_stands_in_for_a_frozen_one() {
    let cluster = Cluster::start(3, 1).await;
    let (writer, [_, one, other]) = (cluster.client().await, cluster.roles().await);
    let reader = cluster.client().await;
    let (follower, idle) = eventually("a follower to answer", async || {
        for _ in 0..200 {
            reader.stat("/").await.unwrap();
        }
        [(one, other), (other, one)].into_iter().find(|(node, _)| stats(&cluster, node) > 0.0)
    })
    .await;

    // The other two commit each change long before this follower has it.
    follower.delay(Op::Sync, "log", 20);
    let before = stats(&cluster, follower);
    for round in 0..20 {
        writer.create_dir(format!("/{round}"), 0o755).await.unwrap();
        reader.stat(format!("/{round}")).await.unwrap();
        writer.remove_dir(format!("/{round}")).await.unwrap();
        assert_eq!(reader.stat(format!("/{round}")).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    eventually("a follower to answer again", async || {
        reader.stat("/").await.unwrap();
        (stats(&cluster, follower) + stats(&cluster, idle) > before).then_some(())
    })
    .await;
    follower.lift_rule();

    follower.signal(Signal::STOP);
    writer.create_dir("/last", 0o755).await.unwrap();
    reader.stat("/last").await.unwrap();
    follower.signal(Signal::CONT);
    cluster.verify().await;
}
