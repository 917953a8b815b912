//! The three ways in which the records of a join meet.

use std::cmp::Ordering;
use std::iter::repeat_n;

use hashbrown::HashMap;
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::order::{ByteOrder, HashPartitioner, Order, Partitioner};
use keelfs_compute_core::part_file::PartFile;
use keelfs_compute_core::stages::{Mapper, Output, RecordLoop, RecordSink, Reducer, Values};
use keelfs_compute_core::task::Task;
use keelfs_formats::input::{InputFormat, Records};
use keelfs_formats::output::{Shape, Text};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use super::sides::{Pairing, Sides};

/// How many right records one bitmap of a hash join covers.
const BITMAP_RECORDS: usize = 1 << 20;

pub(super) fn reduce(sides: Sides, keep_left: bool) -> Logic {
    let pairs = JoinOutput::new(&sides, keep_left);
    (output(&sides).read_as_told(sides.inputs))
        .map(Tag { pairing: sides.pairing, key: Vec::new() })
        .partition(Tagged)
        .sort(Tagged)
        .group(|a: &[u8], b: &[u8]| untag(a).0.cmp(untag(b).0))
        .reduce(ReduceJoin { pairs, rights: RightRecords::default() })
}

/// The logic of a hash join. The counters must say how many right records have no partner, and no
/// one map knows that. So the maps write the output themselves, and send bitmaps of the right
/// records that they have matched to a reducer, which only counts.
pub(super) fn hash(sides: Sides, keep_left: bool) -> Logic {
    let (pairs, mut logic) = (JoinOutput::new(&sides, keep_left), output(&sides));
    logic.maps_write_parts = true;
    (logic.read_as_told(sides.inputs))
        .map_loop(HashJoin { pairs, right: sides.right, shape: sides.shape })
        .reduce(CountMatched)
}

pub(super) fn merge(sides: Sides, keep_left: bool) -> Logic {
    let pairs = JoinOutput::new(&sides, keep_left);
    (output(&sides).read_as_told(sides.inputs.unsplit()))
        .map_loop(MergeJoin { pairs, right: sides.right })
}

fn output(sides: &Sides) -> Logic {
    Logic::new().write(Text::separated_by(sides.pairing.separator())).shaped(sides.shape.clone())
}

/// The right values of one key, each after its length.
#[derive(Default)]
struct RightRecords {
    bytes: Vec<u8>,
    count: u32,
    has_matched: bool,
}

impl RightRecords {
    fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(value);
        self.count += 1;
    }

    fn values(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u32::from_le_bytes(*length) as usize)
        })
    }
}

/// The counters of one side's records without a partner, and of those with one.
fn counters(task: &Task, side: &str) -> Result<[Counter; 2]> {
    let counter = |state| task.counter("Join", &format!("{state} {side} lines"));
    Ok([counter("unmatched")?, counter("matched")?])
}

/// Emits the pairs of a join, and counts the records that have a partner and those that have none.
struct JoinOutput {
    pairing: Pairing,
    keep_left: bool,
    line: Vec<u8>,
    left: [Counter; 2],
    right: [Counter; 2],
}

impl JoinOutput {
    fn new(sides: &Sides, keep_left: bool) -> JoinOutput {
        let (line, left, right) = Default::default();
        JoinOutput { pairing: sides.pairing.clone(), keep_left, line, left, right }
    }

    fn set_up(&mut self, task: &Task) -> Result<()> {
        (self.left, self.right) = (counters(task, "left")?, counters(task, "right")?);
        Ok(())
    }

    /// Adds a right record to those of its key. One that can match nothing is only counted.
    fn add_right(&self, key: &[u8], value: &[u8], rights: &mut RightRecords) {
        if self.pairing.is_null(key) { self.right[0].add(1) } else { rights.push(value) }
    }

    fn emit(
        &mut self,
        left: (&[u8], &[u8]),
        rights: &mut RightRecords,
        out: &mut dyn RecordSink,
    ) -> Result<()> {
        rights.has_matched = true;
        self.left[usize::from(rights.count > 0)].add(1);
        if rights.count == 0 && self.keep_left {
            return self.pairing.emit(left, None, &mut self.line, out);
        }
        rights
            .values()
            .try_for_each(|right| self.pairing.emit(left, Some(right), &mut self.line, out))
    }

    /// Counts the right records of a key that is done with, and empties `rights` for the next.
    fn close(&self, rights: &mut RightRecords) {
        self.right[usize::from(rights.has_matched)].add(rights.count.into());
        rights.bytes.clear();
        (rights.count, rights.has_matched) = (0, false);
    }
}

// The reduce-side join is a secondary sort: a byte after the key puts the right side first.
const RIGHT: u8 = 0;
const LEFT: u8 = 1;

struct Tag {
    pairing: Pairing,
    key: Vec<u8>,
}

impl Mapper for Tag {
    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()> {
        key.clone_into(&mut self.key);
        self.key.push(if out.task().input_index() == 0 { LEFT } else { RIGHT });
        if self.pairing.is_blank(key, value) { Ok(()) } else { out.emit(&self.key, value) }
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
    pairs: JoinOutput,
    rights: RightRecords,
}

impl Reducer for ReduceJoin {
    fn set_up(&mut self, task: &Task) -> Result<()> {
        self.pairs.set_up(task)
    }

