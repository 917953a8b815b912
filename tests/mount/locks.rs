//! Locks across mounts.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::{io, thread};

use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::process::Signal;

use crate::support::cluster::Cluster;
use crate::support::mount::{Mount, errno, read_write, require_mounts};
use crate::support::{succeed, wait_for};

const TRY: FlockOperation = FlockOperation::NonBlockingLockExclusive;

fn fcntl(
    file: &File,
    command: i32,
    kind: i32,
    start: i64,
    length: i64,
) -> io::Result<(i32, i64, i64)> {
    let mut lock =
        libc::flock { l_type: kind as i16, l_whence: 0, l_start: start, l_len: length, l_pid: 0 };
    // SAFETY: The commands for locks take a pointer to this type, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok((lock.l_type.into(), lock.l_start, lock.l_len)),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ranges_conflict_across_mounts_and_end_as_they_do_on_a_local_disk() {
    use libc::{F_GETLK, F_OFD_SETLK, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK};
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let [one, other] = [(); 2].map(|()| Mount::start(&cluster.config(), &[]));
    let (mine, theirs) = (read_write(one.at("f")), read_write(other.at("f")));
    fcntl(&mine, F_SETLK, F_WRLCK, 10, 10).unwrap();
    fcntl(&mine, F_SETLK, F_RDLCK, 100, 0).unwrap();
    assert_eq!(errno(fcntl(&theirs, F_SETLK, F_RDLCK, 19, 5)), libc::EAGAIN);
    assert_eq!(fcntl(&theirs, F_GETLK, F_RDLCK, 0, 0).unwrap(), (F_WRLCK, 10, 10));
    assert_eq!(fcntl(&theirs, F_GETLK, F_WRLCK, 20, 0).unwrap(), (F_RDLCK, 100, 0));
    fcntl(&mine, F_SETLK, F_UNLCK, 15, 5).unwrap();
    fcntl(&theirs, F_SETLK, F_RDLCK, 15, 0).unwrap();
    flock(&theirs, TRY).unwrap();

    // Closing any descriptor ends a process's locks, and only the last ends an open file's.
    drop(File::open(one.at("f")).unwrap());
    fcntl(&theirs, F_OFD_SETLK, F_WRLCK, 0, 15).unwrap();
    drop(theirs.try_clone().unwrap());
    assert_eq!(errno(fcntl(&mine, F_SETLK, F_WRLCK, 0, 1)), libc::EAGAIN);
    assert_eq!(errno(flock(&mine, TRY)), libc::EAGAIN);
    let status = one.sh("timeout 0.3 flock f true").status().unwrap();
    assert_eq!(status.code(), Some(124), "a signal ends the wait");
    drop(theirs);
    fcntl(&mine, F_SETLKW, F_WRLCK, 0, 0).unwrap();
    flock(&mine, FlockOperation::LockExclusive).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_counter_under_a_lock_loses_no_step_although_the_namenode_restarts() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let mounts = [(); 2].map(|()| Mount::start(&cluster.config(), &["--cache-timeout", "1h"]));
    for name in ["flock", "fcntl"] {
        let lock = |file: &File, how| {
            if name == "flock" { flock(file, how) } else { fcntl_lock(file, how) }
        };
        let files = mounts.each_ref().map(|mount| read_write(mount.at(name)));
        let count = |file: &File| {
            for _ in 0..100 {
                lock(file, FlockOperation::LockExclusive).unwrap();
                let mut number = [0; 8];
                let _ = file.read_at(&mut number, 0).unwrap();
                let number = u64::from_be_bytes(number) + 1;
                file.write_all_at(&number.to_be_bytes(), 0).unwrap();
                file.write_all_at(&[1], file.metadata().unwrap().len()).unwrap();
                if number == 77 {
                    // The new process closes its copy of the file before it can serve a commit.
                    file.sync_all().unwrap();
                    cluster.namenodes[0].start();
                }
                lock(file, FlockOperation::Unlock).unwrap();
            }
        };
        thread::scope(|scope| files.iter().for_each(|file| drop(scope.spawn(|| count(file)))));
        let expected = [&200u64.to_be_bytes()[..], &[1; 200]].concat();
        assert_eq!(fs::read(mounts[0].at(name)).unwrap(), expected, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_locks_of_a_dead_or_silent_mount_are_freed_and_its_late_writes_refused() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let [mut dead, silent, other] = [(); 3].map(|()| Mount::start(&cluster.config(), &[]));
    let held = read_write(dead.at("f"));
    flock(&held, TRY).unwrap();
    dead.kill();
    assert_eq!(succeed(&mut other.sh("flock f echo freed")), "freed\n");

    // Other processes have the files open, since a fork of this one would wait for the frozen
    // mount.
    let script = "exec 3<>f 4<>unlocked; flock 3; touch \"$OLDPWD/ready\"
        until [ -e \"$OLDPWD/go\" ]; do sleep 0.05; done
        printf survives >&4; exec 4>&-; printf late >&3 || true; cat <&3 2>&1 | head -1; cat unlocked f";
    let mut command = silent.sh(script);
    let late = thread::spawn(move || succeed(&mut command));
    wait_for("the lock", || silent.home.path().join("ready").exists().then_some(()));
    silent.signal(Signal::STOP);
    succeed(&mut other.sh("flock f -c 'printf new >f'"));
    silent.signal(Signal::CONT);
    fs::write(silent.home.path().join("go"), "").unwrap();
    assert_eq!(late.join().unwrap(), "cat: -: Input/output error\nsurvivesnew");
    assert_eq!(fs::read(other.at("f")).unwrap(), b"new");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_also_covers_what_is_written_through_a_mapping() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let mounts = [(); 2].map(|()| Mount::start(&cluster.config(), &[]));
    fs::write(mounts[0].at("f"), [0]).unwrap();
    let files = mounts.each_ref().map(|mount| read_write(mount.at("f")));
    // SAFETY: Each mapping is used only under the lock, and the file's length does not change.
    let mut maps = files.each_ref().map(|file| unsafe { memmap2::MmapMut::map_mut(file) }.unwrap());
    for turn in 0..20 {
        flock(&files[turn % 2], TRY).unwrap();
        maps[turn % 2][0] += 1;
        flock(&files[turn % 2], FlockOperation::Unlock).unwrap();
    }
    assert_eq!(cluster.client().await.read("/f").await.unwrap(), [20][..]);
}
