//! The report, fsck and the metrics must agree on a cluster's health after each kind of fault.
//! `tests/console` checks the same in a browser.

mod snapshots;
mod verdicts;

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;

use keelfs_client::CreateOptions;
use keelfs_disk::faults::Op;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::cluster::{Cluster, put};
use crate::support::hadoop::{http_with, status_of};
use crate::support::node::Node;
use crate::support::{eventually, flip, keelfs, refuse, succeed, wait_for};

/// Findings about the disks of the machine that runs the tests, which may be nearly full or busy.
const AMBIENT: [&str; 5] =
    ["nearly_full", "datanode_nearly_full", "log_space_low", "datanode_slow", "volume_slow"];

/// The cluster's health according to one source: the report, fsck or the metrics.
#[derive(Debug, PartialEq)]
struct Story {
    writable: bool,
    /// The counts of missing and of under-replicated blocks.
    blocks: [u64; 2],
    findings: BTreeSet<String>,
}

impl Story {
    fn new<'a>(
        writable: bool,
        blocks: [u64; 2],
        kinds: impl IntoIterator<Item = &'a str>,
    ) -> Story {
        let kinds = kinds.into_iter().filter(|kind| !AMBIENT.contains(kind));
        Story { writable, blocks, findings: kinds.map(String::from).collect() }
    }

    fn of_command(cluster: &Cluster, command: &str, field: &str) -> Option<Story> {
        let output = cluster.keelfs(&format!("admin {command} --json")).output().unwrap();
        let json: Value = serde_json::from_slice(&output.stdout).ok()?;
        let findings = json[field]["findings"].as_array().unwrap();
        Some(Story::new(
            json[field]["writable"].as_bool().unwrap(),
            ["missing_blocks", "under_replicated_blocks"].map(|name| json[name].as_u64().unwrap()),
            findings.iter().map(|finding| finding["kind"].as_str().unwrap()),
        ))
    }

    fn of_metrics(cluster: &Cluster, leader: &Node) -> Option<Story> {
        let metrics = cluster.metrics(leader);
        let figure = |name: &str| Some(*metrics.get(&format!("keelfs_cluster_{name}"))? as u64);
        let kinds = metrics.keys().filter_map(|name| {
            name.strip_prefix("keelfs_cluster_finding{kind=\"")?.strip_suffix("\"}")
        });
        let blocks = [figure("missing_blocks")?, figure("under_replicated_blocks")?];
        let story = Story::new(figure("writable")? == 1, blocks, kinds);
        assert_eq!(figure("health")? == 2, !story.writable || blocks[0] > 0, "{story:?}");
        Some(story)
    }
}

