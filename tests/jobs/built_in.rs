//! Each built-in job's output, compared with a result that the test computes itself.

use std::collections::BTreeMap;

use super::{Jobs, counter, manual, sorted};
use crate::support::cluster::Cluster;

const SHAPES: [&str; 4] = [
    "--reducers 1",
    "--split-size 7001 --reducers 4",
    "--split-size 16KiB --reducers 2 -D mapreduce.map.output.compress=true -D io.sort.factor=2",
    "--split-size 20KiB --reducers 3 --local",
];

fn with_manual(datanodes: usize) -> (Jobs, String) {
    let jobs = Jobs::start(datanodes);
    manual().iter().for_each(|(name, text)| jobs.put(&format!("/text/{name}"), text));
    (jobs, manual().into_iter().map(|(_, text)| text).collect())
}

fn tally<'a>(items: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

#[test]
fn wordcount_sort_and_grep_agree_with_one_process() {
    let (jobs, text) = with_manual(3);
    let counts = tally(text.split_ascii_whitespace());
    let counts = sorted(counts.iter().map(|(word, count)| format!("{word}\t{count}")));
    for (number, shape) in SHAPES.iter().enumerate() {
        let status = jobs.run(&format!("wordcount /text /counts{number} {shape}"));
        assert_eq!(jobs.lines(&format!("/counts{number}")), counts, "{shape}");
        assert_eq!(counter(&status, "map input records"), text.lines().count() as u64);

        jobs.run(&format!("sort /text /sorted{number} {shape}"));
        let parts = jobs.parts(&format!("/sorted{number}"));
        assert!(parts.concat().lines().eq(sorted(text.lines())), "{shape}");
        assert!(parts.iter().filter(|part| !part.is_empty()).count() * 2 > parts.len(), "{shape}");
    }

    jobs.run(r"grep /text /found '\b([A-Z][a-z]+)Node' 1 --split-size 9000");
    let times = |word| text.matches(word).count();
    let mut expected = [(times("DataNode"), "Data"), (times("NameNode"), "Name")];
    expected.sort_by_key(|(times, _)| std::cmp::Reverse(*times));
    assert_eq!(
        jobs.parts("/found"),
        [expected.map(|(times, word)| format!("{times}\t{word}\n")).concat()]
    );
    assert!(jobs.fails("grep /text /bad '(unclosed'").contains("unclosed group"));
    jobs.await_tidy();
}

#[test]
fn every_join_strategy_gives_the_pairs_of_two_nested_loops() {
    let jobs = Jobs::start(3);
    // Each long word of a page, with the page or with its place on the page.
    let (pages, long) = (manual(), |word: &&str| word.len() > 7);
    let rows = |pages: &[(String, String)]| -> Vec<(String, String)> {
        let words = pages.iter().flat_map(|(name, text)| {
            text.split_ascii_whitespace()
                .filter(long)
                .enumerate()
                .map(move |(at, word)| (word.into(), format!("{name}\t{at}")))
        });
        words.collect()
    };
    let (left, right) = (rows(&pages[..3]), rows(&pages[2..5]));
    for (name, rows) in [("left", &left), ("right", &right)] {
        jobs.put(
            &format!("/{name}"),
            rows.iter().map(|(key, value)| format!("{key}\t{value}\r\n\r\n")).collect::<String>(),
        );
    }
    let join = |keep_left: bool| {
        let mut lines = Vec::new();
        for (key, one) in &left {
            let before = lines.len();
            lines.extend(
                right
                    .iter()
                    .filter(|(other, _)| other == key)
                    .map(|(_, two)| format!("{key}\t{one}\t{two}")),
            );
            lines.extend((keep_left && lines.len() == before).then(|| format!("{key}\t{one}\t")));
        }
        sorted(lines)
    };

    for (number, shape) in SHAPES.iter().enumerate() {
        let (flag, expected) =
            if number % 2 == 0 { ("", join(false)) } else { ("--keep-left", join(true)) };
        assert!(expected.len() > 100, "{}", expected.len());
        for side in ["left", "right"] {
            jobs.run(&format!("run --input /{side} --output /{side}{number} --mapper cat {shape}"));
        }
        for strategy in ["reduce", "merge", "hash"] {
            let (part, output) = (
                if strategy == "merge" { number.to_string() } else { String::new() },
                format!("/{strategy}{number}"),
            );
            let shape = if strategy == "reduce" {
                shape.to_string()
            } else {
                format!("{shape} -D mapreduce.job.reduces=0")
            };
            jobs.run(&format!(
                "join /left{part} /right{part} {output} --strategy {strategy} {flag} {shape}"
            ));
            assert!(jobs.lines(&output) == expected, "{strategy} {shape}");
        }
    }
    jobs.put("/csv", "NameNodes,1\n");
    let commas = jobs.command("join /csv /right /commas").output().unwrap();
    assert!(String::from_utf8(commas.stderr).unwrap().contains("is --separator right?"));
    assert!(
        jobs.fails("join /left /right /bad --strategy merge")
            .contains("sorted and hash-partitioned")
    );
    assert!(jobs.fails("join /left1 /right2 /bad --strategy merge").contains("not 4 and 2"));
}

