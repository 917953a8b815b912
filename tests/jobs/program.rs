//! A program for the tests, with the parts of the job API that the examples leave out.

use std::path::PathBuf;
use std::process::ExitCode;

use keelfs_compute::format::{Lines, OutputFormat, WholeFiles};
use keelfs_compute::{
    Job, Logic, Mapper, Output, Program, RecordLoop, Records, Reducer, Result, Sampler, Task,
    Values, Workflow, builtin,
};
use prost::encoding;

/// Appends a text to each value, and emits one more record at its end.
struct Mark(String);

impl Mapper for Mark {
    fn set_up(&mut self, _: &Task) -> Result<()> {
        self.0 += std::fs::read_to_string("suffix")?.trim();
        Ok(())
    }

    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()> {
        assert_ne!(value, b"poison", "the mapper was poisoned");
        out.emit(key, &[value, self.0.as_bytes()].concat())
    }

    fn clean_up(&mut self, out: &mut Output<'_>) -> Result<()> {
        out.emit(self.0.as_bytes(), b"end")
    }
}

/// Reads only the first two files.
struct FirstTwo;

impl RecordLoop for FirstTwo {
    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        for _ in 0..2 {
            if records.advance()? {
                assert_eq!(
                    out.task().input_file().unwrap().as_os_str().as_encoded_bytes(),
                    records.key()
                );
                out.emit(records.key(), records.value())?;
            }
        }
        Ok(())
    }
}

struct First;

impl Reducer for First {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        out.emit(key, values.next_value()?.unwrap())
    }
}

/// Fails on a line that says how, and as a reducer on the key `bad key`.
struct Picky;

impl Mapper for Picky {
    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
        match line {
            b"error" => Err("not a number".into()),
            b"panic" => panic!("not at all a number"),
            b"abort" => std::process::abort(),
            _ => out.emit(line, b""),
        }
    }
}

impl Reducer for Picky {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        while values.next_value()?.is_some() {}
        if key == b"bad key" { Err("no such account".into()) } else { out.emit(key, b"") }
    }
}

struct Bracketed;

impl OutputFormat for Bracketed {
    fn begin(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'[');
        Ok(())
    }

    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend([key, b"=", value, b";"].concat());
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.push(b']');
        Ok(())
    }
}

/// If the job has a property `<<PATH>>`, the task tells its runner that a link to PATH is its
/// output. The sandbox tests check that the runner refuses this.
fn lie_if_asked() -> Option<()> {
    std::env::args().nth(1).filter(|flag| flag == "--keelfs-task")?;
    let file = PathBuf::from(std::env::args_os().nth(2)?);
    let assignment = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
    let target = assignment.split_once("<<")?.1.split_once(">>")?.0;
    let link = file.with_file_name("link");
    std::os::unix::fs::symlink(target, &link).unwrap();
    let (mut output, mut report) = (Vec::new(), vec![6 << 3 | 2, 0]);
    encoding::string::encode(1, &link.display().to_string(), &mut output);
    encoding::uint64::encode_packed(2, &[0, 10], &mut output);
    encoding::bytes::encode(7, &output, &mut report);
    let mut message = Vec::new();
    encoding::encode_varint(report.len() as u64, &mut message);
    rustix::io::write(std::io::stdin(), &[message, report].concat()).unwrap();
    loop {
        std::thread::park();
    }
}

fn main() -> ExitCode {
    lie_if_asked();
    let mark = |text: &str| Mark(text.into());
    let program = Program::new()
        .define("chain", move |_| {
            let mappers =
                Logic::new().read(WholeFiles).map_loop(FirstTwo).map(mark("a")).map(mark("b"));
            Ok(mappers.reduce(First).map_reduced(mark("c")).write(Bracketed))
        })
        .define("picky", |_| Ok(Logic::new().map(Picky).reduce(Picky)))
        .define("backwards", |_| {
            Ok(Logic::new().read(Lines::as_keys()).sort(|a: &[u8], b: &[u8]| b.cmp(a)))
        });
    program.main(|driver, args| {
        let [what, input, output] = args else { return Err("usage: WHAT IN OUT".into()) };
        if let Some(logic @ ("chain" | "picky")) = what.to_str() {
            return Ok(driver.run(&Job::new(logic).input(input).output(output)).map(drop)?);
        }
        let output = PathBuf::from(output);
        let mut flow =
            Workflow::new().step("lines", builtin::sort(input).output(output.join("lines")), &[]);
        let samplers = [Sampler::split, Sampler::interval, Sampler::random];
        for (name, sampler) in ["split", "interval", "random"].into_iter().zip(samplers) {
            let job = Job::new("backwards").input(output.join("lines")).output(output.join(name));
            flow = flow.step(name, job.reducers(4).total_order(sampler(400, 20)), &["lines"]);
        }
        Ok(flow.run(driver, |_, _| {})?)
    })
}
