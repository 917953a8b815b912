//! A page of records in key order: two allocations, however many records it holds.

use std::cmp::Ordering;
use std::ops::Range;

const KEY_LEN_BITS: u32 = 10;
/// A page grows by this much at a time, so that it is never much larger than its records.
const GROWTH_BYTES: usize = 128;

/// Compares two keys byte by byte. Keys mostly differ within a few bytes, for which a call to
/// `memcmp` costs more than it saves.
pub(super) fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let difference = one.iter().zip(other).find(|(one, other)| one != other);
    difference.map_or(one.len().cmp(&other.len()), |(one, other)| one.cmp(other))
}

#[derive(Clone, Default)]
pub(super) struct Leaf {
    /// Each record's key and then its value.
    bytes: Vec<u8>,
    /// For each record: its offset in `bytes` in the high bits, and the length of its key in the
    /// low bits.
    slots: Vec<u32>,
}

impl Leaf {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn record(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let key = self.key(*self.slots.get(index)?);
        Some((key, &self.bytes[self.span(index)][key.len()..]))
    }

    pub(super) fn find(&self, key: &[u8]) -> Result<usize, usize> {
        // Ids rise, so most new keys go at the end.
        if self.slots.last().is_none_or(|last| compare(self.key(*last), key).is_lt()) {
            return Err(self.len());
        }
        self.slots.binary_search_by(|slot| compare(self.key(*slot), key))
    }

    /// Stores a record at the place that [`Leaf::find`] gave for its key.
    pub(super) fn put(&mut self, place: Result<usize, usize>, key: &[u8], value: &[u8]) {
        let index = place.unwrap_or_else(|index| {
            if self.slots.len() == self.slots.capacity() {
                self.slots.reserve_exact(16);
            }
            self.slots.insert(index, (self.start(index) << KEY_LEN_BITS | key.len()) as u32);
            index
        });
        let start = self.start(index);
        self.resize_record(index, key.len() + value.len());
        self.bytes[start..][..key.len()].copy_from_slice(key);
        self.bytes[start + key.len()..][..value.len()].copy_from_slice(value);
    }

    /// Adds a record at the end, unless its key is out of order.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> bool {
        if self.slots.last().is_some_and(|last| compare(self.key(*last), key).is_ge()) {
            return false;
        }
        self.slots.push((self.bytes.len() << KEY_LEN_BITS | key.len()) as u32);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        true
    }

    /// Moves the records into a new page with no spare capacity. This page keeps its buffers for
    /// reuse.
    pub(super) fn take(&mut self) -> Leaf {
        let full = self.clone();
        self.bytes.clear();
        self.slots.clear();
        full
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.resize_record(index, 0);
        self.slots.remove(index);
    }

    /// Moves the records from `index` on into a new page.
    pub(super) fn split_off(&mut self, index: usize) -> Leaf {
        let start = self.start(index);
        let mut right =
            Leaf { bytes: self.bytes.split_off(start), slots: self.slots.split_off(index) };
        right.slots.iter_mut().for_each(|slot| *slot -= (start << KEY_LEN_BITS) as u32);
        self.bytes.shrink_to_fit();
        self.slots.shrink_to_fit();
        right
    }

    pub(super) fn append(&mut self, right: &Leaf) {
        let shift = (self.bytes.len() << KEY_LEN_BITS) as u32;
        self.slots.extend(right.slots.iter().map(|slot| slot + shift));
        self.bytes.reserve_exact(right.bytes.len());
        self.bytes.extend_from_slice(&right.bytes);
    }

    fn resize_record(&mut self, index: usize, size: usize) {
        let (old, total) = (self.span(index), self.bytes.len());
        if old.len() == size {
            return;
        }
        let new_total = total - old.len() + size;
        if new_total > self.bytes.capacity() {
            self.bytes.reserve_exact(new_total - total + GROWTH_BYTES);
        }
        self.bytes.resize(total.max(new_total), 0);
        self.bytes.copy_within(old.end..total, old.start + size);
        self.bytes.truncate(new_total);
        let shift = (size.wrapping_sub(old.len()) << KEY_LEN_BITS) as u32;
        self.slots[index + 1..].iter_mut().for_each(|slot| *slot = slot.wrapping_add(shift));
    }

    fn key(&self, slot: u32) -> &[u8] {
        &self.bytes[(slot >> KEY_LEN_BITS) as usize..][..slot as usize % (1 << KEY_LEN_BITS)]
    }

    fn start(&self, index: usize) -> usize {
        self.slots.get(index).map_or(self.bytes.len(), |slot| (slot >> KEY_LEN_BITS) as usize)
    }

    fn span(&self, index: usize) -> Range<usize> {
        self.start(index)..self.start(index + 1)
    }
}
