//! Job input: text files as editors and tools save them, split at any offset, or changed while the
//! job runs.

use std::fs;
use std::io::Write;

use keelfs_client::CreateOptions;

use super::{Jobs, gate, sorted};

#[test]
fn each_line_is_read_once_wherever_splits_end() {
    let jobs = Jobs::start(3);
    jobs.put("/short/text", "\u{feff}a\r\n\r\nb\n\ncd\r\ne\rend");
    jobs.put("/short/empty", "");
    for size in [1, 2, 3, 100] {
        let status = jobs
            .run(&format!("run --input /short --output /{size} --mapper cat --split-size {size}"));
        assert_eq!(
            jobs.lines(&format!("/{size}")),
            ["", "", "a", "b", "cd", "e", "end"],
            "{status}"
        );
        assert!(size > 1 || status["maps"]["total"] == 21, "{status}");
    }

    let long = "x".repeat(5000);
    jobs.client
        .write(
            "/long",
            format!("first\r\n{long}\r\n{long}y"),
            &CreateOptions::new().block_size(1024),
        )
        .unwrap();
    for size in [1024, 715] {
        jobs.run(&format!(
            "run --input /long --output /{size} --mapper cat --reducer cat --split-size {size}"
        ));
        assert_eq!(
            jobs.lines(&format!("/{size}")),
            ["first".into(), long.clone(), format!("{long}y")]
        );
    }

    jobs.run("run --input /short/empty --output /nothing --mapper cat --reducer 'wc -l'");
    assert_eq!(jobs.parts("/nothing"), ["0\n"]);
    jobs.put("/bytes", b"\0 \xff\xfe \xff\xfe\n");
    jobs.put("/wide", b"\xff\xfea\0\n\0");
    assert!(jobs.fails("wordcount /wide /bad").contains("UTF-16"));
    jobs.run("wordcount /bytes /counted");
    assert_eq!(jobs.client.read("/counted/part-00000").unwrap(), b"\0\t1\n\xff\xfe\t2\n"[..]);
}

#[test]
fn compressed_files_go_in_and_out() {
    let jobs = Jobs::start(1);
    jobs.put("/plain", "one\r\ntwo\n");
    for (codec, suffix, magic) in [
        ("gzip", "gz", &b"\x1f\x8b"[..]),
        ("zstd", "zst", b"\x28\xb5\x2f\xfd"),
        ("bzip2", "bz2", b"BZh"),
        ("deflate", "deflate", b"x"),
    ] {
        jobs.run(&format!("run --input /plain --output /{codec} --mapper cat --compress {codec}"));
        let packed = jobs.client.read(format!("/{codec}/part-00000.{suffix}")).unwrap();
        assert!(packed.starts_with(magic));
        // Two concatenated compressed streams, under a suffix in capitals.
        jobs.put(&format!("/all/twice.{}", suffix.to_uppercase()), packed.repeat(2));
        jobs.put(&format!("/all/once.{codec}"), packed.clone());
        jobs.put(&format!("/cut.{suffix}"), &packed[..packed.len() - 5]);
        let message =
            jobs.fails(&format!("wordcount /cut.{suffix} /bad -D mapred.map.max.attempts=1"));
        assert!(message.contains(&format!("/cut.{suffix}")), "{message}");
    }
    jobs.put("/all/empty.gz", "");
    jobs.run("wordcount /all /counts --split-size 10");
    assert_eq!(jobs.lines("/counts"), ["one\t12", "two\t12"]);
    for path in ["/other.snappy", "/other.lzo_deflate"] {
        jobs.put(path, "?");
        assert!(jobs.fails(&format!("wordcount {path} /bad")).contains(path));
    }
}

