//! Failures that a shell would hide: in a pipeline's earlier stages, and in background jobs.

use std::fs;
use std::process::Command;

use super::Jobs;
use crate::support::{refuse, succeed};

const CRASH: &str = "import sys
for number, line in enumerate(sys.stdin):
    if number == 1000: raise ValueError('bad row')
    sys.stdout.write(line)
";

fn start() -> Jobs {
    let jobs = Jobs::start(1);
    jobs.put("/in", (0..50_000).map(|row| format!("{row}\n")).collect::<String>());
    fs::write(jobs.local("x.py"), CRASH).unwrap();
    jobs
}

/// Like [`job`], without the search for the bad record, which runs the mapper dozens of times.
fn quick_job(jobs: &Jobs, kind: &str, mapper: &str, files: &[&str]) -> Command {
    let mut command = job(jobs, kind, mapper, files);
    command.args(["-D", "keelfs.task.search.timeout=0"]);
    command
}

/// A job of one map and one attempt. `kind` is `run` or `streaming`.
fn job(jobs: &Jobs, kind: &str, mapper: &str, files: &[&str]) -> Command {
    let (dashes, rest) = if kind == "run" { ("--", "") } else { ("-", "-reducer NONE") };
    let mut command = jobs.command(&format!(
        "{kind} -D mapreduce.map.maxattempts=1 -D mapreduce.job.maps=1 {dashes}input /in {dashes}output /out {rest} --overwrite"
    ));
    command.arg(format!("{dashes}mapper")).arg(mapper);
    files.iter().for_each(|file| _ = command.arg(format!("{dashes}file")).arg(file));
    command
}

#[test]
fn a_crash_before_the_last_stage_fails_the_job_with_its_error_wherever_the_pipeline_is() {
    let jobs = start();
    for (name, text) in [
        ("plain.sh", "python3 x.py | sort"),
        ("outer.sh", "#!/bin/sh\nset -e\n./inner.sh\necho done"),
        (
            "inner.sh",
            "#!/usr/bin/env bash\nmain() { python3 x.py | sort; }\n[[ ${BASH_SOURCE[0]} != \"$0\" ]] || main",
        ),
    ] {
        fs::write(jobs.local(name), text).unwrap();
    }
    let error = refuse(&mut job(&jobs, "run", "python3 x.py | sort", &["x.py"]));
    assert!(error.contains("ValueError: bad row"), "{error}");
    for (kind, mapper) in [
        ("run", "python3 x.py | sort | head"),
        ("run", "rows=`python3 x.py | sort` && echo \"$rows\""),
        ("run", "bash -c 'python3 x.py | sort'"),
        ("run", "sh plain.sh"),
        ("run", "outer.sh"),
        ("streaming", "/bin/sh -ex -c 'cat | python3 x.py | sort'"),
        ("streaming", "bash -c \"python3 x.py | sort\""),
        ("streaming", "plain.sh"),
        ("streaming", "sh outer.sh"),
    ] {
        let files = ["x.py", "plain.sh", "outer.sh", "inner.sh"];
        let error = refuse(&mut quick_job(&jobs, kind, mapper, &files));
        assert!(error.contains("ValueError: bad row"), "{mapper}: {error}");
    }
    for (kind, mapper) in
        [("run", "python3 x.py | sort"), ("streaming", "sh -c 'python3 x.py | sort'")]
    {
        let error = refuse(&mut job(&jobs, kind, mapper, &[]));
        assert!(error.contains("x.py") && error.contains("No such file"), "{mapper}: {error}");
    }
    assert!(!jobs.client.exists("/out").unwrap());

    // The node's cached copy, which other tasks share, is as it was shipped.
    succeed(&mut job(&jobs, "run", "cat plain.sh", &["plain.sh"]));
    assert_eq!(jobs.lines("/out"), ["python3 x.py | sort"]);
}

#[test]
fn a_stage_that_ends_because_its_reader_has_stopped_is_no_failure() {
    let jobs = start();
    fs::write(jobs.local("top.sh"), "#!/bin/sh\nset -eu\ngrep -v none | sort | head -3\n").unwrap();
    for (kind, mapper) in [
        ("run", "sort | head -3"),
        ("run", "python3 -c 'while True: print(1)' | head -3"),
        ("run", "top.sh"),
        ("streaming", "bash -c 'sort | head -3'"),
    ] {
        succeed(&mut job(&jobs, kind, mapper, &["top.sh"]));
        assert_eq!(jobs.lines("/out").len(), 3, "{mapper}");
    }
}

#[test]
fn a_background_jobs_late_line_arrives_and_its_failure_fails_the_job() {
    let jobs = start();
    succeed(&mut job(&jobs, "run", "(sleep 3; echo late) & cat", &[]));
    assert!(jobs.parts("/out")[0].ends_with("\n49999\nlate\n"));
    for (kind, mapper) in [
        ("run", "cat >rows; python3 x.py <rows >a & wc -l rows >b & wait; cat a b"),
        ("run", "cat >rows; (sleep 1; python3 x.py <rows) &"),
        ("streaming", "bash -c 'cat >rows; sort <(python3 x.py <rows)'"),
    ] {
        let error = refuse(&mut quick_job(&jobs, kind, mapper, &["x.py"]));
        assert!(
            error.contains("bad row") && error.contains("a background job"),
            "{mapper}: {error}"
        );
    }
    for mapper in
        ["sleep 600 >/dev/null & wc -l", "sleep 600 & wc -l; kill $!", "false & wait $!; wc -l"]
    {
        succeed(&mut job(&jobs, "run", mapper, &[]));
        assert_eq!(jobs.lines("/out"), ["50000"], "{mapper}");
    }
}

#[test]
fn a_hidden_failure_is_named_with_its_remedy_and_no_branch_changes() {
    let jobs = start();
    let script = "#!/bin/sh\npython3 x.py | awk '$3>0 || $4>0 || $5>0 || $6<9 || $7<9 || $8>0'\nrm -f scratch";
    fs::write(jobs.local("late.sh"), script).unwrap();
    let error =
        refuse(&mut job(&jobs, "run", "true | true || true; late.sh", &["late.sh", "x.py"]));
    for part in [
        "the stage `python3 x.py` in line 2 of late.sh ended with exit status: 1",
        "`{ ... || true; }`",
    ] {
        assert!(error.contains(part), "{error}");
    }
    let error = refuse(&mut job(&jobs, "run", "cat | wc -l || true; false", &[]));
    assert!(error.contains("not checking `cat | wc -l`"), "{error}");
    let error = refuse(&mut job(&jobs, "run", "env -i /bin/sh -c '(exit 3) | cat'", &[]));
    assert!(error.contains("`(exit 3)` ended with exit status: 3"), "{error}");
    for (mapper, answer) in [
        (
            "if diff /dev/null - | grep '^>' >/dev/null; then echo changed; else echo same; fi",
            "changed",
        ),
        ("bash -euo pipefail -c 'x=$(grep z | cut -f2) || x=UNKNOWN; echo $x'", "UNKNOWN"),
        ("cat >rows; grep z <rows | wc -l", "0"),
        ("{ python3 x.py || true; } | wc -l", "1000"),
    ] {
        succeed(&mut job(&jobs, "run", mapper, &["x.py"]));
        assert_eq!(jobs.lines("/out"), [answer], "{mapper}");
    }
}