    fn reduce(&mut self, _: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        while let Some((key, value)) = values.next_record()? {
            match untag(key) {
                (key, RIGHT) => self.pairs.add_right(key, value, &mut self.rights),
                (key, _) => self.pairs.emit((key, value), &mut self.rights, out)?,
            }
        }
        self.pairs.close(&mut self.rights);
        Ok(())
    }
}

struct HashJoin {
    pairs: JoinOutput,
    right: Box<dyn InputFormat>,
    shape: Shape,
}

impl RecordLoop for HashJoin {
    fn run(&mut self, left: &mut dyn Records, out: &mut Output<'_>) -> Result<()> {
        let (task, pairing) = (out.task(), self.pairs.pairing.clone());
        self.pairs.left = counters(task, "left")?;
        // The keys are numbered as they are met, which is the same in every map. Number 0 stands
        // for null.
        let (mut numbers, mut keys) =
            (HashMap::<Vec<u8>, u32>::new(), vec![RightRecords::default()]);
        let mut nulls = 0;
        for file in task.side_input(0) {
            let mut right = task.open(&file, &*self.right)?;
            while right.advance()? {
                if pairing.is_null(right.key()) {
                    nulls += 1;
                } else if !pairing.is_blank(right.key(), right.value()) {
                    let number =
                        *numbers.entry_ref(right.key()).or_insert(keys.len() as u32) as usize;
                    keys.resize_with(keys.len().max(number + 1), RightRecords::default);
                    keys[number].push(right.value());
                }
                task.note_activity();
            }
        }
        let mut probe = |sink: &mut dyn RecordSink| {
            while left.advance()? {
                let (key, value) = (left.key(), left.value());
                if !pairing.is_blank(key, value) {
                    let rights = &mut keys[numbers.get(key).map_or(0, |number| *number as usize)];
                    self.pairs.emit((key, value), rights, sink)?;
                }
            }
            Ok(())
        };
        if task.reduces() == 0 {
            // A job that an older client submitted has no reducer, and the engine then writes the
            // part file.
            return probe(out);
        }
        let mut part =
            PartFile::new(task, Box::new(Text::separated_by(pairing.separator())), &self.shape)?;
        probe(&mut part)?;
        part.finish()?;

        let matched =
            keys.iter().flat_map(|rights| repeat_n(rights.has_matched, rights.count as usize));
        let matched: Vec<_> = matched.chain(repeat_n(false, nulls)).collect();
        for (number, records) in (0u32..).zip(matched.chunks(BITMAP_RECORDS)) {
            let byte =
                |eight: &[bool]| eight.iter().fold(0, |bits, bit| bits << 1 | u8::from(*bit));
            let key = [number, records.len() as u32].map(u32::to_be_bytes);
            out.emit(key.as_flattened(), &Vec::from_iter(records.chunks(8).map(byte)))?;
        }
        Ok(())
    }
}

/// Counts the right records that any map has matched. Each key holds the number of a bitmap, and
/// how many records that bitmap covers.
struct CountMatched;

impl Reducer for CountMatched {
    fn reduce(&mut self, key: &[u8], bitmaps: &mut Values<'_>, out: &mut Output<'_>) -> Result<()> {
        let mut union = vec![0; BITMAP_RECORDS / 8];
        while let Some(bitmap) = bitmaps.next_value()? {
            union.iter_mut().zip(bitmap).for_each(|(all, one)| *all |= one);
        }
        let records = u32::from_be_bytes(key[4..].try_into()?);
        let matched: u32 = union.into_iter().map(u8::count_ones).sum();
        let counters = counters(out.task(), "right")?;
        counters[0].add((records - matched).into());
        counters[1].add(matched.into());
        Ok(())
    }
}

struct MergeJoin {
    pairs: JoinOutput,
    right: Box<dyn InputFormat>,
}

/// One file of a merge join, whose keys are checked as they are read. A key out of order, or in the
/// wrong file, would silently lose pairs.
struct MergeInput<'a> {
    side: &'a str,
    records: &'a mut dyn Records,
    task: &'a Task,
    pairing: &'a Pairing,
    key: Vec<u8>,
}

impl MergeInput<'_> {
    fn advance(&mut self) -> Result<bool> {
        while self.records.advance()? {
            let (key, task) = (self.records.key(), self.task);
            if self.pairing.is_blank(key, self.records.value()) {
                continue;
            } else if self.pairing.is_null(key) {
                return Ok(true);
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
        self.pairs.set_up(task)?;
        let mut right = task.open(&files[task.index() as usize], &*self.right)?;
        let (pairing, pairs) = (&self.pairs.pairing.clone(), &mut self.pairs);
        let mut right =
            MergeInput { side: "right", records: &mut *right, task, pairing, key: Vec::new() };
        let mut left = MergeInput { side: "left", records: left, task, pairing, key: Vec::new() };
        let (mut more, mut rights, mut key) =
            (right.advance()?, RightRecords::default(), Vec::new());
        while left.advance()? {
            let record = (left.records.key(), left.records.value());
            if pairing.is_null(record.0) {
                pairs.emit(record, &mut RightRecords::default(), out)?;
                continue;
            } else if left.key != key {
                pairs.close(&mut rights);
                left.key.clone_into(&mut key);
            }
            while more && right.records.key() <= &key[..] {
                match right.records.key() == key {
                    true => rights.push(right.records.value()),
                    false => pairs.right[0].add(1),
                }
                more = right.advance()?;
            }
            pairs.emit(record, &mut rights, out)?;
        }
        pairs.close(&mut rights);
        // The rest of the right file is read too, since a key out of order there would mean a lost
        // pair.
        while more {
            pairs.right[0].add(1);
            more = right.advance()?;
        }
        Ok(())
    }
}
