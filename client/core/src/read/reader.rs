//! The handle of an open file, with its position and read-ahead.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, future};

use bytes::{Buf, Bytes};
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncSeek, ReadBuf};

use super::checksum;
use super::read_ahead::{ReadAhead, ReadAheadDepth, ReadAheadPolicy};
use super::source::FileSource;
use crate::error_context::{doing, in_context};
use crate::types::{DataNode, Status, Target};

const READ_AHEAD: ReadAheadPolicy = ReadAheadPolicy {
    // Little is fetched after a seek, since the next may follow soon.
    window_bytes_min: 128 * 1024,
    window_bytes_max: 2 << 20,
    // A third window keeps nothing busier, and pushes the others out of the processor's cache.
    depth: ReadAheadDepth::Windows(2),
};

/// Reads a file, in order or at any offset.
///
/// The reader sees the length that the file had when it was opened, flushed bytes included, until
/// [`refresh`](FileReader::refresh). It stays with its file through renames. Every byte is checked
/// against the checksum that its writer made. If a node is dead or its replica is damaged, the
/// reader tries the next replica.
pub struct FileReader {
    path: PathBuf,
    source: Arc<FileSource>,
    position: u64,
    /// The bytes at `position`.
    buffer: Bytes,
    /// The bytes that follow the buffer.
    ahead: ReadAhead,
}

impl FileReader {
    pub(crate) fn new(path: &Path, source: FileSource) -> FileReader {
        FileReader {
            path: path.to_owned(),
            source: Arc::new(source),
            position: 0,
            buffer: Bytes::new(),
            ahead: ReadAhead::new(READ_AHEAD),
        }
    }

    /// How many bytes can be read.
    pub fn length(&self) -> u64 {
        self.source.length
    }

    /// The file's attributes when it was opened or refreshed.
    pub fn status(&self) -> Status {
        self.source.status.clone().into()
    }

    /// Says that little will be read past `end`, so that nothing there is fetched ahead.
    pub fn limit_read_ahead(&mut self, end: u64) {
        self.ahead.limit(end);
    }

    /// Makes reads fail rather than return bytes that were written over since the file was opened.
    /// The setting lasts until [`refresh`](FileReader::refresh).
    pub fn refuse_changes(&mut self) {
        self.source.refuse_changes();
    }

    /// How many bytes each DataNode has sent since the last call.
    pub fn take_bytes_by_node(&self) -> Vec<(DataNode, u64)> {
        let received = std::mem::take(&mut *self.source.received.lock());
        received.into_values().map(|(node, bytes)| (node.into(), bytes)).collect()
    }

    /// Looks at the file again, to see what has been appended or overwritten. The position stays.
    pub async fn refresh(&mut self) -> Result<()> {
        let (cluster, inode) = (self.source.cluster.clone(), self.source.status.inode);
        let source =
            doing("refresh", &self.path, FileSource::open(cluster, Target::inode(inode), None))
                .await?;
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

    fn clip(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start.min(self.length());
        start..range.end.clamp(start, self.length())
    }

    fn restart_at(&mut self, position: u64) {
        self.position = position;
        self.buffer.clear();
        self.ahead.restart_at(position);
    }

    /// Leaves the buffer empty only at the end of the file.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.ahead.fill(&self.source, self.source.length, |_| Some(()));
        match ready!(self.ahead.poll_next(context)).transpose() {
            Ok(window) => {
                self.buffer = window.unwrap_or_default();
                Poll::Ready(Ok(()))
            }
            Err(error) => {
                self.restart_at(self.position);
                Poll::Ready(Err(in_context(error, "read", &self.path)))
            }
        }
    }
}

/// The CRCs of the first chunks of `range`, which starts on a chunk, and the offset at which those
/// chunks end. They are the stored CRCs where that is possible.
pub async fn chunk_sums(reader: &FileReader, range: Range<u64>) -> Result<(Vec<u8>, u64)> {
    let step = checksum::first_step(&reader.source, reader.clip(&range));
    let sums = doing("checksum", &reader.path, reader.source.sums(step.clone())).await?;
    Ok((sums, step.end))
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
