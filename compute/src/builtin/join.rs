//! Joining two sets of `key TAB value` lines, in three ways that give the same lines.

use std::cmp::Ordering;
use std::path::Path;

use hashbrown::HashMap;

use super::{job, required};
use crate::error::fatal;
use crate::format::{Lines, Text};
use crate::properties::key;
use crate::{
    ByteOrder, Counter, HashPartitioner, Job, Logic, Mapper, Order, Output, Partitioner,
    Properties, RecordLoop, Records, Reducer, Result, Task, Values,
};

/// How the records of a join meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinStrategy {
    /// Both sides are shuffled. It works on any input.
    Reduce,
    /// No shuffle: each left file is merged with the right file of the same rank. Both sides must be
    /// the output of jobs with the same number of reducers and hash partitioning, which is checked.
    Merge,
    /// No shuffle: every map holds the whole right side in memory.
    Hash,
}

/// A join on each line's first field. A line of output is the key, the rest of a left line and the
/// rest of a right line. Blank lines are skipped, and one key's right lines must fit in memory.
#[derive(Clone, Debug)]
#[must_use]
pub struct Join {
    strategy: JoinStrategy,
    separator: String,
    keep_left: bool,
}

impl Join {
    /// An inner join of lines with tabs.
    pub fn new(strategy: JoinStrategy) -> Join {
        Join { strategy, separator: "\t".into(), keep_left: false }
    }

    /// Sets what ends the key, in the input and the output.
    pub fn separator(self, separator: &str) -> Join {
        Join { separator: separator.into(), ..self }
    }

    /// Keeps the left lines that have no partner, with an empty right side.
    pub fn keep_left(self, keep_left: bool) -> Join {
        Join { keep_left, ..self }
    }

    /// The job.
    pub fn of(self, left: impl AsRef<Path>, right: impl AsRef<Path>) -> Job {
        let job = job("join").input(&left).set("join.separator", self.separator);
        let job = job
            .set("join.keep.left", self.keep_left)
            .set("join.strategy", format!("{:?}", self.strategy));
        match self.strategy {
            JoinStrategy::Reduce => job.input(right),
            JoinStrategy::Hash => job.side_input(right),
            JoinStrategy::Merge => job.side_input(right).set(key::COMBINE_FILES, false),
        }
    }
}

pub(super) fn logic(properties: &Properties) -> Result<Logic> {
    let separator = properties.get("join.separator").unwrap_or_default().as_bytes().to_vec();
    if separator.is_empty() {
        fatal!("the separator of a join cannot be empty");
    }
    let lines = Lines::key_value(separator.clone());
    let logic = Logic::new().read(lines.clone()).write(Text::separated_by(separator.clone()));
    let pairs = Pairs {
        separator,
        keep_left: required(properties, "join.keep.left")?,
        line: Vec::new(),
        counters: None,
    };
    Ok(match properties.get("join.strategy") {
        Some("Hash") => logic.map(HashJoin { pairs, lines, table: HashMap::new() }),
        Some("Merge") => logic.read(lines.clone().unsplit()).map_loop(MergeJoin { pairs, lines }),
        _ => logic
            .map(Tag(Vec::new()))
            .partition(Tagged)
            .sort(Tagged)
            .group(|a: &[u8], b: &[u8]| untag(a).0.cmp(untag(b).0))
            .reduce(ReduceJoin { pairs, rights: Rights::default() }),
    })
}

fn is_blank(key: &[u8], value: &[u8]) -> bool {
    key.is_empty() && value.is_empty()
}

/// The right values of one key, each followed by a line end, which none holds.
#[derive(Default)]
struct Rights(Vec<u8>);

impl Rights {
    fn push(&mut self, value: &[u8]) {
        self.0.extend_from_slice(value);
        self.0.push(b'\n');
    }
}

struct Pairs {
    separator: Vec<u8>,
    keep_left: bool,
    line: Vec<u8>,
    /// Of left lines without a partner, and with one.
    counters: Option<[Counter; 2]>,
}

impl Pairs {
    fn emit(&mut self, key: &[u8], left: &[u8], rights: &[u8], out: &mut Output<'_>) -> Result<()> {
        let counters = match &self.counters {
            Some(counters) => counters,
            None => {
                let counter = |name| out.task().counter("Join", name);
                self.counters
                    .insert([counter("unmatched left lines")?, counter("matched left lines")?])
            }
        };
        counters[usize::from(!rights.is_empty())].add(1);
        let Some(rights) = rights.strip_suffix(b"\n").or(self.keep_left.then_some(b"")) else {
            return Ok(());
        };
        for right in rights.split(|byte| *byte == b'\n') {
            self.line.clear();
            [left, &self.separator, right]
                .iter()
                .for_each(|part| self.line.extend_from_slice(part));
            out.emit(key, &self.line)?;
        }
        Ok(())
    }
}

