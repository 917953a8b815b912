//! Snapshots on a mount, and of the files of programs that are running there.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use crate::support::cluster::Cluster;
use crate::support::mount::{Mount, assert_same, errno, read_write, require_mounts};
use crate::support::{eventually, pattern, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_on_a_mount_is_unlisted_read_only_and_has_pages_of_its_own() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (client, mount) = (cluster.client().await, Mount::start(&cluster.config(), &[]));
    let (old, kept) = (pattern(1, 100_000), mount.at("d/.snapshot/s/f"));
    succeed(&mut mount.sh("mkdir d && ln -s f d/link"));
    fs::write(mount.at("d/f"), &old).unwrap();
    assert_eq!(errno(fs::metadata(&kept)), libc::ENOENT);
    client.create_snapshot("/d", Some("s")).await.unwrap();

    let file = read_write(mount.at("d/f"));
    assert_same(&fs::read(&kept).unwrap(), &old);
    file.write_all_at(b"changed", 50_000).and_then(|()| file.sync_all()).unwrap();
    assert_same(&fs::read(mount.at("d/.snapshot/s/link")).unwrap(), &old);
    assert_ne!(fs::metadata(&kept).unwrap().ino(), file.metadata().unwrap().ino());
    drop(file);
    assert_eq!(
        succeed(&mut mount.sh("ls -A d d/.snapshot; cd d/.snapshot/s; ls ../..")),
        "d:\nf\nlink\n\nd/.snapshot:\ns\nf\nlink\n"
    );
    for refused in [
        fs::write(&kept, "x"),
        fs::write(mount.at("d/.snapshot/s/new"), "x"),
        fs::remove_file(&kept),
        fs::rename(&kept, mount.at("d/g")),
        fs::hard_link(&kept, mount.at("d/g")),
        fs::create_dir(mount.at("d/.snapshot/t")),
        fs::remove_dir(mount.at("d/.snapshot/s")),
        fs::set_permissions(&kept, fs::metadata(mount.at("d")).unwrap().permissions()),
    ] {
        assert_eq!(errno(refused), libc::EROFS);
    }

    assert_eq!(errno(fs::remove_dir_all(mount.at("d"))), libc::ENOTEMPTY);
    succeed(&mut mount.sh("cp -a d/.snapshot/s/. d && diff -r d/.snapshot/s d"));
    // A later snapshot of the same name is another tree.
    client.delete_snapshot("/d", "s").await.unwrap();
    fs::write(mount.at("d/f"), "later").unwrap();
    client.create_snapshot("/d", Some("s")).await.unwrap();
    assert_eq!(fs::read(&kept).unwrap(), b"later");
}

/// Two databases move money between accounts while git commits, until there is a file `stop`.
const PROGRAMS: &str = r#"
    cd work
    export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@localhost
    export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@localhost
    git init --quiet repo
    for mode in delete wal; do
        sqlite3 $mode.db "pragma journal_mode = $mode; create table accounts (balance, filler);
            insert into accounts select 100, randomblob(900) from generate_series(1, 300);" >/dev/null
        while
            echo "begin; update accounts set balance = balance - 1, filler = randomblob(900) where rowid % 3 = 0;
                update accounts set balance = balance + 1 where rowid % 3 = 1; commit;"
        do sleep 0.05; done | sqlite3 -bail $mode.db &
        writers+=($!)
    done
    while [ ! -e ../stop ]; do
        head -c 3000 /dev/urandom >>repo/file
        git -C repo add file && git -C repo commit --quiet --message More && echo >>../rounds || exit
    done
    kill "${writers[@]}"
    wait
"#;

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_and_git_are_whole_after_a_restore_of_a_snapshot_taken_while_they_ran() {
    require_mounts!();
    let cluster = Cluster::unstarted(1, 3).with("compaction_interval", "200ms");
    cluster.start_all().await;
    let (client, mount) = (cluster.client().await, Mount::start(&cluster.config(), &[]));
    fs::create_dir(mount.at("work")).unwrap();
    let mut programs = mount.sh(PROGRAMS).spawn().unwrap();
    let rounds = || fs::read(mount.at("rounds")).map_or(0, |lines| lines.len());
    for number in 0..4u64 {
        eventually("every program to write", async || {
            let Some(last) = number.checked_sub(1) else { return (rounds() > 0).then_some(()) };
            let changes = client.diff_snapshots("/work", &last.to_string(), None).await.unwrap();
            let has_changed = |file| changes.iter().any(|change| change.path == Path::new(file));
            ["delete.db", "wal.db-wal", "repo/file"].into_iter().all(has_changed).then_some(())
        })
        .await;
        tokio::time::sleep(Duration::from_millis(70 * number)).await;
        client.create_snapshot("/work", Some(&number.to_string())).await.unwrap();
    }
    fs::write(mount.at("stop"), "").unwrap();
    assert!(programs.wait().unwrap().success());

    let check = "cd work; git -C repo fsck --full --strict --no-progress --no-dangling
        for mode in delete wal; do
            sqlite3 $mode.db 'pragma integrity_check; select sum(balance) from accounts'
        done";
    for number in 0..4 {
        client.restore_snapshot("/work", &number.to_string(), "").await.unwrap();
        assert_eq!(succeed(&mut mount.sh(check)), "ok\n30000\nok\n30000\n", "snapshot {number}");
    }
    cluster.verify().await;
}
