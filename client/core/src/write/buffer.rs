//! The write buffer: the writes to one file that wait to be stored together.
//!
//! It only keeps bytes. When they are sent, and how much may wait, is up to its owner.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

/// Writes at any offsets, of which the later win where they overlap. No byte is ever copied.
#[derive(Default)]
pub struct WriteBuffer {
    /// By offset. The ranges never overlap.
    ranges: BTreeMap<u64, Bytes>,
    bytes: u64,
}

/// Bytes that follow each other in a file.
pub struct WriteRun {
    /// Where the bytes start in the file.
    pub offset: u64,
    /// The bytes, in order.
    pub parts: Vec<Bytes>,
}

impl WriteBuffer {
    /// Whether nothing has been written.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// How many bytes would be stored. Those that were written over do not count.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The offsets from the first byte to the last, or `0..0` if there is none.
    pub fn span(&self) -> Range<u64> {
        let end = self.ranges.last_key_value().map_or(0, |(at, data)| at + data.len() as u64);
        self.ranges.keys().next().copied().unwrap_or(0)..end
    }

    /// Puts `data`, which must not be empty, at `offset`.
    pub fn write(&mut self, offset: u64, data: Bytes) {
        let end = offset + data.len() as u64;
        self.cut_at(offset);
        self.cut_at(end);
        while let Some((&at, _)) = self.ranges.range(offset..end).next() {
            self.bytes -= self.ranges.remove(&at).map_or(0, |old| old.len() as u64);
        }
        self.bytes += data.len() as u64;
        self.ranges.insert(offset, data);
    }

    /// The bytes within `range`, in order, each part with its offset.
    pub fn within(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, Bytes)> {
        let first = self.ranges.range(..start).next_back();
        first.into_iter().chain(self.ranges.range(start..end)).filter_map(move |(&at, data)| {
            let (from, to) = (at.max(start), end.min(at + data.len() as u64));
            (from < to).then(|| (from, data.slice((from - at) as usize..(to - at) as usize)))
        })
    }

    /// If the buffer is one run of at least two `unit`s, takes off what follows the last multiple
    /// of `unit`. Stored with the next writes, that tail then continues the same extent.
    pub fn split_unaligned_tail(&mut self, unit: u64) -> Option<WriteBuffer> {
        let span = self.span();
        let cut = span.end - span.end % unit;
        let is_long_run = self.bytes == span.end - span.start && self.bytes >= 2 * unit;
        if !is_long_run || cut == span.end {
            return None;
        }
        self.cut_at(cut);
        let tail = WriteBuffer { ranges: self.ranges.split_off(&cut), bytes: span.end - cut };
        self.bytes -= tail.bytes;
        Some(tail)
    }

    /// The contents, for [`BlockWriter::store`](crate::BlockWriter::store). They also stay here, so
    /// that they can be read meanwhile, and stored again after a failure.
    pub fn runs(&self) -> Vec<WriteRun> {
        let (mut runs, mut end) = (Vec::<WriteRun>::new(), 0);
        for (&offset, data) in &self.ranges {
            match runs.last_mut().filter(|_| offset == end) {
                Some(run) => run.parts.push(data.clone()),
                None => runs.push(WriteRun { offset, parts: vec![data.clone()] }),
            }
            end = offset + data.len() as u64;
        }
        runs
    }

    /// Makes sure that no range straddles `offset`.
    fn cut_at(&mut self, offset: u64) {
        if let Some((at, data)) = self.ranges.range_mut(..offset).next_back()
            && offset - at < data.len() as u64
        {
            let rest = data.split_off((offset - at) as usize);
            self.ranges.insert(offset, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_writes_win_and_writes_that_touch_form_one_run() {
        let mut buffer = WriteBuffer::default();
        for (offset, data) in [(4, "efgh"), (20, "z"), (0, "abcd"), (3, "XY")] {
            buffer.write(offset, data.into());
        }
        let runs = buffer.runs().into_iter().map(|run| (run.offset, run.parts.concat()));
        assert_eq!(Vec::from_iter(runs), [(0, b"abcXYfgh".to_vec()), (20, b"z".to_vec())]);
        assert_eq!((buffer.bytes(), buffer.span()), (9, 0..21));
    }
}
