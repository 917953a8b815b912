//! Block placement across racks and across one node's volumes, and reads from the nearest replica.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use keelfs_client::{Client, CreateOptions};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::pattern;

const TABLE: &str = "dn1 /a/1\r\nDN2 /a/1\r\ndn3 /a/2\r\ndn4 /b/1\r\ndesk /a/2\r\n";
const SCRIPT: &str = "#!/bin/sh
for host; do
  case $host in dn1|dn2) echo /a/1;; dn3|desk) echo /a/2;; dn4) echo /b/1;; *) echo /default-rack;; esac
done";

#[tokio::test(flavor = "multi_thread")]
async fn a_table_or_a_script_spreads_replicas_and_steers_readers() {
    for (key, text) in [("topology_table", TABLE), ("topology_script", SCRIPT)] {
        let cluster = Cluster::unstarted(1, 4);
        let path = cluster.home.path().join("racks");
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        cluster.set(&cluster.namenodes[0], key, "../racks");
        for node in &cluster.datanodes {
            cluster.configure(node, |file| drop(file.remove("location")));
        }
        cluster.start_all().await;

        let at = async |host| Client::connect(cluster.config().with_host(host)).await.unwrap();
        let options = CreateOptions::new().block_size(1024);
        at("dn2").await.write("/file", pattern(1, 20 << 10), &options).await.unwrap();
        for (host, nearest_first) in [
            ("dn2", ["dn2", "dn3", "dn4"]),
            ("dn1", ["dn2", "dn3", "dn4"]),
            ("desk", ["dn3", "dn2", "dn4"]),
        ] {
            let parts = at(host).await.block_locations("/file", 0..u64::MAX).await.unwrap();
            assert_eq!(parts.len(), 20);
            for part in parts {
                let names: Vec<_> = part.nodes.into_iter().map(|node| node.name).collect();
                assert_eq!(names, nearest_first, "{key}, read from {host}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_spread_over_volumes_and_are_found_again_without_the_index() {
    let cluster = Cluster::unstarted(1, 1);
    let (node, volumes) = (&cluster.datanodes[0], ["data/one", "data/two"]);
    cluster.configure(node, |file| file["volumes"] = volumes.to_vec().into());
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 4 << 20));
    let volume_of = |replica: std::path::PathBuf| replica.ancestors().nth(3).unwrap().to_owned();
    let options = CreateOptions::new().replication(1).overwrite(true);
    crate::support::eventually("a file on both volumes", async || {
        let before = BTreeSet::from_iter(node.files(".data"));
        client.write("/file", data.clone(), &options).await.unwrap();
        let new = node.files(".data").into_iter().filter(|replica| !before.contains(replica));
        let used = BTreeSet::from_iter(new.map(volume_of));
        let is_spread = used == volumes.map(|volume| node.home.join(volume)).into();
        // When this machine's disk stalls, the node rightly avoids the volume that it was using.
        assert!(is_spread || node.log().contains("a volume is slow"), "{used:?}");
        is_spread.then_some(())
    })
    .await;

    node.kill();
    fs::remove_dir_all(node.home.join("data/one/index-1")).unwrap();
    fs::write(node.home.join("data/two/index-1/db"), pattern(2, 100_000)).unwrap();
    cluster.verify().await;
    assert_holds(&client, "/file", &data).await;
}
