//! The TeraSort benchmark: making its records, sorting them, and checking the result.
//!
//! A record is 100 bytes, of which the first 10 are its key. Ours are also lines of text, so that
//! other sort programs can be given the same input.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Buf;
use keelfs_compute_core::job::Job;
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::sampler::Sampler;
use keelfs_compute_core::stages::{Output, PassOn, RecordLoop};
use keelfs_formats::input::{FixedLength, Raw, Records};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, key};

use crate::constructor::{job, required};

const KEY_BYTES: usize = 10;
const RECORD_BYTES: usize = 100;
/// This many rows fit in one block of the default size.
const ROWS_PER_MAP: u64 = 1_250_000;
const GROUP: &str = "TeraSort";

/// Writes `rows` records with random keys, the same ones each time. The counter `checksum` is the
/// sum of their CRCs.
pub fn teragen(rows: u64) -> Job {
    let maps = rows.div_ceil(ROWS_PER_MAP).clamp(1, 10_000) as u32;
    job("teragen").generate(maps).set("teragen.rows", rows)
}

/// Sorts records by key. As in Hadoop, the output has one copy unless `dfs.replication` is set.
pub fn terasort(input: impl AsRef<Path>) -> Job {
    job("terasort")
        .input(input)
        .total_order(Sampler::split(20_000, 100))
        .with_default(key::REPLICATION, 1)
}

/// Fails unless the records of the files, in order of name, are sorted. Its output gives their
/// number and checksum, which should be those that [`teragen`] counted.
pub fn teravalidate(input: impl AsRef<Path>) -> Job {
    job("teravalidate").input(input).reducers(1).set(key::COMBINE_FILES, false)
}

fn records() -> FixedLength {
    FixedLength::new(KEY_BYTES, RECORD_BYTES - KEY_BYTES)
}

pub(crate) fn generate_logic(properties: &Properties) -> Result<Logic> {
    Ok(Logic::new().map_loop(Generate { rows: required(properties, "teragen.rows")? }).write(Raw))
}

pub(crate) fn sort_logic(_: &Properties) -> Result<Logic> {
    Ok(Logic::new().read(records()).reduce_loop(PassOn).write(Raw))
}

pub(crate) fn validate_logic(_: &Properties) -> Result<Logic> {
    Ok(Logic::new().read(records()).map_loop(CheckSplit).reduce_loop(CheckBorders))
}

fn checksum(key: &[u8], value: &[u8]) -> i64 {
    crc32c::crc32c_append(crc32c::crc32c(key), value).into()
}

/// The finalizer of SplitMix64, which makes neighbouring numbers unrelated.
fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

/// The key in printable characters, the row's number in 32 digits, filler, and CRLF.
fn record(row: u64) -> [u8; RECORD_BYTES] {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let mut record = [b' '; RECORD_BYTES];
    for (half, key) in (0..).zip(record[..KEY_BYTES].chunks_mut(5)) {
        let mut random = scramble(row.wrapping_mul(3) + half);
        for byte in key {
            (*byte, random) = (b' ' + (random % 95) as u8, random / 95);
        }
    }
    let (number, filler) = (u128::from(row), scramble(row.wrapping_mul(3) + 2));
    for (at, byte) in record[12..44].iter_mut().rev().enumerate() {
        *byte = DIGITS[(number >> (4 * at)) as usize % 16];
    }
    for (at, four) in record[46..98].chunks_mut(4).enumerate() {
        four.fill(DIGITS[(filler >> (4 * at)) as usize % 16]);
    }
    record[98..].copy_from_slice(b"\r\n");
    record
}

struct Generate {
    rows: u64,
}

impl RecordLoop for Generate {
    fn run(&mut self, _: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let (task, mut sum) = (out.task(), 0i64);
        let start_of =
            |map: u32| (u128::from(self.rows) * u128::from(map) / u128::from(task.maps())) as u64;
        for row in start_of(task.index())..start_of(task.index() + 1) {
            let record = record(row);
            let (key, value) = record.split_at(KEY_BYTES);
            sum = sum.wrapping_add(checksum(key, value));
            out.emit(key, value)?;
        }
        task.counter(GROUP, "checksum")?.add(sum);
        Ok(())
    }
}

/// Checks one split. Under the map's number, it emits its first and last key, its number of
/// records, their checksum and its file.
struct CheckSplit;

impl RecordLoop for CheckSplit {
    fn run(&mut self, records: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let (mut first, mut last) = ([0; KEY_BYTES], [0; KEY_BYTES]);
        let (task, mut count, mut sum) = (out.task(), 0i64, 0i64);
        while records.advance()? {
            if records.key() < &last[..] {
                fatal!("the record at offset {} is out of order", records.offset());
            }
            last.copy_from_slice(records.key());
            first = if count == 0 { last } else { first };
            (count, sum) = (count + 1, sum.wrapping_add(checksum(records.key(), records.value())));
        }
        let Some(file) = task.input_file().filter(|_| count > 0) else { return Ok(()) };
        let parts = [
            &first[..],
            &last,
            &count.to_be_bytes(),
            &sum.to_be_bytes(),
            file.as_os_str().as_bytes(),
        ];
        out.emit(&task.index().to_be_bytes(), &parts.concat())
    }
}

/// Checks that each split starts where the one before ended, or later.
struct CheckBorders;

impl RecordLoop for CheckBorders {
    fn run(&mut self, splits: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let (mut previous, mut count, mut sum) = ([0; KEY_BYTES], 0, 0i64);
        while splits.advance()? {
            let (keys, mut rest) = splits.value().split_at(2 * KEY_BYTES);
            (count, sum) = (count + rest.get_i64(), sum.wrapping_add(rest.get_i64()));
            if keys[..KEY_BYTES] < previous[..] {
                fatal!(
                    "a record in {:?} is out of order with those before it",
                    keelfs_job_protocol::ids::as_path(rest)
                );
            }
            previous.copy_from_slice(&keys[KEY_BYTES..]);
        }
        for (name, value) in [("checksum", sum), ("records", count)] {
            out.task().counter(GROUP, name)?.add(value);
            out.emit(name.as_bytes(), value.to_string().as_bytes())?;
        }
        Ok(())
    }
}
