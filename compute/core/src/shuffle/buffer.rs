//! The sort buffer: records fill it from the front, and their entries from the back.
//!
//! An entry is one number, made of the partition, the key's prefix and the record's offset. Sorting
//! those touches no record, and leaves only runs of equal prefixes to be compared in full.

use std::io;
use std::ops::Range;

use keelfs_formats::input::Records;
use keelfs_job_protocol::error::Result;
use memmap2::MmapMut;
use prost::encoding::{encode_varint, encoded_len_varint};

use super::run::locate;
use crate::order::Order;

type Entry = [u8; 16];

/// How many records are brought into the processor's cache together.
const WARMED: usize = 32;

pub(super) struct SortBuffer {
    memory: MmapMut,
    records_end: usize,
    entries_start: usize,
}

fn number(entry: &Entry) -> u128 {
    u128::from_ne_bytes(*entry)
}

fn offset(entry: &Entry) -> usize {
    number(entry) as u32 as usize
}

/// Sorted entries lead all over the buffer. These loads do not depend on each other, so they wait for
/// memory at the same time, where taking the records one by one would wait for each.
fn warm(records: &[u8], entries: &[Entry], record_bytes: usize) {
    let byte = |entry, at: usize| records.get(offset(entry) + at).copied().unwrap_or(0);
    let places = [0, record_bytes.min(128) / 2, record_bytes.min(128)];
    let loads = entries.iter().take(WARMED).flat_map(|entry| places.map(|at| byte(entry, at)));
    std::hint::black_box(loads.fold(0, |all, byte| all | byte));
}

impl SortBuffer {
    /// `bytes` is less than 4 GiB.
    pub(super) fn new(bytes: usize) -> io::Result<SortBuffer> {
        Ok(SortBuffer { memory: super::pages(bytes)?, records_end: 0, entries_start: bytes })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records_end == 0
    }

    pub(super) fn clear(&mut self) {
        (self.records_end, self.entries_start) = (0, self.memory.len());
    }

    /// Returns whether there was room.
    pub(super) fn push(&mut self, partition: u32, prefix: u64, key: &[u8], value: &[u8]) -> bool {
        let lengths = [key.len() as u64, value.len() as u64];
        let head = encoded_len_varint(lengths[0]) + encoded_len_varint(lengths[1]);
        let end = self.records_end + head + key.len() + value.len();
        if end + size_of::<Entry>() > self.entries_start {
            return false;
        }
        let mut record = &mut self.memory[self.records_end..end];
        lengths.into_iter().for_each(|length| encode_varint(length, &mut record));
        record[..key.len()].copy_from_slice(key);
        record[key.len()..].copy_from_slice(value);

        let entry =
            u128::from(partition) << 96 | u128::from(prefix) << 32 | self.records_end as u128;
        (self.records_end, self.entries_start) = (end, self.entries_start - size_of::<Entry>());
        self.memory[self.entries_start..][..size_of::<Entry>()]
            .copy_from_slice(&entry.to_ne_bytes());
        true
    }

    pub(super) fn sort(&mut self, order: &dyn Order) {
        let (records, entries) = self.memory.split_at_mut(self.entries_start);
        let entries: &mut [Entry] = entries.as_chunks_mut().0;
        entries.sort_unstable_by_key(number);
        let key = |entry: &Entry| &records[locate(records, offset(entry)).0];
        for tied in entries.chunk_by_mut(|a, b| number(a) >> 32 == number(b) >> 32) {
            // A long run is usually one key many times.
            let is_sorted = |start: usize| {
                let part = &tied[start..tied.len().min(start + WARMED)];
                warm(records, part, 0);
                part.is_sorted_by(|a, b| order.compare(key(a), key(b)).is_le())
            };
            if !(0..tied.len() - 1).step_by(WARMED - 1).all(is_sorted) {
                tied.sort_unstable_by(|a, b| order.compare(key(a), key(b)));
            }
        }
    }

    /// The records of some partitions, once they are sorted.
    pub(super) fn records(&self, partitions: Range<u32>) -> Sorted<'_> {
        let (records, entries) = self.memory.split_at(self.entries_start);
        let entries: &[Entry] = entries.as_chunks().0;
        let start_of =
            |partition| entries.partition_point(|e| ((number(e) >> 96) as u32) < partition);
        let entries = &entries[start_of(partitions.start)..start_of(partitions.end)];
        Sorted { records, entries, key: 0..0, value: 0..0 }
    }
}

pub(super) struct Sorted<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
    key: Range<usize>,
    value: Range<usize>,
}

impl Records for Sorted<'_> {
    fn advance(&mut self) -> Result<bool> {
        if self.entries.len().is_multiple_of(WARMED) {
            warm(self.records, self.entries, self.value.end - self.key.start);
        }
        let Some(entry) = self.entries.split_off_first() else { return Ok(false) };
        (self.key, self.value) = locate(self.records, offset(entry));
        Ok(true)
    }

    fn key(&self) -> &[u8] {
        &self.records[self.key.clone()]
    }

    fn value(&self) -> &[u8] {
        &self.records[self.value.clone()]
    }
}
