//! The sort buffer: records fill it from the front, and their index entries from the back.
//!
//! ```text
//! | record | record | record |   free   | entry | entry | entry |
//!
//! record: key length, value length, key, value
//! entry:  partition (32 bits), key prefix (64 bits), record offset (32 bits)
//! ```
//!
//! The buffer is full when the two ends meet, so small and large records use it equally well.
//!
//! Sorting the records themselves would miss the processor's cache at nearly every comparison. An
//! entry is one 128-bit number, so sorting the entries touches no record. Only records with equal
//! partitions and prefixes, such as the keys `watermelon` and `watermelons`, are compared in full.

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
const PREFETCH_RECORDS: usize = 32;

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

/// Brings the records of the next few entries into the processor's cache. Sorted entries point all
/// over the buffer. These loads do not depend on each other, so they wait for memory at the same
/// time, where reading the records one by one would wait for each.
fn prefetch(records: &[u8], entries: &[Entry], record_bytes: usize) {
    let byte = |entry, at: usize| records.get(offset(entry) + at).copied().unwrap_or(0);
    let places = [0, record_bytes.min(128) / 2, record_bytes.min(128)];
    let loads =
        entries.iter().take(PREFETCH_RECORDS).flat_map(|entry| places.map(|at| byte(entry, at)));
    std::hint::black_box(loads.fold(0, |all, byte| all | byte));
}

impl SortBuffer {
    /// `bytes` must be less than 4 GiB, since an entry has 32 bits for the offset.
    pub(super) fn new(bytes: usize) -> io::Result<SortBuffer> {
        Ok(SortBuffer { memory: super::pages(bytes)?, records_end: 0, entries_start: bytes })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records_end == 0
    }

    pub(super) fn clear(&mut self) {
        (self.records_end, self.entries_start) = (0, self.memory.len());
    }

    /// Adds a record, and returns whether there was room for it.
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
            // Many equal prefixes are usually one key repeated, so checking first saves the sort.
            let is_sorted = |start: usize| {
                let part = &tied[start..tied.len().min(start + PREFETCH_RECORDS)];
                prefetch(records, part, 0);
                part.is_sorted_by(|a, b| order.compare(key(a), key(b)).is_le())
            };
            if !(0..tied.len() - 1).step_by(PREFETCH_RECORDS - 1).all(is_sorted) {
                tied.sort_unstable_by(|a, b| order.compare(key(a), key(b)));
            }
        }
    }

    /// The records of some partitions, in order. The buffer must have been sorted.
    pub(super) fn records(&self, partitions: Range<u32>) -> SortedRecords<'_> {
        let (records, entries) = self.memory.split_at(self.entries_start);
        let entries: &[Entry] = entries.as_chunks().0;
        let start_of =
            |partition| entries.partition_point(|e| ((number(e) >> 96) as u32) < partition);
        let entries = &entries[start_of(partitions.start)..start_of(partitions.end)];
        SortedRecords { records, entries, key: 0..0, value: 0..0 }
    }
}

pub(super) struct SortedRecords<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
    key: Range<usize>,
    value: Range<usize>,
}

impl Records for SortedRecords<'_> {
    fn advance(&mut self) -> Result<bool> {
        if self.entries.len().is_multiple_of(PREFETCH_RECORDS) {
            prefetch(self.records, self.entries, self.value.end - self.key.start);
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
