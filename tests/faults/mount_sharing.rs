//! Mounts whose files are shared: by descriptors, by processes, and by other clients.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use futures::{StreamExt, stream};
use keelfs_client::CreateOptions;

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::{Mount, assert_same, close, errno, read_write, require_mounts};
use crate::support::{eventually, pattern, succeed, wait_for};

fn append(path: impl AsRef<Path>) -> File {
    File::options().append(true).create(true).open(path).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_one_descriptor_does_not_end_the_file() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let original = File::create(mount.at("duplicated")).unwrap();
    let mut duplicate = original.try_clone().unwrap();
    close(original).unwrap();
    duplicate.write_all(b"after").unwrap();
    close(duplicate).unwrap();
    assert_holds(&client, "/duplicated", b"after").await;

    succeed(
        &mut mount
            .sh("{ echo a; (echo b); /bin/echo c; /bin/true & echo d; wait; echo e; } >forked"),
    );
    assert_holds(&client, "/forked", b"a\nb\nc\nd\ne\n").await;
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_file_is_whole_at_once_even_if_the_mount_is_killed() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (mut mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let mut expected = Vec::new();
    for round in 0..1000 {
        let (name, data) = (format!("/{}", round / 50), pattern(round, 1 + round as usize));
        let path = mount.at(&name[1..]);
        expected.truncate(if round % 50 == 0 { 0 } else { usize::MAX });
        let mut file = append(&path);
        file.write_all(&data).unwrap();
        close(file).unwrap();
        expected.extend(data);
        match round % 4 {
            0 => assert_eq!(path.metadata().unwrap().len(), expected.len() as u64),
            1 => assert_same(&fs::read(&path).unwrap(), &expected),
            2 => assert_holds(&client, &name, &expected).await,
            _ => {}
        }
    }
    for (seed, length) in [(1, 100), (2, 5 << 20)] {
        let (mut file, data) = (File::create(mount.at("last")).unwrap(), pattern(seed, length));
        // With a second descriptor open, the kernel sends no release.
        let _second = file.try_clone().unwrap();
        file.write_all(&data).unwrap();
        close(file).unwrap();
        mount.kill();
        cluster.nodes().for_each(|node| node.power_cut(0));
        cluster.start_all().await;
        assert_holds(&client, "/last", &data).await;
        mount.restart(&[]);
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_on_another_mount_see_a_true_prefix() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let writer = Mount::start(&cluster.config(), &[]);
    let reader = Mount::start(&cluster.config(), &["--cache-timeout", "5ms"]);
    let records: Vec<_> =
        (0..400).map(|n| format!("{n:>width$}\n", width = 20 + n * 7 % 900)).collect();
    let (whole, done) = (records.concat().into_bytes(), AtomicBool::new(false));
    let mut log = append(writer.at("log"));
    let follow = || {
        let (mut file, mut seen, mut steps) =
            (File::open(reader.at("log")).unwrap(), Vec::new(), 0);
        while !done.load(Ordering::SeqCst) {
            steps += usize::from(file.read_to_end(&mut seen).unwrap() > 0);
            assert_same(&seen, &whole[..seen.len()]);
        }
        assert!(steps > 10, "the follower saw only {steps} steps");
        wait_for("the end", || {
            file.read_to_end(&mut seen).map(|_| seen == whole).unwrap().then_some(())
        });
    };
    thread::scope(|scope| {
        scope.spawn(follow);
        scope.spawn(follow);
        scope.spawn(|| {
            while !done.load(Ordering::SeqCst) {
                let entry = fs::read_dir(reader.at("")).unwrap().next().unwrap().unwrap();
                assert!(entry.metadata().unwrap().len() <= whole.len() as u64);
            }
        });
        let write =
            |record: &String| log.write_all(record.as_bytes()).and_then(|()| log.sync_data());
        let written = records.iter().try_for_each(write).and_then(|()| close(log));
        let reread = fs::read(reader.at("log"));
        done.store(true, Ordering::SeqCst);
        assert_same(&written.and(reread).unwrap(), &whole);
    });
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn overwrites_holes_truncation_and_mappings_match_a_local_disk() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let [one, other] = [(); 2].map(|()| Mount::start(&cluster.config(), &[]));
    let local = one.home.path().join("local");
    let changes: [fn(&File); 6] = [
        |file| file.write_all_at(&pattern(1, 3 << 20), 0).unwrap(),
        |file| file.write_all_at(&pattern(2, 70_001), (1 << 20) - 3).unwrap(),
        |file| file.write_all_at(b"far", 5 << 20).unwrap(),
        |file| file.set_len(1_000_001).unwrap(),
        |file| file.set_len(2_000_000).unwrap(),
        |file| {
            // SAFETY: Nothing else changes the file while it is mapped.
            let mut map = unsafe { memmap2::MmapMut::map_mut(file) }.unwrap();
            map[999_000..1_010_000].copy_from_slice(&pattern(3, 11_000));
        },
    ];
    for change in changes {
        let file = read_write(one.at("f"));
        change(&file);
        change(&read_write(&local));
        let expected = fs::read(&local).unwrap();
        assert_same(&fs::read(one.at("f")).unwrap(), &expected);
        close(file).unwrap();
        assert_same(&fs::read(other.at("f")).unwrap(), &expected);
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handle_stays_with_its_file_or_goes_stale() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let [one, other] = [(); 2].map(|()| Mount::start(&cluster.config(), &[]));
    let (old, new, admin) = (pattern(1, 12 << 20), pattern(2, 12 << 20), cluster.admin());
    fs::write(one.at("old"), &old).unwrap();
    fs::write(one.at("new"), &new).unwrap();

    for script in ["mv f moved", "rm f", "cp new g; mv g f"] {
        for (actor, is_elsewhere) in [(&one, false), (&other, true)] {
            for writes in [false, true] {
                succeed(&mut one.sh("rm -f f moved; cp old f"));
                let file = File::options().read(true).write(writes).open(one.at("f")).unwrap();
                let mut data = vec![0; old.len()];
                file.read_exact_at(&mut data[..100], 0).unwrap();
                succeed(&mut actor.sh(&format!("ls >/dev/null; {script}")));
                if writes {
                    file.write_all_at(b"mine", 0).unwrap();
                    file.sync_all().unwrap();
                }
                match file.read_exact_at(&mut data, 0) {
                    Ok(()) => assert_same(&data[4..], &old[4..]),
                    Err(error) => {
                        assert_eq!(error.raw_os_error(), Some(libc::ESTALE));
                        assert!(is_elsewhere && !writes && script != "mv f moved", "{script}");
                    }
                }
                if script.starts_with("cp") {
                    assert_same(&fs::read(one.at("f")).unwrap(), &new);
                } else if script == "rm f" && !is_elsewhere {
                    assert_eq!(file.metadata().unwrap().nlink(), 0);
                }
            }
        }
    }

    // Once the removed file's blocks are deleted too, a read can only return an error.
    succeed(&mut one.sh("rm f old new"));
    fs::write(other.at("unread"), &old).unwrap();
    let file = File::open(one.at("unread")).unwrap();
    fs::remove_file(other.at("unread")).unwrap();
    eventually("every replica to go", async || {
        (admin.report().await.unwrap().space.used < 1 << 20).then_some(())
    })
    .await;
    assert_eq!(errno(file.read_at(&mut [0; 10], 0)), libc::ESTALE);
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changing_directory_lists_each_lasting_entry_once() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (Mount::start(&cluster.config(), &[]), cluster.client().await);
    let options = CreateOptions::new();
    let made = stream::iter(0..50_000).map(|n| client.write(format!("/{n}"), "", &options));
    made.buffer_unordered(256).for_each(async |made| made.unwrap()).await;
    let ((returned, mut to_remove), remover) =
        (tokio::sync::mpsc::unbounded_channel(), client.clone());
    let removing = tokio::spawn(async move {
        let names = stream::poll_fn(|context| to_remove.poll_recv(context));
        let removals = names.map(|name: String| remover.remove_file(format!("/{name}")));
        removals.buffer_unordered(64).map(Result::unwrap).count().await
    });
    let (done, mut seen) = (AtomicBool::new(false), HashMap::<String, u32>::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let names = (0..).map(|n| mount.at(format!("{}-passing", n * 7919 % 50_000)));
            for (old, new) in
                names.clone().zip(names.skip(20)).take_while(|_| !done.load(Ordering::SeqCst))
            {
                drop((File::create(new).unwrap(), fs::remove_file(old)));
            }
        });
        // The kernel removes one name of a directory at a time, so another client does most of it.
        let listed = fs::read_dir(mount.at("")).unwrap().try_for_each(|entry| {
            let name = entry?.file_name().into_string().unwrap();
            *seen.entry(name.clone()).or_default() += 1;
            match name.parse::<u32>().map(|number| number % 50) {
                Ok(0) => fs::remove_file(mount.at(name))?,
                Ok(_) => returned.send(name).unwrap(),
                Err(_) => {}
            }
            std::io::Result::Ok(())
        });
        done.store(true, Ordering::SeqCst);
        listed.unwrap();
    });
    drop(returned);
    assert_eq!(removing.await.unwrap(), 49_000);
    assert!(seen.values().all(|count| *count == 1));
    assert_eq!(seen.keys().filter(|name| !name.contains('-')).count(), 50_000);
    assert!(seen.len() > 50_000 && client.list("/").await.unwrap().len() <= 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_exclusive_create_wins_and_two_appenders_overwrite_nothing() {
    require_mounts!();
    let cluster = Cluster::start(1, 3).await;
    let (mounts, start) = ([(); 2].map(|()| Mount::start(&cluster.config(), &[])), Barrier::new(2));
    let record = |who: usize, n: usize| format!("{who} {n} {}\n", "x".repeat(n * 37 % 6000));
    let race = |who: usize| {
        let create = |n: usize| {
            start.wait();
            File::create_new(mounts[who].at(n.to_string())).err().map(|error| error.raw_os_error())
        };
        let refusals: Vec<_> = (0..50).map(create).collect();
        start.wait();
        let mut log = append(mounts[who].at("log"));
        for n in 0..600 {
            log.write_all(record(who, n).as_bytes()).unwrap();
            if n % 5 == 0 {
                log.sync_data().unwrap();
            }
        }
        close(log).map(|()| refusals).unwrap()
    };
    let [first, second] = thread::scope(|scope| {
        [0, 1].map(|who| scope.spawn(move || race(who))).map(|racer| racer.join().unwrap())
    });
    for (first, second) in first.into_iter().zip(second) {
        assert_eq!(first.xor(second), Some(Some(libc::EEXIST)));
    }
    for mount in &mounts {
        let log = fs::read_to_string(mount.at("log")).unwrap();
        let lines: Vec<_> = log.split_inclusive('\n').collect();
        for who in [0, 1] {
            let own = lines.iter().filter(|line| line.starts_with(&who.to_string()));
            assert!(own.map(|line| line.to_string()).eq((0..600).map(|n| record(who, n))));
        }
        assert_eq!(lines.len(), 1200);
        assert!(lines.chunk_by(|a, b| a[..1] == b[..1]).count() > 2, "they did not overlap");
    }
    cluster.verify().await;
}
