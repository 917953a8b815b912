//! The handle of an open file, with its position and read-ahead.

use std::collections::VecDeque;
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::{fmt, future};

use bytes::{Buf, Bytes};
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncSeek, ReadBuf};
use tokio_util::task::AbortOnDropHandle;

use super::{Source, checksum};
use crate::client::{by_inode, doing, in_context};
use crate::{DataNode, Status};

/// After a seek little is fetched. Each window that is read through doubles the next.
const WINDOW_BYTES_MIN: u64 = 128 * 1024;
const WINDOW_BYTES_MAX: u64 = 2 << 20;
/// The first window past the end of read-ahead.
const OVERRUN_BYTES_MIN: u64 = 2048;
/// A third keeps nothing busier, and pushes the others out of the processor's cache.
const WINDOWS_AHEAD_MAX: usize = 2;

/// Reads a file, in order or at any offset.
///
/// It sees the length that the file had when it was opened, flushed bytes included, until
/// [`refresh`](FileReader::refresh). It stays with its file through renames. Every byte is checked
/// against the checksum that its writer made, and a dead node or a bad copy sends it to the next.
pub struct FileReader {
    path: PathBuf,
    source: Arc<Source>,
    position: u64,
    /// The bytes at `position`.
    buffer: Bytes,
    /// The windows that follow the buffer, up to `requested`.
    ahead: VecDeque<AbortOnDropHandle<Result<Bytes>>>,
    requested: u64,
    window: u64,
    /// Past this, bytes are fetched only when they are wanted.
    ahead_end: u64,
}

impl FileReader {
    pub(super) fn new(path: &Path, source: Source) -> FileReader {
        FileReader {
            path: path.to_owned(),
            source: Arc::new(source),
            position: 0,
            buffer: Bytes::new(),
            ahead: VecDeque::new(),
            requested: 0,
            window: WINDOW_BYTES_MIN,
            ahead_end: u64::MAX,
        }
    }

    /// How many bytes can be read.
    pub fn length(&self) -> u64 {
        self.source.length
    }

    /// The file's attributes when it was opened or refreshed.
    pub fn status(&self) -> Status {
        Status::from_wire(self.source.status.clone())
    }

    /// Says that little will be read past `end`, so that nothing there is fetched ahead.
    pub fn limit_read_ahead(&mut self, end: u64) {
        self.ahead_end = end;
    }

    /// Makes reads fail rather than return bytes that were written over since the file was opened.
    /// It lasts until [`refresh`](FileReader::refresh).
    pub fn refuse_changes(&mut self) {
        self.source.refuses_changes.store(true, Ordering::Relaxed);
    }

    /// How many bytes each DataNode has sent since the last call.
    pub fn take_bytes_by_node(&self) -> Vec<(DataNode, u64)> {
        let received = std::mem::take(&mut *self.source.received.lock());
        received.into_values().map(|(node, bytes)| (DataNode::from_wire(node), bytes)).collect()
    }

    /// Looks at the file again, to see what has been appended or overwritten. The position stays.
    pub async fn refresh(&mut self) -> Result<()> {
        let (cluster, inode) = (self.source.cluster.clone(), self.source.status.inode);
        let source = doing("refresh", &self.path, Source::open(cluster, by_inode(inode))).await?;
        self.source = Arc::new(source);
        self.restart_at(self.position);
        Ok(())
    }

    /// Reads `length` bytes at `offset`, or fewer at the end of the file. The position stays.
    pub async fn read_at(&self, offset: u64, length: u64) -> Result<Bytes> {
        let range = self.clip(&(offset..offset.saturating_add(length)));
        doing("read", &self.path, self.source.read(range)).await
    }

