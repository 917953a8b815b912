//! Errors that name the record behind a failure, and those that must not name one.

use std::fs;
use std::io::Write;

use serde_json::Value;

use super::Jobs;
use super::rust::example_with;
use crate::support::refuse;

/// A mapper that copies numbers, and fails on any other line.
pub(super) const PICKY: &str = r#"#!/usr/bin/awk -f
!/^[0-9]+$/ { print "row " NR ": not a number: " $0 > "/dev/stderr"; exit 1 }
{ print }
"#;

/// Lines from 1 to `count`, of which line `bad` is `text`.
pub(super) fn numbers(count: u32, bad: u32, text: &str) -> String {
    (1..=count).map(|n| if n == bad { format!("{text}\n") } else { format!("{n}\n") }).collect()
}

impl Jobs {
    pub(super) fn with_picky(self) -> Jobs {
        fs::write(self.local("picky"), PICKY).unwrap();
        self
    }

    pub(super) fn last_job(&self) -> String {
        self.run("list").as_array().unwrap().last().unwrap()["id"].as_str().unwrap().into()
    }

    pub(super) fn attempts(&self, id: &str) -> Vec<Value> {
        self.run(&format!("attempts {id}")).as_array().unwrap().clone()
    }
}

#[track_caller]
pub(super) fn assert_has(message: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(message.contains(part), "no {part:?} in: {message}"));
}

