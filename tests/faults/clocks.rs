//! Clocks that jump ahead, and machines that sleep.

use std::process::{Command, Stdio};

use keelfs_client::CreateOptions;

use crate::support::cluster::{Cluster, tree};
use crate::support::proxy::Proxy;
use crate::support::{eventually, throughout};

const DAY: i64 = 24 * 3600;

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_clock_jumps_ahead_keeps_the_trash() {
    // The leader looks at the trash 24 times in each lifetime.
    let cluster = Cluster::unstarted(1, 0).with("trash_lifetime", "48s");
    let leader = &cluster.namenodes[0];
    leader.start_with(cluster.preloaded(leader));
    let client = cluster.client().await;
    client.write("/precious", "", &CreateOptions::new()).await.unwrap();
    let current = client.move_to_trash("/precious").await.unwrap();
    let is_closed = async || (!client.exists(&current).await.unwrap()).then_some(());
    eventually("the trash to get its time", is_closed).await;
    leader.skew_clock(DAY);
    throughout(6, async || {
        assert!(tree(&client, "/user").await.keys().any(|path| path.ends_with("precious")));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_whose_reply_was_lost_is_not_sent_again_after_the_clients_machine_has_slept() {
    let cluster = Cluster::start(1, 0).await;
    let (node, client) = (&cluster.namenodes[0], cluster.client().await);
    let (proxy, config) = (Proxy::to(node), cluster.home.path().join("proxied.toml"));
    let (address, token) = (proxy.port.address(), cluster.token("root", true));
    std::fs::write(&config, format!("namenodes = [{address:?}]\ntoken = {token:?}")).unwrap();
    // The commit takes long enough for the test to drop its reply.
    node.delay(keelfs_disk::faults::Op::Sync, ".log", 2000);
    let mut mkdir = Command::new(env!("CARGO_BIN_EXE_keelfs"));
    mkdir.args(["fs", "mkdir", "/once"]).env("KEELFS_CONFIG", config).stderr(Stdio::piped());
    let skew = cluster.home.path().join("skew");
    let mkdir = cluster.preload(&mut mkdir, &skew).spawn().unwrap();
    let is_logged = |line: &serde_json::Value| line.to_string().contains("/once");
    eventually("the edit", async || node.dump().iter().any(is_logged).then_some(())).await;
    proxy.mute(true);
    node.lift_rule();
    eventually("the commit", async || client.stat("/once").await.ok()).await;

    // Sleep moves the time of day, and not the monotonic clock by which the client times its retries.
    std::fs::write(skew, DAY.to_string()).unwrap();
    node.kill();
    proxy.mute(false);
    node.start();
    let errors = String::from_utf8(mkdir.wait_with_output().unwrap().stderr).unwrap();
    assert!(errors.contains("this machine has slept"), "{errors}");
}
