//! Partitions that are ranges of keys, so that the part files, read in order of name, are sorted.

use std::ops::Range;

use bytes::Bytes;

use crate::order::{Order, Partitioner};

/// A node of the trie costs kilobytes, and deeper nodes would save little beside a short binary
/// search.
const DEPTH_MAX: usize = 3;

/// The partitioner of a total order. Partition `n` starts at the key `points[n - 1]`.
pub(crate) struct TotalOrder<'a> {
    points: &'a [Bytes],
    lookup: Lookup<'a>,
}

enum Lookup<'a> {
    Trie(Trie),
    Search(&'a dyn Order),
}

/// Narrows the split points down to those that share a key's first bytes.
enum Trie {
    Leaf(Range<usize>),
    /// A child for each value of the next byte, and the partition of a key that ends here.
    Branch(Box<[Trie]>, usize),
}

impl<'a> TotalOrder<'a> {
    /// `points` must be sorted by `order`, or as bytes if that is `None`.
    pub(crate) fn new(points: &'a [Bytes], order: Option<&'a dyn Order>) -> TotalOrder<'a> {
        let trie = || Lookup::Trie(Trie::build(points, 0..points.len(), 0));
        TotalOrder { points, lookup: order.map_or_else(trie, Lookup::Search) }
    }
}

impl Trie {
    /// The points in `range` share their first `depth` bytes.
    fn build(points: &[Bytes], range: Range<usize>, depth: usize) -> Trie {
        if range.len() <= 2 || depth == DEPTH_MAX {
            return Trie::Leaf(range);
        }
        let through = |byte: Option<&u8>| {
            range.start + points[range.clone()].partition_point(|point| point.get(depth) <= byte)
        };
        let child = |byte: u8| {
            let start = through(byte.checked_sub(1).as_ref());
            Trie::build(points, start..through(Some(&byte)), depth + 1)
        };
        Trie::Branch((0..=u8::MAX).map(child).collect(), through(None))
    }

    fn find(&self, points: &[Bytes], key: &[u8], depth: usize) -> usize {
        match (self, key.get(depth)) {
            (Trie::Leaf(range), _) => {
                range.start + points[range.clone()].partition_point(|point| **point <= *key)
            }
            (Trie::Branch(children, _), Some(byte)) => {
                children[usize::from(*byte)].find(points, key, depth + 1)
            }
            (Trie::Branch(_, ended), None) => *ended,
        }
    }
}

impl Partitioner for TotalOrder<'_> {
    fn partition(&self, key: &[u8], _: &[u8], _: u32) -> u32 {
        let found = match &self.lookup {
            Lookup::Trie(trie) => trie.find(self.points, key, 0),
            Lookup::Search(order) => {
                self.points.partition_point(|point| order.compare(point, key).is_le())
            }
        };
        found as u32
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::order::ByteOrder;

    #[test]
    fn the_trie_agrees_with_a_search() {
        let mut random = StdRng::seed_from_u64(1);
        let mut key = || -> Bytes {
            let length = random.random_range(0..6);
            (0..length).map(|_| *[0, 1, b'a', 255].choose(&mut random).unwrap()).collect()
        };
        for count in [0, 1, 3, 20, 300] {
            let mut points: Vec<_> = (0..count).map(|_| key()).collect();
            points.sort();
            let [trie, search] = [None, Some(&ByteOrder as _)].map(|o| TotalOrder::new(&points, o));
            for key in (0..1000).map(|_| key()) {
                assert_eq!(trie.partition(&key, b"", 0), search.partition(&key, b"", 0), "{key:?}");
            }
        }
    }
}
