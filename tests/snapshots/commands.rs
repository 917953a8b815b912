//! `keelfs snapshot`, and the shell in a snapshot.

use std::fs;

use keelfs_client::{CreateOptions, SnapshotOrigin};
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, assert_holds, put};
use crate::support::{eventually, refuse, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_taken_read_compared_renamed_and_deleted() {
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    let (ok, no) =
        (|line| succeed(&mut cluster.keelfs(line)), |line| refuse(&mut cluster.keelfs(line)));
    let json = |line| serde_json::from_str::<Value>(&ok(line)).unwrap();
    let old = put(&client, "/d/sub/changed", 3).await;
    put(&client, "/d/moved", 3).await;
    put(&client, "/d/gone", 3).await;
    assert_eq!(ok("snapshot list"), "No snapshots.\n");
    assert_eq!(ok("snapshot create /d/ one"), "Created snapshot /d/.snapshot/one\n");

    let mut updater = client.open_for_update("/d/sub/changed").await.unwrap();
    updater.write_at(5, b"new").await.unwrap();
    updater.close().await.unwrap();
    ok("fs mv /d/moved /d/sub");
    ok("fs rm -skipTrash /d/gone");
    client.write("/d/line\nbreak", "x", &CreateOptions::new()).await.unwrap();
    assert_eq!(
        ok("snapshot diff /d one"),
        "M\t.\n-\t./gone\n+\t./line\\nbreak\nR\t./moved -> ./sub/moved\nM\t./sub\nM\t./sub/changed\n"
    );
    let two = json("snapshot create /d --json")["name"].as_str().unwrap().to_owned();
    let backwards = succeed(&mut cluster.keelfs(&format!("snapshot diff /d {two} one --json")));
    let backwards: Value = serde_json::from_str(&backwards).unwrap();
    assert_eq!(backwards[1], json!({ "change": "created", "path": "gone", "to": null }));
    assert_eq!(backwards[5], json!({ "change": "renamed", "path": "sub/moved", "to": "moved" }));
    let listed = json("snapshot list --json");
    let own = |index: usize| &listed["snapshots"][index]["own_bytes"];
    assert_eq!([own(0), own(1)], [300_003, 0]);
    assert!(ok("snapshot list /d/sub").starts_with("No snapshots.\n/d has 2 snapshots; see"));

    // All of it is in the checkpoint, and nothing depends on the name.
    ok("admin checkpoint");
    cluster.namenodes[0].start();
    ok("snapshot rename /d one first");
    assert!(
        !ok("fs ls /d").contains(".snapshot")
            && ok("fs ls /d/.snapshot").contains("/d/.snapshot/first")
    );
    assert!(ok("fs du -s /d/.snapshot/first").starts_with("900000 "));
    assert!(ok("fs count -q /d/.snapshot/first").contains(" 900000 "));
    ok("fs get /d/.snapshot/f*/sub copy");
    assert!(fs::read(cluster.home.path().join("copy/changed")).unwrap() == old);
    ok("fs cp /d/.snapshot/first/sub/changed /copy");
    assert_holds(&client, "/copy", &old).await;

    for (line, mention) in [
        ("snapshot create /d first", "already has"),
        ("snapshot create /d .snapshot", "reserved"),
        ("snapshot create /d ", "empty"),
        ("snapshot rename /d first a/b", "slash"),
        ("snapshot delete /d one", "no snapshot named \"one\""),
        ("snapshot diff /d first one", "no snapshot named \"one\""),
        ("snapshot restore /d one", "no snapshot named \"one\""),
        ("snapshot restore /d first/ sub/moved", "does not have"),
        ("snapshot restore /d/sub first", "see `keelfs fs ls -d '/d/.snapshot/*/sub'`"),
        ("snapshot restore first /d", "the directory comes first"),
        ("snapshot restore /d/.snapshot/first/gone /d", "give the directory /d first"),
        ("snapshot restore /d first ../copy", "not a path within"),
        ("snapshot schedule /d --every 1h --keep 0", "keeps from 1"),
        ("snapshot schedule /d --every 1h", "--keep"),
        ("fs rm -r /d", "2 snapshots"),
        ("fs rm -r -skipTrash /d", "2 snapshots"),
        ("fs rm /d/.snapshot/first/gone", "snapshot cannot be changed"),
        ("fs mv /d/.snapshot/first/gone /d", "snapshot cannot be changed"),
        ("fs put copy/changed /d/.snapshot/first", "snapshot cannot be changed"),
        ("fs chmod 777 /d/.snapshot/first/gone", "snapshot cannot be changed"),
    ] {
        let refusal = no(line);
        assert!(refusal.contains(mention), "{line}: {refusal}");
    }
    assert_eq!(client.snapshots("/d").await.unwrap().snapshots.len(), 2);
    assert_eq!(client.diff_snapshots("/d", &two, None).await.unwrap(), []);
    ok("snapshot delete /d first");
    client.delete_snapshot("/d", &two).await.unwrap();
    ok("fs rm -r /d");
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_outlasts_its_leader_and_deletes_only_its_own_snapshots() {
    let cluster = Cluster::start(3, 1).await;
    let client = cluster.client().await;
    client.create_dir("/d", 0o755).await.unwrap();
    client.create_snapshot("/d", Some("mine")).await.unwrap();
    let said = succeed(&mut cluster.keelfs("snapshot schedule /d --every 1s --keep 2"));
    assert_eq!(said, "/d gets a snapshot every 1 second, and keeps the last 2.\n");
    let await_two_after = async |number| {
        eventually("two more snapshots", async || {
            let all = client.snapshots("/d").await.ok()?.snapshots;
            assert!(all.len() <= 3 && all[0].name == "mine", "{all:?}");
            assert!(all[1..].iter().all(|one| one.origin == SnapshotOrigin::Schedule));
            (all.len() == 3 && all[1].number > number).then(|| all[2].number)
        })
        .await
    };
    let last = await_two_after(0).await;
    cluster.leader().await.kill();
    await_two_after(last + 1).await;
    assert!(succeed(&mut cluster.keelfs("snapshot list")).ends_with(&said));
    succeed(&mut cluster.keelfs("snapshot schedule /d --off"));
    let left = client.snapshots("/d").await.unwrap();
    assert_eq!((left.root.schedule, left.snapshots.len()), (None, 3));
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_diff_tells_nothing_of_a_directory_that_has_since_been_closed() {
    let cluster = Cluster::start(1, 3).await;
    let root = cluster.client().await;
    let bob = cluster.config().with_token(cluster.token("bob", false));
    let bob = keelfs_client::Client::connect(bob).await.unwrap();
    put(&root, "/d/closed/log", 3).await;
    root.create_snapshot("/d", Some("s")).await.unwrap();
    root.truncate("/d/closed/log", 1).await.unwrap();
    assert_eq!(bob.diff_snapshots("/d", "s", None).await.unwrap().len(), 1);
    root.set_attributes("/d/closed", &keelfs_client::Attributes::new().mode(0o700)).await.unwrap();
    let refusal = bob.diff_snapshots("/d", "s", None).await.unwrap_err();
    assert_eq!(refusal.kind(), keelfs_client::ErrorKind::PermissionDenied);
}
