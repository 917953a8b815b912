//! `keelfs job run` with shipped files, and the commands that look at jobs or chain them.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Jobs, gate};
use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed, wait_for};

#[test]
fn lines_pass_unchanged_and_a_combiner_may_write_in_any_order() {
    let jobs = Jobs::start(2);
    jobs.put("/in", "b\t\nb\na\t1\t2\n\n".repeat(2));
    jobs.run("run --input /in --output /same --mapper cat --reducer cat");
    assert_eq!(jobs.lines("/same"), ["", "", "a\t1\t2", "a\t1\t2", "b", "b", "b\t", "b\t"]);

    jobs.put(
        "/numbers",
        (0..60_000).map(|number| format!("{}\t1\n", number % 97)).collect::<String>(),
    );
    let sum =
        r#"awk -F"\t" "{ sum[\$1] += \$2 } END { for (key in sum) print key \"\\t\" sum[key] }""#;
    let check = "tee seen | cut -f1 | LC_ALL=C sort -c && cat seen";
    let status = jobs.run(&format!(
        "run --input /numbers --output /sums --mapper cat --combiner '{sum}' --reducer '({check}) | {sum}' --reducers 3 -D io.sort.mb=1"
    ));
    let expected = (0..97).map(|key| format!("{key}\t{}", (60_000 - key + 96) / 97));
    assert_eq!(jobs.lines("/sums"), super::sorted(expected));
    assert!(super::counter(&status, "reduce input records") < 300, "{status}");
}

#[test]
fn shipped_files_are_sent_once_cached_and_evicted_by_size() {
    let cluster = Cluster::unstarted(1, 1);
    cluster.set(&cluster.datanodes[0], "job_cache_size", "150KiB");
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "x");
    jobs.put("/lookup", "from the cluster\n");
    fs::create_dir_all(jobs.local("lib/inner")).unwrap();
    fs::write(jobs.local("lib/inner/data"), "from a folder\n").unwrap();
    fs::write(jobs.local("my script"), "#!/bin/sh\ncat lib/inner/data pack/lib/inner/data table\n")
        .unwrap();
    succeed(Command::new("tar").args(["czf", "lib.TGZ", "lib"]).current_dir(jobs.local("")));
    let files =
        "--file 'my script#map.sh' --file lib --archive lib.TGZ#pack --file hdfs:///lookup#table";
    for output in ["/one", "/two --local"] {
        jobs.run(&format!("run --input /in --mapper map.sh {files} --output {output}"));
        assert_eq!(jobs.parts(&output[..4]), ["from a folder\nfrom a folder\nfrom the cluster\n"]);
    }
    assert_eq!(jobs.names("/user/root/.keelfs/shipped").len(), 3);

    let cached = |size| {
        let entries =
            fs::read_dir(jobs.cluster.datanodes[0].home.join("data/jobs/cache")).unwrap().flatten();
        Vec::from_iter(
            entries
                .filter(|entry| entry.metadata().unwrap().len() == size)
                .map(|entry| entry.path()),
        )
    };
    let ship = |size: usize, output: &str| {
        fs::write(jobs.local("big"), vec![b'x'; size]).unwrap();
        jobs.run(&format!("run --input /in --output {output} --mapper 'wc -c < big' --file big"));
        assert_eq!(jobs.lines(output), [size.to_string()]);
        cached(size as u64)
    };
    let first = ship(100_000, "/a");
    assert_eq!((first.len(), ship(100_000, "/b")), (1, first));
    assert_eq!((ship(100_001, "/c").len(), cached(100_000).len()), (1, 0));
    assert!(
        jobs.fails("run --input /in --output /d --mapper cat --file nothing.py")
            .contains("nothing.py")
    );
    assert!(
        jobs.fails("run --input /in --output /d --mapper cat --archive big").contains(".tar.gz")
    );
}

