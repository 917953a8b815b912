//! Clusters that releases have stored must open whole. Never change or remove one of the archives.
//!
//! Each holds a NameNode's and a DataNode's directory as a kill left them, their secret, and in
//! `seen.json` what a user saw there.

mod sample;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use keelfs_client::{CreateOptions, FileKind};
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, assert_holds, await_recovery, tree};
use crate::support::{refuse, succeed};

const FLUSHED: &[u8] = b"flushed, and never closed";

/// Nothing in it expires.
fn cluster() -> Cluster {
    let cluster = Cluster::unstarted(1, 1).with("replication", 1).with("block_size", "16KiB");
    cluster.with("job_history_lifetime", "100y").with("trash_lifetime", "0s")
}

fn ask(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&succeed(cluster.keelfs(line).arg("--json"))).unwrap()
}

/// Every file with all its attributes and a digest of its bytes, the quotas, the tokens and `jobs`.
async fn describe(cluster: &Cluster, jobs: &[String]) -> Value {
    let (client, mut files) = (cluster.client().await, BTreeMap::new());
    for (path, status) in tree(&client, "/kept").await {
        let (mut digest, mut xattrs) = (None, Vec::new());
        if status.kind == FileKind::File {
            digest = Some(blake3::hash(&client.read(&path).await.unwrap()).to_string());
            for name in client.list_xattrs(&path).await.unwrap() {
                xattrs.push(json!([name.to_str(), client.xattr(&path, &name).await.unwrap()[..]]));
            }
        }
        let times = [status.modified, status.accessed, status.changed]
            .map(|time| time.duration_since(UNIX_EPOCH).unwrap().as_nanos().to_string());
        let file = json!({
            "inode": status.inode, "is_dir": status.is_dir(), "length": status.length,
            "mode": status.mode, "owner": status.owner, "group": status.group,
            "links": status.links, "times": times, "replication": status.replication,
            "block_size": status.block_size, "symlink": status.symlink,
            "xattrs": xattrs, "digest": digest,
        });
        files.insert(path.as_os_str().as_encoded_bytes().escape_ascii().to_string(), file);
    }
    let jobs = jobs.iter().map(|id| {
        (id, ["status", "attempts"].map(|what| ask(cluster, &format!("job {what} {id}"))))
    });
    let mut tokens = ask(cluster, "admin token list --all");
    tokens["tokens"].as_array_mut().unwrap().retain(|token| token["user"] != "root");
    let quotas = ask(cluster, "admin quota list");
    json!({ "files": files, "jobs": BTreeMap::from_iter(jobs), "tokens": tokens, "quotas": quotas })
}

/// Later releases may add fields to objects.
#[track_caller]
fn assert_includes(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, field) in fields {
                assert_includes(&found[key], field, &format!("{place} {key}"));
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_includes(ours, theirs, place));
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

async fn opens_whole(archive: &str) {
    let mut cluster = cluster();
    let home = cluster.home.path().to_owned();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(archive);
    succeed(Command::new("tar").arg("-xozf").arg(archive).current_dir(&home));
    cluster.secret = fs::read_to_string(home.join("keys/secret")).unwrap().parse().unwrap();
    let seen: Value = serde_json::from_slice(&fs::read(home.join("seen.json")).unwrap()).unwrap();
    let text = |name: &str| seen[name].as_str().unwrap();
    let jobs = Vec::from_iter(seen["all"]["jobs"].as_object().unwrap().keys().cloned());

    cluster.start_all().await;
    let (client, found) = (cluster.client().await, describe(&cluster, &jobs).await);
    assert_includes(&found, &seen["all"], "");
    let count = |all: &Value| all["files"].as_object().unwrap().len();
    assert!(count(&found) == count(&seen["all"]) && count(&found) > 30 && jobs.len() == 4);
    await_recovery(&client, "/open").await;
    assert_holds(&client, "/open", FLUSHED).await;
    let listing = |token: &str| {
        let file = format!("namenodes = {:?}\ntoken = {token:?}", cluster.addresses());
        fs::write(home.join("theirs.toml"), file).unwrap();
        cluster.keelfs("--config theirs.toml fs ls /")
    };
    succeed(&mut listing(text("valid_token")));
    assert!(refuse(&mut listing(text("revoked_token"))).contains("revoked"));
    succeed(&mut cluster.keelfs(&format!("job wait {}", text("unfinished_job"))));
    assert_holds(&client, "/late/part-00000", b"a\t2\nb\t1\n").await;

    // It is a working cluster, also after it has stored its own checkpoint and raised its level.
    client.write("/new", "new", &CreateOptions::new()).await.unwrap();
    assert_eq!(ask(&cluster, "admin upgrade status")["level"], 1);
    assert_eq!(ask(&cluster, "admin backup early")["life_seconds"], 0);
    succeed(&mut cluster.keelfs("admin checkpoint"));
    succeed(&mut cluster.keelfs("admin upgrade finalize"));
    assert_ne!(ask(&cluster, "admin backup late")["life_seconds"], 0);
    cluster.nodes().for_each(|node| node.kill());
    cluster.verify().await;
    assert_includes(&describe(&cluster, &jobs).await, &seen["all"], "after a restart");
    assert_eq!(ask(&cluster, "admin upgrade status")["finalized"], true);
    assert_holds(&cluster.client().await, "/new", b"new").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn format_1_opens_whole() {
    opens_whole("1.tar.gz").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn format_2_opens_whole() {
    opens_whole("2.tar.gz").await;
}