// The reduce-side join is a secondary sort: a byte after the key puts the right side first.
const RIGHT: u8 = 0;
const LEFT: u8 = 1;

struct Tag(Vec<u8>);

impl Mapper for Tag {
    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()> {
        key.clone_into(&mut self.0);
        self.0.push(if out.task().input_index() == 0 { LEFT } else { RIGHT });
        if is_blank(key, value) { Ok(()) } else { out.emit(&self.0, value) }
    }
}

fn untag(key: &[u8]) -> (&[u8], u8) {
    key.split_last().map_or((key, RIGHT), |(tag, key)| (key, *tag))
}

struct Tagged;

impl Order for Tagged {
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        untag(a).cmp(&untag(b))
    }

    fn prefix(&self, key: &[u8]) -> u64 {
        ByteOrder.prefix(untag(key).0)
    }
}

impl Partitioner for Tagged {
    fn partition(&self, key: &[u8], value: &[u8], partitions: u32) -> u32 {
        HashPartitioner.partition(untag(key).0, value, partitions)
    }
}

struct ReduceJoin {
    pairs: Pairs,
    rights: Rights,
}

impl Reducer for ReduceJoin {
    fn reduce(&mut self, _: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        self.rights.0.clear();
        while let Some((key, value)) = values.next_record()? {
            match untag(key) {
                (_, RIGHT) => self.rights.push(value),
                (key, _) => self.pairs.emit(key, value, &self.rights.0, out)?,
            }
        }
        Ok(())
    }
}

struct HashJoin {
    pairs: Pairs,
    lines: Lines,
    table: HashMap<Vec<u8>, Rights>,
}

impl Mapper for HashJoin {
    fn set_up(&mut self, task: &Task) -> Result<()> {
        for file in task.side_input(0) {
            let mut right = task.open(&file, &self.lines)?;
            while right.advance()? {
                if !is_blank(right.key(), right.value()) {
                    self.table.entry_ref(right.key()).or_default().push(right.value());
                }
                task.note_activity();
            }
        }
        Ok(())
    }

    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()> {
        let rights = self.table.get(key).map_or(&[][..], |rights| &rights.0);
        if is_blank(key, value) { Ok(()) } else { self.pairs.emit(key, value, rights, out) }
    }
}

struct MergeJoin {
    pairs: Pairs,
    lines: Lines,
}

/// One file of a merge join. Wrong order or a stray key would lose pairs in silence.
struct Aligned<'a> {
    side: &'a str,
    records: &'a mut dyn Records,
    task: &'a Task,
    key: Vec<u8>,
}

impl Aligned<'_> {
    fn advance(&mut self) -> Result<bool> {
        while self.records.advance()? {
            let (key, task) = (self.records.key(), self.task);
            if is_blank(key, self.records.value()) {
                continue;
            } else if key < &self.key[..]
                || HashPartitioner.partition(key, b"", task.maps()) != task.index()
            {
                fatal!(
                    "a merge join needs files that are sorted and hash-partitioned alike, and {} file \
                     {} is not, at offset {}; use another strategy",
                    self.side,
                    task.index(),
                    self.records.offset()
                );
            }
            key.clone_into(&mut self.key);
            task.note_activity();
            return Ok(true);
        }
        Ok(false)
    }
}

impl RecordLoop for MergeJoin {
    fn run(&mut self, left: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let (task, files) = (out.task(), out.task().side_input(0));
        if files.len() != task.maps() as usize {
            fatal!(
                "a merge join needs as many left files as right ones, not {} and {}",
                task.maps(),
                files.len()
            );
        }
        let mut right = task.open(&files[task.index() as usize], &self.lines)?;
        let mut right = Aligned { side: "right", records: &mut *right, task, key: Vec::new() };
        let mut left = Aligned { side: "left", records: left, task, key: Vec::new() };
        let (mut more, mut rights, mut key) = (right.advance()?, Rights::default(), Vec::new());
        while left.advance()? {
            if left.key != key {
                rights.0.clear();
                left.key.clone_into(&mut key);
            }
            while more && right.key <= key {
                if right.key == key {
                    rights.push(right.records.value());
                }
                more = right.advance()?;
            }
            self.pairs.emit(&key, left.records.value(), &rights.0, out)?;
        }
        // What is left could still be out of order.
        while more {
            more = right.advance()?;
        }
        Ok(())
    }
}
