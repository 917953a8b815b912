//! DataNodes that all lose power at once.

use keelfs_client::CreateOptions;
use keelfs_disk::faults::{Action, Op};

use crate::support::cluster::{Cluster, assert_holds, await_recovery};
use crate::support::{eventually, pattern};

async fn power_cut(cluster: &Cluster, seed: u64) {
    cluster.datanodes.iter().for_each(|node| node.kill());
    (1..).zip(&cluster.datanodes).for_each(|(number, node)| node.power_cut(seed * number));
    cluster.start_all().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_synced_or_closed_survives_a_power_cut() {
    let cluster = Cluster::start(3, 5).await;
    for seed in 0..3 {
        let (client, options) = (cluster.client().await, CreateOptions::new().parents(true));
        let path = |name: &str| format!("/{seed}/{name}");
        let (large, small) = (pattern(seed, (2 << 20) + 77), pattern(seed + 9, 700));
        let mut open = client.create(path("synced"), &options).await.unwrap();
        open.write_bytes(large.clone()).await.unwrap();
        let synced = open.sync();
        let stream = client.write(path("stream"), large.clone(), &options);
        let packed = client.write(path("packed"), small.clone(), &options);
        tokio::try_join!(synced, stream, packed).unwrap();
        power_cut(&cluster, seed).await;

        let reader = cluster.client().await;
        assert_holds(&reader, &path("synced"), &large).await;
        assert_holds(&reader, &path("stream"), &large).await;
        assert_holds(&reader, &path("packed"), &small).await;
        // The writer goes on from where it was.
        open.write_bytes(small.clone()).await.unwrap();
        open.close().await.unwrap();
        assert_holds(&reader, &path("synced"), &[large, small].concat()).await;
    }
    cluster.verify().await;
}

/// With only three DataNodes, every replica is caught at the same step.
#[tokio::test(flavor = "multi_thread")]
async fn an_append_torn_by_a_power_cut_does_not_harm_the_bytes_before_it() {
    let cluster = Cluster::start(3, 3).await;
    let steps = [
        (Op::Write, ".data", Action::CrashAfter),
        (Op::Write, ".meta", Action::CrashBefore),
        (Op::Write, ".meta", Action::CrashAfter),
        (Op::Sync, ".data", Action::CrashAfter),
        (Op::Sync, ".meta", Action::CrashBefore),
    ];
    let cases = steps.into_iter().flat_map(|step| [(step, false), (step, true)]);
    for (round, ((op, file, action), tears)) in (1..).zip(cases) {
        let (client, path) = (cluster.client().await, format!("/{op:?} {file} {action:?} {round}"));
        let data = pattern(round, 3000);
        let mut writer = client.create(&path, &CreateOptions::new()).await.unwrap();
        writer.write_bytes(data.slice(..700)).await.unwrap();
        writer.sync().await.unwrap();

        cluster.datanodes.iter().for_each(|node| node.set_rule(op, file, action));
        writer.write_bytes(data.slice(700..)).await.unwrap();
        let is_dark = async || cluster.datanodes.iter().all(|n| !n.is_running()).then_some(());
        tokio::select! {
            result = writer.sync() => assert!(result.is_err(), "{path}: no node had synced"),
            () = eventually("the crash", is_dark) => {}
        }
        drop(writer);
        power_cut(&cluster, if tears { round } else { 0 }).await;

        // The append was not acknowledged, so it may or may not be there.
        let reader = cluster.client().await;
        await_recovery(&reader, &path).await;
        let length = reader.stat(&path).await.unwrap().length as usize;
        assert!(length == 700 || length == 3000, "{path} has {length} bytes");
        assert_holds(&reader, &path, &data[..length]).await;
    }
    cluster.verify().await;
}
