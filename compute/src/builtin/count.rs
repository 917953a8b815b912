//! Counting words, and counting matches.

use std::io::Write;
use std::path::Path;

use hashbrown::HashMap;
use regex::bytes::{CaptureLocations, Regex};

use super::{job, required};
use crate::error::fatal;
use crate::format::Lines;
use crate::{Combiner, Job, Logic, Mapper, Output, Properties, Reducer, Result, Values};

/// What a table's entry costs besides its key.
const ENTRY_BYTES: usize = 64;

/// Counts words, which spaces, tabs and form feeds separate. A line of output is a word and its count.
pub fn wordcount(input: impl AsRef<Path>) -> Job {
    job("wordcount").input(input)
}

/// Counts what a regular expression matches, or one of its groups; 0 is the whole match. A line of
/// output is a count and its text, the most frequent first, as from Hadoop's `grep`.
pub fn grep(input: impl AsRef<Path>, regex: &str, group: usize) -> Job {
    let search = job("grep").input(input).set("grep.regex", regex).set("grep.group", group);
    job("by-count")
        .with_default(crate::properties::key::NAME, "grep")
        .input_from(search)
        .reducers(1)
}

pub(super) fn wordcount_logic(_: &Properties) -> Result<Logic> {
    Ok(Logic::new().map(Words).map(Tally::default()).combine(Sum).reduce(Sum))
}

pub(super) fn grep_logic(properties: &Properties) -> Result<Logic> {
    let regex = Regex::new(properties.get("grep.regex").unwrap_or_default())?;
    let (group, found) = (required(properties, "grep.group")?, regex.capture_locations());
    if group >= found.len() {
        fatal!("the regular expression has no group {group}");
    }
    Ok(Logic::new()
        .map(Matches { regex, group, found })
        .map(Tally::default())
        .combine(Sum)
        .reduce(Sum))
}

pub(super) fn by_count_logic(_: &Properties) -> Result<Logic> {
    Ok(Logic::new().read(Lines::as_keys()).map(Rank(Vec::new())).reduce(Rank(Vec::new())))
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

/// Counts keys in a table, which it empties when that outgrows a tenth of the task's memory.
#[derive(Default)]
struct Tally {
    counts: HashMap<Vec<u8>, u64>,
    bytes: usize,
}

impl Mapper for Tally {
    fn map(&mut self, key: &[u8], _: &[u8], out: &mut Output<'_>) -> Result<()> {
        let count = self.counts.entry_ref(key).or_default();
        *count += 1;
        if *count == 1 {
            self.bytes += key.len() + ENTRY_BYTES;
            if self.bytes as u64 > out.task().memory_limit() / 10 {
                return self.clean_up(out);
            }
        }
        Ok(())
    }

    fn clean_up(&mut self, out: &mut Output<'_>) -> Result<()> {
        self.bytes = 0;
        self.counts.drain().try_for_each(|(key, count)| out.emit(&key, &count.to_be_bytes()))
    }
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

/// Sorts lines of `text TAB count` by falling count, and turns them round.
struct Rank(Vec<u8>);

impl Mapper for Rank {
    fn map(&mut self, line: &[u8], _: &[u8], out: &mut Output<'_>) -> Result<()> {
        // The text may hold tabs, or be empty.
        let (text, count) = memchr::memrchr(b'\t', line)
            .map_or((&[][..], line), |at| (&line[..at], &line[at + 1..]));
        self.0.clear();
        self.0.extend((!str::from_utf8(count)?.parse::<u64>()?).to_be_bytes());
        self.0.extend_from_slice(text);
        out.emit(&self.0, b"")
    }
}

impl Reducer for Rank {
    fn reduce(&mut self, key: &[u8], _: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let (count, text) = key.split_at(8);
        self.0.clear();
        write!(self.0, "{}", !number(count)?)?;
        out.emit(&self.0, text)
    }
}
