//! Probes, metrics, the audit log, and what an open port refuses before it knows the caller.

use std::io::Read;
use std::net::TcpStream;

use keelfs_client::CreateOptions;
use serde_json::json;

use super::{audit_log, await_audit};
use crate::support::cluster::{Cluster, put};
use crate::support::hadoop::{dial, hear_out, http, http_with, status_of};
use crate::support::node::Node;
use crate::support::{eventually, refuse, wait_for};

#[tokio::test(flavor = "multi_thread")]
async fn probes_and_metrics_follow_the_cluster() {
    let cluster = Cluster::start(3, 2).await;
    let (client, [leader, follower, third]) = (cluster.client().await, cluster.roles().await);
    let (datanode, probe) = (&cluster.datanodes[0], |node: &Node, path| {
        status_of(&http(&node.address(), &format!("GET {path}")))
    });
    let await_ready = |node: &Node, status| {
        wait_for("readiness", || (probe(node, "/ready") == status).then_some(()))
    };
    cluster.nodes().for_each(|node| await_ready(node, 200));
    let length = put(&client, "/file", 2).await.len() as f64;
    cluster.client_on(datanode).await.read("/file").await.unwrap();
    client.stat("/absent").await.unwrap_err();

    let (of_leader, of_datanode) = (cluster.metrics(leader), cluster.metrics(datanode));
    assert_eq!(
        [of_datanode["keelfs_written_bytes_total"], of_datanode["keelfs_read_bytes_total"]],
        [length; 2]
    );
    assert_eq!(
        [
            of_leader["keelfs_leader"],
            cluster.metrics(follower)["keelfs_leader"],
            of_leader["keelfs_blocks"]
        ],
        [1.0, 0.0, 1.0]
    );
    assert!(of_leader[r#"keelfs_call_seconds_count{op="stat"}"#] >= 1.0);
    assert!(of_leader[r#"keelfs_call_failures_total{code="not_found"}"#] >= 1.0);
    let manual = include_str!("../../docs/reference/metrics.md");
    for name in
        of_leader.keys().chain(of_datanode.keys()).map(|name| name.split('{').next().unwrap())
    {
        let name = ["_bucket", "_sum", "_count"]
            .iter()
            .fold(name, |name, suffix| name.trim_end_matches(suffix));
        assert!(manual.contains(&format!("`{name}")), "{name} is not in the manual");
    }

    cluster.datanodes[1].kill();
    eventually("the loss to show", async || {
        let now = cluster.metrics(cluster.leader().await);
        let figures = [r#"keelfs_cluster_datanodes{state="dead"}"#, "keelfs_cluster_repair_blocks"]
            .map(|name| now.get(name));
        (figures == [Some(&1.0); 2]).then_some(())
    })
    .await;
    follower.kill();
    third.kill();
    await_ready(leader, 503);
    assert_eq!(probe(leader, "/health"), 200);
    leader.kill();
    await_ready(datanode, 503);
    assert_eq!((probe(datanode, "/health"), cluster.metrics(datanode)["keelfs_ready"]), (200, 0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_pages_requests_are_refused_on_every_node() {
    let cluster = Cluster::unstarted(1, 1)
        .with("hadoop_login", "simple")
        .with("http_hosts", vec!["keel.example"]);
    cluster.start_all().await;
    let client = cluster.client().await;
    client.create_dir("/open", 0o777).await.unwrap();
    let mkdir = "PUT /webhdfs/v1/open/made?op=MKDIRS";
    for node in cluster.nodes() {
        let own = format!("Host: {}", node.address());
        for headers in [
            [&*own, "Origin: http://evil.example"],
            [&own, "Sec-Fetch-Site: cross-site"],
            [&own, "Referer: http://evil.example/"],
            ["Host: evil.example", "Origin: http://evil.example"],
        ] {
            for request in [mkdir, "GET /metrics", "GET /console/api/files", "OPTIONS /webhdfs/v1/"]
            {
                let response = http_with(&node.address(), request, &headers);
                assert!(
                    status_of(&response) == 403 && !response.contains("access-control"),
                    "{request} {headers:?}: {response}"
                );
            }
        }
    }
    assert!(client.list("/open").await.unwrap().is_empty());
    let response = http_with(&cluster.addresses()[0], mkdir, &["Host: Keel.Example:80"]);
    assert!(
        status_of(&response) == 200 && response.contains("x-frame-options: DENY"),
        "{response}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_argument_makes_no_long_line_in_the_audit_log() {
    let (cluster, long) = (Cluster::start(1, 1).await, "x".repeat(100_000));
    for command in ["job kill", "admin token revoke --user"] {
        refuse(&mut cluster.keelfs(&format!("{command} {long}")));
    }
    let folder = cluster.namenodes[0].home.join("data");
    await_audit(&folder, json!({"subject": long[..64]}));
    await_audit(&folder, json!({"op": "revoke", "subject": format!("user={}", &long[..1024])}));
    let longest = audit_log(&folder).iter().map(|line| line.to_string().len()).max().unwrap();
    assert!(longest < 2500, "{longest}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_address_can_neither_take_every_connection_nor_flood_the_audit_log() {
    let cluster = Cluster::unstarted(1, 1).with("connections_max", 64);
    cluster.start_all().await;
    let client = cluster.client().await;
    for node in cluster.nodes() {
        let from_elsewhere = async || {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
            let socket =
                socket.connect(node.address().parse().unwrap()).await.unwrap().into_std().unwrap();
            socket
                .set_nonblocking(false)
                .and(socket.set_read_timeout(Some(std::time::Duration::from_secs(5))))
                .unwrap();
            socket
        };
        let mut held: Vec<TcpStream> = Vec::new();
        for _ in 0..400 {
            held.push(from_elsewhere().await);
        }
        assert_eq!(held[399].read(&mut [0]).unwrap(), 0, "it is closed at once");
        assert_eq!(status_of(&http(&node.address(), "GET /health")), 200);
        let connections = cluster.metrics(node)["keelfs_connections"];
        assert!((33.0..50.0).contains(&connections), "{connections}");
        let long = format!("GET /health HTTP/1.1\r\nX: {}", "x".repeat(128 * 1024 - 25));
        assert_eq!(status_of(&hear_out(dial(&node.address(), long.as_bytes()))), 431);
    }

    let odd = "/a\"}\n{\"user\":\"eve\x1b[2J";
    client.write(odd, "x", &CreateOptions::new().replication(1)).await.unwrap();
    client.rename(odd, "/b").await.unwrap();
    client.remove_file("/absent").await.unwrap_err();
    let folder = cluster.namenodes[0].home.join("data");
    await_audit(
        &folder,
        json!({"user": "root", "op": "rename", "subject": "/a\"}\\n{\"user\":\"eve\\u{1b}[2J -> /b", "result": "done"}),
    );
    await_audit(&folder, json!({"op": "delete", "subject": "/absent", "result": "failed"}));
    // Each of the 368 refusals has a line, or is counted in a later one.
    let (lines, left_out) = wait_for("the count of what was left out", || {
        http(&cluster.addresses()[0], "GET /metrics");
        let log = audit_log(&folder);
        log.iter().any(|line| line["op"] == "GET /metrics").then(|| {
            (
                log.iter().filter(|line| line["op"] == "connect").count() as u64,
                log.iter().filter_map(|line| line["left_out"].as_u64()).sum::<u64>(),
            )
        })
    });
    assert!(lines < 368 && lines + left_out >= 368, "{lines} {left_out}");
}
