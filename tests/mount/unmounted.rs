//! The file system without a kernel, where a test sees exactly what each call does.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use fuser::asynchronous::SetAttr;
use fuser::{
    Errno, FallocateFlags, INodeNo, Mode, OpenFlags, Owner, RenameFlags, TimeOrNow, Whence,
};
use futures::FutureExt;
use keelfs_fuse::{Close, Entry, Filesystem, Handle, Options};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use super::{compacting_cluster, rewrites};
use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::assert_same;
use crate::support::{eventually, pattern};

pub(super) const ROOT: INodeNo = INodeNo::ROOT;
pub(super) const READ_WRITE: OpenFlags = OpenFlags(libc::O_RDWR);

pub(super) async fn connect(
    cluster: &Cluster,
    change: impl FnOnce(&mut Options),
) -> Arc<Filesystem> {
    let mut options = Options::default();
    change(&mut options);
    Filesystem::connect(cluster.config(), options).await.unwrap()
}

pub(super) async fn create(fs: &Arc<Filesystem>, name: &str) -> (Entry, Handle) {
    let owner = Owner { uid: rustix::process::getuid().as_raw(), gid: 0 };
    fs.create(
        ROOT,
        Some(OsStr::new(name)),
        keelfs_fuse::NewMode { requested: 0o644, umask: 0 },
        owner,
        READ_WRITE,
    )
    .await
    .unwrap()
}

