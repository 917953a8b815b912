//! In-mapper combining: the mapper counts in a table of bounded size, and so emits far fewer
//! records.
//!
//! It counts pairs of neighbouring words. `-D pairs.table=N` sets how many the table holds.
//!
//! `cargo run --release --example in_mapper_combining -- /books /pairs`

use std::collections::HashMap;
use std::process::ExitCode;

use keelfs_compute::{Combiner, Job, Logic, Mapper, Output, Program, Reducer, Result, Values};

struct Pairs {
    counts: HashMap<Vec<u8>, u64>,
    capacity: usize,
    pair: Vec<u8>,
}

impl Mapper for Pairs {
    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        for (first, second) in words.clone().zip(words.skip(1)) {
            self.pair.clear();
            self.pair.extend(first.iter().chain(b" ").chain(second));
            match self.counts.get_mut(&self.pair) {
                Some(count) => *count += 1,
                None => drop(self.counts.insert(self.pair.clone(), 1)),
            }
            if self.counts.len() >= self.capacity {
                self.clean_up(out)?;
            }
        }
        Ok(())
    }

    fn clean_up(&mut self, out: &mut Output<'_>) -> Result<()> {
        self.counts.drain().try_for_each(|(pair, count)| out.emit(&pair, &count.to_be_bytes()))
    }
}

struct Sum;

fn number(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(bytes.try_into()?))
}

/// The table is emptied whenever it is full, so one pair may be emitted several times.
impl Combiner for Sum {
    fn combine(&mut self, _: &[u8], total: &mut Vec<u8>, value: &[u8]) -> Result<()> {
        let sum = number(total)? + number(value)?;
        total.copy_from_slice(&sum.to_be_bytes());
        Ok(())
    }
}

impl Reducer for Sum {
    fn reduce(&mut self, pair: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let mut sum = 0;
        while let Some(value) = values.next_value()? {
            sum += number(value)?;
        }
        out.emit(pair, sum.to_string().as_bytes())
    }
}

fn main() -> ExitCode {
    let program = Program::new().define("pairs", |properties| {
        let capacity = properties.parse("pairs.table")?.unwrap_or(500_000);
        let pairs = Pairs { counts: HashMap::new(), capacity, pair: Vec::new() };
        Ok(Logic::new().map(pairs).combine(Sum).reduce(Sum))
    });
    program.main(|driver, args| {
        let [input, output] = args else { return Err("usage: in_mapper_combining IN OUT".into()) };
        driver.run(&Job::new("pairs").input(input).output(output))?;
        Ok(())
    })
}
