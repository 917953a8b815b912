//! The log's in-memory index: the vote, the last purge, and where each entry is. It does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;

use crate::schema::{LogEntry, Purge, Vote, record};

/// How many bytes of the newest entries stay in memory. This is enough that neither applying
/// entries nor sending them to a healthy follower reads the disk.
const RECENT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) segment: u32,
    pub(super) offset: u32,
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) vote: Option<Vote>,
    pub(super) purge: Option<Purge>,
    /// The index of the entry at the first position.
    first: u64,
    positions: VecDeque<Position>,
    /// The newest entries, including every entry that is not written yet.
    recent: VecDeque<LogEntry>,
    recent_bytes: usize,
}

impl Index {
    /// Makes an entry readable before it is written.
    pub(super) fn stage(&mut self, entry: LogEntry) {
        self.drop_recent_from(entry.index());
        self.recent_bytes += entry.encoded_len();
        self.recent.push_back(entry);
    }

    /// Takes in a record that is on disk.
    pub(super) fn absorb(&mut self, record: &record::Body, position: Position) {
        match record {
            record::Body::Entry(entry) => {
                self.truncate(entry.index());
                if entry.index() != self.written().end {
                    // After a gap, start the index afresh: old segments that a purge has made
                    // obsolete may start at any entry.
                    (self.first, self.positions) = (entry.index(), VecDeque::new());
                }
                self.positions.push_back(position);
                self.drop_recent_while(|index, oldest| {
                    index.recent_bytes > RECENT_BYTES && oldest < entry.index()
                });
            }
            record::Body::TruncateFrom(index) => {
                self.truncate(*index);
                self.drop_recent_from(*index);
            }
            record::Body::Purge(purge) => {
                let last = purge.up_to.unwrap_or_default().index;
                let purged = (last + 1).saturating_sub(self.first).min(self.positions.len() as u64);
                self.positions.drain(..purged as usize);
                self.first += purged;
                self.drop_recent_while(|_, oldest| oldest <= last);
                self.purge = Some(*purge);
            }
            record::Body::Vote(vote) => self.vote = Some(*vote),
            record::Body::End(_) => {}
        }
    }

    /// The indexes of all entries.
    pub(super) fn range(&self) -> Range<u64> {
        match self.recent.front().zip(self.recent.back()) {
            Some((first, last)) if self.positions.is_empty() => first.index()..last.index() + 1,
            Some((_, last)) => self.first..last.index() + 1,
            None => self.written(),
        }
    }

    /// Looks up the entries in `range`. Returns the positions of the older entries, which must be
    /// read from disk, and then the newer entries, which are in memory.
    pub(super) fn find(&self, range: Range<u64>) -> (Vec<Position>, Vec<LogEntry>) {
        let split = self.recent.front().map_or(u64::MAX, LogEntry::index);
        let on_disk = range.start.max(self.first)..range.end.min(split).min(self.written().end);
        let skipped = self.recent.partition_point(|entry| entry.index() < range.start);
        let recent = self.recent.range(skipped..).take_while(|entry| entry.index() < range.end);
        let position = |index| self.positions[(index - self.first) as usize];
        (on_disk.map(position).collect(), recent.cloned().collect())
    }

    /// The segment of the first written entry after `index`.
    pub(super) fn segment_after(&self, index: u64) -> Option<u32> {
        self.positions.get((index + 1).saturating_sub(self.first) as usize).map(|at| at.segment)
    }

    fn written(&self) -> Range<u64> {
        self.first..self.first + self.positions.len() as u64
    }

    fn truncate(&mut self, from: u64) {
        self.positions.truncate(from.saturating_sub(self.first) as usize);
    }

    fn drop_recent_from(&mut self, index: u64) {
        while self.recent.back().is_some_and(|entry| entry.index() >= index) {
            self.recent_bytes -= self.recent.pop_back().map_or(0, |entry| entry.encoded_len());
        }
    }

    fn drop_recent_while(&mut self, unwanted: impl Fn(&Index, u64) -> bool) {
        while self.recent.front().is_some_and(|oldest| unwanted(self, oldest.index())) {
            self.recent_bytes -= self.recent.pop_front().map_or(0, |entry| entry.encoded_len());
        }
    }
}