    /// Reads many ranges, with one request to each node involved. They may overlap and come in any
    /// order, are cut at the end of the file, and together hold at most 1 GiB.
    pub async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let ranges: Vec<_> = ranges.iter().map(|range| self.clip(range)).collect();
        doing("read", &self.path, self.source.read_ranges(&ranges)).await
    }

    /// The next bytes from the position, as they arrived and without a copy; `None` at the end.
    pub async fn next_bytes(&mut self) -> Result<Option<Bytes>> {
        future::poll_fn(|context| self.poll_fill(context)).await?;
        self.position += self.buffer.len() as u64;
        Ok(Some(std::mem::take(&mut self.buffer)).filter(|bytes| !bytes.is_empty()))
    }

    /// The CRCs of the first chunks of `range`, which starts on a chunk, and where those end.
    pub(crate) async fn sums(&self, range: Range<u64>) -> Result<(Vec<u8>, u64)> {
        let step = checksum::first_step(&self.source, self.clip(&range));
        let sums =
            doing("checksum", &self.path, checksum::sums(&self.source, step.clone())).await?;
        Ok((sums, step.end))
    }

    fn clip(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start.min(self.length());
        start..range.end.clamp(start, self.length())
    }

    fn restart_at(&mut self, position: u64) {
        (self.position, self.requested, self.window) = (position, position, WINDOW_BYTES_MIN);
        self.buffer.clear();
        self.ahead.clear();
    }

    /// Leaves the buffer empty only at the end of the file.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let depth = if self.window == WINDOW_BYTES_MIN { 1 } else { WINDOWS_AHEAD_MAX };
        while self.ahead.len() < depth && self.requested < self.length() {
            // Windows end on multiples of their size, so that they seldom straddle two blocks.
            let mut end = (self.requested + 1).next_multiple_of(self.window).min(self.length());
            match self.requested.checked_sub(self.ahead_end) {
                None => end = end.min(self.ahead_end),
                Some(_) if !self.ahead.is_empty() => break,
                Some(overrun) => end = end.min(self.requested + overrun.max(OVERRUN_BYTES_MIN)),
            }
            let (source, range) = (self.source.clone(), self.requested..end);
            let task = self.source.cluster.runtime.spawn(async move { source.read(range).await });
            self.ahead.push_back(AbortOnDropHandle::new(task));
            self.requested = end;
        }
        let Some(next) = self.ahead.front_mut() else { return Poll::Ready(Ok(())) };
        let window = ready!(Pin::new(next).poll(context));
        self.ahead.pop_front();
        match window.unwrap_or_else(|error| Err(Error::new(ErrorKind::Other, error.to_string()))) {
            Ok(data) => {
                self.buffer = data;
                self.window = (self.window * 2).min(WINDOW_BYTES_MAX);
                Poll::Ready(Ok(()))
            }
            Err(error) => {
                self.restart_at(self.position);
                Poll::Ready(Err(in_context(error, "read", &self.path)))
            }
        }
    }
}

impl AsyncBufRead for FileReader {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let reader = self.get_mut();
        ready!(reader.poll_fill(context))?;
        Poll::Ready(Ok(&reader.buffer))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        self.buffer.advance(amount);
        self.position += amount as u64;
    }
}

impl AsyncRead for FileReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_fill(context))?;
        let amount = self.buffer.len().min(out.remaining());
        out.put_slice(&self.buffer[..amount]);
        self.consume(amount);
        Poll::Ready(Ok(()))
    }
}

/// Seeking past the end is allowed, and reading there returns nothing.
impl AsyncSeek for FileReader {
    fn start_seek(mut self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(delta) => self.length().checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        let outside = || Error::new(ErrorKind::InvalidInput, "the offset is negative or too large");
        let position = position.ok_or_else(|| in_context(outside(), "seek in", &self.path))?;
        match position.checked_sub(self.position) {
            Some(skip) if skip <= self.buffer.len() as u64 => self.consume(skip as usize),
            _ => self.restart_at(position),
        }
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("FileReader");
        f.field("path", &self.path).field("position", &self.position).finish_non_exhaustive()
    }
}
