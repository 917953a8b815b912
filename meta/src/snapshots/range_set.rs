//! A set of ranges of a file.

use std::collections::BTreeMap;
use std::ops::Range;

/// The ranges that an edit has dealt with. One commit can name the same range thousands of times,
/// and must not go through all that a version keeps there each time.
#[derive(Default)]
pub(crate) struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    /// Adds a range, and returns the parts of it that are new, in order.
    pub(crate) fn insert(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        if range.is_empty() {
            return Vec::new();
        }
        let (mut new, mut joined, mut end) = (Vec::new(), range.clone(), range.end);
        while let Some((&start, &stop)) = self.0.range(..=range.end).next_back()
            && stop >= range.start
        {
            self.0.remove(&start);
            new.extend((stop < end).then_some(stop..end));
            (end, joined) = (start, joined.start.min(start)..joined.end.max(stop));
        }
        new.extend((range.start < end).then_some(range.start..end));
        self.0.insert(joined.start, joined.end);
        new.reverse();
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_new_once() {
        let mut set = RangeSet::default();
        let mut insert =
            |range| Vec::from_iter(set.insert(range).iter().map(|new| (new.start, new.end)));
        assert_eq!(
            [insert(10..20), insert(30..40), insert(20..22)],
            [[(10, 20)], [(30, 40)], [(20, 22)]]
        );
        assert_eq!(insert(5..45), [(5, 10), (22, 30), (40, 45)]);
        assert_eq!([insert(5..45), insert(7..9), insert(50..50)], [[]; 3]);
    }
}
