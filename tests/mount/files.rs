//! What pjdfstest and fsx leave out, on a real mount.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};

use keelfs_client::CreateOptions;
use rustix::fs::{self as sys, AtFlags, CWD, FallocateFlags, RenameFlags, SeekFrom, XattrFlags};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::{Mount, assert_same, close, errno, read_write, require_mounts};
use crate::support::{pattern, succeed, wait_for};

#[tokio::test(flavor = "multi_thread")]
async fn holes_are_found_and_take_no_space_and_a_copy_shares_its_blocks() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let (file, far) = (read_write(mount.at("sparse")), 1 << 40);
    file.write_all_at(&[1; 3000], 1000).unwrap();
    file.write_all_at(b"end", far).unwrap();
    sys::fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 2000, 500)
        .unwrap();
    sys::fallocate(&file, FallocateFlags::empty(), far, 100).unwrap();
    let mut edges = vec![0];
    while let Ok(data) = sys::seek(&file, SeekFrom::Data(*edges.last().unwrap())) {
        edges.extend([data, sys::seek(&file, SeekFrom::Hole(data)).unwrap()]);
    }
    assert_eq!(edges, [0, 1000, 2000, 2500, 4000, far, far + 3]);
    assert_eq!(errno(sys::seek(&file, SeekFrom::Hole(far + 100))), libc::ENXIO);
    assert_eq!(file.metadata().map(|file| (file.len(), file.blocks())).unwrap(), (far + 100, 5));
    assert_eq!(
        errno(sys::fallocate(&file, FallocateFlags::COLLAPSE_RANGE, 0, 4096)),
        libc::EOPNOTSUPP
    );

    let data = pattern(1, 3 << 20);
    fs::write(mount.at("a"), &data).unwrap();
    fs::copy(mount.at("a"), mount.at("b")).unwrap();
    let blocks = async |path| client.block_locations(path, 0..u64::MAX).await.unwrap();
    assert_eq!(blocks("/a").await, blocks("/b").await);
    read_write(mount.at("a")).write_all_at(b"changed", 5).unwrap();
    fs::remove_file(mount.at("a")).unwrap();
    assert_holds(&client, "/b", &data).await;

    let (space, statfs) = (client.space().await.unwrap(), sys::statvfs(mount.at("")).unwrap());
    // The cluster has one DataNode, so a file takes its length once.
    assert_eq!((statfs.f_blocks, statfs.f_namemax), (space.capacity / 4096, 255));
}

#[tokio::test(flavor = "multi_thread")]
async fn extended_attributes_are_those_of_the_library() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let (path, mut buffer) = (mount.at("f"), [0; 64]);
    File::create(&path).unwrap();
    let set = |name: &str, flags| sys::setxattr(&path, name, b"\0value", flags);
    assert_eq!(errno(sys::getxattr(&path, "user.a", &mut buffer)), libc::ENODATA);
    assert_eq!(errno(set("user.a", XattrFlags::REPLACE)), libc::ENODATA);
    set("user.a", XattrFlags::CREATE).unwrap();
    assert_eq!(errno(set("user.a", XattrFlags::CREATE)), libc::EEXIST);
    assert_eq!(errno(set("other.a", XattrFlags::empty())), libc::EOPNOTSUPP);
    assert_eq!(errno(sys::getxattr(&path, "user.a", &mut buffer[..2])), libc::ERANGE);
    assert_eq!(client.xattr("/f", "user.a").await.unwrap(), "\0value");

    client.set_xattr("/f", "trusted.b", "").await.unwrap();
    let length = sys::listxattr(&path, &mut buffer).unwrap();
    assert_eq!(&buffer[..length], b"trusted.b\0user.a\0");
    sys::removexattr(&path, "user.a").unwrap();
    assert_eq!(errno(sys::removexattr(&path, "user.a")), libc::ENODATA);
    (1..128).for_each(|number| set(&format!("user.{number}"), XattrFlags::empty()).unwrap());
    assert_eq!(errno(set("user.last", XattrFlags::empty())), libc::ENOSPC);
}

