//! Hadoop Streaming's options, environment and output.

use std::fs;

use super::Jobs;

const KEY_FIELDS: &str = "-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator";

#[test]
fn part_files_are_those_that_hadoop_writes() {
    let jobs = Jobs::start(2);
    jobs.put("/words", "hello\na\tone\tmore\né\nb\n");
    jobs.run("streaming -input /words -output /hashed -mapper cat -reducer cat -numReduceTasks 3");
    assert_eq!(jobs.parts("/hashed"), ["b\t\n", "", "a\tone\tmore\nhello\t\né\t\n"]);

    jobs.put("/dotted", "11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.10.2\n");
    let fields = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4 -D map.output.key.field.separator=.";
    jobs.run(&format!(
        "streaming {fields} {KEY_FIELDS} -D mapreduce.partition.keycomparator.options='-k2,2 -k3,3nr -k4n' \
         -D mapreduce.partition.keypartitioner.options=-k1,2 -D mapred.reduce.tasks=2 -input /dotted -output /fields \
         -mapper /bin/cat -reducer /bin/cat -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
    ));
    assert_eq!(
        jobs.parts("/fields"),
        ["11.11.4.1\t\n", "11.12.1.1\t\n11.12.1.2\t\n11.14.10.2\t\n11.14.2.3\t\n"]
    );

    jobs.put("/pairs", "k2,b\nk1,a\n");
    let commas = "-D key.value.separator.in.input.line=, -D stream.map.input.field.separator=: -D stream.map.output.field.separator=: \
                  -D stream.reduce.input.field.separator=:: -D stream.reduce.output.field.separator=:: -D mapred.textoutputformat.separator=;";
    jobs.run(&format!("streaming {commas} -input /pairs -output /separated -mapper cat -reducer cat -inputformat KeyValueTextInputFormat"));
    assert_eq!(jobs.parts("/separated"), ["k1;a\nk2;b\n"]);

    // A combiner's lines are split as a reducer's, and a reducer with no records is not run.
    jobs.put("/letters", "a\na\nb\n");
    jobs.run("streaming -D stream.map.output.field.separator=, -input /letters -output /combined -mapper 'sed s/$/,1/' -combiner cat -reducer 'sed $aEND' -numReduceTasks 3");
    assert_eq!(jobs.parts("/combined"), ["b\t1\nEND\t\n", "", "a\t1\na\t1\nEND\t\n"]);

    // A task for each file, the largest first; no shell; and no part file where there is nothing to write.
    jobs.run(r#"streaming -D mapred.map.tasks=1 -input /pairs,/words -output /lazy -mapper "sed -n 's/^k\(.\).*/$\1|/p'" -reducer NONE -lazyOutput"#);
    assert_eq!(
        (jobs.names("/lazy")[1].as_str(), jobs.parts("/lazy")),
        ("part-00001", vec!["$2|\t\n$1|\t\n".into()])
    );
}

#[test]
fn a_script_gets_hadoops_environment_and_can_report() {
    let jobs = Jobs::start(1);
    jobs.put("/in/a b", "x\n");
    let script = r#"#!/bin/sh
        echo "$mapreduce_map_input_file|$map_input_start|$mapreduce_task_ismap|$mapred_task_partition"
        echo "$my_key|$GREETING|$mapreduce_job_reduces|${mapreduce_task_attempt_id##*_m_}"
        printf 'reporter:counter:Mine,lines,2\nreporter:counter:Mine,lines,-5\nreporter:counter:a,b\n' >&2
        exit 3"#;
    fs::write(jobs.local("map.sh"), script).unwrap();
    let status = jobs.run(
        "streaming -D mapred.map.tasks=1 -D my.key=mine -D stream.non.zero.exit.is.failure=false -input /in -output /out -file map.sh \
         -mapper map.sh -cmdenv 'GREETING=a=b c'",
    );
    assert_eq!(jobs.lines("/out"), ["/in/a b|0|true|0\t", "mine|a=b c|1|000000_0\t"]);
    assert_eq!(status["counters"]["Mine"]["lines"], -3);
    assert_eq!(jobs.run(&format!("logs {}", status["id"]))[0]["log"], "reporter:counter:a,b\n");

    for (option, named) in [
        ("-D mapreduce.map.java.opts=-Xmx1g", "mapreduce.map.java.opts"),
        (
            "-inputformat org.apache.hadoop.mapred.SequenceFileInputFormat",
            "SequenceFileInputFormat",
        ),
        ("-reducer aggregate", "aggregate"),
        ("-libjars a.jar", "-libjars"),
        ("-input hdfs://elsewhere/in", "hdfs://elsewhere"),
    ] {
        assert!(
            jobs.fails(&format!("streaming -input /in -output /bad {option}")).contains(named),
            "{option}"
        );
    }
}
