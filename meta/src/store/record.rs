//! The form of a record in memory, which leaves out the bytes that it shares with its page.
//!
//! Neighbouring rows are much alike. Their ids differ only in the lowest bytes, and files that were
//! made together have the same owner and nearly the same time. So each page has a [`Pattern`], and
//! a record stores only how it differs from that:
//!
//! ```text
//!            key             value
//! pattern    03 12 34 00     18 01 20 01 30 07 90 01 3f
//! record     03 12 34 9a     18 01 20 01 30 2c 90 01 3f
//! stored              9a                    2c             and the counts 3, 5 and 3
//! ```
//!
//! A record does not depend on its neighbours, so a search or a change decodes no other. An image
//! has the records in full, so this form can change freely.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// The most bytes that a key shares with the pattern. The count takes three bits of a slot.
const KEY_SHARED_MAX: usize = 7;
/// The most bytes that either end of a value shares. The two counts take one byte.
const VALUE_SHARED_MAX: usize = 15;

/// A key or a value in one piece. Only a long one takes an allocation.
pub type Joined = SmallVec<[u8; 64]>;

/// Compares two keys byte by byte. Keys mostly differ within a few bytes, for which a call to
/// `memcmp` costs more than it saves.
pub(super) fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let difference = one.iter().zip(other).find(|(one, other)| one != other);
    difference.map_or(one.len().cmp(&other.len()), |(one, other)| one.cmp(other))
}

/// The bytes that a page's records are likely to have. Any pattern is correct for any record.
#[derive(Clone, Default)]
pub(super) struct Pattern {
    pub(super) key_start: [u8; KEY_SHARED_MAX + 1],
    value_start: [u8; VALUE_SHARED_MAX],
    value_end: [u8; VALUE_SHARED_MAX],
}

impl Pattern {
    pub(super) fn of(key: &[u8], value: &[u8]) -> Pattern {
        let mut pattern = Pattern::default();
        let copy = |(to, from): (&mut u8, &u8)| *to = *from;
        pattern.key_start.iter_mut().zip(key).for_each(copy);
        pattern.value_start.iter_mut().zip(value).for_each(copy);
        pattern.value_end.iter_mut().rev().zip(value.iter().rev()).for_each(copy);
        pattern
    }

    /// How many bytes at the start of `key` need not be stored. They all belong to the number with
    /// which the key begins, so that a name is always in one piece and can be lent out.
    pub(super) fn shared_by_key(&self, key: &[u8]) -> usize {
        let number_bytes =
            key.first().filter(|digits| **digits <= 8).map_or(0, |digits| 1 + digits);
        let start = &self.key_start[..KEY_SHARED_MAX.min(number_bytes.into())];
        count_equal(start.iter().zip(key))
    }

    /// The byte that counts what the two ends of `value` share, and the bytes between them.
    pub(super) fn shorten<'a>(&self, value: &'a [u8]) -> (u8, &'a [u8]) {
        let start = count_equal(self.value_start.iter().zip(value));
        let end = count_equal(self.value_end.iter().rev().zip(value[start..].iter().rev()));
        ((start << 4 | end) as u8, &value[start..value.len() - end])
    }
}

fn count_equal<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    pairs.take_while(|(one, other)| one == other).count()
}

/// A key in two pieces, of which the first is in the pattern.
#[derive(Clone, Copy)]
pub struct StoredKey<'a> {
    pub(super) shared: &'a [u8],
    pub(super) own: &'a [u8],
}

impl<'a> StoredKey<'a> {
    pub fn pieces(self) -> [&'a [u8]; 2] {
        [self.shared, self.own]
    }

    pub fn joined(self) -> Joined {
        join(self.pieces())
    }

    pub(super) fn len(self) -> usize {
        self.shared.len() + self.own.len()
    }

    /// Takes off the first byte, which the key must have.
    pub(super) fn take_byte(&mut self) -> u8 {
        let first = self.shared.split_off_first().or_else(|| self.own.split_off_first());
        *first.expect("the key was written whole")
    }

    pub(super) fn compare(self, key: &[u8]) -> Ordering {
        let (start, rest) = key.split_at(self.shared.len().min(key.len()));
        compare(self.shared, start).then_with(|| compare(self.own, rest))
    }

    pub(super) fn strip_prefix(self, prefix: &[u8]) -> Option<StoredKey<'a>> {
        let (start, rest) = prefix.split_at(self.shared.len().min(prefix.len()));
        Some(StoredKey {
            shared: self.shared.strip_prefix(start)?,
            own: self.own.strip_prefix(rest)?,
        })
    }
}

impl<'a> From<&'a [u8]> for StoredKey<'a> {
    fn from(own: &'a [u8]) -> StoredKey<'a> {
        StoredKey { shared: &[], own }
    }
}

/// A value as `Pattern::shorten` left it.
#[derive(Clone, Copy)]
pub struct StoredValue<'a> {
    pub(super) pattern: &'a Pattern,
    pub(super) counts: u8,
    pub(super) own: &'a [u8],
}

impl<'a> StoredValue<'a> {
    pub fn pieces(self) -> [&'a [u8]; 3] {
        let Pattern { value_start, value_end, .. } = self.pattern;
        let (start, end) = (usize::from(self.counts >> 4), usize::from(self.counts & 15));
        [&value_start[..start], self.own, &value_end[VALUE_SHARED_MAX - end..]]
    }

    pub fn joined(self) -> Joined {
        join(self.pieces())
    }
}

fn join<const N: usize>(pieces: [&[u8]; N]) -> Joined {
    let mut joined = Joined::with_capacity(pieces.iter().map(|piece| piece.len()).sum());
    pieces.iter().for_each(|piece| joined.extend_from_slice(piece));
    joined
}

pub type Record<'a> = (StoredKey<'a>, StoredValue<'a>);
