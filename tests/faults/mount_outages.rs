//! Mounts whose cluster is full, stopped, cut off or restarting.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use keelfs_client::Config;
use keelfs_disk::faults::{Action, Op};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::{Mount, assert_same, close, errno, read_write, require_mounts};
use crate::support::proxy::Proxy;
use crate::support::{pattern, refuse, succeed, wait_for};

const DEADLINE: Duration = Duration::from_secs(3);

/// Starts a process, and returns once it is blocked in a call to the mount.
fn stuck(mount: &Mount, script: &str) -> Child {
    let child = mount.sh(script).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (channel, mut looks) = (format!("/proc/{}/wchan", child.id()), 0);
    wait_for(script, || {
        let place = fs::read_to_string(&channel).unwrap();
        let waits = ["request_wait", "folio_wait", "fuse"].iter().any(|name| place.contains(name));
        looks = if waits { looks + 1 } else { 0 };
        (looks == 15).then_some(())
    });
    child
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_into_a_full_or_stopped_cluster_fails_and_its_handle_keeps_failing() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let mount = Mount::start(&cluster.config().with_timeout(DEADLINE), &["--memory", "16MiB"]);
    let data = pattern(1, 40 << 20);
    fs::write(mount.home.path().join("small"), "small").unwrap();
    fs::write(mount.home.path().join("large"), &data).unwrap();
    for (expected, message) in [(libc::ENOSPC, "No space left"), (libc::EIO, "Input/output error")]
    {
        for node in &cluster.datanodes {
            match expected {
                libc::ENOSPC => node.set_rule(Op::Write, "replicas", Action::FailWithNoSpace),
                _ => node.kill(),
            }
        }
        for name in ["small", "large"] {
            let stderr = refuse(&mut mount.sh(&format!("cp ../{name} .")));
            assert!(stderr.contains(message), "{stderr}");
        }
        let mut file = File::create(mount.at("f")).unwrap();
        file.write_all(b"lost").unwrap();
        assert_eq!(errno(file.sync_all()), expected);
        cluster.datanodes.iter().for_each(|node| node.start());
        cluster.start_all().await;
        let later = [errno(file.write_all(b"more")), errno(file.sync_all()), errno(close(file))];
        assert_eq!(later, [expected; 3]);
        assert_eq!(fs::read(mount.at("f")).unwrap(), b"", "the kernel's pages had the lost bytes");
    }
    succeed(&mut mount.sh("cp ../large ."));
    assert_holds(&cluster.client().await, "/large", &data).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_can_be_killed_and_block_nobody_while_the_cluster_stalls() {
    require_mounts!();
    let cluster = Cluster::unstarted(1, 1);
    cluster.set(&cluster.namenodes[0], "replication", 1);
    // Set timeouts so long that none expires during the test.
    cluster.set(&cluster.namenodes[0], "io_timeout", "1h");
    cluster.set(&cluster.namenodes[0], "dead_after", "1h");
    cluster.start_all().await;
    let (client, proxy) = (cluster.client().await, Proxy::to(&cluster.namenodes[0]));
    client.write("/cold", pattern(1, 100_000), &Default::default()).await.unwrap();
    let config = Config::new([proxy.port.address()], cluster.token("root", true));
    let flags = ["--cache-timeout", "1h", "--memory", "16MiB"];
    let mount = Mount::start(&config.with_timeout(Duration::from_secs(1800)), &flags);
    let kill = |mut child: Child, signal: Signal| {
        kill_process(Pid::from_child(&child), signal).unwrap();
        let status = wait_for("a killed process to end", || child.try_wait().unwrap());
        assert_eq!(status.signal(), Some(signal.as_raw()));
    };

    cluster.datanodes[0].signal(Signal::STOP);
    let scripts =
        ["exec cat cold", "exec head -c 512 /dev/zero >closed", "exec cat /dev/zero >endless"];
    let callers = scripts.map(|script| stuck(&mount, script));
    assert_eq!(succeed(&mut mount.sh("mkdir -p d/e; touch d/f; ls d")), "e\nf\n");
    // SIGINT is left out, since processes that a script starts in the background ignore it.
    let signals = [Signal::KILL, Signal::ALARM, Signal::TERM];
    callers.into_iter().zip(signals).for_each(|(caller, signal)| kill(caller, signal));
    cluster.datanodes[0].signal(Signal::CONT);

    // This recalls the mount's lease of `d`, under which its calls there would not wait.
    client.stat("/d/f").await.unwrap();
    succeed(&mut mount.sh("sync closed endless; stat . d d/e d/f"));
    proxy.mute(true);
    let (looker, patient) =
        (stuck(&mount, "exec stat d/e/unknown"), stuck(&mount, "trap : USR1; : >d/made"));
    kill_process(Pid::from_child(&patient), Signal::USR1).unwrap();
    assert!(mount.at("d/f").is_file());
    kill(looker, Signal::KILL);
    proxy.mute(false);
    assert!(patient.wait_with_output().unwrap().status.success(), "a handled signal fails no call");
    assert_holds(&client, "/closed", &[0; 512]).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mount_that_is_cut_off_fails_in_time_recovers_and_can_be_ended() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (client, proxy) = (cluster.client().await, Proxy::to(&cluster.namenodes[0]));
    let config = Config::new([proxy.port.address()], cluster.token("root", true));
    let mut mount = Mount::start(&config.with_timeout(DEADLINE), &[]);
    let (idle, busy) = (read_write(mount.at("idle")), read_write(mount.at("busy")));
    busy.write_all_at(b"safe", 0).and_then(|()| busy.sync_all()).unwrap();
    proxy.mute(true);
    assert_eq!(errno(busy.write_all_at(b"?", 4).and_then(|()| busy.sync_all())), libc::EIO);
    assert_eq!(errno(fs::create_dir(mount.at("d"))), libc::EIO);
    wait_for("its session to end", || {
        cluster.namenodes[0].log().contains("has expired").then_some(())
    });
    proxy.mute(false);
    wait_for("the mount to recover", || fs::create_dir_all(mount.at("d")).ok());
    idle.write_all_at(b"unharmed", 0).and_then(|()| idle.sync_all()).unwrap();
    assert!(fs::read(mount.at("busy")).unwrap().starts_with(b"safe"));

    mount.kill();
    assert_eq!(errno(idle.sync_all()), libc::ENOTCONN);
    mount.restart(&[]);
    let open = File::open(mount.at("idle")).unwrap();
    proxy.mute(true);
    mount.signal(Signal::TERM);
    assert!(mount.await_exit().success() && mount.listed().is_none());
    assert_eq!(errno(open.sync_all()), libc::ENOTCONN);
    assert_holds(&client, "/idle", b"unharmed").await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mount_rides_out_a_lost_leader_a_restart_and_a_dead_datanode() {
    require_mounts!();
    let cluster = Cluster::start(3, 4).await;
    let (mount, client) =
        (Mount::start(&cluster.config(), &["--memory", "16MiB"]), cluster.client().await);
    let mut writer =
        mount.sh("exec dd of=f bs=64k status=none").stdin(Stdio::piped()).spawn().unwrap();
    let data = pattern(1, 24 << 20);
    for (step, piece) in data.chunks(1 << 20).enumerate() {
        writer.stdin.as_ref().unwrap().write_all(piece).unwrap();
        match step {
            5 => cluster.datanodes[0].kill(),
            11 => cluster.leader().await.kill(),
            17 => cluster.namenodes.iter().for_each(|node| node.start()),
            _ => {}
        }
    }
    assert!(writer.wait().unwrap().success());
    let other = Mount::start(&cluster.config(), &[]);
    let (file, mut read) = (File::open(other.at("f")).unwrap(), vec![0; data.len()]);
    file.read_exact_at(&mut read[..1 << 20], 0).unwrap();
    cluster.datanodes[1].kill();
    file.read_exact_at(&mut read, 0).unwrap();
    assert_same(&read, &data);
    assert_holds(&client, "/f", &data).await;
    cluster.verify().await;
}