#[tokio::test(flavor = "multi_thread")]
async fn names_are_exchanged_given_late_and_keep_their_numbers() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let odd = OsStr::from_bytes(b" a\n\xff\\*");
    fs::create_dir(mount.at("d")).unwrap();
    fs::write(mount.at(odd), "file").unwrap();
    let rename = |flags| sys::renameat_with(CWD, mount.at(odd), CWD, mount.at("d"), flags);
    assert_eq!(errno(rename(RenameFlags::NOREPLACE)), libc::EEXIST);
    rename(RenameFlags::EXCHANGE).unwrap();
    assert_holds(&client, "/d", b"file").await;
    assert!(mount.at(odd).is_dir());
    assert_eq!(mount.at("d").metadata().unwrap().ino(), client.stat("/d").await.unwrap().inode);

    let mut options = File::options();
    let mut unnamed = options.write(true).custom_flags(libc::O_TMPFILE).open(mount.at("")).unwrap();
    unnamed.write_all(b"late").unwrap();
    assert_eq!(client.list("/").await.unwrap().len(), 2);
    let by_descriptor = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
    sys::linkat(CWD, by_descriptor, CWD, mount.at("named"), AtFlags::SYMLINK_FOLLOW).unwrap();
    assert_holds(&client, "/named", b"late").await;

    let _listener = UnixListener::bind(mount.at("socket")).unwrap();
    UnixStream::connect(mount.at("socket")).unwrap();
    let script = "mkfifo fifo; mknod null c 1 3; echo through >fifo & cat fifo; stat -c %t:%T null";
    assert_eq!(succeed(&mut mount.sh(script)), "through\n1:3\n");
    let kinds = succeed(mount.keelfs().args(["fs", "stat", "%F", "/fifo", "/socket", "/null"]));
    assert_eq!(kinds, "fifo\nsocket\ncharacter device\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_sees_the_last_close_whatever_is_cached_and_a_stat_waits_for_the_timeout() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let one = Mount::start(&cluster.config(), &[]);
    let other = Mount::start(&cluster.config(), &["--cache-timeout", "1h"]);
    assert!(!other.at("f").exists());
    let mut held = Vec::new();
    for (seed, length) in (0..).zip([9000, 9000, 100, 70_000, 70_000, 0, 5000, 300_000, 4096]) {
        let data = pattern(seed, length);
        match seed % 3 {
            0 => fs::write(one.at("new"), &data)
                .and_then(|()| fs::rename(one.at("new"), one.at("f"))),
            _ => fs::write(one.at("f"), &data),
        }
        .unwrap();
        // A copy trusts the length that the kernel has.
        fs::copy(other.at("f"), other.home.path().join("copy")).unwrap();
        assert_same(&fs::read(other.home.path().join("copy")).unwrap(), &data);
        assert_same(&fs::read(other.at("f")).unwrap(), &data);
        held.extend((seed >= 3).then(|| File::open(other.at("f")).unwrap()));
    }
    let length = |mount: &Mount| mount.at("f").metadata().unwrap().len();
    assert_eq!((length(&one), length(&other)), (4096, 4096));
    cluster.client().await.truncate("/f", 7).await.unwrap();
    wait_for("the cache to expire", || (length(&one) == 7).then_some(()));
    assert_eq!(length(&other), 4096);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streaming_writers_file_can_be_followed_and_not_written() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let mut writer = client.create("/log", &CreateOptions::new()).await.unwrap();
    for expected in ["one", "oneone"] {
        writer.write_bytes("one".into()).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(
            succeed(&mut mount.sh("ls >/dev/null; cat log; cp log copy; cat copy")),
            expected.repeat(2)
        );
    }
    assert_eq!(errno(File::options().append(true).open(mount.at("log"))), libc::EBUSY);
    writer.close().await.unwrap();
    let mut appender = File::options().append(true).open(mount.at("log")).unwrap();
    appender.write_all(b"two").unwrap();
    close(appender).unwrap();
    assert_holds(&client, "/log", b"oneonetwo").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn appends_mix_with_other_writes_and_with_cached_reads() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let mount = Mount::start(&cluster.config(), &[]);
    let (placed, mut expected) = (read_write(mount.at("f")), Vec::new());
    let mut appender = File::options().append(true).open(mount.at("f")).unwrap();
    for round in 0..30 {
        appender.write_all(&pattern(round, 1000)).unwrap();
        expected.extend(pattern(round, 1000));
        placed.write_all_at(b"placed", round * 900).unwrap();
        expected[round as usize * 900..][..6].copy_from_slice(b"placed");
        let mut seen = vec![0; expected.len()];
        placed.read_exact_at(&mut seen, 0).unwrap();
        assert_same(&seen, &expected);
    }
    assert_eq!(succeed(&mut mount.sh("echo a >g; cat g; echo b >>g; cat g")), "a\na\nb\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_tells_the_new_length_even_to_calls_that_never_ask() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let one = Mount::start(&cluster.config(), &[]);
    let other = Mount::start(&cluster.config(), &["--cache-timeout", "1h"]);
    for length in [10, 4097, 50_000] {
        fs::write(one.at("f"), pattern(1, length)).unwrap();
        let (file, copy) = (File::open(other.at("f")).unwrap(), tempfile::tempfile().unwrap());
        assert_eq!(sys::sendfile(&copy, &file, None, 1 << 20).unwrap(), length);
        assert_same(&fs::read(other.at("f")).unwrap(), &pattern(1, length));
    }
}
