//! Makes the archive for a new format.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use keelfs_client::CreateOptions;
use serde_json::json;

use super::{FLUSHED, ask, cluster, describe};
use crate::support::cluster::Cluster;
use crate::support::{pattern, refuse, succeed};

/// Puts one of everything beneath `top`. Returns the ids of a job that succeeded and one that failed.
async fn fill(cluster: &Cluster, top: &str, seed: u64) -> [String; 2] {
    let (client, at) = (cluster.client().await, |name: &str| Path::new(top).join(name));
    let options = CreateOptions::new().parents(true);
    let files = [("empty", 0), ("dir/packed", 700), ("blocks", 40_000), ("patched", 9000)];
    let more = ["appended", "cut", "joined", "part", "deleted", "moved"].map(|name| (name, 1500));
    for (seed, (name, length)) in (seed..).zip(files.into_iter().chain(more)) {
        client.write(at(name), pattern(seed, length), &options).await.unwrap();
    }
    client.write(at("words"), "a b a\n", &options).await.unwrap();
    let odd = Path::new(top).join(OsStr::from_bytes(b"\xff \n\xc3\xa9"));
    client.write(odd, "odd", &options).await.unwrap();
    let mut updater = client.open_for_update(at("patched")).await.unwrap();
    updater.write_at(4000, b"overwritten").await.unwrap();
    updater.write_at(100_000, b"after a hole").await.unwrap();
    updater.close().await.unwrap();
    let mut writer = client.append(at("appended")).await.unwrap();
    writer.write_bytes("more".into()).await.unwrap();
    writer.close().await.unwrap();
    client.truncate(at("cut"), 777).await.unwrap();
    client.concat(at("joined"), &[at("part")]).await.unwrap();
    client.remove_file(at("deleted")).await.unwrap();
    client.rename(at("moved"), at("dir/moved")).await.unwrap();
    client.symlink("dir/packed", at("soft")).await.unwrap();
    client.hard_link(at("blocks"), at("dir/hard")).await.unwrap();
    client.set_xattr(at("blocks"), "user.note", &b"\0\xff"[..]).await.unwrap();
    for line in [
        format!("fs chown ada:staff {top}/cut"),
        format!("fs chmod 1750 {top}/dir"),
        format!("fs touch -m -t 20010203:040506 {top}/empty"),
        format!("admin quota set {top}/dir --names 100 --space 1GiB"),
    ] {
        succeed(&mut cluster.keelfs(&line));
    }
    ask(cluster, &format!("job wordcount {top}/words {top}/counts"));
    refuse(
        &mut cluster.keelfs(&format!("job run --input {top}/words --output /no --mapper false")),
    );
    let list = ask(cluster, "job list");
    let ids = list.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned());
    let mut ids = Vec::from_iter(ids);
    ids.sort();
    ids.split_off(ids.len() - 2).try_into().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it writes target/tmp/sample.tar.gz"]
async fn store_a_sample() {
    let cluster = cluster().with("audit_log_size", 0);
    cluster.start_all().await;
    let issue = |user: &str| {
        ask(&cluster, &format!("admin token issue {user} --group staff --lifetime 50y"))
    };
    let (early, valid) = (fill(&cluster, "/kept/in-image", 0).await, issue("ada"));
    succeed(&mut cluster.keelfs("admin checkpoint"));
    let (late, revoked) = (fill(&cluster, "/kept/in-log", 100).await, issue("bob"));
    succeed(&mut cluster.keelfs("admin token revoke --user bob"));
    succeed(&mut cluster.keelfs("admin key rotate"));

    let node = &cluster.datanodes[0];
    node.kill();
    cluster.set(node, "task_slots", 0);
    cluster.start_all().await;
    let job = succeed(&mut cluster.keelfs("job wordcount /kept/in-log/words /late --detach"));
    let seen = json!({
        "all": describe(&cluster, &[early, late].concat()).await,
        "valid_token": valid["token"],
        "revoked_token": revoked["token"],
        "unfinished_job": job.trim(),
    });
    let client = cluster.client().await;
    let mut writer = client.create("/open", &CreateOptions::new()).await.unwrap();
    writer.write_bytes(FLUSHED.into()).await.unwrap();
    writer.sync().await.unwrap();
    cluster.nodes().for_each(|node| node.kill());

    fs::write(cluster.home.path().join("seen.json"), format!("{seen:#}")).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("sample.tar.gz"));
    tar.args(["--sparse", "--numeric-owner", "seen.json", "keys/secret", "nn1/data", "dn1/data"]);
    succeed(tar.current_dir(cluster.home.path()));
}
