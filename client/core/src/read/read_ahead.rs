//! Read-ahead: fetching the bytes that a reader will want next, while it works on those before.
//!
//! A *window* is a range of a file that one background task fetches. Windows follow each other
//! without a gap, and end on multiples of their size, so that they seldom straddle two blocks.
//! Dropping a window cancels its fetch.
//!
//! There are two kinds of reader, and a [`ReadAheadPolicy`] holds what differs between them:
//!
//! - A stream has one position, and says when it seeks. It takes whole windows, one after the
//!   other, with [`ReadAhead::poll_next`].
//! - The kernel sends a mount many small reads at once, roughly in order, and never says that it
//!   has sought. Each takes its part of the windows with [`ReadAhead::take`], which also judges
//!   whether the reads are sequential.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::Shared;
use keelfs_proto::{Error, ErrorKind, Result};
use tokio_util::task::AbortOnDropHandle;

use super::source::FileSource;

/// The first window past a [limit](ReadAhead::limit), and so the least that is fetched there.
const OVERRUN_BYTES_MIN: u64 = 2048;
/// Reads may overtake each other. So a read still counts as sequential if it starts within this
/// many times its own length of the reader's position.
const DISORDER: u64 = 4;

/// How much is fetched ahead, and in what pieces.
#[derive(Clone, Copy, Debug)]
pub struct ReadAheadPolicy {
    /// The size of the first window after a seek.
    pub window_bytes_min: u64,
    /// Each window that [`ReadAhead::poll_next`] returns doubles the size, up to this.
    pub window_bytes_max: u64,
    /// How far ahead the windows reach.
    pub depth: ReadAheadDepth,
}

/// How far ahead of a reader the windows reach.
#[derive(Clone, Copy, Debug)]
pub enum ReadAheadDepth {
    /// This many windows, but only one while they have their least size.
    Windows(usize),
    /// As many bytes as have been read sequentially.
    Streak {
        /// Nothing is fetched before this many have been read.
        bytes_min: u64,
        /// No window starts further ahead than this.
        bytes_max: u64,
    },
}

/// The windows ahead of one reader. Each keeps an `M`, such as its share of a limit on memory.
pub struct ReadAhead<M = ()> {
    policy: ReadAheadPolicy,
    windows: VecDeque<ReadWindow<M>>,
    /// The end of the furthest bytes that the reader has taken.
    position: u64,
    /// The bytes that [`ReadAhead::take`] has seen read sequentially.
    streak: u64,
    window_bytes: u64,
    limit: u64,
}

struct ReadWindow<M> {
    range: Range<u64>,
    /// How many of its bytes no read has taken yet.
    unread: u64,
    fetch: WindowFetch,
    _memory: M,
}

/// A window's fetch. Sharing it takes an allocation, which a stream does not need.
enum WindowFetch {
    Sole(FetchTask),
    Shared(Shared<FetchTask>),
}

/// It is empty only while it is being moved into a [`WindowFetch::Shared`].
struct FetchTask(Option<AbortOnDropHandle<Result<Bytes>>>);

/// The parts of windows that make up one read. They can be awaited without the [`ReadAhead`].
pub struct Prefetched(Vec<(Shared<FetchTask>, Range<usize>)>);

impl<M> ReadAhead<M> {
    /// For a reader at the start of a file.
    pub fn new(policy: ReadAheadPolicy) -> Self {
        let (windows, window_bytes) = (VecDeque::new(), policy.window_bytes_min);
        ReadAhead { policy, windows, position: 0, streak: 0, window_bytes, limit: u64::MAX }
    }

    /// Whether no window is fetched or kept.
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// Says that little will be read past `end`. Bytes there are fetched only when they are wanted.
    pub fn limit(&mut self, end: u64) {
        self.limit = end;
    }

    /// Drops the windows, and starts small again.
    pub fn restart(&mut self) {
        (self.streak, self.window_bytes) = (0, self.policy.window_bytes_min);
        self.windows.clear();
    }

    /// Like [`ReadAhead::restart`], for a reader that goes on at `position`.
    pub fn restart_at(&mut self, position: u64) {
        self.restart();
        self.position = position;
    }

    /// Starts the windows that the policy calls for, in the first `length` bytes of `source`.
    /// `reserve` is asked for the memory of each, and stops the fetching by returning `None`.
    pub fn fill(
        &mut self,
        source: &Arc<FileSource>,
        length: u64,
        reserve: impl Fn(u64) -> Option<M>,
    ) {
        if self.windows.back().is_some_and(|last| last.range.end < self.position) {
            self.windows.clear();
        }
        while let Some(range) = self.next_window(length) {
            let unread = range.end - range.start;
            let Some(_memory) = reserve(unread) else { return };
            let (file, wanted) = (source.clone(), range.clone());
            let task = source.cluster.runtime.spawn(async move { file.read(wanted).await });
            let fetch = WindowFetch::Sole(FetchTask(Some(AbortOnDropHandle::new(task))));
            self.windows.push_back(ReadWindow { range, unread, fetch, _memory });
        }
    }