#[test]
fn small_files_share_a_task_that_still_knows_each_ones_name() {
    let jobs = Jobs::start(1);
    let paths: Vec<_> =
        (0..30).map(|number| format!("/in/[{}] é/{number}.log", number % 3)).collect();
    paths.iter().for_each(|path| jobs.put(path, "line"));
    ["/in/_hidden", "/in/.git/config", "/in/[0] é/_SUCCESS"]
        .into_iter()
        .for_each(|path| jobs.put(path, "no"));
    let status = jobs.run("run --input /in --output /all --mapper cat --with-filename");
    assert_eq!(jobs.lines("/all"), sorted(paths.iter().map(|path| format!("{path}\tline"))));
    assert!(status["maps"]["total"].as_u64().unwrap() <= 2, "{status}");

    jobs.run("run --input '/in/*/{1,2}.l?g' --input '/in/[0] é/3.log' --output /some --mapper 'cut -f1' --with-filename");
    assert_eq!(jobs.lines("/some"), [3, 1, 2].map(|number| paths[number].clone()));
}

#[test]
fn a_job_reads_its_input_as_it_was_planned_or_fails() {
    let jobs = Jobs::start(1);
    let update = || {
        let mut updater = jobs.client.open_for_update("/in/b").unwrap();
        updater.write_at(0, b"B").unwrap();
        updater.close().unwrap();
    };
    let append = || {
        let mut writer = jobs.client.append("/in/b").unwrap();
        writer.write_all(b" and more\nlines\n").unwrap();
        writer.close().unwrap();
    };
    let changes: [(&dyn Fn(), &str); 5] = [
        (&append, ""),
        (&|| jobs.put("/in/b", "B"), "replaced or changed"),
        (&update, "replaced or changed"),
        (&|| jobs.client.truncate("/in/b", 0).unwrap(), "replaced or changed"),
        (&|| jobs.client.remove_file("/in/b").unwrap(), "removed"),
    ];
    for (number, (change, error)) in changes.into_iter().enumerate() {
        // The two maps before it fill the node's slots, so the last starts after the change.
        [("/in/a1", "a"), ("/in/a2", "a"), ("/in/b", "b")]
            .into_iter()
            .for_each(|(path, text)| jobs.put(path, text));
        let mapper = format!("{}; cat", gate(&format!("go{number}")));
        let id = jobs.detach(&format!(
            "run --input /in --output /{number} --mapper '{mapper}' --split-size 1"
        ));
        change();
        fs::write(jobs.local(&format!("go{number}")), "").unwrap();
        if error.is_empty() {
            jobs.run(&format!("wait {id}"));
            assert_eq!(jobs.lines("/0"), ["a", "a", "b"]);
        } else {
            let message = jobs.fails(&format!("wait {id}"));
            assert!(message.contains(error) && message.contains("/in/b"), "{message}");
            assert!(!jobs.client.exists(format!("/{number}")).unwrap());
        }
    }
}

#[test]
fn one_job_at_most_owns_an_output_and_none_erases_its_input() {
    let jobs = Jobs::start(1);
    jobs.put("/in/file", "kept\n");
    jobs.client.symlink("/", "/link").unwrap();
    let first =
        jobs.detach(&format!("run --input /in --output /out --mapper '{}; cat'", gate("go")));
    for rival in ["/out", "/link/in/../out/", "/out --local"] {
        assert!(
            jobs.fails(&format!("wordcount /in {rival}")).contains("another job is making"),
            "{rival}"
        );
    }
    assert!(!jobs.client.exists("/out").unwrap());
    for output in ["/in", "/in/file", "/"] {
        assert!(
            jobs.fails(&format!("wordcount /in {output}")).contains("exists already"),
            "{output}"
        );
    }
    fs::write(jobs.local("go"), "").unwrap();
    jobs.run(&format!("wait {first}"));
    assert_eq!(
        (jobs.parts("/out"), jobs.names("/in")),
        (vec!["kept\n".into()], vec!["file".into()])
    );

    // What appears under the name meanwhile is not replaced.
    let late =
        jobs.detach(&format!("run --input /in --output /late --mapper '{}; cat'", gate("later")));
    jobs.client.create_dir("/late", 0o755).unwrap();
    fs::write(jobs.local("later"), "").unwrap();
    assert!(
        jobs.fails(&format!("wait {late}")).contains("cannot publish")
            && jobs.names("/late").is_empty()
    );
    jobs.await_tidy();
}
