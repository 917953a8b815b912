//! DataNodes that all lose power at once.

use keelfs_client::CreateOptions;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::pattern;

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