#[test]
fn the_third_of_seven_small_files_is_named_with_its_line() {
    let jobs = Jobs::start(2).with_picky();
    (1..=7).for_each(|n| {
        jobs.put(&format!("/in/f{n}"), numbers(50, if n == 3 { 17 } else { 0 }, "oops\x1b[2J"))
    });
    let place = r#"at "/in/f3" line 17: "#;
    for line in [
        "run --input /in --output /out --file picky --mapper picky --local",
        "run --input /in --output /out --file picky --mapper 'sort -s -k9 | picky | cat' --reducer cat",
        "streaming -input /in -output /out -file picky -mapper picky",
    ] {
        let message = jobs.fails(line);
        assert_has(&message, &[place, r#"record: "oops\u{1b}[2J""#]);
        assert!(!message.contains("/in/f1") && !message.contains("/in/f7"), "{message}");
        assert!(!message.contains("avoids"), "a node is blamed: {message}");
    }
    let id = jobs.last_job();
    let failed =
        Vec::from_iter(jobs.attempts(&id).into_iter().filter(|one| one["outcome"] == "failed"));
    assert!(
        failed.len() == 4
            && failed.iter().all(|one| one["error"].as_str().unwrap().starts_with(place)),
        "{failed:?}"
    );
    // The trial runs that search for the bad record add nothing to the task's log, and no node's
    // log shows the record.
    assert_eq!(jobs.run(&format!("logs {id}"))[0]["log"], "row 17: not a number: oops\x1b[2J\n");
    assert!(!jobs.cluster.nodes().any(|node| node.log().contains("oops")));
    jobs.await_tidy();
}

#[test]
fn lines_are_counted_from_the_start_of_a_split_crlf_or_compressed_file() {
    let jobs = Jobs::start(1).with_picky();
    // Line 150,002 is bad too, and comes later.
    let text = numbers(200_000, 150_000, &"x".repeat(5000)).replace("\n150002\n", "\nlater\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    jobs.put("/in.gz", gzip.finish().unwrap());
    jobs.put("/crlf", text.replace('\n', "\r\n"));
    jobs.put("/plain", text);
    for file in ["/plain", "/crlf", "/in.gz"] {
        let message = jobs.fails(&format!(
            "run --input {file} --output /out --file picky --mapper picky --split-size 400KiB -D mapreduce.map.maxattempts=2"
        ));
        assert_has(&message, &[&format!("at {file:?} line 150000: "), "xx\"... (5000 bytes)"]);
    }
}

#[test]
fn an_attempt_that_was_retried_and_a_reducer_name_their_record_too() {
    let jobs = Jobs::start(1).with_picky();
    jobs.put("/in", numbers(3000, 1234, "k\t1\nk\t2"));
    let mapper = "case $mapred_task_id in *_0) picky;; *) cat;; esac";
    let id =
        jobs.run(&format!("run --input /in --output /out --file picky --mapper '{mapper}'"))["id"]
            .clone();
    assert_has(
        jobs.attempts(id.as_str().unwrap())[0]["error"].as_str().unwrap(),
        &[r#"at "/in" line 1234: "#],
    );
    assert_eq!(jobs.lines("/out").len(), 3001);

    // This reducer notices a bad group only when the next group begins, as most reducers do.
    let reducer = r#"awk -F"\t" "\$1 != key && n > 1 { exit 3 } \$1 != key { n = 0; key = \$1 } { n++ } END { if (n > 1) exit 3 }""#;
    jobs.put("/more", "l\nm\n");
    for mode in ["", "--local"] {
        let message = jobs.fails(&format!(
            "run --input /in --input /more --output /no --mapper cat --reducer '{reducer}' {mode}"
        ));
        assert_has(&message, &[r#"at key "k": "#]);
    }
}

#[test]
fn a_script_with_a_header_or_with_state_is_blamed_at_the_right_line() {
    let jobs = Jobs::start(1);
    let script = "import csv, sys\nrows = list(csv.DictReader(sys.stdin))\nprint(sum(int(row['n']) for row in rows) / len(rows))\n";
    fs::write(jobs.local("mean.py"), script).unwrap();
    jobs.put("/in", format!("n\n{}", numbers(300, 200, "oops")));
    let message = jobs
        .fails("run --input /in --output /out --file mean.py --mapper 'python3 mean.py' --local");
    assert_has(&message, &[r#"at "/in" line 201: "#, "ValueError"]);
    assert!(!message.contains("ZeroDivisionError"), "{message}");

    jobs.put("/twice", numbers(300, 250, "7"));
    let message =
        jobs.fails(r#"run --input /twice --output /out --mapper "awk 'seen[\$0]++ { exit 1 }'""#);
    assert_has(&message, &[r#"at "/twice" line 250: "#, "only after the records that come before"]);
}

#[test]
fn a_row_of_a_table_is_named_by_the_line_on_which_it_starts() {
    let jobs = Jobs::start(1);
    let script = "import csv, sys\nrows = list(csv.DictReader(sys.stdin))\nprint(sum(int(row['n']) for row in rows) / len(rows))\n";
    fs::write(jobs.local("mean.py"), script).unwrap();
    for file in 1..=7 {
        let row =
            |n| format!("\"two\nlines\",{}\r\n", if (file, n) == (3, 6) { "oops" } else { "1" });
        jobs.put(
            &format!("/in/f{file}.csv"),
            format!("text,n\r\n{}", String::from_iter((1..=9).map(row))),
        );
    }
    let run = |flags: &str| {
        jobs.fails(&format!("run --input /in --output /out --file mean.py --local {flags}"))
    };
    for flags in ["", "--header"] {
        let message = run(&format!("--mapper 'python3 mean.py' {flags}"));
        assert_has(&message, &[r#"at "/in/f3.csv" line 12: "#, "lines"]);
        assert!(!message.contains("only after"), "{message}");
    }
    assert_has(&run("--mapper 'python3 mean.py' --format whole-file"), &[r#"at "/in/f3.csv": "#]);
    // This mapper does not expect a header.
    assert_has(&run("--mapper '! grep -q text'"), &[r#"at "/in/f1.csv" line 1: "#]);
    assert_has(&run("--mapper 'exit 1'"), &["when it is given no record"]);
}

#[test]
fn no_record_is_named_for_a_failure_that_none_causes() {
    let jobs = Jobs::start(1);
    jobs.put("/in", numbers(100, 0, ""));
    let message =
        jobs.fails("run --input /in --output /out --mapper 'cat; echo no database >&2; exit 1'");
    assert!(
        message.contains("when it is given no record") && !message.contains(" line "),
        "{message}"
    );

    let message = jobs.fails("streaming -input /in -output /out -mapper cat -reducer false");
    assert!(
        message.contains("when it is given no record") && !message.contains("at key"),
        "{message}"
    );

    let status = jobs.run("run --input /in --output /out --mapper 'cat; ! mkdir $T/once'");
    let error = jobs.attempts(status["id"].as_str().unwrap())[0]["error"].to_string();
    assert!(error.contains("exit status: 1") && !error.contains(" line "), "{error}");
    assert_eq!(jobs.parts("/out"), [numbers(100, 0, "")]);
}

#[test]
fn trials_have_effects_only_if_the_user_asks_and_a_slow_search_ends() {
    let jobs = Jobs::start(1).with_picky();
    jobs.put("/in", numbers(100, 40, "oops"));
    let run = |mapper: &str, settings: &str| {
        fs::write(jobs.local("runs"), "").unwrap();
        let mapper = format!("echo run$KEELFS_TRIAL >> $T/runs; {mapper}");
        let output = jobs
            .command(&format!(
                "run --input /in --output /out --file picky --mapper '{mapper}' {settings}"
            ))
            .output()
            .unwrap();
        let runs = fs::read_to_string(jobs.local("runs")).unwrap();
        (
            String::from_utf8(output.stderr).unwrap(),
            [runs.matches("run\n").count(), runs.matches("run1").count()],
        )
    };
    let once = "-D mapreduce.map.maxattempts=1";
    let (message, runs) = run("picky", once);
    assert!(runs == [1, 0] && message.contains("line 40: "), "{message}");
    assert_eq!(run("picky", "").1, [4, 0]);
    assert_eq!(run("picky", "-D keelfs.task.search.timeout=0").1, [4, 0]);
    let (message, [runs, trials]) =
        run("picky", &format!("{once} -D keelfs.task.search.timeout=60000"));
    assert!(
        runs == 1 && (1..20).contains(&trials) && message.contains("line 40: "),
        "{trials}: {message}"
    );

    let (message, runs) = run(
        "[ -z \"$KEELFS_TRIAL\" ] || sleep 600; picky",
        &format!("{once} -D keelfs.task.search.timeout=1500"),
    );
    assert!(
        runs[1] <= 1 && message.contains("ran out of time") && !message.contains(" line "),
        "{message}"
    );
    assert_eq!(run("cat", "").1, [1, 0]);
    jobs.await_tidy();
}

#[test]
fn a_retry_does_not_take_a_trials_export_for_its_own() {
    let jobs = Jobs::start(1);
    jobs.put("/in", numbers(1000, 0, ""));
    let keelfs = env!("CARGO_BIN_EXE_keelfs");
    let mapper = format!(
        "cat > rows; mkdir $T/failed && exit 1; [ -e $T/export ] || cp rows $T/export; \
         {keelfs} fs test -e /export || {keelfs} fs put rows /export"
    );
    jobs.run(&format!("run --input /in --output /out --mapper '{mapper}'"));
    assert_eq!(jobs.client.read("/export").unwrap(), numbers(1000, 0, ""));
    assert_eq!(fs::read_to_string(jobs.local("export")).unwrap(), numbers(1000, 0, ""));
}

#[test]
fn rust_code_is_led_to_its_record_whether_it_errs_panics_or_dies() {
    let jobs = Jobs::start(1);
    jobs.put("/in/a", numbers(10, 0, ""));
    let run = |line: &str, options: &str| {
        jobs.put("/in/b", numbers(5000, 4000, line));
        refuse(&mut example_with(
            &jobs,
            "client.toml",
            "test_program",
            &format!("{options}picky /in /out"),
        ))
    };
    assert_has(&run("error", ""), &[r#"at "/in/b" line 4000: not a number"#]);
    assert_has(
        &run("panic", "--local "),
        &[r#"at "/in/b" line 4000: the task panicked: not at all"#],
    );
    assert_has(&run("abort", "--local "), &[r#"at "/in/b" line 4000: the task's process ended"#]);
    assert_has(
        &run("bad key\nbad key\nnext", "--local "),
        &[r#"at key "bad key": no such account"#],
    );
    let once = "--local -Dmapreduce.map.maxattempts=1 ";
    assert_has(&run("error", once), &[r#"after reading "/in/b" line 4000: not a number"#]);
}
