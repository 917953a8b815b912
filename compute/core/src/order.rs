//! The order of keys, and which reducer gets each key.

use std::cmp::Ordering;

/// A total order of keys. Any closure that compares two keys implements it.
pub trait Order: Send + Sync {
    /// Compares two keys.
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering;

    /// A number that saves most calls of `compare`. A key with a smaller prefix must sort first,
    /// and keys with equal prefixes are compared in full. The default gives every key 0.
    fn prefix(&self, _key: &[u8]) -> u64 {
        0
    }
}

impl<F: Fn(&[u8], &[u8]) -> Ordering + Send + Sync> Order for F {
    #[inline]
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self(a, b)
    }
}

/// Orders keys as strings of unsigned bytes.
#[derive(Clone, Copy, Debug)]
pub struct ByteOrder;

impl Order for ByteOrder {
    #[inline]
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        a.cmp(b)
    }

    #[inline]
    fn prefix(&self, key: &[u8]) -> u64 {
        match key.first_chunk() {
            Some(first) => u64::from_be_bytes(*first),
            None => {
                (0..).zip(key).fold(0, |sum, (at, byte)| sum | u64::from(*byte) << (56 - 8 * at))
            }
        }
    }
}

/// Chooses the reducer of a record.
pub trait Partitioner: Send + Sync {
    /// Returns the number of the record's reducer, which must be below `partitions`.
    fn partition(&self, key: &[u8], value: &[u8], partitions: u32) -> u32;
}

/// Sends a key where Hadoop's `HashPartitioner` sends the same `Text`.
#[derive(Clone, Copy, Debug)]
pub struct HashPartitioner;

impl Partitioner for HashPartitioner {
    #[inline]
    fn partition(&self, key: &[u8], _: &[u8], partitions: u32) -> u32 {
        if partitions == 1 { 0 } else { partition_of(java_hash(1, key), partitions) }
    }
}

/// Continues Java's hash of a byte array from `start`. The bytes count as signed, as in Java.
#[inline]
pub fn java_hash(start: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(start, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte as i8).into()))
}

/// Turns a hash into a partition, as Hadoop does.
#[inline]
pub fn partition_of(hash: i32, partitions: u32) -> u32 {
    (hash & i32::MAX) as u32 % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_hadoops() {
        let hashes = ["", "a", "hello", "é"].map(|key| java_hash(1, key.as_bytes()));
        assert_eq!(hashes, [1, 128, 127_791_473, -1017]);
        assert_eq!(HashPartitioner.partition("é".as_bytes(), b"", 10), 1);
    }

    #[test]
    fn prefixes_never_contradict_the_order() {
        let keys: [&[u8]; 7] = [b"", b"\0", b"a", b"a\0\x01", b"abcdefgh", b"abcdefghi", b"\xff"];
        assert!(keys.is_sorted() && keys.is_sorted_by_key(|key| ByteOrder.prefix(key)));
        assert_eq!(ByteOrder.prefix(b"ab"), ByteOrder.prefix(b"ab\0\0\0\0\0\0"));
    }
}