#[test]
fn a_job_can_be_listed_watched_and_read_about() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "x\n");
    let mapper = format!(
        "echo reporter:status:half way >&2; echo thinking >&2; {}; echo done >&2; cat",
        gate("go")
    );
    let id =
        jobs.detach(&format!("run --input /in --output /out --mapper '{mapper}' --name 'a\x1bb'"));
    jobs.await_status(&id, "the status line", |status| {
        status["running"][0]["status"] == "half way"
    });
    wait_for("the live log", || {
        succeed(&mut jobs.command(&format!("logs {id}"))).contains("thinking").then_some(())
    });
    let listed = succeed(&mut jobs.command("list"));
    assert!(
        listed.contains(&id) && listed.contains("running") && !listed.contains('\x1b'),
        "{listed}"
    );

    fs::write(jobs.local("go"), "").unwrap();
    let summary = jobs.command(&format!("wait {id}")).output().unwrap();
    assert!(
        summary.status.success()
            && String::from_utf8(summary.stderr).unwrap().contains("100.0% on the task's node")
    );
    assert_eq!(jobs.run(&format!("logs {id}"))[0]["log"], "thinking\ndone\n");
    assert_eq!(jobs.run("list")[0]["state"], "succeeded");
    assert_eq!(jobs.run(&format!("kill {id}"))["state"], "succeeded");
    assert!(jobs.fails("status job_1_0001").contains("no job"));

    let message = refuse(
        jobs.command("run --input /in --output /tmp --mapper id")
            .env("KEELFS_CONFIG", jobs.config_of("ada")),
    );
    assert!(message.contains("Permission denied"), "{message}");
}

#[test]
fn an_interrupted_local_job_frees_its_output_at_once() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "x\n");
    let mut job = jobs
        .command("run --input /in --output /out --mapper 'touch $T/started; sleep 600' --local");
    let mut job = job.stderr(Stdio::null()).spawn().unwrap();
    wait_for("the mapper", || jobs.local("started").exists().then_some(()));
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    assert!(!job.wait().unwrap().success());
    assert_eq!(jobs.names("/"), ["in"]);
    jobs.run("wordcount /in /out");
}

#[test]
fn a_flow_runs_jobs_after_their_dependencies_and_a_failure_stops_only_its_dependants() {
    let jobs = Jobs::start(2);
    jobs.put("/in", "b a b\n");
    fs::create_dir(jobs.local("flows")).unwrap();
    fs::write(jobs.local("flows/top.sh"), "sort -k2,2nr | head -n 1").unwrap();
    let flow = r#"
        [jobs.a-top]
        command = "run --input /counts --output /top --mapper cat --reducer 'sh top.sh' --file top.sh"
        after = ["count"]
        [jobs.count]
        command = "keelfs job wordcount /in /counts"
        [jobs.broken]
        command = "run --input /counts --output /broken --mapper false"
        after = ["count"]
        [jobs.last]
        command = "sort /in /last"
        after = ["broken", "a-top"]
    "#;
    fs::write(jobs.local("flows/flow.toml"), format!("\u{feff}{}", flow.replace('\n', "\r\n")))
        .unwrap();
    let told = jobs.fails("flow flows/flow.toml");
    let states = |name: &str| -> Vec<_> {
        let own = told.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        own.map(|rest| rest.split([' ', ':']).next().unwrap()).collect()
    };
    assert_eq!(states("a-top"), ["waiting", "ready", "running", "succeeded"]);
    assert_eq!((states("broken")[3], states("last")), ("failed", vec!["waiting", "failed"]));
    assert_eq!(
        (jobs.parts("/top"), jobs.client.exists("/last").unwrap()),
        (vec!["b\t2\n".into()], false)
    );

    let before = jobs.run("list").as_array().unwrap().len();
    for (from, to, named) in [
        ("[jobs.count]", "[jobs.count]\nafter = ['last']", "cycle"),
        ("\"broken\", ", "\"borken\", ", "borken"),
        ("--file top.sh", "--file typo.sh", "typo.sh"),
        ("sort /in /last", "sort /in", "jobs.last.command"),
        ("after = [\"broken\"", "needs = [\"broken\"", "needs"),
    ] {
        fs::write(jobs.local("flows/bad.toml"), flow.replace(from, to)).unwrap();
        assert!(jobs.fails("flow flows/bad.toml").contains(named), "{to}");
    }
    assert_eq!(jobs.run("list").as_array().unwrap().len(), before);
}
