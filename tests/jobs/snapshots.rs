//! Snapshots as the input of jobs.

use super::Jobs;

#[test]
fn a_job_reads_a_snapshot_and_cannot_write_to_one() {
    let jobs = Jobs::start(1);
    for name in ["one", "two"] {
        jobs.put("/d/in/text", name);
        jobs.snapshot("/d", name);
    }
    jobs.client.remove_all("/d/in").unwrap();
    for (number, (input, lines)) in [
        ("/d/.snapshot/one/in", &["one"][..]),
        ("/d/.snapshot/two/in/text", &["two"]),
        ("'/d/.snapshot/*/in/t*'", &["one", "two"]),
    ]
    .into_iter()
    .enumerate()
    {
        jobs.run(&format!("run --input {input} --output /d/{number} --mapper cat"));
        assert_eq!(jobs.lines(&format!("/d/{number}")), lines);
    }
    let shipped = "--file hdfs:///d/.snapshot/two/in/text --mapper 'cat - text'";
    jobs.run(&format!("run --input /d/0 --output /d/shipped {shipped}"));
    assert_eq!(jobs.lines("/d/shipped"), ["one", "two"]);

    for output in ["one/new", "one/new/deeper", "one/in --overwrite", "new", "one/new --local"] {
        let line = "run --input /d/0 --mapper 'touch $T/ran' --output /d/.snapshot/";
        let said = jobs.fails(&format!("{line}{output}"));
        assert!(said.contains("a snapshot cannot be changed"), "{output}: {said}");
    }
    assert!(!jobs.local("ran").exists());
    assert_eq!(jobs.run("list").as_array().unwrap().len(), 4);
}