fn paint(model: &mut Vec<u8>, offset: usize, data: &[u8]) {
    model.resize(model.len().max(offset + data.len()), 0);
    model[offset..][..data.len()].copy_from_slice(data);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_calls_agree_with_a_plain_buffer_while_compaction_runs() {
    let cluster = compacting_cluster().await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    let ((entry, file), mut model) = (create(&fs, "f").await, Vec::new());
    let (inode, mut random) = (entry.attr.attr.ino, StdRng::seed_from_u64(4));
    for step in 0..1500 {
        let (offset, other) = (random.random_range(0..3 << 20), random.random_range(0..3 << 20));
        let length = random.random_range(1..=1 << random.clone().random_range(4..20));
        let (at, count, data) = (offset as u64, length as u64, pattern(step, length));
        match random.random_range(0..20) {
            0..7 => {
                file.write(Some(at), data.clone(), false).await.unwrap();
                paint(&mut model, offset, &data);
            }
            7 => {
                file.write(None, data.clone(), false).await.unwrap();
                model.extend_from_slice(&data);
            }
            8 => {
                let mut changes = SetAttr::default();
                changes.size = Some(at + (1 << 20));
                fs.setattr(inode, changes, (step % 2 == 0).then_some(&file), false, 0)
                    .await
                    .unwrap();
                model.resize(offset + (1 << 20), 0);
            }
            9 => {
                file.fallocate(at, count, FallocateFlags::FALLOC_FL_ZERO_RANGE).await.unwrap();
                paint(&mut model, offset, &vec![0; length]);
                assert_eq!(file.seek(at, Whence::Hole).await, Ok(at), "step {step}");
            }
            10 if offset.abs_diff(other) >= length && other + length <= model.len() => {
                assert_eq!(
                    Handle::clone_from(&file, &file, other as u64, at, count).await,
                    Ok(count)
                );
                let shared = model[other..other + length].to_vec();
                paint(&mut model, offset, &shared);
            }
            11 if step % 8 == 0 => {
                file.fsync().await.unwrap();
                assert_holds(&client, "/f", &model).await;
            }
            _ => {
                // In order, so that read-ahead takes part.
                for start in (offset..).step_by(length).take(4) {
                    let expected =
                        &model[start.min(model.len())..(start + length).min(model.len())];
                    assert_same(&file.read(start as u64, length as u32).await.unwrap(), expected);
                }
            }
        }
        let size = fs.getattr(inode, false).await.unwrap().attr.size;
        assert_eq!(size, model.len() as u64, "step {step}");
    }
    assert!(rewrites(&cluster) > 0, "compaction never ran");
    fs.close().await.unwrap();
    assert_holds(&client, "/f", &model).await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn small_files_share_a_pack_and_a_large_one_gets_whole_blocks() {
    let cluster = Cluster::start(1, 3).await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    let (mut files, mut blocks) = (Vec::new(), Vec::new());
    for number in 0..20 {
        files.push(create(&fs, &number.to_string()).await.1);
    }
    for (seed, file) in (0..).zip(&files) {
        file.write(Some(0), pattern(seed, 3000), false).await.unwrap();
    }
    fs.sync_all().await.unwrap();
    for number in 0..20 {
        blocks.push(client.block_locations(format!("/{number}"), 0..3000).await.unwrap()[0].block);
    }
    blocks.dedup();
    assert_eq!(blocks.len(), 1);

    let (data, (_, large)) = (pattern(1, (24 << 20) + 77), create(&fs, "large").await);
    for start in (0..data.len()).step_by(100_001) {
        let piece = data.slice(start..data.len().min(start + 100_001));
        large.write(Some(start as u64), piece, false).await.unwrap();
    }
    large.flush(0).await.unwrap();
    assert_holds(&client, "/large", &data).await;
    let parts = client.block_locations("/large", 0..u64::MAX).await.unwrap();
    let layout: Vec<_> = parts.iter().map(|part| (part.offset, part.block_offset)).collect();
    assert_eq!(layout, Vec::from_iter((0..25).map(|block| (block << 20, 0))));
}

#[tokio::test(flavor = "multi_thread")]
async fn attributes_join_the_commit_and_a_close_leaves_the_time_of_the_write() {
    let cluster = Cluster::start(1, 1).await;
    let (fs, client) = (connect(&cluster, |_| {}).await, cluster.client().await);
    let (entry, file) = create(&fs, "f").await;
    let (inode, time) = (entry.attr.attr.ino, UNIX_EPOCH + Duration::new(1_000_000, 123_456_789));
    // No commit can get through, so the change can succeed only by joining the pending batch.
    cluster.datanodes[0].signal(Signal::STOP);
    file.write(Some(0), "text".into(), false).await.unwrap();
    let mut changes = SetAttr::default();
    (changes.mode, changes.mtime) = (Some(Mode::S_IRUSR), Some(TimeOrNow::SpecificTime(time)));
    let seen = fs.setattr(inode, changes, None, false, 0).await.unwrap().attr;
    assert_eq!((seen.size, seen.perm, seen.mtime), (4, 0o400, time));
    assert_eq!(client.stat("/f").await.unwrap().mode, 0o644);
    cluster.datanodes[0].signal(Signal::CONT);
    file.flush(0).await.unwrap();
    let stored = client.stat("/f").await.unwrap();
    assert_eq!((stored.length, stored.mode, stored.modified), (4, 0o400, time));

    file.write(Some(4), "more".into(), false).await.unwrap();
    let written = fs.getattr(inode, false).await.unwrap().attr.mtime;
    file.flush(0).await.unwrap();
    assert!(written > time && client.stat("/f").await.unwrap().modified == written);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_files_together_keep_to_the_memory_limit() {
    let cluster = Cluster::start(1, 1).await;
    let fs = connect(&cluster, |options| options.memory = 16 << 20).await;
    let (mut files, data) = (Vec::new(), pattern(1, 1 << 20));
    for number in 0..40 {
        files.push(create(&fs, &number.to_string()).await.1);
    }
    cluster.datanodes[0].signal(Signal::STOP);
    let write =
        |file| tokio::task::unconstrained(Handle::write(file, Some(0), data.clone(), false));
    let accepted = files.iter().filter_map(|file| write(file).now_or_never()).count();
    assert_eq!(accepted, 15);
    cluster.datanodes[0].signal(Signal::CONT);
    futures::future::try_join_all(files.iter().map(write)).await.unwrap();
    fs.close().await.unwrap();
    assert_holds(&cluster.client().await, "/39", &data).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_async_close_a_replacement_is_stored_first_and_a_loss_is_still_reported() {
    let cluster = Cluster::start(1, 1).await;
    let mut options = Options::default();
    options.close = Close::Async;
    let config = cluster.config().with_timeout(Duration::from_secs(3));
    let (fs, client) =
        (Filesystem::connect(config, options).await.unwrap(), cluster.client().await);
    let save = async |name: &str, data: Bytes| {
        let (entry, file) = create(&fs, name).await;
        file.write(Some(0), data, false).await.unwrap();
        file.flush(0).await.unwrap();
        file.release().await;
        entry
    };
    let replace =
        |name| fs.rename((ROOT, OsStr::new(name)), (ROOT, OsStr::new("f")), RenameFlags::empty());
    drop((save("f", "old".into()).await, save("new", pattern(1, 1 << 20)).await));
    replace("new").await.unwrap();
    assert_holds(&client, "/f", &pattern(1, 1 << 20)).await;

    cluster.datanodes[0].kill();
    let (_doomed, forgotten) =
        (save("doomed", "lost".into()).await, save("gone", "lost".into()).await);
    assert_eq!(replace("doomed").await, Err(Errno::EIO));
    drop(forgotten);
    let (told, _untold) = (save("told", "lost".into()).await, save("untold", "lost".into()).await);
    assert_eq!(
        (fs.sync_directory(ROOT).await, fs.sync_directory(ROOT).await),
        (Err(Errno::EIO), Ok(()))
    );
    assert_eq!(replace("gone").await, Err(Errno::EIO));
    let reopened = fs.open(told.attr.attr.ino, READ_WRITE, 0).await.unwrap();
    assert_eq!((reopened.fsync().await, reopened.fsync().await), (Err(Errno::EIO), Ok(())));
    let error = fs.close().await.unwrap_err().to_string();
    assert!(error.contains("to 1 file"), "{error}");
    cluster.start_all().await;
    assert_holds(&client, "/f", &pattern(1, 1 << 20)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_file_counts_as_a_loss_only_while_a_program_can_still_read_it() {
    let cluster = Cluster::start(1, 1).await;
    let config = cluster.config().with_timeout(Duration::from_secs(3));
    let fs = Filesystem::connect(config, Options::default()).await.unwrap();
    let deleted = async |name: &str| {
        let made = create(&fs, name).await;
        fs.remove(ROOT, OsStr::new(name), false).await.unwrap();
        made
    };
    let write = async |file: &Handle| file.write(Some(0), "lost".into(), false).await.unwrap();
    let ((_, gone), (_, open)) = (deleted("gone").await, deleted("open").await);
    // As with `O_PATH`, the kernel could open this one again.
    let (_known, closed) = deleted("known").await;
    let ((_, named), (_, replaced)) = (create(&fs, "named").await, create(&fs, "replaced").await);
    create(&fs, "new").await;
    let (from, to) = ((ROOT, OsStr::new("new")), (ROOT, OsStr::new("replaced")));
    fs.rename(from, to, RenameFlags::empty()).await.unwrap();

    cluster.datanodes[0].kill();
    for file in [gone, replaced] {
        write(&file).await;
    }
    assert_eq!(fs.sync_all().await, Ok(()));
    write(&open).await;
    for file in [closed, named] {
        write(&file).await;
    }
    assert_eq!(fs.sync_all().await, Err(Errno::EIO));
    let error = fs.close().await.unwrap_err().to_string();
    assert!(error.contains("to 3 file"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_file_goes_once_the_kernel_forgets_it() {
    let cluster = Cluster::start(1, 1).await;
    let (fs, admin) = (connect(&cluster, |_| {}).await, cluster.admin());
    cluster.client().await.write("/f", "kept", &Default::default()).await.unwrap();
    let inode = fs.lookup(ROOT, OsStr::new("f")).await.unwrap().hand_over().attr.ino;
    fs.remove(ROOT, OsStr::new("f"), false).await.unwrap();
    let file = fs.open(inode, OpenFlags(libc::O_RDONLY), 0).await.unwrap();
    assert_eq!(file.read(0, 9).await.unwrap(), "kept");
    assert_eq!(admin.report().await.unwrap().inodes, 2);
    drop(file);
    fs.forget(inode, 1);
    eventually("the inode to go", async || {
        (admin.report().await.unwrap().inodes == 1).then_some(())
    })
    .await;
}
