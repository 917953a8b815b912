//! Jobs written in Rust, whose executable is shipped to the nodes: the examples, and `program.rs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Jobs, manual, sorted};
use crate::support::{refuse, succeed};

fn example(jobs: &Jobs, name: &str, line: &str) -> Command {
    example_with(jobs, "client.toml", name, line)
}

pub(super) fn example_with(jobs: &Jobs, config: &str, name: &str, line: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_keelfs")).with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is missing; `cargo test` builds it, unless given `--test`");
    let mut command = Command::new(path);
    command.current_dir(jobs.local("")).args(["--config", config]).args(line.split(' '));
    command
}

#[test]
fn the_examples_give_what_they_say() {
    let jobs = Jobs::start(1);
    jobs.put("/readings/1", "a,10,5\nab,1,1\nnonsense\na,9,1.5\n");
    jobs.put("/readings/2", "a,300,4\na,2,1\nab,2,-2\n");
    succeed(&mut example(
        &jobs,
        "secondary_sort",
        "-Dkeelfs.input.combine=false -D mapreduce.job.reduces=3 /readings /steps",
    ));
    assert_eq!(jobs.lines("/steps"), ["a\t3.5", "ab\t3"]);

    let text = manual().remove(0).1;
    jobs.put("/text", &text);
    let mut pairs = BTreeMap::<String, u32>::new();
    for words in text.lines().map(|line| line.split_ascii_whitespace().collect::<Vec<_>>()) {
        words.windows(2).for_each(|pair| *pairs.entry(pair.join(" ")).or_default() += 1);
    }
    succeed(&mut example(&jobs, "in_mapper_combining", "--local -D pairs.table=50 /text /pairs"));
    assert_eq!(
        jobs.lines("/pairs"),
        sorted(pairs.iter().map(|(pair, count)| format!("{pair}\t{count}")))
    );
    assert!(
        refuse(&mut example(&jobs, "in_mapper_combining", "-D pairs.table=many /text /bad"))
            .contains("pairs.table")
    );
}

#[test]
fn chains_formats_orders_and_samplers_work_together() {
    let jobs = Jobs::start(1);
    [("/in/1", "one\n"), ("/in/2", ""), ("/in/3", "unread")]
        .into_iter()
        .for_each(|(path, text)| jobs.put(path, text));
    fs::write(jobs.local("dot"), ".").unwrap();
    succeed(&mut example(
        &jobs,
        "test_program",
        "-files dot#suffix -D mapred.min.split.size=1k chain /in /chained",
    ));
    assert_eq!(
        jobs.parts("/chained"),
        ["[/in/1=one\na.b.c.;/in/2=a.b.c.;a.=endb.c.;b.=endc.;c.=end;]"]
    );

    jobs.put("/poison", "poison");
    let message =
        refuse(&mut example(&jobs, "test_program", "-files dot#suffix chain /poison /bad"));
    assert!(
        message.contains("the mapper was poisoned") && message.contains("\"/poison\""),
        "{message}"
    );

    let lines = sorted((0..20_000).map(|number| (number * 7919 % 20_011).to_string()));
    jobs.put("/numbers", lines.join("\n"));
    succeed(&mut example(&jobs, "test_program", "flow /numbers /flow"));
    for sampler in ["split", "interval", "random"] {
        let parts = jobs.parts(&format!("/flow/{sampler}"));
        assert!(parts.concat().lines().eq(lines.iter().rev()), "{sampler}");
        assert!(parts.iter().all(|part| (3000..7000).contains(&part.lines().count())), "{sampler}");
    }
}
