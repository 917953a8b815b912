//! A page of records in key order: two allocations, however many records it holds.

use std::cmp::Ordering;
use std::ops::Range;

use super::record::{Pattern, Record, StoredKey, StoredValue};

/// A page grows by this much at a time, so that it is never much larger than its records.
const GROWTH_BYTES: usize = 128;
/// How many records from its guess a search looks next, if the guess was wrong.
const NEAR: usize = 8;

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

/// Where a record starts in its page, how many bytes its key shares with the pattern, and how many
/// more it has. They take 20, 3 and 9 bits.
#[derive(Clone, Copy)]
struct Slot(u32);

impl Slot {
    const OFFSET_SHIFT: u32 = 12;

    fn new(offset: usize, shared: usize, own: usize) -> Slot {
        debug_assert!(offset < 1 << 20 && shared < 8 && own < 512);
        Slot((offset << Slot::OFFSET_SHIFT | shared << 9 | own) as u32)
    }

    fn offset(self) -> usize {
        (self.0 >> Slot::OFFSET_SHIFT) as usize
    }

    fn shared(self) -> usize {
        self.0 as usize >> 9 & 7
    }

    fn own(self) -> usize {
        self.0 as usize & 511
    }
}

#[derive(Clone, Default)]
pub(super) struct Leaf {
    pattern: Pattern,
    /// For each record: its key's own bytes, its value's counts, and its value's own bytes.
    bytes: Vec<u8>,
    slots: Vec<Slot>,
}

