//! `keelfs mount` and `keelfs umount`: their options, their refusals, and the end of a mount.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Duration;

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
    assert!(refuse(mount.keelfs().args(["mount", "mnt"])).contains("`keelfs umount`"));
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

#[tokio::test(flavor = "multi_thread")]
async fn keelfs_umount_waits_for_buffered_writes_and_tells_of_losses() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (client, data) = (cluster.client().await, pattern(1, 3 << 20));
    let config = cluster.config().with_timeout(Duration::from_secs(5));
    let mut mount = Mount::start(&config, &["--close", "async"]);
    fs::write(mount.home.path().join("data"), &data).unwrap();
    cluster.datanodes[0].signal(Signal::STOP);
    succeed(&mut mount.sh("cp ../data stored"));
    let mut umount = mount.keelfs().args(["umount", "mnt/"]).spawn().unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(umount.try_wait().unwrap(), None);
    cluster.datanodes[0].signal(Signal::CONT);
    assert!(umount.wait().unwrap().success() && mount.listed().is_none());
    assert_holds(&client, "/stored", &data).await;
    assert!(mount.await_exit().success());

    mount.restart(&["--close", "async"]);
    cluster.datanodes[0].signal(Signal::STOP);
    succeed(&mut mount.sh("cp ../data lost"));
    cluster.datanodes[0].signal(Signal::KILL);
    let said = refuse(mount.keelfs().args(["umount", "mnt"]));
    assert!(said.contains("is unmounted, but writes to 1 file(s) could not be stored"), "{said}");
    assert_eq!(mount.listed(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn keelfs_umount_takes_only_an_idle_keelfs_mount() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let mut mount = Mount::start(&cluster.config(), &[]);
    fs::create_dir(mount.at("inside")).unwrap();
    let open = File::create(mount.at("open")).unwrap();
    for (dir, advice) in [
        (".", "not a KeelFS mount point"),
        ("mnt/inside", "not a KeelFS mount point"),
        ("missing", "No such file"),
        ("mnt", "is busy"),
    ] {
        let said = refuse(mount.keelfs().args(["umount", dir]));
        assert!(said.contains(advice), "{dir}: {said}");
    }
    drop(open);

    // The process goes on while a bind mount shows its file system, and is not waited for then.
    let second = Mount::unstarted(&cluster.config());
    succeed(Command::new("mount").arg("--bind").args([mount.at(""), second.at("")]));
    succeed(second.keelfs().args(["umount", "mnt"]));
    assert!(second.listed().is_none() && mount.at("open").exists());

    mount.kill();
    let output = mount.keelfs().args(["umount", "mnt"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("its process had died"), "{said}");
    assert_eq!(mount.listed(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn keelfs_umount_works_for_an_ordinary_user() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let mount = Mount::unstarted(&cluster.config());
    let home = mount.home.path();
    // The build may lie where other users cannot reach it.
    fs::hard_link(env!("CARGO_BIN_EXE_keelfs"), home.join("keelfs"))
        .or_else(|_| fs::copy(env!("CARGO_BIN_EXE_keelfs"), home.join("keelfs")).map(drop))
        .unwrap();
    let user = "
        ./keelfs mount mnt --background --close async --config client.toml --log mnt.log
        trap 'fusermount3 -uzq mnt || true' EXIT
        exec 3>mnt/f; echo text >&3
        ./keelfs umount mnt 2>&1 | grep -o 'is busy'
        exec 3>&-; ./keelfs umount mnt 2>&1; ls mnt";
    // As on a desktop, anyone may open the device, but only in this test's own namespace.
    let set_up = "mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse; chown 65534 . mnt client.toml
        exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -ec \"$0\"";
    let mut command = Command::new("unshare");
    command.args(["--mount", "bash", "-ec", set_up, user]).current_dir(home);
    assert_eq!(succeed(command.env("HOME", home)), "is busy\n");
    assert_holds(&cluster.client().await, "/f", b"text\n").await;
}
