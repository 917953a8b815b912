//! Counting words, and counting matches.

use std::io::Write;
use std::path::Path;

use hashbrown::HashMap;
use keelfs_codec::row::Dialect;
use keelfs_compute_core::job::Job;
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::stages::{Combiner, Mapper, Output, Reducer, Values};
use keelfs_formats::input::{Consumer, Lines};
use keelfs_formats::output::{OutputFormat, Shape, Text};
use keelfs_job_protocol::columns::Column;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::ReadOptions;
use keelfs_job_protocol::write_options::OutputKind;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use regex::bytes::{CaptureLocations, Regex};

use crate::constructor::{job, required};

/// About what an entry of the hash table costs in memory besides its key.
const ENTRY_BYTES: usize = 64;
/// How many short keys are gathered before they are counted together.
const WAITING_MAX: usize = 256;

/// Counts words, which spaces, tabs and form feeds separate. A line of output is a word and its
/// count.
pub fn wordcount(input: impl AsRef<Path>) -> Job {
    job("wordcount").input(input)
}

/// Counts what a regular expression matches, or one of its groups; 0 is the whole match. A line of
/// output is a count and its text, the most frequent first, as from Hadoop's `grep`.
pub fn grep(input: impl AsRef<Path>, regex: &str, group: usize) -> Job {
    let search = job("grep").input(input).set("grep.regex", regex).set("grep.group", group);
    // The job's output format applies only to the second job, which sorts the counts.
    let search = search.output_format(OutputKind::Lines).output_columns("");
    job("by-count").with_default(key::NAME, "grep").input_from(search).reducers(1)
}

pub(crate) fn wordcount_logic(properties: &Properties) -> Result<Logic> {
    let columns = vec![Column::text("word"), Column::integer("count")];
    let logic = Logic::new().detect(properties, Consumer::Words)?;
    let logic = logic.shaped(Shape { columns, ..Shape::default() });
    Ok(logic.map(Words).map(KeyCounts::default()).combine(Sum).reduce(Sum))
}

pub(crate) fn grep_logic(properties: &Properties) -> Result<Logic> {
    let regex = Regex::new(properties.get("grep.regex").unwrap_or_default())?;
    let (group, found) = (required(properties, "grep.group")?, regex.capture_locations());
    if group >= found.len() {
        fatal!("the regular expression has no group {group}");
    }
    let logic =
        Logic::new().detect(properties, Consumer::Words)?.map(Matches { regex, group, found });
    let logic = logic.map(KeyCounts::default()).combine(Sum).reduce(Sum);
    Ok(if is_escaped(properties)? { logic.write(Escaped) } else { logic })
}

/// Whether a record, and so a match, can hold a line end.
fn is_escaped(properties: &Properties) -> Result<bool> {
    let options = ReadOptions::of(properties)?;
    Ok(options.delimiter.is_some() || options.format.is_some() || options.describes_table())
}

pub(crate) fn by_count_logic(properties: &Properties) -> Result<Logic> {
    // The job's input format applies only to the first job, whose lines this one reads.
    let logic = Logic::new().read_as_told(Lines::as_keys().delimiter("\n").of_any_bytes());
    let logic = logic
        .map(Rank { is_escaped: is_escaped(properties)?, key: Vec::new() })
        .reduce(Unrank(Vec::new()));
    if properties
        .parse(key::OUTPUT_FORMAT)?
        .is_none_or(|kind: OutputKind| kind == OutputKind::Lines)
    {
        return Ok(logic.write(Text::new()));
    }
    let columns = vec![Column::integer("count"), Column::text("text")];
    Ok(logic.write(CsvPairs).shaped(Shape { dialect: Some(Dialect::CSV), columns, is_table: true }))
}

/// What `grep`'s first job hands to its second: lines of a text, a tab and its count. Where the
/// text may hold line ends, it is written as in a URL.
struct Escaped;

impl OutputFormat for Escaped {
    fn write(&mut self, text: &[u8], count: &[u8], out: &mut Vec<u8>) -> Result<()> {
        write!(out, "{}\t", percent_encode(text, NON_ALPHANUMERIC))?;
        out.extend_from_slice(count);
        out.push(b'\n');
        Ok(())
    }
}

/// A key and a value as the two fields of a record of CSV.
struct CsvPairs;

impl OutputFormat for CsvPairs {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Dialect::CSV.write_row([Some(key), Some(value)], out);
        out.push(b'\n');
        Ok(())
    }
}

struct Words;

impl Mapper for Words {
    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.try_for_each(|word| out.emit(word, b""))
    }
}

struct Matches {
    regex: Regex,
    group: usize,
    found: CaptureLocations,
}

impl Mapper for Matches {
    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Output<'_>) -> Result<()> {
        for whole in self.regex.find_iter(line) {
            let range = match self.group {
                0 => Some((whole.start(), whole.end())),
                group => {
                    self.regex.captures_read_at(&mut self.found, line, whole.start());
                    self.found.get(group)
                }
            };
            range.map(|(start, end)| out.emit(&line[start..end], b"")).transpose()?;
        }
        Ok(())
    }
}

