//! Tasks that fail, misbehave or are too large, and jobs that are wrong from the start.

use std::fs;

use super::{Jobs, counter};
use crate::support::wait_for;

/// Waits until the process whose id a task has written to the local file `name` is gone.
fn await_death(jobs: &Jobs, name: &str) {
    let pid = wait_for(name, || {
        fs::read_to_string(jobs.local(name)).ok().filter(|pid| pid.ends_with('\n'))
    });
    let is_alive = || {
        fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    wait_for("a task's process to end", || (!is_alive()).then_some(()));
}

#[test]
fn what_is_missing_fails_at_once_and_by_name() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "x\n");
    fs::write(jobs.local("marked.sh"), "\u{feff}#!/bin/bash\ncat\n").unwrap();
    for (line, named) in [
        ("run --input /in --output /out --mapper marked.sh --file marked.sh", "byte-order mark"),
        ("run --input /in --output /out --mapper ''", "empty"),
        (
            "run --input /in --output /out --mapper cat --reducer cat --reducers 0",
            "at least one reducer",
        ),
        ("wordcount /no/such /out", "/no/such"),
        ("wordcount '/i*.txt' /out", "/i*.txt"),
        ("wordcount /in /in", "exists already"),
        ("wordcount /in /out --memory 1MiB", "memory"),
        ("wordcount /in /out -D mapreduce.job.reducers=2", "mapreduce.job.reducers"),
        ("run --input /in --output /out --mapper 'no-such-mapper -x'", "no-such-mapper"),
        ("run --input /in --output /out --mapper 'cat | no-such-filter | cat'", "no-such-filter"),
        ("run --input /in --output /out --mapper 'cat; no-such-step'", "no-such-step"),
        ("wordcount /in /out --reducers 0", "at least one reducer"),
        ("grep /in /out x --reducers 2", "exactly one reducer"),
        (
            "run --input /in --output /out --mapper 'sleep 600' --reducer no-such-reducer",
            "no-such-reducer",
        ),
        ("streaming -input /in -output /out -mapper ./unshipped.py", "unshipped.py"),
    ] {
        let message = jobs.fails(line);
        assert!(message.contains(named) && !message.contains("4 times"), "{line}: {message}");
    }
    assert!(!jobs.client.exists("/out").unwrap());
    jobs.await_tidy();
}

#[test]
fn a_failing_task_is_retried_and_its_partial_output_dropped() {
    let jobs = Jobs::start(2);
    jobs.put("/in", "good\nbad\n");
    let mapper = "seq 100000; echo first words >&2; echo ValueError: bad >&2; exit 7";
    let message = jobs.fails(&format!("run --input /in --output /out --mapper '{mapper}'"));
    for part in [
        "4 times",
        "exit status: 7",
        "\"/in\" at offset 5",
        "first words\n  ValueError: bad",
        "job logs",
    ] {
        assert!(message.contains(part), "{part}: {message}");
    }
    assert!(!jobs.client.exists("/out").unwrap());

    let mapper = "echo reporter:counter:Mine,runs,1 >&2; cat; case $mapred_task_id in *_0) exit 1;; *_1) kill -9 $PPID;; esac";
    let status = jobs.run(&format!("run --input /in --output /out --mapper '{mapper}'"));
    assert_eq!(
        (&status["maps"]["failed_attempts"], &status["counters"]["Mine"]["runs"]),
        (&2.into(), &1.into())
    );
    assert_eq!(jobs.parts("/out"), ["good\nbad\n"]);
    jobs.await_tidy();
}

