//! Fetching ahead of a handle that reads in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use keelfs_proto::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::read::Snapshot;
use crate::memory::{Memory, Share};

const WINDOW_BYTES: u64 = 2 << 20;
/// A reader gets as much ahead as it has read in order, from the least to the most of these.
const AHEAD_BYTES_MIN: u64 = 256 * 1024;
const AHEAD_BYTES_MAX: u64 = 8 << 20;
/// The kernel's requests overtake each other by up to this many.
const DISORDER: u64 = 4;
/// A reader that pauses for this long gives its memory back.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ReadAhead(Arc<Mutex<Stream>>);

#[derive(Default)]
struct Stream {
    generation: u64,
    /// Where the furthest read of the streak ended, and how many bytes the streak has.
    position: u64,
    streak: u64,
    /// They follow each other without a gap.
    windows: VecDeque<Window>,
    is_watched: bool,
    was_used: bool,
}

type Fetch = Shared<BoxFuture<'static, Result<Bytes>>>;

struct Window {
    range: Range<u64>,
    unread: u64,
    data: Fetch,
    _memory: [Share; 2],
}

impl ReadAhead {
    /// Reads committed bytes.
    pub(super) async fn read(
        &self,
        file: &Snapshot,
        range: Range<u64>,
        memory: &Memory,
    ) -> Result<Bytes> {
        let fetched = {
            let mut stream = self.0.lock();
            stream.note(file.generation, &range);
            let fetched = stream.take(&range);
            stream.fetch_more(file, memory);
            if !stream.windows.is_empty() && !std::mem::replace(&mut stream.is_watched, true) {
                tokio::spawn(drop_when_idle(Arc::downgrade(&self.0)));
            }
            fetched
        };
        let Some(fetched) = fetched else { return file.source.read(range).await };
        let mut parts = Vec::new();
        for (data, part) in fetched {
            parts.push(data.await.inspect_err(|_| self.0.lock().restart())?.slice(part));
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }
}

impl Stream {
    fn note(&mut self, generation: u64, range: &Range<u64>) {
        let length = range.end - range.start;
        let is_in_order = range.start.abs_diff(self.position) <= DISORDER * length;
        if !is_in_order || generation != self.generation {
            self.restart();
            (self.generation, self.position) = (generation, range.end);
        } else {
            self.streak += length;
        }
        (self.position, self.was_used) = (self.position.max(range.end), true);
    }

    fn restart(&mut self) {
        self.streak = 0;
        self.windows.clear();
    }

    /// The windows that cover all of `range`, with the part of each.
    fn take(&mut self, range: &Range<u64>) -> Option<Vec<(Fetch, Range<usize>)>> {
        let covered = self.windows.front()?.range.start..self.windows.back()?.range.end;
        let mut parts = Vec::new();
        for window in &mut self.windows {
            let (start, end) =
                (range.start.max(window.range.start), range.end.min(window.range.end));
            if start < end {
                window.unread = window.unread.saturating_sub(end - start);
                let within = |offset| (offset - window.range.start) as usize;
                parts.push((window.data.clone(), within(start)..within(end)));
            }
        }
        let is_spent =
            |window: &Window| window.unread == 0 || window.range.end + WINDOW_BYTES < range.start;
        while self.windows.front().is_some_and(is_spent) {
            self.windows.pop_front();
        }
        (covered.start <= range.start && range.end <= covered.end).then_some(parts)
    }

    fn fetch_more(&mut self, file: &Snapshot, memory: &Memory) {
        if self.windows.back().is_some_and(|last| last.range.end < self.position) {
            self.windows.clear();
        }
        let goal = file.length.min(self.position + self.streak.min(AHEAD_BYTES_MAX));
        let mut start = self.windows.back().map_or(self.position, |last| last.range.end);
        while self.streak >= AHEAD_BYTES_MIN && start < goal {
            let end = (start + 1).next_multiple_of(WINDOW_BYTES).min(file.length);
            let Some(_memory) = memory.for_reading_ahead((end - start) as u32) else { return };
            let source = file.source.clone();
            let task =
                AbortOnDropHandle::new(tokio::spawn(async move { source.read(start..end).await }));
            let failed =
                |error: tokio::task::JoinError| Error::new(ErrorKind::Other, error.to_string());
            let data = async move { task.await.map_err(failed)? }.boxed().shared();
            self.windows.push_back(Window {
                range: start..end,
                unread: end - start,
                data,
                _memory,
            });
            start = end;
        }
    }
}

async fn drop_when_idle(stream: Weak<Mutex<Stream>>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(stream) = stream.upgrade() else { return };
        let mut stream = stream.lock();
        if !std::mem::take(&mut stream.was_used) {
            stream.is_watched = false;
            return stream.restart();
        }
    }
}
