//! Files that are not plain lines, or not what their names say.

use std::io::Write;

use keelfs_client::CreateOptions;
use serde_json::{Value, json};

use super::{Jobs, counter, sorted};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Builds an uncompressed SequenceFile with `Text` keys and values.
fn sequence_file(records: &[(&str, &str)]) -> Vec<u8> {
    let class = &b"\x19org.apache.hadoop.io.Text"[..];
    let mut file = [b"SEQ\x06", class, class, &[0; 6], &[7; 16]].concat();
    for (key, value) in records {
        let [key, value] = [key, value].map(|text| [&[text.len() as u8], text.as_bytes()].concat());
        let lengths = [key.len() + value.len(), key.len()].map(|n| (n as u32).to_be_bytes());
        file.extend([&[255; 4][..], &[7; 16], lengths.as_flattened(), &key, &value].concat());
    }
    file
}

#[test]
fn a_file_is_decoded_or_refused_by_what_it_holds() {
    let jobs = Jobs::start(1);
    for name in ["log.gz.1", "log.1", "log.gz-20240131", "log.zst"] {
        jobs.put(&format!("/logs/{name}"), gzip(&"one two\n".repeat(20)));
    }
    jobs.run("wordcount /logs /counts --split-size 100");
    assert_eq!(jobs.lines("/counts"), ["one\t80", "two\t80"]);

    jobs.put("/seq", sequence_file(&[("1", "a b"), ("2", "b")]));
    jobs.run("run --input /seq --output /pairs --mapper cat --split-size 30");
    assert_eq!(jobs.lines("/pairs"), ["1\ta b", "2\tb"]);
    jobs.run("wordcount /seq /values --columns value");
    assert_eq!(jobs.lines("/values"), ["a\t1", "b\t2"]);
    jobs.run("wordcount /seq /table --columns value --output-format parquet");
    jobs.run("run --input /table --output /rows --mapper cat");
    assert_eq!(jobs.lines("/rows"), [r#"{"word":"a","count":1}"#, r#"{"word":"b","count":2}"#]);

    let parquet = jobs.client.read("/table/part-00000.parquet").unwrap();
    let noise: Vec<u8> =
        (0..2000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for (name, bytes, cause) in [
        ("seq.txt", &sequence_file(&[("1", "a")])[..], "is a SequenceFile"),
        ("rows", &parquet, "is a Parquet file"),
        ("rows.csv", &parquet, "cannot be read as text: it is a Parquet file"),
        ("text.parquet", b"a,b\n", "cannot be read as Parquet: it is text"),
        ("text.gz", b"plain text, and more of it\n", "cannot be read as gz"),
        ("book.xlsx", b"PK\x03\x04rest", "a zip archive or a spreadsheet"),
        ("events", b"Obj\x01\x04", "an Avro file"),
        ("noise", &noise, "seems to be binary"),
    ] {
        jobs.put(&format!("/odd/{name}"), bytes);
        let message = jobs.fails(&format!("wordcount /odd/{name} /bad"));
        assert!(message.contains(cause) && message.contains(name), "{message}");
    }
    jobs.run("wordcount /odd/noise /insisted --format lines");
    jobs.put("/cut.parquet", &parquet[..parquet.len() - 9]);
    let message = jobs.fails("run --input /cut.parquet --output /bad --mapper cat");
    assert!(message.contains("\"/cut.parquet\" cannot be read as Parquet"), "{message}");

    jobs.put("/texts", sequence_file(&[("1", "two\nlines")]));
    assert!(jobs.fails("run --input /texts --output /bad --mapper cat").contains("spans lines"));
    jobs.run("run --input /texts --output /objects --mapper cat --columns value");
    assert_eq!(jobs.lines("/objects"), [r#"{"value":"two\nlines"}"#]);
}

#[test]
fn a_whole_file_reaches_a_process_of_its_own_byte_for_byte() {
    let jobs = Jobs::start(1);
    let files = [
        ("/in/a.gz", gzip("packed")),
        ("/in/b", b"\xef\xbb\xbfx\r\ny\0".into()),
        ("/in/empty", Vec::new()),
        // This is larger than the longest record that a task with this much memory accepts.
        ("/in/large", vec![b'\r'; 17 << 20]),
    ];
    files.iter().for_each(|(path, bytes)| jobs.put(path, bytes));
    let mapper = "echo $mapreduce_map_input_file $(md5sum)";
    jobs.run(&format!(
        "run --input /in --output /sums --format whole-file --memory 64MiB --mapper '{mapper}'"
    ));
    let sum = |bytes| hex::encode(<md5::Md5 as md5::Digest>::digest(bytes));
    assert_eq!(
        jobs.lines("/sums"),
        files.each_ref().map(|(path, bytes)| format!("{path} {} -", sum(bytes)))
    );
    jobs.run("run --input /in --output /none --format whole-file --mapper 'echo unread'");
    assert_eq!(jobs.lines("/none"), ["unread"; 4]);
}

#[test]
fn an_open_file_is_read_up_to_its_last_flushed_line() {
    let jobs = Jobs::start(1);
    let mut writer =
        jobs.client.create("/open", &CreateOptions::new().block_size(1 << 20)).unwrap();
    let text: String = (0..150_000).map(|number| format!("{number:09}\n")).collect();
    for (output, more) in [("/whole", &*text), ("/half", "0001")] {
        writer.write_all(more.as_bytes()).unwrap();
        writer.flush().unwrap();
        let status = jobs.run(&format!("run --input /open --output {output} --mapper cat"));
        assert!(jobs.parts(output).concat() == text, "{}", counter(&status, "map input records"));
        assert!(status["notes"][0].as_str().unwrap().contains("\"/open\" is being written"));
    }
    let message = jobs.fails("run --input /open --output /bad --mapper cat --format whole-file");
    assert!(message.contains("still being written"), "{message}");
}

#[test]
fn links_are_read_once_and_the_summary_names_what_was_skipped() {
    let jobs = Jobs::start(1);
    for path in ["/in/own", "/in/_utils.py", "/in/_SUCCESS", "/other/file", "/other/dir/deep"] {
        jobs.put(path, path);
    }
    for (target, link) in
        [("/other/file", "link"), ("../other/dir", "dir"), ("own", "latest"), (".", "loop")]
    {
        jobs.client.symlink(target, format!("/in/{link}")).unwrap();
    }
    let status = jobs.run("run --input /in --output /out --mapper cat");
    assert_eq!(jobs.lines("/out"), ["/in/own", "/other/dir/deep", "/other/file"]);
    let notes = json!([
        r#"skipped "/in/_utils.py": its name is hidden"#,
        r#"skipped "/in/latest": it is the same as "/in/own""#,
        r#"skipped "/in/loop": it is the same as "/in""#,
    ]);
    assert_eq!(status["notes"], notes);
    assert_eq!(jobs.run(&format!("status {}", status["id"].as_str().unwrap()))["notes"], notes);
    let summary = jobs.command("wordcount /in /counts").output().unwrap().stderr;
    assert!(String::from_utf8(summary).unwrap().contains("skipped \"/in/_utils.py\""));

    jobs.client.symlink("gone", "/in/dangling").unwrap();
    for input in ["/in", "/in/d*"] {
        assert!(
            jobs.fails(&format!("wordcount {input} /bad")).contains("\"/in/dangling\" is a link")
        );
    }
    jobs.put("/delta/_delta_log/0.json", "{}");
    jobs.put("/delta/year=2024/part-0", "stale");
    for input in ["/delta", "/delta/year=2024"] {
        assert!(jobs.fails(&format!("wordcount {input} /bad")).contains("a Delta Lake table"));
    }
}

#[test]
fn every_job_takes_a_record_delimiter() {
    let jobs = Jobs::start(1);
    jobs.put("/left", "b\tx\ny\0a\t1\0");
    jobs.put("/right", "b\tp\nq\0");
    for (number, (line, expected)) in [
        ("run --mapper 'tr \"\\t\\n\" ,.' --input /left --output", "b,x.y.a,1.\n"),
        ("sort /left", "a\t1\nb\tx\ny\n"),
        ("join /left /right", "b\tx\ny\tp\nq\n"),
    ]
    .into_iter()
    .enumerate()
    {
        jobs.run(&format!("{line} /{number} --record-delimiter '\\0'"));
        assert_eq!(jobs.parts(&format!("/{number}")), [expected], "{line}");
    }
    jobs.put("/stanzas", "a\nb;c;a\nb");
    jobs.run(
        "grep /stanzas /found '(?s).+' -D 'textinputformat.record.delimiter=;' --output-format csv",
    );
    assert_eq!(jobs.parts("/found"), ["count,text\n2,\"a\nb\"\n1,c\n"]);
    assert!(jobs.fails("terasort /left /bad --header").contains("reader of its own"));
}

#[test]
fn bzip2_is_split_and_the_further_codecs_go_in_and_out() {
    let jobs = Jobs::start(1);
    let maps = |status: Value| status["maps"]["total"].as_u64().unwrap();
    jobs.put("/plain", "one\ntwo\n");
    for (codec, suffix) in [("xz", "xz"), ("lz4", "lz4"), ("snappy", "snappy"), ("bzip2", "bz2")] {
        jobs.run(&format!("run --input /plain --output /{codec} --mapper cat --compress {codec}"));
        let packed = jobs.client.read(format!("/{codec}/part-00000.{suffix}")).unwrap();
        jobs.put(&format!("/many.{suffix}"), packed.repeat(5));
        let status = jobs.run(&format!("wordcount /many.{suffix} /{codec}-counts --split-size 60"));
        assert_eq!(jobs.lines(&format!("/{codec}-counts")), ["one\t5", "two\t5"]);
        assert_eq!(maps(status) > 1, codec == "bzip2", "{codec}");
    }
}

#[test]
fn streaming_gives_each_map_its_number_of_lines() {
    let jobs = Jobs::start(1);
    jobs.put("/list", "a\r\nbb\n\nc\nd");
    let options =
        "-input /list -inputformat org.apache.hadoop.mapred.lib.NLineInputFormat -reducer NONE";
    jobs.run(&format!("streaming {options} -output /each -mapper cat"));
    assert_eq!(sorted(jobs.parts("/each")), ["0\ta\n", "3\tbb\n", "6\t\n", "7\tc\n", "9\td\n"]);
    jobs.run(&format!(
        "streaming -D mapred.line.input.format.linespermap=2 {options} -output /two -mapper 'wc -l'"
    ));
    assert_eq!(jobs.lines("/two"), ["1\t", "2\t", "2\t"]);
}
