//! A mount that fills a directory which it has just made, and so holds its lease.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use keelfs_client::ErrorKind;
use keelfs_proto::limits::RECALL_TIME_MAX;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds, tree};
use crate::support::mount::{Mount, close, errno, require_mounts};
use crate::support::proxy::Proxy;
use crate::support::succeed;

/// How many calls of one kind the NameNode has answered.
fn calls(cluster: &Cluster, op: &str) -> f64 {
    let metrics = cluster.metrics(&cluster.namenodes[0]);
    metrics.get(&format!("keelfs_call_seconds_count{{op=\"{op}\"}}")).copied().unwrap_or(0.0)
}

/// A cluster in which a silent mount loses its leases long before its session.
async fn cluster_with_long_sessions() -> Cluster {
    let cluster = Cluster::unstarted(1, 3).with("session_timeout", "5min");
    cluster.start_all().await;
    cluster
}

/// A mount that the proxy can cut off from the NameNode.
fn mount_behind_proxy(cluster: &Cluster, close: &str) -> (Proxy, Mount) {
    let proxy = Proxy::both_ways(&cluster.namenodes[0]);
    let config = keelfs_client::Config::new([proxy.port.address()], cluster.token("root", true));
    (proxy, Mount::start(&config, &["--close", close]))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_tree_takes_few_calls_and_another_client_sees_all_of_it_at_once() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let client = cluster.client().await;
    for close in ["durable", "async"] {
        let mount = Mount::start(&cluster.config(), &["--close", close]);
        let before = calls(&cluster, "stat");
        let script = format!(
            "mkdir {close}; cd {close}
            for n in $(seq 100); do mkdir d$n; echo $n >d$n/new; mv d$n/new d$n/f; done
            ln d1/f hard; ln -s d2/f soft; chmod 600 hard; rm -r d3; test $(cat soft) = 2"
        );
        succeed(&mut mount.sh(&script));
        let lookups = calls(&cluster, "stat") - before;
        assert!(lookups < 200.0, "{lookups} lookups for over 300 names");

        let seen = tree(&client, &format!("/{close}")).await;
        assert_eq!(seen.len(), 2 * 99 + 2);
        let hard = client.stat(format!("/{close}/hard")).await.unwrap();
        assert_eq!((hard.mode, hard.links), (0o600, 2));
        client.rename(format!("/{close}/d4"), format!("/{close}/moved")).await.unwrap();
        succeed(
            &mut mount.sh(&format!("cd {close}; test $(cat moved/f) = 4; test ! -e d4; sync ..")),
        );
        assert_holds(&client, &format!("/{close}/d100/f"), b"100\n").await;
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_closed_or_synced_survives_a_holder_that_is_killed() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let mut mounts =
        ["durable", "async"].map(|close| Mount::start(&cluster.config(), &["--close", close]));
    for (mount, top) in mounts.iter_mut().zip(["a", "b"]) {
        fs::create_dir_all(mount.at(format!("{top}/sub"))).unwrap();
        close(File::create(mount.at(format!("{top}/sub/empty"))).unwrap()).unwrap();
        if top == "b" {
            File::open(mount.at("b/sub")).unwrap().sync_all().unwrap();
        }
        mount.kill();
    }
    let client = cluster.client().await;
    assert_eq!(client.summary("/").await.unwrap().files, 2);
    cluster.namenodes[0].await_log("breaking a directory's lease");
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_does_not_win_a_lock_file_that_another_client_wins() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let (proxy, mount) = mount_behind_proxy(&cluster, "durable");
    fs::create_dir(mount.at("d")).unwrap();
    proxy.mute(true);
    let path = mount.at("d/lock");
    let holder = tokio::task::spawn_blocking(|| File::create_new(path));
    tokio::time::sleep(Duration::from_millis(200)).await;

    cluster.client().await.create_dir("/d/lock", 0o755).await.unwrap();
    cluster.namenodes[0].await_log("breaking a directory's lease");
    proxy.mute(false);
    assert_eq!(errno(holder.await.unwrap()), libc::EEXIST);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_program_sees_a_change_that_is_not_yet_durable() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let (proxy, mount) = mount_behind_proxy(&cluster, "durable");
    succeed(&mut mount.sh("mkdir d; touch d/f"));
    proxy.mute(true);
    let mut writer = mount.sh("setfattr -n user.a -v new d/f").spawn().unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut reader = mount.sh("getfattr -n user.a d/f >/dev/null").spawn().unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    let early = reader.try_wait().unwrap();
    proxy.mute(false);
    assert!(writer.wait().unwrap().success() && reader.wait().is_ok());
    assert!(!early.is_some_and(|status| status.success()));
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_that_are_lost_with_a_broken_lease_are_reported_and_never_arrive() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let (proxy, mut mount) = mount_behind_proxy(&cluster, "async");
    fs::create_dir(mount.at("d")).unwrap();
    proxy.mute(true);
    let (mut written, empty) =
        (File::create(mount.at("d/f")).unwrap(), File::create(mount.at("d/empty")).unwrap());
    written.write_all(b"lost").unwrap();

    let client = cluster.client().await;
    client.create_dir("/d/f", 0o755).await.unwrap();
    proxy.mute(false);
    assert!([libc::EIO, libc::ESTALE].contains(&errno(written.sync_all())));
    assert_eq!(errno(empty.sync_all()), libc::EIO);
    drop((written, empty));
    assert_eq!(client.stat("/d/empty").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(succeed(&mut mount.sh("ls -F d")), "f/\n");
    mount.signal(Signal::TERM);
    assert!(
        !mount.await_exit().success()
            && mount.log().contains("changes in a new directory are lost")
    );
    assert!(mount.log().contains("./d/empty"));
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_loss_the_mount_sees_what_others_do_to_the_files_that_were_not_lost() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let (proxy, mount) = mount_behind_proxy(&cluster, "async");
    succeed(&mut mount.sh("mkdir d d/other; echo newer >d/f; sync d/f"));
    proxy.mute(true);
    for time in 1..300 {
        let time = Timespec { tv_sec: time, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        utimensat(CWD, mount.at("d/other"), &times, AtFlags::empty()).unwrap();
    }
    succeed(&mut mount.sh("stat --cached=never d/f"));

    cluster.client().await.truncate("/d/f", 3).await.unwrap();
    proxy.mute(false);
    assert_eq!(succeed(&mut mount.sh("cat d/f")), "new");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_loses_nothing_because_the_leader_stalls_during_a_recall() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let (namenode, client) = (&cluster.namenodes[0], cluster.client().await);
    let mount = Mount::start(&cluster.config(), &["--close", "async"]);
    succeed(&mut mount.sh("mkdir d"));
    mount.signal(Signal::STOP);
    let listing = tokio::spawn(async move { tree(&client, "/d").await });
    tokio::time::sleep(Duration::from_millis(500)).await;
    namenode.signal(Signal::STOP);
    tokio::time::sleep(RECALL_TIME_MAX).await;
    namenode.signal(Signal::CONT);
    tokio::time::sleep(Duration::from_secs(1)).await;
    mount.signal(Signal::CONT);
    listing.await.unwrap();
    assert!(!namenode.log().contains("breaking a directory's lease"));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_wait_for_a_frozen_holder_do_not_hold_up_their_clients_other_calls() {
    require_mounts!();
    let cluster = cluster_with_long_sessions().await;
    let client = cluster.client().await;
    let mount = Mount::start(&cluster.config(), &[]);
    fs::create_dir(mount.at("d")).unwrap();
    mount.signal(Signal::STOP);
    // These are more than a connection may have in progress.
    let waiting = tokio::task::JoinSet::from_iter((0..300).map(|n| {
        let client = client.clone();
        async move { client.create_dir(format!("/d/{n}"), 0o755).await }
    }));
    tokio::time::sleep(Duration::from_millis(500)).await;
    client.create_dir("/elsewhere", 0o755).await.unwrap();
    assert!(!cluster.namenodes[0].log().contains("breaking a directory's lease"));
    mount.signal(Signal::CONT);
    waiting.join_all().await.into_iter().for_each(Result::unwrap);
}
