//! A k-way merge, which reads several sorted segments as one.

use keelfs_formats::input::Records;
use keelfs_job_protocol::error::Result;

use super::run::{Segment, SortedRun};
use crate::order::Order;

/// The records of one partition of several runs, in order of key.
pub(crate) struct Merge<'a> {
    order: &'a dyn Order,
    segments: Vec<Segment<'a>>,
    /// A binary heap of the segments that still have a record. Each item is the prefix of the
    /// segment's current key, and the segment's index.
    heap: Vec<(u64, usize)>,
    started: bool,
}

impl<'a> Merge<'a> {
    pub(crate) fn new(
        runs: &'a [SortedRun],
        partition: usize,
        order: &'a dyn Order,
    ) -> Result<Merge<'a>> {
        let mut merge = Merge { order, segments: Vec::new(), heap: Vec::new(), started: false };
        for run in runs.iter().filter(|run| run.bounds[partition] < run.bounds[partition + 1]) {
            let mut segment = run.open(partition)?;
            if segment.advance()? {
                merge.heap.push((order.prefix(segment.key()), merge.segments.len()));
                merge.segments.push(segment);
            }
        }
        (0..merge.heap.len() / 2).rev().for_each(|at| merge.sift_down(at));
        Ok(merge)
    }

    fn precedes(&self, (a_prefix, a): (u64, usize), (b_prefix, b): (u64, usize)) -> bool {
        let in_full = || self.order.compare(self.segments[a].key(), self.segments[b].key());
        a_prefix.cmp(&b_prefix).then_with(in_full).is_lt()
    }

    fn sift_down(&mut self, mut at: usize) {
        while let Some(&left) = self.heap.get(2 * at + 1) {
            let right = self.heap.get(2 * at + 2).is_some_and(|right| self.precedes(*right, left));
            let child = 2 * at + 1 + usize::from(right);
            if !self.precedes(self.heap[child], self.heap[at]) {
                return;
            }
            self.heap.swap(at, child);
            at = child;
        }
    }
}

impl Records for Merge<'_> {
    fn advance(&mut self) -> Result<bool> {
        if std::mem::replace(&mut self.started, true)
            && let Some((prefix, index)) = self.heap.first_mut()
        {
            let segment = &mut self.segments[*index];
            if segment.advance()? {
                *prefix = self.order.prefix(segment.key());
            } else {
                self.heap.swap_remove(0);
            }
            self.sift_down(0);
        }
        Ok(!self.heap.is_empty())
    }

    fn key(&self) -> &[u8] {
        self.segments[self.heap[0].1].key()
    }

    fn value(&self) -> &[u8] {
        self.segments[self.heap[0].1].value()
    }
}