/// Counts keys in a hash table. The counts are emitted, and the table emptied, whenever it outgrows
/// a tenth of the task's memory.
#[derive(Default)]
struct KeyCounts {
    /// The counts of short keys, which most are. Stored in the table itself, a key costs one miss
    /// of the processor's cache instead of two.
    short: HashMap<ShortKey, u64>,
    waiting: Vec<ShortKey>,
    long: HashMap<Vec<u8>, u64>,
    bytes: usize,
}

impl KeyCounts {
    /// Counts the gathered keys. In a loop this tight, the processor waits for several entries of
    /// the table at once.
    fn count_waiting(&mut self) {
        self.waiting.drain(..).for_each(|key| *self.short.entry(key).or_default() += 1);
    }
}

impl Mapper for KeyCounts {
    fn map(&mut self, key: &[u8], _: &[u8], out: &mut Output<'_>) -> Result<()> {
        let entries = self.short.len() + self.long.len();
        if let Some(short) = short_key(key) {
            self.waiting.push(short);
            if self.waiting.len() < WAITING_MAX {
                return Ok(());
            }
            self.count_waiting();
        } else {
            let count = self.long.entry_ref(key).or_default();
            *count += 1;
            self.bytes += if *count == 1 { key.len() } else { 0 };
        }
        self.bytes += (self.short.len() + self.long.len() - entries) * ENTRY_BYTES;
        if self.bytes as u64 > out.task().memory_limit() / 10 { self.clean_up(out) } else { Ok(()) }
    }

    fn clean_up(&mut self, out: &mut Output<'_>) -> Result<()> {
        self.count_waiting();
        self.bytes = 0;
        for ((low, high), count) in self.short.drain() {
            let bytes = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
            out.emit(&bytes[..bytes[15].into()], &count.to_be_bytes())?;
        }
        self.long.drain().try_for_each(|(key, count)| out.emit(&key, &count.to_be_bytes()))
    }
}

/// A key of up to 15 bytes, padded with zeros, with its length in the 16th byte. It is held as two
/// little-endian halves.
type ShortKey = (u64, u64);

fn short_key(key: &[u8]) -> Option<ShortKey> {
    // Loading the first and the last `N` bytes, which may overlap, covers the key without a loop
    // over its length.
    fn ends<const N: usize>(key: &[u8]) -> Option<u128> {
        let load = |bytes: &[u8; N]| bytes.iter().rfold(0, |all, byte| all << 8 | u64::from(*byte));
        let (first, last) = (load(key.first_chunk()?), load(key.last_chunk()?));
        Some(u128::from(first) | u128::from(last) << (8 * (key.len() - N)))
    }
    let bytes = match key.len() {
        0 => 0,
        1 => key[0].into(),
        2..4 => ends::<2>(key)?,
        4..8 => ends::<4>(key)?,
        8..16 => ends::<8>(key)?,
        _ => return None,
    };
    Some((bytes as u64, (bytes >> 64) as u64 | (key.len() as u64) << 56))
}

struct Sum;

fn number(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(bytes.try_into()?))
}

impl Combiner for Sum {
    fn combine(&mut self, _: &[u8], total: &mut Vec<u8>, value: &[u8]) -> Result<()> {
        let sum = number(total)? + number(value)?;
        total.copy_from_slice(&sum.to_be_bytes());
        Ok(())
    }
}

impl Reducer for Sum {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let mut sum = 0;
        while let Some(value) = values.next_value()? {
            sum += number(value)?;
        }
        let mut digits = std::io::Cursor::new([0; 20]);
        write!(digits, "{sum}")?;
        out.emit(key, &digits.get_ref()[..digits.position() as usize])
    }
}

/// Turns lines of `text TAB count` into keys that sort by falling count: the inverted count, and
/// then the text.
struct Rank {
    is_escaped: bool,
    key: Vec<u8>,
}

/// Turns the keys of [`Rank`] back into a count and a text.
struct Unrank(Vec<u8>);

impl Mapper for Rank {
    fn map(&mut self, line: &[u8], _: &[u8], out: &mut Output<'_>) -> Result<()> {
        // The text may hold tabs, or be empty.
        let (text, count) = memchr::memrchr(b'\t', line)
            .map_or((&[][..], line), |at| (&line[..at], &line[at + 1..]));
        self.key.clear();
        self.key.extend((!str::from_utf8(count)?.parse::<u64>()?).to_be_bytes());
        match self.is_escaped {
            true => self.key.extend(percent_decode(text)),
            false => self.key.extend_from_slice(text),
        }
        out.emit(&self.key, b"")
    }
}

impl Reducer for Unrank {
    fn reduce(&mut self, key: &[u8], _: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let (count, text) = key.split_at(8);
        self.0.clear();
        write!(self.0, "{}", !number(count)?)?;
        out.emit(&self.0, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_key_holds_its_bytes_and_its_length() {
        let bytes = *b"a\0\xffdefghijklmn\0p";
        for length in 0..16 {
            let ((low, high), mut expected) = (short_key(&bytes[..length]).unwrap(), [0; 16]);
            expected[..length].copy_from_slice(&bytes[..length]);
            expected[15] = length as u8;
            assert_eq!([low.to_le_bytes(), high.to_le_bytes()].concat(), expected);
        }
        assert_eq!(short_key(&bytes), None);
    }
}
