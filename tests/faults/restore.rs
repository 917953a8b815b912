//! Backup and restore: NameNodes that are rebuilt from nothing, from a backup, or from the last
//! surviving member of their group.

use std::fs;

use keelfs_client::{Admin, CreateOptions, ErrorKind};
use serde_json::json;

use crate::support::cluster::{Cluster, assert_holds, put, tree};
use crate::support::{eventually, flip, pattern, refuse, succeed, throughout};

fn replicas(cluster: &Cluster) -> usize {
    cluster.datanodes.iter().map(|node| node.files(".data").len()).sum()
}

/// Starts the first NameNode from `source`, while the DataNodes run on.
fn restore(cluster: &Cluster, source: &str) {
    let line = format!("admin restore {source} --config nn1/node.toml");
    assert!(succeed(&mut cluster.keelfs(&line)).contains("safe mode"));
    assert!(refuse(&mut cluster.keelfs(&line)).contains("not empty"));
    cluster.namenodes[0].start();
}

fn add_the_others(cluster: &Cluster) {
    for node in &cluster.namenodes[1..] {
        node.erase();
        node.start();
        node.await_log("starting");
        let line = format!("admin namenode add {} {}", node.id(), node.address());
        crate::support::wait_for("it to be added", || {
            cluster.keelfs(&line).output().unwrap().status.success().then_some(())
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn full_datanodes_refuse_a_new_file_system() {
    let cluster = Cluster::start(1, 2).await;
    put(&cluster.client().await, "/file", 2).await;
    cluster.namenodes[0].erase();
    cluster.namenodes[0].start();
    cluster.datanodes.iter().for_each(|node| node.await_log("another file system"));
    assert!(cluster.admin().report().await.unwrap().datanodes.is_empty());
    assert_eq!(replicas(&cluster), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_backup_is_read_only_and_deletes_nothing_until_an_operator_decides() {
    let cluster = Cluster::start(3, 3).await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    let old = put(&client, "/dir/old", 3).await;
    let backed_up = tree(&client, "/").await;
    succeed(&mut cluster.keelfs("admin backup saved"));
    assert!(refuse(&mut cluster.keelfs("admin backup saved")).contains("exists"));
    let user = Admin::new(cluster.config().with_token(cluster.token("ada", false))).unwrap();
    assert_eq!(user.backup(Vec::new()).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(user.set_safe_mode(true).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    put(&client, "/new", 3).await;
    let (lost_block, lost_inode) =
        (cluster.first_block("/new").await.0, client.stat("/new").await.unwrap().inode);

    cluster.namenodes.iter().for_each(|node| node.kill());
    cluster.namenodes[0].erase();
    let home = cluster.home.path();
    fs::copy(home.join("saved"), home.join("harmed")).unwrap();
    flip(&home.join("harmed"), 200).unwrap();
    assert!(
        refuse(&mut cluster.keelfs("admin restore harmed --config nn1/node.toml"))
            .contains("harmed")
    );
    restore(&cluster, "saved");
    assert_eq!(tree(&client, "/").await, backed_up);
    assert_holds(&client, "/dir/old", &old).await;
    eventually("the newer block", async || admin.fsck("/").await.ok()?.unknown_blocks).await;
    assert!(
        refuse(&mut cluster.keelfs("admin safemode leave")).contains("--discard-unknown-blocks")
    );

    // A member of the old group has no effect on the new.
    cluster.namenodes[1].start();
    throughout(3, async || {
        assert_eq!(client.create_dir("/no", 0o755).await.unwrap_err().kind(), ErrorKind::ReadOnly);
        assert_eq!(replicas(&cluster), 6);
    })
    .await;
    let add = format!("admin namenode add 2 {}", cluster.namenodes[1].address());
    assert!(refuse(&mut cluster.keelfs(&add)).contains("empty directory"));

    assert!(
        succeed(&mut cluster.keelfs("admin safemode leave --discard-unknown-blocks"))
            .contains("OFF")
    );
    eventually("the newer block to go", async || (replicas(&cluster) == 3).then_some(())).await;
    add_the_others(&cluster);
    put(&client, "/newer", 3).await;
    assert!(
        cluster.first_block("/newer").await.0 > lost_block
            && client.stat("/newer").await.unwrap().inode > lost_inode
    );
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_member_of_a_group_can_found_a_new_one_with_all_that_it_has() {
    let cluster = Cluster::start(3, 3).await;
    let (client, last) = (cluster.client().await, &cluster.namenodes[0]);
    let in_image = put(&client, "/in image", 3).await;
    cluster.assert_namenodes_agree().await;
    succeed(&mut cluster.keelfs("admin checkpoint"));
    let in_log = put(&client, "/in log", 3).await;
    cluster.assert_namenodes_agree().await;
    cluster.namenodes.iter().for_each(|node| node.kill());

    let dump = last.dump();
    assert!(dump[0]["image"]["meta"]["edits"].is_u64(), "{}", dump[0]);
    let entry = dump.iter().find(|line| line["table"] == "entries").unwrap();
    assert_eq!(entry["key"], json!([1, "in image"]));
    let inode = dump
        .iter()
        .find(|line| line["table"] == "inodes" && line["key"][0] == entry["row"])
        .unwrap();
    assert_eq!(inode["row"]["length"], 300_000);
    assert!(dump.iter().any(|line| line["entry"]["edit"]["request"]["change"]["create"]["naming"]
        ["target"]["path"]
        == "/in log"));
    assert!(refuse(&mut cluster.keelfs("admin dump nn1/node.toml")).contains("neither"));

    fs::rename(last.home.join("data"), cluster.home.path().join("survivor")).unwrap();
    restore(&cluster, "survivor");
    assert_holds(&client, "/in image", &in_image).await;
    assert_holds(&client, "/in log", &in_log).await;
    succeed(&mut cluster.keelfs("admin safemode leave"));
    add_the_others(&cluster);
    last.kill();
    put(&client, "/after", 3).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn safe_mode_outlasts_a_leader_and_holds_back_changes_and_repairs() {
    let cluster = Cluster::start(3, 4).await;
    let (client, admin) = (cluster.client().await, cluster.admin());
    let data = put(&client, "/file", 3).await;
    assert!(succeed(&mut cluster.keelfs("admin safemode enter")).contains("ON"));
    cluster.leader().await.kill();
    let lost = cluster.first_block("/file").await.1[0];
    lost.kill();
    assert!(refuse(&mut cluster.keelfs("fs rm /file")).contains("safe mode"));
    assert_holds(&client, "/file", &data).await;
    throughout(5, async || assert_eq!(replicas(&cluster), 3)).await;
    assert!(admin.report().await.unwrap().repairs.obstacles[0].cause.contains("safe mode"));
    succeed(&mut cluster.keelfs("admin safemode leave"));
    eventually("the repair", async || (replicas(&cluster) == 4).then_some(())).await;
    client.remove_file("/file").await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_restores_deleted_files_and_those_that_compaction_has_moved_until_it_is_released()
{
    let cluster = Cluster::unstarted(1, 3).with("compaction_interval", "200ms");
    cluster.start_all().await;
    let (client, admin, options) = (cluster.client().await, cluster.admin(), CreateOptions::new());
    let write = |n| client.write(format!("/{n}"), pattern(n, 5000), &options);
    futures::future::try_join_all((0..100).map(write)).await.unwrap();
    client.close().await.unwrap();
    let packed_in = cluster.first_block("/0").await.0;
    let alone = put(&client, "/alone", 3).await;
    // The DataNodes would compact the pack before the backup has named it.
    cluster.datanodes.iter().for_each(|node| node.kill());
    for n in (0..100).filter(|n| n % 10 != 0) {
        client.remove_file(format!("/{n}")).await.unwrap();
    }
    assert!(succeed(&mut cluster.keelfs("admin backup saved")).contains("3 days"));
    client.remove_file("/10").await.and(client.remove_file("/alone").await).unwrap();
    client.truncate("/20", 1).await.unwrap();
    cluster.start_all().await;
    let await_compaction = async || {
        let holds = async || admin.backup_holds().await.ok().filter(|holds| holds.blocks > 0);
        eventually("compaction", holds).await
    };
    await_compaction().await;
    let is_stored = || cluster.datanodes.iter().any(|node| node.replica(packed_in).is_some());
    throughout(3, async || assert!(is_stored())).await;

    // An operator may try a later backup first, and find that the mistake is in it already.
    succeed(&mut cluster.keelfs("admin backup too-late"));
    cluster.namenodes[0].erase();
    restore(&cluster, "too-late");
    cluster.start_all().await;
    succeed(&mut cluster.keelfs("admin safemode leave --discard-unknown-blocks"));
    throughout(3, async || assert!(is_stored())).await;

    cluster.namenodes[0].erase();
    restore(&cluster, "saved");
    cluster.start_all().await;
    for n in (0..100).step_by(10) {
        assert_holds(&client, &format!("/{n}"), &pattern(n, 5000)).await;
    }
    assert_holds(&client, "/alone", &alone).await;

    succeed(&mut cluster.keelfs("admin safemode leave --discard-unknown-blocks"));
    await_compaction().await;
    assert_eq!(succeed(&mut cluster.keelfs("admin backup --release")), "No backup lives.\n");
    assert_eq!(client.snapshots("/").await.unwrap().snapshots, []);
    eventually("the old block to go", async || (!is_stored()).then_some(())).await;
    cluster.verify().await;
}
