//! Names that the kernel has cached, and that another client then changes.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::{Mode, OFlags, openat};

use crate::support::cluster::Cluster;
use crate::support::mount::{Mount, require_mounts};
use crate::support::succeed;

/// With this, no name times out while a test runs.
const LONG_CACHE: &[&str] = &["--cache-timeout", "1h"];

#[tokio::test(flavor = "multi_thread")]
async fn a_path_leads_to_what_another_client_has_put_there() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (a, b) = (
        Mount::start(&cluster.config(), &["--cache-timeout", "0s"]),
        Mount::start(&cluster.config(), LONG_CACHE),
    );
    let replacements =
        ["rm -r p/d", "mv p/d aside", "mv p aside", "mv p/d aside; ln -s e p/d; mkdir p/e"];
    // Each is the first thing that B does, and is followed by what A must then find.
    let uses = [
        ("test $(<p/d/new) = new", "true"),
        ("test $(<p/d/both) = new", "true"),
        ("test \"$(echo p/d/*)\" = 'p/d/both p/d/new'", "true"),
        ("echo made >p/d/made", "test -f p/d/made"),
        ("mkdir p/d/made", "test -d p/d/made"),
        ("ln -s both p/d/made", "test $(<p/d/made) = new"),
        ("ln p/d/new p/d/made", "test $(<p/d/made) = new"),
        ("echo more >>p/d/both", "grep -q more p/d/both"),
        ("rm p/d/both", "test ! -e p/d/both"),
        ("mv p/d/both p/moved", "test $(<p/moved) = new"),
        ("ln p/d/both p/linked", "test $(<p/linked) = new"),
        ("chmod 600 p/d/both", "test $(stat -c %a p/d/both) = 600"),
    ];
    for (round, replace) in replacements.iter().enumerate() {
        for (number, (action, check)) in uses.iter().enumerate() {
            let run = |mount: &Mount, script: &str| {
                succeed(&mut mount.sh(&format!("cd {round}-{number}; {script}")))
            };
            fs::create_dir_all(a.at(format!("{round}-{number}/p/d"))).unwrap();
            run(&a, "echo old >p/d/old; echo old >p/d/both");
            run(&b, "ls -l p/d");
            run(&a, &format!("{replace}; mkdir -p p/d; echo new >p/d/new; echo new >p/d/both"));
            run(&b, action);
            run(&a, check);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_enters_a_replaced_directory_leaves_the_old_one_alone() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (a, b) =
        (Mount::start(&cluster.config(), &[]), Mount::start(&cluster.config(), LONG_CACHE));
    succeed(&mut a.sh("echo new >n"));
    // `cp` opens its target directory with `O_PATH`.
    for (n, action) in ["cd out; rm -f *; echo new >n", "cp n out/"].iter().enumerate() {
        succeed(&mut a.sh("mkdir -p out; echo old >out/n"));
        succeed(&mut b.sh("ls -l out"));
        succeed(&mut a.sh(&format!("mv out archive{n}; mkdir out")));
        succeed(&mut b.sh(action));
        assert_eq!(succeed(&mut a.sh(&format!("cat archive{n}/n out/n"))), "old\nnew\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotated_file_and_a_replaced_link_are_noticed_at_once() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let [a, b] = [(); 2].map(|()| Mount::start(&cluster.config(), LONG_CACHE));
    fs::write(a.at("log"), "first").unwrap();
    for (round, sees_the_new_name_first) in [false, true, false].into_iter().enumerate() {
        let (old, rotated) = (fs::read(b.at("log")).unwrap(), format!("log.{round}"));
        fs::rename(a.at("log"), a.at(&rotated)).unwrap();
        fs::write(a.at("log"), "").unwrap();
        if sees_the_new_name_first {
            b.at(&rotated).metadata().unwrap();
        }
        fs::write(b.at("log"), &rotated).unwrap();
        assert_eq!(fs::read(a.at(&rotated)).unwrap(), old);
        assert_eq!(fs::read(a.at("log")).unwrap(), rotated.as_bytes());
    }
    for target in ["log.0", "log.1"] {
        succeed(&mut a.sh(&format!("ln -sfn {target} current")));
        assert_eq!(fs::read(b.at("current")).unwrap(), fs::read(a.at(target)).unwrap());
    }

    // The kernel repeats a call only once, however often the name changes.
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let [one, other] = ["log.0", "log.1"].map(|name| a.at(name));
            while !done.load(Ordering::SeqCst) {
                let (here, exchange) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
                rustix::fs::renameat_with(here, &one, here, &other, exchange).unwrap();
            }
        });
        let opened = [&a, &b]
            .map(|mount| (0..300).try_for_each(|_| File::open(mount.at("log.0")).map(drop)));
        done.store(true, Ordering::SeqCst);
        opened.into_iter().for_each(Result::unwrap);
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_open_stays_with_its_inode_when_another_client_renames_it() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let [a, b] = [(); 2].map(|()| Mount::start(&cluster.config(), LONG_CACHE));
    let uses = [("f", "true"), ("g", "mv e/f e/g"), ("made", "true")];
    for (round, (name, then)) in uses.into_iter().enumerate() {
        succeed(&mut a.sh(&format!("mkdir -p {round}/d; echo old >{round}/d/f")));
        let at = |mount: &Mount, path: &str| mount.at(format!("{round}/{path}"));
        let [directory, file] = ["d", "d/f"].map(|path| File::open(at(&b, path)).unwrap());
        succeed(&mut a.sh(&format!("cd {round}; mv d e; mkdir d; {then}")));

        file.set_permissions(fs::Permissions::from_mode(0o640)).unwrap();
        directory.set_permissions(fs::Permissions::from_mode(0o750)).unwrap();
        let opened = File::from(openat(&directory, name, OFlags::CREATE, Mode::RUSR).unwrap());
        let expected = at(&a, &format!("e/{name}")).metadata().unwrap();
        assert_eq!(opened.metadata().unwrap().ino(), expected.ino(), "{name}");
        // The same thread, now by path.
        fs::write(at(&b, "d/by-path"), "").unwrap();
        assert_eq!(succeed(&mut a.sh(&format!("ls {round}/d"))), "by-path\n");
    }
}
