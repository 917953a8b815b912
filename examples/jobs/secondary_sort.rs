//! Secondary sort: each sensor's readings reach the reducer in order of time, however many there
//! are.
//!
//! The input has lines of `sensor,time,value`. The output gives each sensor's largest step from one
//! reading to the next.
//!
//! `cargo run --release --example secondary_sort -- /readings /steps`

use std::process::ExitCode;

use keelfs_compute::{
    HashPartitioner, Job, Logic, Mapper, Output, Partitioner, Program, Reducer, Result, Values,
};

/// A key is the sensor, a NUL and the time in eight bytes, so byte order sorts by both.
fn sensor(key: &[u8]) -> &[u8] {
    &key[..key.len() - 9]
}

#[derive(Default)]
struct Parse {
    key: Vec<u8>,
}

impl Mapper for Parse {
    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let mut fields = str::from_utf8(line)?.split(',').map(str::trim);
        let (Some(sensor), Some(time), Some(value)) = (fields.next(), fields.next(), fields.next())
        else {
            out.task().counter("Readings", "malformed")?.add(1);
            return Ok(());
        };
        self.key.clear();
        self.key.extend(sensor.bytes().chain([0]).chain(time.parse::<u64>()?.to_be_bytes()));
        out.emit(&self.key, &value.parse::<f64>()?.to_be_bytes())
    }
}

struct BySensor;

impl Partitioner for BySensor {
    fn partition(&self, key: &[u8], value: &[u8], partitions: u32) -> u32 {
        HashPartitioner.partition(sensor(key), value, partitions)
    }
}

struct LargestStep;

impl Reducer for LargestStep {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let (mut previous, mut largest) = (None, 0.0f64);
        while let Some(value) = values.next_value()? {
            let value = f64::from_be_bytes(value.try_into()?);
            largest = largest.max((value - previous.replace(value).unwrap_or(value)).abs());
        }
        out.emit(sensor(key), largest.to_string().as_bytes())
    }
}

fn main() -> ExitCode {
    let logic = || {
        Logic::new()
            .map(Parse::default())
            .partition(BySensor)
            .group(|a: &[u8], b: &[u8]| sensor(a).cmp(sensor(b)))
            .reduce(LargestStep)
    };
    Program::new().define("steps", move |_| Ok(logic())).main(|driver, args| {
        let [input, output] = args else { return Err("usage: secondary_sort IN OUT".into()) };
        driver.run(&Job::new("steps").input(input).output(output))?;
        Ok(())
    })
}
