//! Queues and their access lists, unhealthy nodes, speculative attempts, and bad records.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{Jobs, counter, gate, sorted};
use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed, wait_for};

#[test]
fn queues_and_jobs_admit_only_those_on_their_lists() {
    let queues: toml::Table =
        "etl = { weight = 3, administer = ' cy' }\nshut = { submit = 'ada' }".parse().unwrap();
    let jobs = Jobs::on(Cluster::unstarted(1, 1).with("queues", queues));
    jobs.put("/in", "x");
    assert!(jobs.fails("wordcount /in /out --queue shut").contains("may not submit"));
    assert!(jobs.fails("wordcount /in /out --queue nowhere").contains("default, etl, shut"));
    let lists = "-D mapreduce.job.acl-view-job=ada -D mapreduce.job.acl-modify-job=bob";
    let id = jobs
        .detach(&format!("run --input /in --output /out --mapper 'sleep 600' --queue etl {lists}"));
    assert_eq!(jobs.run("queues")["queues"][1]["jobs"], 1);
    let by = |user: &str, line: &str| {
        let mut command = jobs.command(&line.replace("ID", &id));
        command.env("KEELFS_CONFIG", jobs.config_of(user));
        command
    };
    let check_viewers = || {
        for line in ["status ID", "logs ID", "attempts ID"] {
            assert!(refuse(&mut by("eve", line)).contains("may not view"), "{line}");
            ["ada", "bob", "cy"].into_iter().for_each(|user| drop(succeed(&mut by(user, line))));
        }
        assert!(
            !succeed(&mut by("eve", "list")).contains(&id)
                && succeed(&mut by("ada", "list")).contains(&id)
        );
    };
    check_viewers();
    for line in ["kill ID", "priority ID high"] {
        assert!(refuse(&mut by("ada", line)).contains("may not modify"));
    }
    assert!(succeed(&mut by("bob", "priority ID high --json")).contains("\"high\""));
    assert!(succeed(&mut by("cy", "kill ID")).contains("killed"));
    check_viewers();
}

#[test]
fn a_health_script_takes_a_node_out_until_it_recovers() {
    let cluster = Cluster::unstarted(1, 2).with("health_interval", "100ms");
    let script = cluster.home.path().join("health");
    fs::write(&script, "#!/bin/sh\ncat \"$0.says\"\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    cluster.set(&cluster.datanodes[0], "health_script", script.to_str().unwrap());
    let jobs = Jobs::on(cluster);
    (0..8).for_each(|number| jobs.put(&format!("/in/{number}"), "x"));
    for (says, state, hosts) in
        [("fine\nERROR fan\n", "unhealthy", &["dn2"][..]), ("", "healthy", &["dn1", "dn2"])]
    {
        fs::write(jobs.local("health.says"), says).unwrap();
        let is_it = |runner: &&Value| runner["host"] == "dn1" && runner["state"] == state;
        let runner =
            wait_for(state, || jobs.run("runners").as_array()?.iter().find(is_it).cloned());
        assert_eq!(runner["trouble"].as_str(), says.lines().nth(1));
        let id = jobs
            .run(&format!("run --input /in --output /{state} --split-size 1 --mapper 'sleep 0.5'"))
            ["id"]
            .clone();
        let attempts = jobs.run(&format!("attempts {id}"));
        let mut used = sorted(
            attempts.as_array().unwrap().iter().map(|attempt| attempt["host"].as_str().unwrap()),
        );
        used.dedup();
        assert_eq!(used, hosts);
    }
}

#[test]
fn a_speculative_attempt_overtakes_one_that_hangs_and_a_broken_node_is_avoided() {
    let jobs = Jobs::start(3);
    (0..12).for_each(|number| jobs.put(&format!("/in/{number}"), "x\n"));
    let mapper = format!("case $mapred_task_id in *_m_000000_0) {};; esac; cat", gate("never"));
    let status =
        jobs.run(&format!("run --input /in --output /slow --split-size 2 --mapper '{mapper}'"));
    assert!(status["maps"]["backups"].as_u64() >= Some(1) && jobs.lines("/slow") == ["x"; 12]);

    let mapper = "case $PWD in */dn1/*) exit 1;; esac; sleep 0.3; cat";
    let status =
        jobs.run(&format!("run --input /in --output /broken --split-size 2 --mapper '{mapper}'"));
    assert!(
        status["blacklist"] == serde_json::json!(["dn1"]) && jobs.lines("/broken") == ["x"; 12],
        "{status}"
    );
    jobs.await_tidy();
}

#[test]
fn skip_mode_drops_only_the_records_that_crash_and_saves_them() {
    let jobs = Jobs::start(1);
    let lines = Vec::from_iter((0..40).map(|number| number.to_string()));
    jobs.put("/in", lines.join("\n"));
    fs::write(jobs.local("picky"), "#!/bin/sh\nwhile read x; do [ $x != $1 ] && [ $x != $2 ] || kill -SEGV $$; echo $x; done\n").unwrap();
    let line = "run --input /in --file picky --mapper 'picky 7 31' --reducer 'picky 20 20' -D mapreduce.task.skip.start.attempts=1";
    assert!(jobs.fails(&format!("{line} --output /not")).contains("4 times"));
    let status = jobs.run(&format!("{line} --output /out -D mapreduce.map.skip.maxrecords=1 -D mapreduce.reduce.skip.maxgroups=1"));
    assert_eq!([counter(&status, "skipped records"), counter(&status, "skipped groups")], [3, 1]);
    let read =
        |name| String::from_utf8(jobs.client.read(format!("/out/{name}")).unwrap().into()).unwrap();
    let words = |name| sorted(read(name).split_whitespace());
    assert_eq!([words("_skipped-m-00000"), words("_skipped-r-00000")], [&["31", "7"][..], &["20"]]);
    assert_eq!(
        words("part-00000"),
        sorted(lines.iter().filter(|line| !["7", "20", "31"].contains(&line.as_str())))
    );
}