impl Leaf {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.slots[..])
    }

    pub(super) fn record(&self, index: usize) -> Option<Record<'_>> {
        let key = self.key(*self.slots.get(index)?);
        let (counts, own) = self.bytes[self.span(index)][key.own.len()..].split_first()?;
        Some((key, StoredValue { pattern: &self.pattern, counts: *counts, own }))
    }

    /// The records in `range` whose value has a second byte that `passes`. No record is cut out of
    /// the page before that test, so this is much faster than a filter of all records. It also
    /// yields the few records whose second byte is not the first of their own.
    pub(super) fn sieve<'a>(
        &'a self,
        range: Range<usize>,
        passes: &[bool; 256],
    ) -> impl Iterator<Item = Record<'a>> {
        let passes = move |index: &usize| {
            let slot = self.slots[*index];
            match self.bytes[slot.offset() + slot.own()..self.start(index + 1)] {
                [0x10..0x20, second, ..] => passes[usize::from(second)],
                _ => true,
            }
        };
        range.filter(passes).filter_map(|index| self.record(index))
    }

    /// Where the run of keys that start with `prefix` ends, if it begins at `start`.
    pub(super) fn end_of_prefix(&self, start: usize, prefix: &[u8]) -> usize {
        let has_prefix = |slot: &Slot| self.key(*slot).strip_prefix(prefix).is_some();
        match self.slots.last().is_none_or(has_prefix) {
            true => self.len(),
            false => start + self.slots[start..].partition_point(has_prefix),
        }
    }

    pub(super) fn find(&self, key: &[u8]) -> Result<usize, usize> {
        // Ids rise, so most new keys go at the end.
        if self.ends_before(key) {
            return Err(self.len());
        }
        let wanted = head(key, key.len());
        let Range { start, end } = self.likely_range(key, wanted).unwrap_or(0..self.len());
        // Comparing heads takes no branch that the processor could mispredict.
        let found = self.slots[start..end].binary_search_by(|slot| match self.head(*slot) {
            same if same == wanted => self.key(*slot).compare(key),
            other => other.cmp(&wanted),
        });
        found.map(|index| start + index).map_err(|index| start + index)
    }

    pub(super) fn ends_before(&self, key: &[u8]) -> bool {
        self.slots.last().is_none_or(|last| self.key(*last).compare(key).is_lt())
    }

    /// Narrows down where `key` belongs, in a page whose keys are short enough to be numbers.
    /// `wanted` is its head.
    ///
    /// Among millions of rows, nearly every step of a binary search misses the processor's caches.
    /// Ids are about evenly spread, so a guess from the first and the last key saves most steps.
    fn likely_range(&self, key: &[u8], wanted: u128) -> Option<Range<usize>> {
        let ends = [self.slots[0], self.slots[self.len() - 1]];
        if key.len() > 8 || ends.iter().any(|slot| self.key(*slot).len() != key.len()) {
            return None;
        }
        let number = |head: u128| head.unbounded_shr(128 - 8 * key.len() as u32) as u64;
        let [first, last] = ends.map(|slot| number(self.head(slot)));
        let key_at = number(wanted).saturating_sub(first);
        let guess = key_at.checked_mul(self.len() as u64 - 1)?.checked_div(last - first)? as usize;
        let order = |index: usize| self.key(self.slots[index]).compare(key);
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
        if self.slots.is_empty() {
            self.pattern = Pattern::of(key, value);
        }
        let shared = self.pattern.shared_by_key(key);
        let (key, (counts, value)) = (&key[shared..], self.pattern.shorten(value));
        let index = place.unwrap_or_else(|index| {
            if self.slots.len() == self.slots.capacity() {
                self.slots.reserve_exact(16);
            }
            self.slots.insert(index, Slot::new(self.start(index), shared, key.len()));
            index
        });
        self.resize_record(index, key.len() + 1 + value.len());
        let span = self.span(index);
        let record = &mut self.bytes[span];
        record[..key.len()].copy_from_slice(key);
        record[key.len()] = counts;
        record[key.len() + 1..].copy_from_slice(value);
    }

    /// Adds a record whose key is greater than all others. The page's buffers grow in large steps.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) {
        if self.slots.is_empty() {
            self.pattern = Pattern::of(key, value);
        }
        self.push_with_pattern(key, value);
    }

    fn push_with_pattern(&mut self, key: &[u8], value: &[u8]) {
        let (shared, (counts, value)) =
            (self.pattern.shared_by_key(key), self.pattern.shorten(value));
        self.slots.push(Slot::new(self.bytes.len(), shared, key.len() - shared));
        self.bytes.extend_from_slice(&key[shared..]);
        self.bytes.push(counts);
        self.bytes.extend_from_slice(value);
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

    /// The index that divides the bytes most evenly, in a page of two or more records.
    pub(super) fn middle(&self) -> usize {
        let half = self.bytes.len() / 2;
        let after = self.slots.partition_point(|slot| slot.offset() <= half);
        let is_nearer_before = half - self.start(after - 1) < self.start(after) - half;
        (after - usize::from(is_nearer_before)).clamp(1, self.len() - 1)
    }

    /// Moves the records from `index` on into a new page.
    pub(super) fn split_off(&mut self, index: usize) -> Leaf {
        let right = Leaf::of(self.records(index..self.len()).collect());
        *self = Leaf::of(self.records(0..index).collect());
        right
    }

    pub(super) fn append(&mut self, right: &Leaf) {
        *self =
            Leaf::of(self.records(0..self.len()).chain(right.records(0..right.len())).collect());
    }

    /// A page of `records`, with the middle one as its pattern. A pattern that dates from a page's
    /// first insert is often that of a file which was still open, and so unlike the closed ones.
    fn of(records: Vec<Record<'_>>) -> Leaf {
        let mut leaf = Leaf::default();
        if let Some((key, value)) = records.get(records.len() / 2) {
            leaf.pattern = Pattern::of(&key.joined(), &value.joined());
        }
        for (key, value) in records {
            leaf.push_with_pattern(&key.joined(), &value.joined());
        }
        leaf.take()
    }

    fn records(&self, range: Range<usize>) -> impl Iterator<Item = Record<'_>> {
        range.filter_map(|index| self.record(index))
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
        debug_assert!(new_total < 1 << 20, "a slot's offset has 20 bits");
        let shift = (size.wrapping_sub(old.len()) << Slot::OFFSET_SHIFT) as u32;
        self.slots[index + 1..].iter_mut().for_each(|slot| slot.0 = slot.0.wrapping_add(shift));
    }

    fn key(&self, slot: Slot) -> StoredKey<'_> {
        let own = &self.bytes[slot.offset()..][..slot.own()];
        StoredKey { shared: &self.pattern.key_start[..slot.shared()], own }
    }

    fn head(&self, slot: Slot) -> u128 {
        let shared_bits = 8 * slot.shared() as u32;
        let shared = u64::from_be_bytes(self.pattern.key_start) & !(u64::MAX >> shared_bits);
        u128::from(shared) << 64 | head(&self.bytes[slot.offset()..], slot.own()) >> shared_bits
    }

    fn start(&self, index: usize) -> usize {
        self.slots.get(index).map_or(self.bytes.len(), |slot| slot.offset())
    }

    fn span(&self, index: usize) -> Range<usize> {
        self.start(index)..self.start(index + 1)
    }
}
