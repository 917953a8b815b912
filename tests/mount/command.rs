//! `keelfs mount` itself: its options, its refusals, and its end.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use keelfs_client::{Config, CreateOptions};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::{Mount, errno, read_write, require_mounts};
use crate::support::{Port, pattern, refuse, succeed, wait_for};

#[tokio::test(flavor = "multi_thread")]
async fn a_subtree_mounts_read_only_in_the_background_and_from_fstab() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    client.write("/a b/c/f", "text", &CreateOptions::new().parents(true)).await.unwrap();
    let mount = Mount::unstarted(&cluster.config());
    let home = mount.home.path();
    succeed(mount.keelfs().args([
        "mount",
        "mnt",
        "--background",
        "--subtree",
        "/a b",
        "--read-only",
    ]));
    assert_eq!(succeed(&mut mount.sh("cat c/f; stat -c ' %i' . c/..; ls -A")), "text 1\n 1\nc\n");
    assert_eq!(errno(fs::write(mount.at("c/f"), "")), libc::EROFS);
    assert!(refuse(mount.keelfs().args(["mount", "mnt"])).contains("already"));
    succeed(Command::new("umount").arg(mount.at("")));
    let log = home.join(".keelfs/mount.log");
    wait_for("its end", || fs::read_to_string(&log).unwrap().contains("unmounted").then_some(()));

    let options = format!("config={},log={},_netdev", mount.config_file().display(), log.display());
    let line = format!("keelfs:/a\\040b/c {}/mnt fuse.keelfs {options} 0 0\n", home.display());
    fs::write(home.join("fstab"), line).unwrap();
    // `mount` finds its helper's program on the standard path alone, which is changed in private.
    let script = "mount -t tmpfs none /usr/local/bin; ln -s \"$0\" /usr/local/bin/keelfs
        mount -a -T fstab; trap 'umount mnt' EXIT; mount -a -T fstab
        echo more >>mnt/f; findmnt -nro SOURCE,VFS-OPTIONS mnt";
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "bash", "-ec", script, env!("CARGO_BIN_EXE_keelfs")])
        .current_dir(home);
    assert_eq!(succeed(&mut command), "keelfs:/a\\x20b/c rw,nosuid,nodev,noatime\n");
    assert_holds(&client, "/a b/c/f", b"textmore\n").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_says_what_to_do() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    cluster.client().await.write("/file", "", &CreateOptions::new()).await.unwrap();
    let mount = Mount::unstarted(&cluster.config());
    for (arguments, advice) in [
        ("missing", "mkdir -p"),
        ("missing --background", "mkdir -p"),
        ("client.toml", "not a directory"),
        ("mnt --subtree /missing", "\"/missing\" in the cluster: No such file"),
        ("mnt --subtree /file", "not a directory"),
        ("mnt --subtree relative", "start with a slash"),
        ("mnt --memory 1MiB", "from 16MiB"),
        ("mnt --memory 1g", "1GiB"),
        ("mnt --close never", "durable, async"),
        ("mnt --background --log missing/log", "missing/log"),
    ] {
        let stderr = refuse(mount.keelfs().arg("mount").args(arguments.split(' ')));
        assert!(stderr.contains(advice), "{arguments}: {stderr}");
    }

    let mut bare = Command::new("unshare");
    bare.args(["--mount", "sh", "-ec", "mount -t tmpfs none /dev; exec \"$0\" mount mnt"]);
    bare.arg(env!("CARGO_BIN_EXE_keelfs")).current_dir(mount.home.path());
    assert!(refuse(bare.env("KEELFS_CONFIG", mount.config_file())).contains("modprobe fuse"));

    let port = Port::claim();
    let astray = Mount::unstarted(&Config::new([port.address()], cluster.token("root", true)));
    let stderr = refuse(astray.keelfs().args(["mount", "mnt", "--background"]));
    assert!(stderr.contains(&port.address()) && stderr.contains("is it running?"), "{stderr}");
    assert_eq!((mount.listed(), astray.listed()), (None, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_and_umount_store_all_that_was_written() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (client, data) = (cluster.client().await, pattern(1, 3 << 20));
    let mut mount = Mount::start(&cluster.config(), &["--close", "async"]);
    let (mut open, mapped) =
        (File::create(mount.at("open")).unwrap(), read_write(mount.at("mapped")));
    mapped.set_len(6).unwrap();
    // SAFETY: Nothing else changes the file, and the mapping is not used once the mount has gone.
    let mut map = unsafe { memmap2::MmapMut::map_mut(&mapped) }.unwrap();
    map.copy_from_slice(b"mapped");
    open.write_all(&data).unwrap();
    mount.signal(Signal::TERM);
    assert!(mount.await_exit().success() && mount.listed().is_none());
    assert_holds(&client, "/open", &data).await;
    assert_holds(&client, "/mapped", b"mapped").await;
    assert_eq!(errno(open.write_all(b"late")), libc::ENOTCONN);

    mount.restart(&["--close", "async"]);
    fs::write(mount.home.path().join("data"), &data).unwrap();
    cluster.datanodes.iter().for_each(|node| node.signal(Signal::STOP));
    succeed(&mut mount.sh("cp ../data closed"));
    succeed(Command::new("umount").arg(mount.at("")));
    assert_eq!(client.stat("/closed").await.unwrap().length, 0);
    cluster.datanodes.iter().for_each(|node| node.signal(Signal::CONT));
    assert!(mount.await_exit().success());
    assert_holds(&client, "/closed", &data).await;
    cluster.verify().await;
}
