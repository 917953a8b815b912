//! `--overwrite`: what it replaces, when, and what becomes of the old output.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use keelfs_client::Attributes;
use keelfs_disk::faults::Op;

use super::sandbox::as_user;
use super::{Jobs, gate};
use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed, wait_for};

const TRASH: &str = "/user/root/.Trash/Current";

fn echo(text: &str, output: &str) -> String {
    format!("run --input /in --output {output} --mapper 'echo {text}' --overwrite")
}

fn start() -> Jobs {
    let jobs = Jobs::start(1);
    jobs.put("/in", "a b\n");
    jobs
}

#[test]
fn the_old_output_stays_until_the_job_succeeds_and_then_goes_to_the_trash() {
    let jobs = start();
    jobs.run(&format!("{} --reducers 3", echo("old", "/out")));
    jobs.fails("run --input /in --output /out --mapper 'echo half; false' --overwrite");
    let slow =
        format!("run --input /in --output /out --mapper '{}; echo new' --overwrite", gate("go"));
    jobs.run(&format!("kill {}", jobs.detach(&slow)));
    let id = jobs.detach(&slow);
    assert!(jobs.fails(&echo("rival", "/out")).contains("another job is making"));
    assert_eq!(jobs.lines("/out"), ["old"]);

    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    assert_eq!(jobs.parts("/out"), ["new\n"]);
    assert_eq!(jobs.lines(&format!("{TRASH}/out")), ["old"]);

    for (line, output) in [
        ("wordcount /in /out --local", "a\t1\nb\t1\n"),
        ("grep /in /out a", "1\ta\n"),
        ("grep /in /out b --local", "1\tb\n"),
        ("streaming -input /in -output /out -mapper 'echo s'", "s\t\ns\t\n"),
    ] {
        jobs.run(&format!("{line} --overwrite"));
        assert_eq!(jobs.parts("/out"), [output], "{line}");
    }
    jobs.fails("grep /in /out ( --overwrite");
    assert_eq!(jobs.names(TRASH).len(), 5);
    assert_eq!(jobs.names("/"), [".keelfs", "in", "out", "user"]);
}

#[test]
fn a_reader_always_finds_one_whole_output_and_without_a_trash_the_old_one_is_deleted() {
    let jobs = Jobs::on(Cluster::unstarted(1, 1).with("trash_lifetime", "0s"));
    jobs.put("/in", "a\n");
    let line = |reducers| format!("{} --reducers {reducers}", echo("x", "/out"));
    jobs.run(&line(1));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let names = jobs.names("/out");
                assert!(names[0] == "_SUCCESS" && [2, 4].contains(&names.len()), "{names:?}");
            }
        });
        let ran = [3, 1, 3, 1].map(|reducers| jobs.command(&line(reducers)).output().unwrap());
        is_done.store(true, Ordering::Relaxed);
        assert!(ran.iter().all(|run| run.status.success()), "{ran:?}");
    });
    assert!(!jobs.client.exists(TRASH).unwrap());
    assert!(!jobs.names("/").iter().any(|name| name.contains("out") && name != "out"));
    jobs.await_tidy();
}

