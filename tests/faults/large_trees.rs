//! Deleting trees that are very wide or very deep.

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::CreateOptions;
use keelfs_disk::faults::Op;

use crate::support::cluster::{Cluster, put};

/// `KEELFS_TREE_FILES` sets the width, since making a million files takes a debug build many minutes.
#[tokio::test(flavor = "multi_thread")]
async fn a_huge_delete_during_a_checkpoint_holds_up_nobody() {
    let files: u64 =
        std::env::var("KEELFS_TREE_FILES").map_or(20_000, |files| files.parse().unwrap());
    let cluster = Cluster::unstarted(3, 3).with("election_timeout", "1s").with("dead_after", "10s");
    cluster.start_all().await;
    let (client, admin, options) =
        (cluster.client().await, cluster.admin(), CreateOptions::new().parents(true));
    let create = |number| client.write(format!("/tree/{}/{number}", number / 1000), "", &options);
    stream::iter(0..files).map(create).buffer_unordered(128).try_collect::<()>().await.unwrap();
    let chain = "/d".repeat(900);
    client.create_dir("/tree/deep", 0o755).await.unwrap();
    for _ in 0..20 {
        client.create_dir_all(format!("/top{chain}"), 0o755).await.unwrap();
        client.rename("/tree/deep", format!("/top{chain}/d")).await.unwrap();
        client.rename("/top", "/tree/deep").await.unwrap();
    }
    assert!(client.summary("/tree/deep").await.unwrap().directories > 18_000);

    let leader = cluster.leader().await;
    let (term, seen) = (cluster.term(leader).await, leader.log().len());
    leader.delay(Op::Sync, ".image", 1000);
    let (address, impatient) = (leader.address(), cluster.client_of(&[leader], 5).await);
    let delete = async {
        crate::support::eventually("the checkpoint", async || leader.files(".image.tmp").pop())
            .await;
        impatient.remove_all("/tree").await.unwrap();
        while admin.report().await.unwrap().inodes > 1 {
            put(&impatient, "/beside", 3).await;
            impatient.remove_file("/beside").await.unwrap();
        }
    };
    tokio::join!(admin.checkpoint(&address), delete).0.unwrap();
    assert_eq!(cluster.term(leader).await, term);
    assert!(!leader.log()[seen..].contains("DataNode"), "{}", &leader.log()[seen..]);
    cluster.verify().await;
}
