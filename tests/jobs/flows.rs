//! Running a flow of jobs again: which jobs are skipped as up to date, and which run.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use super::{Jobs, gate};
use crate::support::{succeed, wait_for};

/// `tally` reads what `clean` writes, `note` only comes after `tally`, and `find` is two jobs.
const FLOW: &str = r#"
    [jobs.clean]
    command = "run --input /in --output /clean --mapper 'sh clean.sh' --file clean.sh"
    [jobs.tally]
    command = "wordcount /clean /tally"
    after = ["clean"]
    [jobs.note]
    command = "run --input /other --output /note --mapper 'cat hdfs' --file hdfs:///lookup#hdfs"
    after = ["tally"]
    [jobs.find]
    command = "grep /other /find x"
"#;

fn start(flow: &str) -> Jobs {
    let jobs = Jobs::start(1);
    [("/in/1", "a b\n"), ("/other", "x y\n"), ("/lookup", "1\n")]
        .iter()
        .for_each(|(path, text)| jobs.put(path, text));
    fs::write(jobs.local("clean.sh"), "cat").unwrap();
    fs::write(jobs.local("flow.toml"), flow).unwrap();
    jobs
}

/// Returns the names of the steps that ran, and checks that all the others were skipped.
#[track_caller]
fn ran(jobs: &Jobs, arguments: &str) -> String {
    let ends = jobs.run(&format!("flow {arguments}"));
    let is_run = |(name, end): (&String, &Value)| (end["state"] != "skipped").then(|| name.clone());
    super::sorted(ends.as_object().unwrap().iter().filter_map(is_run)).join(" ")
}

#[test]
fn a_step_runs_again_only_if_something_that_it_depends_on_has_changed() {
    let jobs = start(&FLOW.replace("cat hdfs", "false"));
    assert!(jobs.fails("flow flow.toml").contains("note: failed"));
    let edit =
        |from: &str, to: &str| fs::write(jobs.local("flow.toml"), FLOW.replace(from, to)).unwrap();
    edit("x", "x");
    assert_eq!(ran(&jobs, "flow.toml"), "note");
    assert_eq!(ran(&jobs, "flow.toml --local"), "");

    let append = || {
        let mut writer = jobs.client.append("/in/1").unwrap();
        writer.write_all(b"c\n").unwrap();
        writer.close().unwrap();
    };
    let changes: [(&dyn Fn(), &str); 9] = [
        (&|| jobs.put("/in/1", "a a\n"), "clean note tally"),
        (&append, "clean note tally"),
        (&|| jobs.put("/in/2", "d\n"), "clean note tally"),
        (&|| fs::write(jobs.local("clean.sh"), "tr a z").unwrap(), "clean note tally"),
        (&|| jobs.put("/lookup", "2\n"), "note"),
        (&|| jobs.client.remove_all("/tally").unwrap(), "note tally"),
        (&|| jobs.put("/other", "x x y\n"), "find note"),
        (&|| edit("/find x", "/find y"), "find"),
        (&|| fs::write(jobs.local("clean.sh"), "tr a z").unwrap(), ""),
    ];
    for (number, (change, steps)) in changes.into_iter().enumerate() {
        change();
        assert_eq!(ran(&jobs, "flow.toml"), steps, "change {number}");
    }
    assert_eq!(jobs.lines("/tally"), ["c\t1", "d\t1", "z\t2"]);
    assert_eq!([jobs.lines("/note"), jobs.lines("/find")], [["2"], ["1\ty"]]);
    assert_eq!(ran(&jobs, "flow.toml --rerun --local"), "clean find note tally");
    assert_eq!(ran(&jobs, "flow.toml"), "");
}

#[test]
fn an_output_that_something_else_has_made_or_changed_is_neither_kept_nor_replaced() {
    let flow = "[jobs.count]\ncommand = 'wordcount /in /out'";
    let jobs = start(flow);
    let refuses = |file: &str, cause: &str| {
        let before = jobs.client.stat("/out").unwrap().inode;
        let error = jobs.fails(&format!("flow {file}"));
        assert!(error.contains(cause), "{error}");
        assert_eq!(jobs.client.stat("/out").unwrap().inode, before);
    };
    jobs.run("wordcount /in /out");
    refuses("flow.toml", "this flow did not make it");
    fs::write(jobs.local("bold.toml"), flow.replace("/out", "/out --overwrite")).unwrap();
    assert_eq!(
        [ran(&jobs, "bold.toml"), ran(&jobs, "bold.toml"), ran(&jobs, "flow.toml")],
        ["count", "", ""]
    );

    fs::write(jobs.local("other.toml"), flow.replace("/in", "/other")).unwrap();
    refuses("other.toml", "another flow");
    succeed(&mut jobs.keelfs("fs chown eve /out"));
    refuses("flow.toml", "another user");
    succeed(&mut jobs.keelfs("fs chown root /out"));
    jobs.put("/out/part-00000", "edited\n");
    refuses("flow.toml", "changed");
    jobs.run("wordcount /other /out --overwrite");
    refuses("flow.toml", "this flow did not make it");
}

#[test]
fn a_step_that_outlives_its_flow_is_skipped_by_the_next_run() {
    let jobs = start("");
    let mapper = format!("{}; cat", gate("go")).replace("$T/", jobs.local("").to_str().unwrap());
    let flow =
        format!("[jobs.slow]\ncommand = \"run --input /in --output /out --mapper '{mapper}'\"");
    fs::write(jobs.local("flow.toml"), flow).unwrap();
    let mut driver = jobs.command("flow flow.toml").stderr(Stdio::null()).spawn().unwrap();
    let id = wait_for("the job", || jobs.run("list")[0]["id"].as_str().map(String::from));
    driver.kill().and_then(|()| driver.wait()).unwrap();
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {id}"));
    assert_eq!(ran(&jobs, "flow.toml"), "");
}

#[test]
fn a_step_that_would_read_its_own_output_is_refused_before_anything_runs() {
    let jobs = start("");
    let write = |paths: &str| {
        let flow = format!("[jobs.count]\ncommand = 'wordcount {paths}'");
        fs::write(jobs.local("flow.toml"), flow).unwrap();
    };
    for paths in ["/in /in/out", "/in/* /in/out", "/{in,other} /in/deep/out"] {
        write(paths);
        assert!(jobs.fails("flow flow.toml").contains("lies in its input"), "{paths}");
    }
    assert!(!jobs.client.exists("/in/out").unwrap());

    // No job reads a hidden directory in its input.
    write("/in /in/_out");
    assert_eq!(ran(&jobs, "flow.toml"), "count");
    jobs.put("/in/2", "c\n");
    assert_eq!([ran(&jobs, "flow.toml"), ran(&jobs, "flow.toml")], ["count", ""]);
}

#[test]
fn a_step_comes_after_the_one_whose_output_it_reads() {
    let jobs = start(
        &FLOW
            .replace("after = [\"clean\"]", "")
            .replace("wordcount /clean", "wordcount /cl*/part-*"),
    );
    assert_eq!(ran(&jobs, "flow.toml"), "clean find note tally");
    jobs.put("/in/1", "c\n");
    assert_eq!(ran(&jobs, "flow.toml"), "clean note tally");
    assert_eq!(jobs.lines("/tally"), ["c\t1"]);
}
