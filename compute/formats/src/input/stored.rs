//! A file's stored bytes, as they were when the job was planned.

use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use keelfs_client::ErrorKind;
use keelfs_client::blocking::{Client, FileReader};
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::wire::{NodeLocation, PlannedFile};
use parking_lot::Mutex;

/// An open input file. Clones share the connection.
#[derive(Clone)]
pub struct StoredFile {
    pub(super) path: Arc<Path>,
    pub length: u64,
    /// A writer had the file open, so its last record may be incomplete.
    pub(super) being_written: bool,
    backend: Arc<Mutex<dyn Backend>>,
    counters: Option<ReadCounters>,
}

/// Counts the bytes that a task reads: all of them, those from its own node, and those from
/// elsewhere in its rack.
#[derive(Clone)]
pub struct ReadCounters {
    pub place: NodeLocation,
    pub all: Counter,
    pub node: Counter,
    pub rack: Counter,
}

/// Where a file's bytes come from: the cluster, or memory in tests.
trait Backend: Send {
    /// Returns some bytes from the start of `wanted`, or none at the end of the file. More of
    /// `wanted` may be read ahead.
    fn next(&mut self, wanted: Range<u64>) -> io::Result<Bytes>;
    fn read_at(&mut self, range: Range<u64>) -> io::Result<Bytes>;
    /// Adds what has been fetched since the last call to `counters`.
    fn count_fetched(&mut self, _tally: Option<&ReadCounters>) {}
}

struct ClusterFile {
    reader: FileReader,
    position: u64,
}

impl StoredFile {
    pub fn open(
        client: &Client,
        planned: &PlannedFile,
        counters: Option<ReadCounters>,
    ) -> Result<StoredFile> {
        let path = as_path(&planned.path);
        let mut reader = match client.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fatal!("the input {path:?} was removed after the job was planned")
            }
            opened => opened?,
        };
        let status = reader.status();
        if (status.inode, status.overwrites) != (planned.inode, planned.overwrites) {
            fatal!("the input {path:?} was replaced or changed after the job was planned");
        }
        reader.refuse_changes();
        let backend = Arc::new(Mutex::new(ClusterFile { reader, position: 0 }));
        let PlannedFile { length, being_written, .. } = *planned;
        Ok(StoredFile { path: path.into(), length, being_written, backend, counters })
    }

    /// The same file, for looking at bytes that are another task's input and so are not counted.
    pub(super) fn uncounted(&self) -> StoredFile {
        StoredFile { counters: None, ..self.clone() }
    }

    /// The bytes from the start of `range` to the end of the file. Only `range` is fetched ahead.
    pub fn stream(&self, range: Range<u64>) -> Stream {
        Stream { file: self.clone(), next: range.start, ahead_end: range.end, chunk: Bytes::new() }
    }

    /// The bytes of `range`, or fewer at the end of the file.
    pub(super) fn read_at(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (start, end) = (range.start.min(self.length), range.end.min(self.length));
        let mut backend = self.backend.lock();
        let bytes = backend.read_at(start..end)?;
        backend.count_fetched(self.counters.as_ref());
        if bytes.len() as u64 == end - start { Ok(bytes) } else { Err(shorter()) }
    }
}

fn shorter() -> io::Error {
    let message = "the file is shorter than when the job was planned";
    keelfs_client::Error::new(ErrorKind::Other, message).into()
}

impl Backend for ClusterFile {
    fn next(&mut self, wanted: Range<u64>) -> io::Result<Bytes> {
        if self.position != wanted.start {
            self.position = self.reader.seek(SeekFrom::Start(wanted.start))?;
        }
        self.reader.limit_read_ahead(wanted.end);
        let bytes = self.reader.next_bytes()?.unwrap_or_default();
        self.position += bytes.len() as u64;
        Ok(bytes)
    }

    fn read_at(&mut self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.reader.read_at(range.start, range.end - range.start)?)
    }

    fn count_fetched(&mut self, counters: Option<&ReadCounters>) {
        for (node, bytes) in self.reader.take_bytes_by_node() {
            let Some(counters) = counters else { return };
            counters.all.add(bytes as i64);
            if node.host.eq_ignore_ascii_case(&counters.place.host) {
                counters.node.add(bytes as i64);
            } else if node.location == counters.place.rack {
                counters.rack.add(bytes as i64);
            }
        }
    }
}

/// A file's bytes in order, up to its planned length.
pub struct Stream {
    file: StoredFile,
    /// The offset after `chunk`.
    next: u64,
    ahead_end: u64,
    chunk: Bytes,
}

impl Stream {
    fn fetch(&mut self) -> io::Result<()> {
        let mut backend = self.file.backend.lock();
        self.chunk = backend.next(self.next..self.ahead_end)?;
        backend.count_fetched(self.file.counters.as_ref());
        self.chunk.truncate((self.file.length - self.next).try_into().unwrap_or(usize::MAX));
        self.next += self.chunk.len() as u64;
        if self.chunk.is_empty() { Err(shorter()) } else { Ok(()) }
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() && self.next < self.file.length {
            self.fetch()?;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

#[cfg(test)]
mod in_memory {
    use super::*;

    impl StoredFile {
        pub(crate) fn of(bytes: &[u8]) -> StoredFile {
            let (path, length) = (Path::new("/file").into(), bytes.len() as u64);
            let backend = Arc::new(Mutex::new(Bytes::copy_from_slice(bytes)));
            StoredFile { path, length, being_written: false, backend, counters: None }
        }
    }

    impl Backend for Bytes {
        /// Three bytes at a time, so that records lie across reads.
        fn next(&mut self, wanted: Range<u64>) -> io::Result<Bytes> {
            self.read_at(wanted.start..(wanted.start + 3).min(self.len() as u64))
        }

        fn read_at(&mut self, range: Range<u64>) -> io::Result<Bytes> {
            Ok(self.slice(range.start as usize..range.end as usize))
        }
    }
}
