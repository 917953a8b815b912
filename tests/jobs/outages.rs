//! Jobs that go on while nodes and leaders die.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use keelfs_disk::faults::Op;
use serde_json::Value;

use super::{Jobs, gate, sorted};
use crate::support::cluster::Cluster;
use crate::support::{succeed, wait_for};

fn fragile(namenodes: usize, datanodes: usize) -> Cluster {
    Cluster::unstarted(namenodes, datanodes).with("runner_timeout", "3s").with("io_timeout", "2s")
}

const NO_SPECULATION: &str =
    "-D mapreduce.map.speculative=false -D mapreduce.reduce.speculative=false";

impl Jobs {
    /// The host on which a task of a job has first succeeded.
    fn host_of(&self, id: &str, task: &str) -> String {
        let is_it = |attempt: &&Value| {
            attempt["id"].as_str().unwrap().contains(task) && attempt["outcome"] == "succeeded"
        };
        wait_for(task, || {
            Some(
                self.run(&format!("attempts {id}")).as_array()?.iter().find(is_it)?["host"]
                    .as_str()?
                    .into(),
            )
        })
    }
}

#[test]
fn a_namenode_that_hands_over_the_lead_during_a_job_stays_fit() {
    let jobs = Jobs::on(Cluster::unstarted(3, 2));
    jobs.put("/in", "a\n");
    let id = jobs.detach(&format!("run --input /in --output /out --mapper '{}; cat'", gate("go")));
    // Make each NameNode lose the leadership more often than it has worker threads. If each loss
    // left a thread busy with the job, none would remain.
    for next_leader in
        (1..=3).cycle().take(3 * std::thread::available_parallelism().unwrap().get() + 3)
    {
        jobs.await_status(&id, "its map", |status| status["maps"]["running"] == 1);
        succeed(&mut jobs.keelfs(&format!("admin namenode lead {next_leader}")));
    }
    fs::write(jobs.local("go"), "").unwrap();
    assert_eq!(jobs.run(&format!("wait {id}"))["state"], "succeeded");
}

