//! Commands whose reader has gone, as in `keelfs ... 2>&1 | head -1`.

use keelfs_client::CreateOptions;
use keelfs_client::blocking::Client;

use crate::support::local::LocalCluster;

#[test]
fn no_command_panics_at_a_closed_pipe_and_each_does_its_work() {
    let cluster = LocalCluster::start(&["--datanodes", "3", "--set", "replication=2"]);
    let client = Client::connect(cluster.config()).unwrap();
    for path in ["/s/a", "/s/b", "/t/s/a"] {
        client.write(path, path, &CreateOptions::new().parents(true)).unwrap();
    }
    // Close the client, since its open block would hold up the decommissioning.
    client.close().unwrap();
    let report = cluster.ok(&["admin", "report", "--json"]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let node = report["datanodes"][0]["address"].as_str().unwrap();
    let (closed, failed) = (141, 1);
    for (line, expected) in [
        (&*format!("admin decommission {node} --wait"), closed),
        ("distcp -v /s /t", closed),
        ("distcp --json -update /s /u", closed),
        ("distcp /missing /t", failed),
        ("admin report", closed),
        ("admin fsck", closed),
        ("admin balance", closed),
        ("admin token issue ada", closed),
        ("admin quota set /missing --names 1", failed),
        ("job streaming --local -mapper false -input /s -output /out", failed),
        ("job list --json", closed),
        ("job status nothing", failed),
        ("fs ls /s", closed),
        ("fs cat /s/a", closed),
        ("fs cat /missing", failed),
        ("completions bash", closed),
        ("--help", 0),
        ("nonsense", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = cluster.command();
        command.args(line.split(' '));
        command.stdout(writer.try_clone().unwrap()).stderr(writer).env("KEELFS_LOG", "debug");
        assert_eq!(command.status().unwrap().code(), Some(expected), "{line}");
    }
    let client = Client::connect(cluster.config()).unwrap();
    assert!(["/t/s/b", "/u/a"].iter().all(|path| client.exists(path).unwrap()));
}