    /// The range of the next window, if it is time to fetch one.
    fn next_window(&self, length: u64) -> Option<Range<u64>> {
        let start = self.windows.back().map_or(self.position, |last| last.range.end);
        let is_due = match self.policy.depth {
            ReadAheadDepth::Windows(_) if self.window_bytes == self.policy.window_bytes_min => {
                self.is_empty()
            }
            ReadAheadDepth::Windows(count) => self.windows.len() < count,
            ReadAheadDepth::Streak { bytes_min, bytes_max } => {
                self.streak >= bytes_min && start < self.position + self.streak.min(bytes_max)
            }
        };
        if !is_due || start >= length {
            return None;
        }
        let end = (start + 1).next_multiple_of(self.window_bytes).min(length);
        match start.checked_sub(self.limit) {
            None => Some(start..end.min(self.limit)),
            Some(_) if !self.is_empty() => None,
            Some(overrun) => Some(start..end.min(start + overrun.max(OVERRUN_BYTES_MIN))),
        }
    }

    /// The whole of the first window, or `None` if there is none. After an error the caller must
    /// [restart](ReadAhead::restart_at).
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let Some(first) = self.windows.front_mut() else { return Poll::Ready(None) };
        let data = ready!(match &mut first.fetch {
            WindowFetch::Sole(task) => task.poll_unpin(context),
            WindowFetch::Shared(task) => task.poll_unpin(context),
        });
        self.position = first.range.end;
        self.windows.pop_front();
        self.window_bytes = (self.window_bytes * 2).min(self.policy.window_bytes_max);
        Poll::Ready(Some(data))
    }

    /// Notes a read of `range`, and returns its bytes if the windows cover all of them. A read far
    /// from the last one ends the streak, and drops the windows.
    pub fn take(&mut self, range: &Range<u64>) -> Option<Prefetched> {
        let length = range.end - range.start;
        if range.start.abs_diff(self.position) > DISORDER * length {
            self.restart_at(range.end);
            return None;
        }
        (self.position, self.streak) = (self.position.max(range.end), self.streak + length);
        let covered = self.windows.front()?.range.start..self.windows.back()?.range.end;
        let mut parts = Vec::new();
        for window in &mut self.windows {
            let (start, end) =
                (range.start.max(window.range.start), range.end.min(window.range.end));
            if start < end {
                window.unread = window.unread.saturating_sub(end - start);
                let within = |offset| (offset - window.range.start) as usize;
                parts.push((window.fetch.share(), within(start)..within(end)));
            }
        }
        // A window also goes when the reader has left it well behind without reading all of it.
        let slack = self.policy.window_bytes_max;
        let is_spent =
            |window: &ReadWindow<M>| window.unread == 0 || window.range.end + slack < range.start;
        while self.windows.front().is_some_and(is_spent) {
            self.windows.pop_front();
        }
        (covered.start <= range.start && range.end <= covered.end).then_some(Prefetched(parts))
    }
}

impl Prefetched {
    /// Waits for the windows. The bytes are copied only if they lie in more than one.
    pub async fn bytes(self) -> Result<Bytes> {
        let mut parts = Vec::new();
        for (window, part) in self.0 {
            parts.push(window.await?.slice(part));
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }
}

impl WindowFetch {
    fn share(&mut self) -> Shared<FetchTask> {
        match self {
            WindowFetch::Shared(shared) => shared.clone(),
            WindowFetch::Sole(task) => {
                let shared = FetchTask(task.0.take()).shared();
                *self = WindowFetch::Shared(shared.clone());
                shared
            }
        }
    }
}

impl Future for FetchTask {
    type Output = Result<Bytes>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Bytes>> {
        let task = self.0.as_mut().expect("a task that has been moved is not polled");
        let joined = ready!(task.poll_unpin(context));
        Poll::Ready(
            joined.unwrap_or_else(|error| Err(Error::new(ErrorKind::Other, error.to_string()))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_depth(depth: ReadAheadDepth) -> ReadAhead {
        ReadAhead::new(ReadAheadPolicy { window_bytes_min: 8192, window_bytes_max: 8192, depth })
    }

    #[test]
    fn a_window_ends_on_a_multiple_of_its_size_or_at_the_limit_and_is_small_past_that() {
        let mut ahead = with_depth(ReadAheadDepth::Windows(2));
        ahead.limit(10_000);
        let windows = [100, 8192, 10_000, 50_000].map(|position| {
            ahead.restart_at(position);
            ahead.next_window(50_000)
        });
        assert_eq!(windows, [Some(100..8192), Some(8192..10_000), Some(10_000..12_048), None]);
    }

    #[test]
    fn only_a_streak_of_sequential_reads_is_read_ahead() {
        let mut ahead = with_depth(ReadAheadDepth::Streak { bytes_min: 300, bytes_max: 1000 });
        let windows = [0..100, 200..300, 100..200, 9000..9100].map(|read| {
            ahead.take(&read);
            ahead.next_window(50_000)
        });
        assert_eq!(windows, [None, None, Some(300..8192), None]);
    }
}
