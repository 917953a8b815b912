//! Attempts that race, and intermediate files that are damaged.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::{Jobs, gate, sorted};
use crate::support::cluster::Cluster;
use crate::support::wait_for;

#[test]
fn of_two_attempts_only_one_has_any_effect() {
    let cluster = Cluster::unstarted(1, 3);
    cluster.set(&cluster.namenodes[0], "runner_timeout", "3s");
    cluster.nodes().for_each(|node| cluster.set(node, "io_timeout", "1s"));
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "x\n");
    for (output, together) in [("after", false), ("together", true)] {
        // Each attempt writes its own number, also into a side file, and waits for its own gate.
        let mapper = format!(
            r#"n=${{mapred_task_id##*_}}; echo reporter:counter:Mine,runs,1 >&2; touch $T/{output}-at$n; {}; echo $n
               echo $n | {} fs put - "$mapred_work_output_dir/side"; touch $T/{output}-done$n"#,
            gate(&format!("{output}-go$n")),
            env!("CARGO_BIN_EXE_keelfs"),
        );
        let (reached, open) = (
            |name: &str| {
                wait_for(name, || jobs.local(&format!("{output}-{name}")).exists().then_some(()))
            },
            |number: u32| fs::write(jobs.local(&format!("{output}-go{number}")), "").unwrap(),
        );
        let id = jobs.detach(&format!(
            "run --input /in --output /{output} --mapper '{mapper}' --reducer cat -D mapreduce.map.speculative=false"
        ));
        reached("at0");
        let status = jobs.run(&format!("status {id}"));
        let frozen = jobs.cluster.datanode(status["running"][0]["host"].as_str().unwrap());
        frozen.signal(Signal::STOP);
        reached("at1");
        if together {
            open(0);
            reached("done0");
            frozen.signal(Signal::CONT);
        }
        open(1);
        let status = jobs.run(&format!("wait {id}"));
        if !together {
            open(0);
            reached("done0");
            frozen.signal(Signal::CONT);
        }
        jobs.await_tidy();
        assert_eq!(jobs.parts(&format!("/{output}")), ["1\n", "1\n"]);
        assert_eq!(status["counters"]["Mine"]["runs"], 1);
    }
}

fn flip(path: &Path) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, 1000).unwrap();
    file.write_all_at(&[byte[0] ^ 1], 1000).unwrap();
}

/// Ends the file after its first block, and so exactly between two records.
fn cut(path: &Path) {
    let length = u32::from_be_bytes(fs::read(path).unwrap()[4..8].try_into().unwrap());
    File::options().write(true).open(path).unwrap().set_len(12 + u64::from(length)).unwrap();
}

fn scratch_file(jobs: &Jobs, suffix: &str) -> PathBuf {
    wait_for(suffix, || jobs.cluster.datanodes[0].files(suffix).pop())
}

#[test]
fn damage_to_a_maps_output_is_found_and_the_map_run_again() {
    let jobs = Jobs::start(1);
    jobs.put("/in/a", "a");
    jobs.put("/in/b", "b");
    let expected = sorted((1..=30_000).flat_map(|number| [number.to_string(), number.to_string()]));
    type Damage = fn(&Path);
    let damages: [(Damage, &str); 3] = [
        (flip, "checksum"),
        (cut, "stated length"),
        (|path| fs::remove_file(path).unwrap(), "No such file"),
    ];
    for (number, (damage, cause)) in damages.into_iter().enumerate() {
        // The second map holds the reducer back.
        let mapper = format!("if grep -q b; then {}; fi; seq 30000", gate(&format!("go{number}")));
        let id = jobs.detach(&format!(
            "run --input /in --output /{number} --mapper '{mapper}' --reducer cat --split-size 1 -D mapred.reduce.slowstart.completed.maps=1"
        ));
        // The output's file exists before it is whole.
        jobs.await_status(&id, "the first map", |status| status["maps"]["succeeded"] == 1);
        damage(&scratch_file(&jobs, "_m_000000_0.out"));
        fs::write(jobs.local(&format!("go{number}")), "").unwrap();
        let status = jobs.run(&format!("wait {id}"));
        assert_eq!(status["maps"]["failed_attempts"], 1, "{cause}");
        assert!(
            jobs.lines(&format!("/{number}")) == expected
                && jobs.cluster.namenodes[0].log().contains(cause),
            "{cause}"
        );
        jobs.await_tidy();
    }
}

#[test]
fn a_damaged_spill_or_a_full_disk_fails_the_attempt_and_not_the_result() {
    let jobs = Jobs::start(1);
    jobs.put("/in", "x");
    let expected = sorted((1..=150_000).map(|number| number.to_string()));
    let id = jobs.detach(&format!(
        "run --input /in --output /flipped --mapper 'seq 150000; {}' --reducer cat -D io.sort.mb=1",
        gate("go")
    ));
    // The first spill is whole once the second has begun.
    scratch_file(&jobs, "spill-1");
    flip(&scratch_file(&jobs, "spill-0"));
    fs::write(jobs.local("go"), "").unwrap();
    assert_eq!(jobs.run(&format!("wait {id}"))["maps"]["failed_attempts"], 1);
    assert!(
        jobs.lines("/flipped") == expected
            && jobs.cluster.datanodes[0].log().contains("fail their checksum")
    );

    let mapper = "case $mapred_task_id in *_0) ln -s /dev/full ../spill-1;; esac; seq 150000";
    let status = jobs.run(&format!(
        "run --input /in --output /full --mapper '{mapper}' --reducer cat -D io.sort.mb=1"
    ));
    assert_eq!(status["maps"]["failed_attempts"], 1);
    assert!(
        jobs.lines("/full") == expected
            && jobs.cluster.datanodes[0].log().contains("No space left")
    );
    jobs.await_tidy();
}