#[test]
fn terasort_spills_and_merges_in_passes_and_teravalidate_tells_sorted_from_unsorted() {
    let cluster = Cluster::unstarted(1, 2);
    for node in &cluster.datanodes {
        cluster.configure(node, |file| file["volumes"] = vec!["data", "second"].into());
    }
    let jobs = Jobs::on(cluster);
    let made = jobs.run("teragen 100k /in");
    let tight = "-D io.sort.mb=1 -D io.sort.factor=2 -D mapreduce.reduce.shuffle.input.buffer.percent=0.004";
    let sort =
        jobs.run(&format!("terasort /in /out --reducers 3 -D mapred.min.split.size=1200k {tight}"));
    assert!(counter(&sort, "spilled bytes") > 25_000_000, "{sort}");
    let checked = jobs.run("teravalidate /out /report");
    let checksum = &made["counters"]["TeraSort"]["checksum"];
    assert_eq!(jobs.lines("/report"), [format!("checksum\t{checksum}"), "records\t100000".into()]);
    assert_eq!(checked["maps"]["failed_attempts"], 0);
    let parts = jobs.parts("/out");
    assert!(parts.concat().lines().eq(sorted(jobs.parts("/in").concat().lines())));
    assert!(parts.iter().all(|part| (3_000_000..3_700_000).contains(&part.len())));

    assert!(jobs.fails("teravalidate /in /bad").contains("out of order"));
    jobs.client.rename("/out/part-00000", "/out/part-00009").unwrap();
    assert!(jobs.fails("teravalidate /out /bad").contains("part-00009"));
    jobs.await_tidy();
}

#[test]
fn maps_run_where_their_blocks_are() {
    let cluster = Cluster::unstarted(1, 6);
    cluster.set(&cluster.namenodes[0], "replication", 2);
    for (rack, node) in (0..3).cycle().zip(&cluster.datanodes) {
        cluster.configure(node, |file| file["location"] = format!("/rack{rack}").into());
    }
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "a line of text\n".repeat(2_000_000));
    // A busy machine must not decide the outcome, so the wait is long.
    let status =
        jobs.run("run --input /in --output /out --mapper 'wc -l' -D keelfs.locality.wait=60000");
    assert_eq!(
        jobs.lines("/out").iter().map(|n| n.parse::<u32>().unwrap()).sum::<u32>(),
        2_000_000
    );
    assert!(status["locality"]["node"].as_f64().unwrap() > 0.99, "{status}");
    assert!((30_000_000..30_300_000).contains(&counter(&status, "input bytes")), "{status}");

    // On a machine that stores no replicas, no input counts as local.
    let status = jobs.run("run --input /in --output /here --mapper 'wc -l' --local");
    assert_eq!(status["locality"]["node"], 0.0);
}
