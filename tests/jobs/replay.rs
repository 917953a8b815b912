//! `keelfs job replay`: running one task of a job again on the caller's machine.

use std::fs;

use serde_json::Value;

use super::bad_records::{assert_has, numbers};
use super::rust::example_with;
use super::{Jobs, counter, gate};
use crate::support::{refuse, succeed, wait_for};

/// What a replay that succeeds has written.
fn replayed(jobs: &Jobs, line: &str) -> (Value, String) {
    let result = jobs.run(&format!("replay {line} --keep"));
    let dir = result["output"].as_str().unwrap();
    let read = |name: &String| jobs.client.read(format!("{dir}/{name}")).unwrap().to_vec();
    let text = String::from_utf8(jobs.names(dir).iter().flat_map(read).collect()).unwrap();
    (result, text)
}

#[test]
fn a_failed_map_fails_here_on_its_own_split_also_after_a_restart_and_passes_once_mended() {
    let jobs = Jobs::start(1).with_picky();
    jobs.put("/in/a", numbers(9, 0, ""));
    jobs.put("/in/b", numbers(5, 4, "oops"));
    let message = jobs.fails(
        "run --input /in --output /out --file picky --mapper picky -D keelfs.input.combine=false",
    );
    let id = jobs.last_job();
    assert_has(&message, &[&format!("keelfs job replay {id}")]);
    fs::remove_file(jobs.local("picky")).unwrap();
    jobs.cluster.namenodes[0].kill();
    jobs.restart();

    for attempt in ["", "m_000001", jobs.attempts(&id).last().unwrap()["id"].as_str().unwrap()] {
        let message = jobs.fails(&format!("replay {id} {attempt}"));
        assert_has(&message, &["row 4: not a number: oops\n", r#"failed: at "/in/b" line 4: "#]);
    }
    assert_eq!(jobs.run(&format!("replay {id} m_000000"))["state"], "succeeded");
    assert!(
        jobs.names("/user/root/.keelfs/steps").is_empty() && !jobs.client.exists("/out").unwrap()
    );
    assert_has(&jobs.fails(&format!("replay {id} _m_")), &["several tasks"]);
    assert_has(&jobs.fails(&format!("replay {id} m_000002")), &["no attempt like"]);

    fs::write(jobs.local("mended"), "#!/bin/sh\ngrep -v oops\n").unwrap();
    assert_eq!(replayed(&jobs, &format!("{id} --file mended#picky")).1, "1\n2\n3\n5\n");
    jobs.put("/in/b", "other\n");
    assert_has(&jobs.fails(&format!("replay {id}")), &["after the job was planned"]);
}

#[test]
fn a_replayed_reduce_gives_the_same_part_and_leaves_the_output_alone() {
    let jobs = Jobs::start(1);
    jobs.put("/in", numbers(20_000, 0, ""));
    let id = jobs.run("wordcount /in /out --reducers 3 --split-size 30KiB")["id"].clone();
    let before = jobs.client.list("/out").unwrap();
    for (index, part) in jobs.parts("/out").iter().enumerate() {
        let (result, text) = replayed(&jobs, &format!("{id} r_00000{index}"));
        assert!(text == *part && counter(&result, "output records") == part.lines().count() as u64);
    }
    assert_eq!(format!("{:?}", jobs.client.list("/out").unwrap()), format!("{before:?}"));

    // The job's own reducer waits, while its replay runs to the end.
    let reducer = format!(
        "echo $mapred_output_dir; [ -n \"$HERE\" ] || {{ touch $T/began; {}; }}; wc -l",
        gate("go")
    );
    let id =
        jobs.detach(&format!("run --input /in --output /busy --mapper cat --reducer '{reducer}'"));
    wait_for("the reducer", || jobs.local("began").exists().then_some(()));
    let result = succeed(jobs.command(&format!("replay {id} _r_ --keep --json")).env("HERE", "1"));
    let dir =
        serde_json::from_str::<Value>(&result).unwrap()["output"].as_str().unwrap().to_owned();
    let part = jobs.client.read(format!("{dir}/part-00000")).unwrap();
    assert!(part.starts_with(b"/user/root/.keelfs/steps/") && part.ends_with(b"\n20000\n"));
    let (_, mapped) = replayed(&jobs, &format!("{id} _m_ -D mapreduce.job.reduces=0"));
    assert!(mapped == numbers(20_000, 0, ""));
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    assert_eq!(jobs.parts("/busy"), ["/busy\n20000\n"]);
}

#[test]
fn a_rust_jobs_task_is_replayed_by_its_own_program() {
    let jobs = Jobs::start(1);
    jobs.put("/in", numbers(50, 20, "bad key"));
    refuse(&mut example_with(
        &jobs,
        "client.toml",
        "test_program",
        "-Dmapreduce.reduce.maxattempts=2 picky /in /out",
    ));
    let message = jobs.fails(&format!("replay {}", jobs.last_job()));
    assert_has(&message, &[r#"_r_000000_1 failed: at key "bad key": no such account"#]);
}

#[test]
fn only_its_submitter_replays_a_job_and_an_administrator_who_trusts_its_code() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "secret\n");
    for line in ["mkdir -p /user/ada /user/bob", "chown ada /user/ada", "chown bob /user/bob"] {
        succeed(&mut jobs.keelfs(&format!("fs {line}")));
    }
    let by = |user: &str, line: &str| {
        let mut command = jobs.command(line);
        command.env("KEELFS_CONFIG", jobs.config_of(user));
        command
    };
    succeed(&mut by(
        "ada",
        "run --input /in --output out --mapper cat -D mapreduce.job.acl-view-job=bob",
    ));
    let line = format!("replay {} _m_", jobs.last_job());
    succeed(&mut by("ada", &line));
    assert_has(&refuse(&mut by("bob", &format!("{line} --trust"))), &["may not replay"]);
    assert_has(&refuse(&mut by("eve", &line)), &["may not view"]);
    assert_has(&jobs.fails(&line), &["--trust"]);
    assert_eq!(jobs.run(&format!("{line} --trust"))["state"], "succeeded");
    succeed(&mut by("ada", "run --input /in --output table --mapper cat --format csv --header"));
    assert_has(&jobs.fails(&format!("replay {} _m_", jobs.last_job())), &["--trust"]);
    succeed(&mut jobs.keelfs("fs chmod 600 /in"));
    assert_has(&refuse(&mut by("ada", &line)), &["Permission denied"]);

    succeed(&mut jobs.keelfs("distcp /in /copy"));
    assert_has(&jobs.fails(&format!("replay {} _m_", jobs.last_job())), &["cannot be replayed"]);
}