#[test]
fn only_a_jobs_output_is_replaced_and_never_the_jobs_own_input() {
    let jobs = start();
    for output in ["/out", "/nest", "/nest/inner", "/limited"] {
        jobs.run(&echo("old", output));
    }
    for path in ["/data/2026/events", "/user/ada/_SUCCESS", "/parts/part-00000"] {
        jobs.put(path, "x\n");
    }
    jobs.client.symlink("/out", "/link").and(jobs.client.create_dir("/empty", 0o755)).unwrap();
    succeed(&mut jobs.keelfs("admin quota set /limited --names 100"));
    let before = jobs.client.summary("/out").unwrap();
    for (line, cause) in [
        ("wordcount /in /", "home"),
        ("wordcount /in /user", "home"),
        ("wordcount /in /user/ada", "home"),
        ("wordcount /in /data", "not a job's output"),
        ("wordcount /in /data/2026/events", "it is a file"),
        ("wordcount /in /link", "symbolic link"),
        ("wordcount /in /nest", "another job's output"),
        ("wordcount /in /limited", "quota"),
        ("wordcount /out /out", "which the job reads"),
        ("wordcount /link/part-* /out", "which the job reads"),
        ("grep /link /out x", "which the job reads"),
        ("join /in /out /out --strategy hash", "which the job reads"),
    ] {
        let error = jobs.fails(&format!("{line} --overwrite"));
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!(jobs.client.summary("/out").unwrap(), before);
    for output in ["/empty", "/parts"] {
        jobs.run(&echo("new", output));
        assert_eq!(jobs.parts(output), ["new\n"]);
    }

    // Other data takes the output's name while the job runs.
    let id = jobs
        .detach(&format!("run --input /in --output /late --mapper '{}' --overwrite", gate("go")));
    jobs.client.rename("/data", "/late").unwrap();
    fs::write(jobs.local("go"), "").unwrap();
    assert!(jobs.fails(&format!("wait {id}")).contains("not a job's output"));
    assert_eq!(jobs.client.read("/late/2026/events").unwrap(), "x\n");
}

#[test]
fn the_new_output_is_never_more_open_than_the_old_one() {
    let jobs = start();
    let rights = |path: &str| {
        let status = jobs.client.stat(path).unwrap();
        (status.owner, status.group, jobs.client.acl(path).unwrap().to_string())
    };
    let both = |dir: &str| [rights(dir), rights(&format!("{dir}/part-00000"))];
    jobs.run(&echo("old", "/out"));
    for change in ["chown -R ada:sales", "chmod -R o-rwx", "setfacl -R -m user:bob:r-x"] {
        succeed(&mut jobs.keelfs(&format!("fs {change} /out")));
    }
    let before = both("/out");
    let mapper = format!("echo secret; {}", gate("go"));
    let id = jobs.detach(&format!("run --input /in --output /out --mapper '{mapper}' --overwrite"));
    let hidden = jobs.names("/").into_iter().find(|name| name.starts_with(".keelfs-job")).unwrap();
    let mut list = jobs.keelfs(&format!("fs ls -R /{hidden}"));
    assert!(refuse(list.env("KEELFS_CONFIG", jobs.config_of("eve"))).contains("Permission denied"));
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    assert_eq!(both("/out"), before);

    // Ada may not give files to `sales`, so her own group must not get what `sales` had.
    succeed(&mut as_user(&jobs, "ada", &echo("old", "out")));
    for change in ["chgrp -R sales", "chmod -R o-rwx"] {
        succeed(&mut jobs.keelfs(&format!("fs {change} /user/ada/out")));
    }
    succeed(&mut as_user(&jobs, "ada", &echo("new", "out")));
    let modes = ["", "/part-00000"]
        .map(|name| jobs.client.stat(format!("/user/ada/out{name}")).unwrap().mode);
    assert_eq!(modes, [0o700, 0o600]);

    jobs.client.set_attributes("/user/ada/out", &Attributes::new().mode(0o500)).unwrap();
    assert!(refuse(&mut as_user(&jobs, "ada", &echo("x", "out"))).contains("Permission denied"));
}

#[test]
fn an_old_output_that_the_trash_cannot_take_is_never_deleted() {
    let jobs = start();
    jobs.client.create_dir("/team", 0o777).unwrap();
    succeed(&mut as_user(&jobs, "ada", &echo("old", "/team/out")));
    let limit = |space: &str| {
        succeed(&mut jobs.keelfs(&format!("admin quota set /user/ada --space {space}")))
    };
    limit("1");
    let error = refuse(&mut as_user(&jobs, "ada", &echo("new", "/team/out")));
    assert!(error.contains("the trash cannot take"), "{error}");

    // The quota runs out while the job runs. The mapper waits for a file in its working directory.
    limit("none");
    let mapper = "touch waiting; until [ -e go ]; do sleep 0.02; done; echo new";
    let line =
        format!("run --input /in --output /team/out --mapper '{mapper}' --overwrite --detach");
    let id = succeed(&mut as_user(&jobs, "ada", &line));
    let waiting = wait_for("the mapper", || jobs.cluster.datanodes[0].files("/waiting").pop());
    limit("1");
    fs::write(waiting.with_file_name("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    let [kept, new] = &jobs.names("/team")[..] else { panic!("{:?}", jobs.names("/team")) };
    assert!(kept.starts_with(".out.replaced-") && new == "out");
    assert_eq!([jobs.lines(&format!("/team/{kept}")), jobs.lines("/team/out")], [["old"], ["new"]]);
}

#[test]
fn a_leader_that_dies_just_before_or_after_the_exchange_leaves_the_new_output() {
    let jobs = start();
    let namenode = &jobs.cluster.namenodes[0];
    jobs.run(&echo("0", "/out"));
    for (round, is_after) in [(1, false), (2, true)] {
        let old = jobs.client.stat("/out").unwrap().inode;
        let mapper = format!("{}; echo {round}", gate(&format!("go{round}")));
        let id =
            jobs.detach(&format!("run --input /in --output /out --mapper '{mapper}' --overwrite"));
        let hidden =
            jobs.names("/").into_iter().find(|name| name.starts_with(".keelfs-job")).unwrap();
        let swap = format!(
            "/{hidden}/{}/swap",
            jobs.names(&format!("/{hidden}")).into_iter().find(|name| name != "claim").unwrap()
        );
        // Each edit takes long enough for the test to see the state after it.
        namenode.delay(Op::Sync, "", 150);
        fs::write(jobs.local(&format!("go{round}")), "").unwrap();
        wait_for("the moment", || {
            let entry = jobs.client.list(&swap).ok()?.pop()?;
            (!is_after || entry.status.inode == old).then_some(())
        });
        namenode.kill();
        namenode.lift_rule();
        jobs.restart();
        assert_eq!(jobs.run(&format!("wait {id}"))["state"], "succeeded");
        jobs.await_tidy();
        assert_eq!(jobs.lines("/out"), [round.to_string()]);
        let trashed = jobs.client.list(TRASH).unwrap();
        assert!(trashed.len() == round && trashed.iter().any(|entry| entry.status.inode == old));
    }
}