#[test]
fn a_new_leader_resumes_a_job_without_redoing_its_tasks() {
    let jobs = Jobs::on(Cluster::unstarted(3, 2));
    ["a", "b", "c", "d"].into_iter().for_each(|name| jobs.put(&format!("/in/{name}"), name));
    let mapper = format!("read x; echo $x >> $T/runs; [ $x != d ] || {}; echo $x", gate("go"));
    let mut waiting = jobs.command(&format!("run --input /in --output /out --split-size 1 --mapper '{mapper}' --reducer cat --json {NO_SPECULATION}"));
    let waiting = waiting.stdout(Stdio::piped()).spawn().unwrap();
    let id = wait_for("the job", || jobs.run("list")[0]["id"].as_str().map(String::from));
    jobs.await_status(&id, "three maps", |status| {
        status["maps"]["succeeded"] == 3 && status["maps"]["running"] == 1
    });
    wait_for("the last to begin", || {
        fs::read_to_string(jobs.local("runs")).unwrap().contains('d').then_some(())
    });
    for _ in 0..2 {
        jobs.leader().kill();
        jobs.await_status(&id, "the same maps", |status| status["maps"]["succeeded"] == 3);
        jobs.restart();
    }
    assert!(jobs.fails("wordcount /in /out").contains("another job"));
    fs::write(jobs.local("go"), "").unwrap();
    let status: Value =
        serde_json::from_slice(&waiting.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(
        (&status["state"], super::counter(&status, "map input records")),
        (&"succeeded".into(), 4)
    );
    assert_eq!(
        [jobs.lines("/out"), sorted(fs::read_to_string(jobs.local("runs")).unwrap().lines())],
        [["a", "b", "c", "d"]; 2]
    );

    // The job history must survive a restart of every NameNode.
    jobs.cluster.namenodes.iter().for_each(|node| node.kill());
    jobs.restart();
    assert_eq!(jobs.run(&format!("status {id}")), status);
    assert!(
        jobs.run("list")[0]["id"] == id
            && jobs.run(&format!("attempts {id}")).as_array().unwrap().len() == 5
    );
    jobs.await_tidy();
}

#[test]
fn output_appears_whole_whichever_step_of_the_commit_is_cut_short() {
    let jobs = Jobs::on(Cluster::unstarted(3, 1));
    ["a", "b"].into_iter().for_each(|name| jobs.put(&format!("/in/{name}"), name));
    let find = |path: &str| {
        let step = |dirs: Vec<String>, name: &str| {
            let below = |dir: &String| {
                Vec::from_iter(
                    jobs.client
                        .list(format!("{dir}/"))
                        .unwrap_or_default()
                        .iter()
                        .map(|entry| format!("{dir}/{}", entry.name.display())),
                )
            };
            dirs.iter()
                .flat_map(below)
                .filter(|path| path.rsplit('/').next().unwrap().starts_with(name))
                .collect()
        };
        !path.split('/').fold(vec![String::new()], step).is_empty()
    };
    let steps = [
        "tasks done",
        ".keelfs-job//output/part",
        ".keelfs-job//output/_SUCCESS",
        "out",
        ".keelfs/jobs/history/ID",
        "cleaned",
    ];
    for (number, step) in steps.into_iter().enumerate() {
        // Each task's first attempt is killed with its output written.
        let mapper = format!(
            "cat; case $mapred_task_id in *_0) kill -9 $PPID;; esac; {}",
            gate(&number.to_string())
        );
        let id = jobs.detach(&format!(
            "run --input /in --output /out --split-size 1 --mapper '{mapper}' {NO_SPECULATION}"
        ));
        let waiting =
            jobs.command(&format!("wait {id} --json")).stdout(Stdio::piped()).spawn().unwrap();
        jobs.await_status(&id, "second attempts", |status| {
            status["maps"]["failed_attempts"] == 2 && status["maps"]["running"] == 2
        });
        let leader = jobs.leader();
        jobs.cluster.namenodes.iter().for_each(|node| node.delay(Op::Sync, "", 100));
        fs::write(jobs.local(&number.to_string()), "").unwrap();
        wait_for(step, || {
            let is_there = match step {
                "tasks done" => jobs.run(&format!("status {id}"))["maps"]["succeeded"] == 2,
                "cleaned" => !find(".keelfs-job"),
                path => find(&path.replace("ID", &id)),
            };
            // On a busy machine a step can pass unseen.
            (is_there || !find(".keelfs-job")).then_some(())
        });
        leader.kill();
        jobs.cluster.namenodes.iter().for_each(|node| node.lift_rule());
        if jobs.client.exists("/out").unwrap() {
            assert_eq!(jobs.lines("/out"), ["a", "b"], "{step}");
        }
        let status: Value =
            serde_json::from_slice(&waiting.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(
            (&status["state"], &status["maps"]["failed_attempts"]),
            (&"succeeded".into(), &2.into()),
            "{step}"
        );
        assert_eq!(jobs.lines("/out"), ["a", "b"], "{step}");
        wait_for("the record to go", || {
            (!find(".keelfs/jobs/running/") && !find(".keelfs-job")).then_some(())
        });
        jobs.client.remove_all("/out").unwrap();
        jobs.restart();
    }
}

#[test]
fn lost_maps_run_again_although_waiting_reducers_hold_all_the_memory() {
    let jobs = Jobs::on(fragile(1, 3).with("task_memory", "2GiB"));
    jobs.put("/in", "x\n");
    let id = jobs.detach(&format!("run --input /in --output /out --mapper 'seq 1000' --reducer '{}; cat' --reducers 9 {NO_SPECULATION}", gate("go")));
    let host = jobs.host_of(&id, "_m_");
    jobs.await_status(&id, "every slot to fill", |status| status["reduces"]["running"] == 6);
    jobs.cluster.datanode(&host).kill();
    // No reducer can finish until the map has run again, so a reducer must have been preempted for
    // it.
    wait_for("the map to run again", || {
        let attempts = jobs.run(&format!("attempts {id}"));
        attempts
            .as_array()?
            .iter()
            .find(|one| one["id"].as_str().unwrap().ends_with("_m_000000_1"))
            .map(drop)
    });
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    assert_eq!(jobs.lines("/out"), sorted((1..=1000).map(|number| number.to_string())));
}

#[test]
fn reducers_never_mix_two_attempts_of_a_random_mapper() {
    let jobs = Jobs::on(fragile(1, 3).with("task_slots", 1));
    jobs.put("/in", "x\n");
    let mapper = r"seq 2000 | shuf | cat -n | sed s/\$/,$mapred_task_id/";
    let reducer =
        format!("case $mapred_task_id in *_r_000000_*) ;; *) {};; esac; cut -f2", gate("go"));
    let id = jobs.detach(&format!("run --input /in --output /out --mapper '{mapper}' --reducer '{reducer}' --reducers 7 {NO_SPECULATION}"));
    jobs.host_of(&id, "_r_000000");
    jobs.cluster.datanode(&jobs.host_of(&id, "_m_")).kill();
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    let lines = jobs.lines("/out");
    let (numbers, attempts): (Vec<_>, BTreeSet<_>) =
        lines.iter().map(|line| line.split_once(',').unwrap()).unzip();
    assert_eq!(sorted(numbers), sorted((1..=2000).map(|number| number.to_string())));
    assert!(attempts.len() == 1 && !attempts.first().unwrap().ends_with("_0"), "{attempts:?}");
}

#[test]
fn terasort_validates_although_a_datanode_and_the_leader_are_killed() {
    let jobs = Jobs::on(fragile(3, 4).with("task_slots", 1));
    let made = jobs.run("teragen 300k /in -D dfs.replication=3");
    let id = jobs.detach(
        "terasort /in /out --reducers 4 -D dfs.replication=2 -D mapreduce.job.running.map.limit=2",
    );
    jobs.cluster.datanode(&jobs.host_of(&id, "_m_")).kill();
    let status = jobs.await_status(&id, "half of the maps", |status| {
        status["maps"]["succeeded"].as_u64() >= Some(12)
    });
    jobs.leader().kill();
    assert_eq!(status["state"], "running");
    assert_eq!(super::counter(&jobs.run(&format!("wait {id}")), "output records"), 300_000);
    let checked = &jobs.run("teravalidate /out /report")["counters"]["TeraSort"];
    assert_eq!(
        (&checked["checksum"], &checked["records"]),
        (&made["counters"]["TeraSort"]["checksum"], &300_000.into())
    );
}
