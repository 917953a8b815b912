//! The space that snapshots hold must be the same in the report, the metrics, the list of quotas
//! and a backup's status.

use keelfs_client::CreateOptions;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::{eventually, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn every_source_shows_the_space_that_snapshots_hold() {
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    let run = |line: &str| succeed(&mut cluster.keelfs(line));
    let ask = |line: &str| serde_json::from_str::<Value>(&run(&format!("{line} --json"))).unwrap();
    run("fs mkdir -p /q/sub");
    for (path, length) in [("/q/sub/old", 1024), ("/q/sub/kept", 100), ("/other", 2048)] {
        client.write(path, vec![7; length], &CreateOptions::new()).await.unwrap();
    }
    run("admin quota set /q --space 1MiB");
    run("admin quota set /q/sub --space 1MiB");
    assert!(!run("admin report").contains("Snapshots:"));
    client.create_snapshot("/q", Some("one")).await.unwrap();
    client.remove_file("/q/sub/old").await.unwrap();
    assert!(run("admin backup saved").contains("frees no space"));
    client.remove_file("/other").await.unwrap();

    let all_show = async |snapshots: u64, space: u64| {
        eventually("the report to show the snapshots", async || {
            let report = ask("admin report");
            (report["snapshots"] == snapshots && report["snapshot_space"] == space).then_some(())
        })
        .await;
        let metrics = cluster.metrics(cluster.leader().await);
        let figures = ["snapshots", "snapshot_bytes", "failing_snapshot_schedules"]
            .map(|name| metrics[&format!("keelfs_cluster_{name}")] as u64);
        assert_eq!(figures, [snapshots, space, 0]);
    };
    all_show(2, 3 * (1024 + 2048)).await;
    assert!(run("admin report").contains("Snapshots: 2, and 9.0 KiB that only they hold"));
    let status = ask("admin backup --status");
    assert_eq!([&status["snapshots"], &status["snapshot_space"]], [1, 3 * 2048]);
    assert!(run("admin backup --status").contains("at least 6.0 KiB of deleted"));

    // The snapshot's own directory pays, and the one that had the file does not.
    let quotas = ask("admin quota list");
    let use_of = |quota: &Value| json!([quota["path"], quota["space"], quota["snapshot_space"]]);
    let found = Value::from_iter(quotas["quotas"].as_array().unwrap().iter().map(use_of));
    assert_eq!(found, json!([["/q", 3 * 1124, 3 * 1024], ["/q/sub", 3 * 100, 0]]));
    assert!(run("admin quota list").lines().nth(1).unwrap().ends_with("3.0 KiB"));

    run("admin backup --release");
    all_show(1, 3 * 1024).await;
    client.delete_snapshot("/q", "one").await.unwrap();
    all_show(0, 0).await;
}