#[test]
fn no_use_of_its_pipes_can_block_a_task() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "a line\n".repeat(140_000));
    let run = |output: &str, mapper: &str| {
        let status = jobs.run(&format!("run --input /in --output {output} --mapper '{mapper}'"));
        (jobs.parts(output).concat().lines().count(), status)
    };
    let (lines, status) = run("/flood", "seq 2000000 >&2; cat");
    let log = jobs.run(&format!("logs {}", status["id"]))[0]["log"].as_str().unwrap().to_owned();
    assert!(lines == 140_000 && log.len() < 600_000 && log.ends_with("\n2000000\n"));
    assert_eq!(run("/deaf", "seq 300000").0, 300_000);
    assert_eq!(run("/mute", "exec >&- 2>&-; cat >/dev/null").0, 0);
    assert_eq!(run("/held", "setsid sleep 600 >&- & echo $! > $T/holder; cat").0, 140_000);
    await_death(&jobs, "holder");
    assert_eq!(run("/late", "(sleep 0.3; echo late) &").0, 1);
    assert_eq!(run("/top", "sort | head -3").0, 3);
    for (mapper, cause) in [
        ("(sleep 600; echo later) & cat", "left a process that holds its output"),
        ("(head -1000; exit 3) | sort", "exit status: 3"),
    ] {
        let line = format!(
            "run -D mapreduce.map.maxattempts=1 --input /in --output /no --mapper '{mapper}'"
        );
        let error = jobs.fails(&line);
        assert!(error.contains(cause), "{error}");
    }
    jobs.await_tidy();
}

#[test]
fn a_hung_or_killed_task_leaves_no_process_and_no_file() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "x\n");
    let hang = |name: &str| {
        format!("mkdir -p a/b; chmod 0 a; (setsid sleep 600 & echo $! > $T/{name}); sleep 600")
    };
    let limits = "-D mapreduce.task.timeout=1500 -D mapreduce.map.maxattempts=2";
    let message =
        jobs.fails(&format!("run --input /in --output /out --mapper '{}' {limits}", hang("hung")));
    assert!(message.contains("2 times") && message.contains("no progress"), "{message}");
    await_death(&jobs, "hung");

    let id = jobs.detach(&format!(
        "run --input /in --output /out --mapper cat --reducer '{}'",
        hang("killed")
    ));
    wait_for("the reducer", || jobs.local("killed").exists().then_some(()));
    assert_eq!(jobs.run(&format!("kill {id}"))["state"], "killed");
    assert!(jobs.fails(&format!("wait {id}")).contains("killed it"));
    await_death(&jobs, "killed");
    jobs.await_tidy();

    // A task does not outlive its node either.
    jobs.detach(&format!("run --input /in --output /out --mapper '{}'", hang("orphan")));
    wait_for("the mapper", || jobs.local("orphan").exists().then_some(()));
    jobs.cluster.datanodes[0].kill();
    await_death(&jobs, "orphan");
}

#[test]
fn a_group_larger_than_memory_streams_and_a_task_that_grows_without_end_fails_alone() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "1\n2\n");
    // Two maps give one key 100 MB of values, in tasks of 64 MiB.
    let mapper = r#"yes "$(printf "key\t%0995d" 0)" | head -n 50000"#;
    let status = jobs.run(&format!("run --input /in --output /one --mapper '{mapper}' --reducer 'wc -lc' --memory 64MiB --split-size 2"));
    assert_eq!(
        jobs.parts("/one")[0].split_whitespace().collect::<Vec<_>>(),
        ["100000", "100000000"]
    );
    assert!(
        counter(&status, "spills") >= 4 && status["reduces"]["failed_attempts"] == 0,
        "{status}"
    );

    // A merge cannot hold one of these records from every map.
    jobs.put("/many", "\n".repeat(24));
    let mapper = r#"echo; head -c 4000000 /dev/zero"#;
    let status = jobs.run(&format!("run --input /many --output /huge --mapper '{mapper}' --reducer 'wc -c' --memory 64MiB --split-size 1"));
    assert_eq!(
        (jobs.parts("/huge"), &status["reduces"]["failed_attempts"]),
        (vec!["96000048\n".into()], &0.into())
    );

    let (pid, greedy) = (jobs.cluster.datanodes[0].pid(), "tail /dev/zero");
    let id = jobs
        .detach(&format!("run --input /in --output /greedy --mapper '{greedy}' --memory 64MiB"));
    jobs.run("wordcount /in /neighbour");
    let message = jobs.fails(&format!("wait {id}"));
    assert!(message.contains("its limit is 64 MiB"), "{message}");
    assert!(jobs.cluster.datanodes[0].is_running() && jobs.cluster.datanodes[0].pid() == pid);
    assert_eq!(jobs.lines("/neighbour"), ["1\t1", "2\t1"]);
}