/// Waits until the report, fsck and the metrics all say this.
async fn all_say(cluster: &Cluster, writable: bool, blocks: [u64; 2], findings: &[&str]) {
    let (expected, mut last) = (Story::new(writable, blocks, findings.iter().copied()), None);
    eventually(&format!("{expected:?}"), async || {
        let leader = cluster.leader().await;
        let sources: [&dyn Fn() -> Option<Story>; 3] = [
            &|| Story::of_metrics(cluster, leader),
            &|| Story::of_command(cluster, "report", "health"),
            &|| Story::of_command(cluster, "fsck", "cluster_health"),
        ];
        let mut stories = sources.iter().map(|ask| ask()).enumerate();
        let other = stories.find(|(_, story)| story.as_ref() != Some(&expected));
        if other != last {
            eprintln!("{other:?}");
        }
        last = other;
        last.is_none().then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_whose_replicas_are_all_damaged_or_deleted_is_missing() {
    let cluster = Cluster::unstarted(1, 3).with("scrub_rate", 0);
    cluster.start_all().await;
    let client = cluster.client().await;
    for path in ["/damaged", "/deleted", "/sound"] {
        put(&client, path, 3).await;
    }
    all_say(&cluster, true, [0, 0], &[]).await;

    let (block, holders) = cluster.first_block("/damaged").await;
    holders.iter().for_each(|node| flip(&node.replica(block).unwrap(), 1000).unwrap());
    client.read("/damaged").await.unwrap_err();
    all_say(&cluster, true, [1, 0], &["missing_blocks", "corrupt_replicas"]).await;
    let report = succeed(&mut cluster.keelfs("admin report"));
    assert!(report.contains("in trouble.\n  1 block is missing"), "{report}");
    client.remove_file("/damaged").await.unwrap();
    all_say(&cluster, true, [0, 0], &[]).await;

    // Nothing is repaired in safe mode, but a loss must show all the same.
    cluster.admin().set_safe_mode(true).await.unwrap();
    let (block, holders) = cluster.first_block("/deleted").await;
    holders.iter().for_each(|node| fs::remove_file(node.replica(block).unwrap()).unwrap());
    cluster.client_of(&[&cluster.namenodes[0]], 2).await.read("/deleted").await.unwrap_err();
    all_say(&cluster, false, [1, 0], &["read_only", "missing_blocks", "corrupt_replicas"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_is_no_lack_of_replicas_but_a_silent_node_is() {
    let cluster = Cluster::unstarted(1, 3).with("dead_after", "10m");
    cluster.start_all().await;
    put(&cluster.client().await, "/file", 3).await;
    // There is no fourth node, so the drain cannot end.
    succeed(&mut cluster.keelfs("admin decommission dn1"));
    eventually("the drain to begin", async || {
        (cluster.admin().report().await.ok()?.repairs.blocks == 1).then_some(())
    })
    .await;
    all_say(&cluster, true, [0, 0], &["drain"]).await;
    succeed(&mut cluster.keelfs("admin recommission dn1"));

    cluster.datanode("dn1").kill();
    all_say(&cluster, true, [0, 1], &["datanode_stale", "under_replicated_blocks"]).await;
    succeed(&mut cluster.keelfs("admin maintenance dn1"));
    all_say(&cluster, true, [0, 0], &["drain"]).await;

    cluster.datanodes[1..].iter().for_each(|node| node.kill());
    all_say(&cluster, false, [1, 0], &["writes_fail", "missing_blocks", "datanode_stale", "drain"])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn full_disks_are_reported_as_failing_writes() {
    let cluster = Cluster::unstarted(1, 3).with("reserved_space", "1000TiB");
    cluster.start_all().await;
    cluster.client().await.write("/file", "x", &CreateOptions::new()).await.unwrap_err();
    all_say(&cluster, false, [0, 0], &["writes_fail"]).await;
    let fsck = succeed(&mut cluster.keelfs("admin fsck"));
    assert!(fsck.contains("HEALTHY") && fsck.contains("Writes fail: No space left"), "{fsck}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_cannot_be_synced_is_reported_as_failing_writes() {
    let cluster = Cluster::start(1, 3).await;
    let (node, client) = (&cluster.namenodes[0], cluster.client().await);
    let available = cluster.admin().report().await.unwrap().namenodes[0].log_available;
    assert!(available.is_some_and(|bytes| bytes > 0));
    node.delay(Op::Sync, ".log", 600_000);
    let _change = tokio::spawn(async move { client.create_dir("/stuck", 0o755).await });
    all_say(&cluster, false, [0, 0], &["writes_fail"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_follower_is_named_by_every_console_and_delays_no_link() {
    let cluster = Cluster::start(3, 3).await;
    let [leader, one, other] = cluster.roles().await;
    let header = format!("Authorization: Bearer {}", cluster.token("root", true));
    // Freeze each follower in turn, since a frozen one can delay the answer only if it is listed
    // before the leader.
    for (frozen, running) in [(one, other), (other, one)] {
        frozen.signal(Signal::STOP);
        eventually("the other follower's console to name it", async || {
            let page = http_with(&running.address(), "GET /console/api/report", &[&header]);
            let finding = format!("1 NameNode is unreachable: {}.", frozen.address());
            (status_of(&page) == 200 && page.contains(&finding)).then_some(())
        })
        .await;
        let link = succeed(&mut cluster.keelfs("admin console"));
        assert!(!link.contains(&frozen.address()) && link.contains("#token=keel1."), "{link}");
        frozen.signal(Signal::CONT);
        cluster.start_all().await;
    }
    assert!(cluster.metrics(leader).contains_key("keelfs_log_available_bytes"));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_every_source_says_that_writes_fail() {
    let cluster = Cluster::start(3, 3).await;
    let [leader, follower, third] = cluster.roles().await;
    third.kill();
    all_say(&cluster, true, [0, 0], &["namenode_unreachable"]).await;
    assert!(!cluster.metrics(follower).contains_key("keelfs_cluster_writable"));
    let says_so = async |survivor: &Node| {
        eventually("the metrics to say so", async || {
            let metrics = cluster.metrics(survivor);
            let figures = ["writable", "health", "finding{kind=\"no_leader\"}"]
                .map(|name| metrics.get(&format!("keelfs_cluster_{name}")).copied());
            (figures == [Some(0.0), Some(2.0), Some(1.0)]).then_some(())
        })
        .await;
        let link = succeed(&mut cluster.keelfs("admin console"));
        assert!(link.starts_with(&format!("http://{}/#token=", survivor.address())), "{link}");
    };
    follower.kill();
    says_so(leader).await;
    leader.kill();
    assert!(refuse(&mut cluster.keelfs("admin console")).contains("cannot reach the cluster"));
    follower.start();
    wait_for("its port", || TcpStream::connect(follower.address()).ok());
    says_so(follower).await;

    let (config, file) = (cluster.config(), cluster.home.path().join("impatient.toml"));
    let (namenodes, token) = (config.namenodes(), config.token());
    fs::write(&file, format!("namenodes = {namenodes:?}\ntoken = {token:?}\ntimeout = '1s'"))
        .unwrap();
    for command in ["report", "fsck"] {
        let mut admin = keelfs(cluster.home.path());
        let error = refuse(admin.env("KEELFS_CONFIG", &file).args(["admin", command]));
        assert!(error.contains("writes fail") && error.contains(&third.address()), "{error}");
    }
}
