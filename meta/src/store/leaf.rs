//! A page of records in key order: two allocations, however many records it holds.

use std::cmp::Ordering;
use std::ops::Range;

const KEY_LEN_BITS: u32 = 10;
/// A page grows by this much at a time, so that it is never much larger than its records.
const GROWTH_BYTES: usize = 128;
/// How many records from its guess a search looks next, if the guess was wrong.
const NEAR: usize = 8;

/// Compares two keys byte by byte. Keys mostly differ within a few bytes, for which a call to
/// `memcmp` costs more than it saves.
pub(super) fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let difference = one.iter().zip(other).find(|(one, other)| one != other);
    difference.map_or(one.len().cmp(&other.len()), |(one, other)| one.cmp(other))
}

/// The first 16 bytes of a key of `length` bytes, as a number, padded with zeros. Of two keys with
/// different heads, that with the smaller head sorts first. `bytes` may go on past the key, which
/// lets one load fetch the head.
fn head(bytes: &[u8], length: usize) -> u128 {
    let start = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    u128::from_be_bytes(start) & !u128::MAX.unbounded_shr(8 * length as u32)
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

    /// The records in `range` whose value has a second byte that `passes`. No record is cut out of
    /// the page before that test, so this is much faster than a filter of all records. It may also
    /// yield records whose value is shorter.
    pub(super) fn sieve<'a>(
        &'a self,
        range: Range<usize>,
        passes: &[bool; 256],
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let passes = move |slot: &u32| {
            let value = (slot >> KEY_LEN_BITS) + slot % (1 << KEY_LEN_BITS);
            self.bytes.get(value as usize + 1).is_none_or(|byte| passes[usize::from(*byte)])
        };
        let passed =
            self.slots[range.clone()].iter().zip(range).filter(move |(slot, _)| passes(slot));
        passed.filter_map(|(_, index)| self.record(index))
    }

    /// Where the run of keys that start with `prefix` ends, if it begins at `start`.
    pub(super) fn end_of_prefix(&self, start: usize, prefix: &[u8]) -> usize {
        let has_prefix = |slot: &u32| self.key(*slot).starts_with(prefix);
        match self.slots.last().is_none_or(has_prefix) {
            true => self.len(),
            false => start + self.slots[start..].partition_point(has_prefix),
        }
    }

    pub(super) fn find(&self, key: &[u8]) -> Result<usize, usize> {
        // Ids rise, so most new keys go at the end.
        let last = self.slots.last().map(|last| self.key(*last));
        let Some(last) = last.filter(|last| compare(last, key).is_ge()) else {
            return Err(self.len());
        };
        let Range { start, end } = self.likely_range(key, last).unwrap_or(0..self.len());
        if end - start == 1 && compare(self.key(self.slots[start]), key).is_eq() {
            return Ok(start);
        }
        // Comparing heads takes no branch that the processor could mispredict.
        let wanted = head(key, key.len());
        let found = self.slots[start..end].binary_search_by(|slot| {
            let stored = self.key(*slot);
            match head(&self.bytes[(slot >> KEY_LEN_BITS) as usize..], stored.len()) {
                same if same == wanted => stored.cmp(key),
                other => other.cmp(&wanted),
            }
        });
        found.map(|index| start + index).map_err(|index| start + index)
    }

    /// Narrows down where `key` belongs, in a page whose keys are short enough to be numbers.
    ///
    /// Among millions of rows, nearly every step of a binary search misses the processor's caches.
    /// Ids are about evenly spread, so a guess from the first and the `last` key saves most steps.
    fn likely_range(&self, key: &[u8], last: &[u8]) -> Option<Range<usize>> {
        let first = self.key(self.slots[0]);
        if key.len() > 8 || first.len() != key.len() || last.len() != key.len() {
            return None;
        }
        let number = |key: &[u8]| key.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let [key_at, last_at] = [key, last].map(|key| number(key).saturating_sub(number(first)));
        let guess = key_at.checked_mul(self.len() as u64 - 1)?.checked_div(last_at)? as usize;
        let order = |index: usize| compare(self.key(self.slots[index]), key);
        let mut range = match order(guess) {
            Ordering::Equal => return Some(guess..guess + 1),
            Ordering::Less => guess + 1..self.len(),
            Ordering::Greater => 0..guess,
        };
        for near in [guess.wrapping_sub(NEAR), guess + NEAR] {
            if range.contains(&near) {
                if order(near).is_lt() { range.start = near + 1 } else { range.end = near + 1 }
            }
        }
        Some(range)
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
