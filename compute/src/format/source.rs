//! The bytes of one piece of a file, as the file was when the job was planned.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use keelfs_client::ErrorKind;
use keelfs_client::blocking::{Client, FileReader};

use super::Codec;
use crate::error::fatal;
use crate::ids::as_path;
use crate::wire::{Piece, Place};
use crate::{Counter, Result};

const DECODED_BYTES: usize = 128 * 1024;

/// A file's bytes from the start of a piece to the end of the file.
pub struct Source {
    path: PathBuf,
    piece: Range<u64>,
    record_bytes_max: usize,
    bytes: Box<dyn BufRead>,
}

/// Counts the bytes that a task reads, by where they came from.
#[derive(Clone)]
pub(crate) struct Tally {
    pub(crate) place: Place,
    pub(crate) all: Counter,
    pub(crate) node: Counter,
    pub(crate) rack: Counter,
}

/// The stored bytes, up to the planned length.
struct Stored {
    reader: FileReader,
    chunk: Bytes,
    left: u64,
    tally: Option<Tally>,
}

impl Source {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The offsets of the piece. A compressed file is one piece, from 0 to `u64::MAX`.
    pub fn piece(&self) -> Range<u64> {
        self.piece.clone()
    }

    /// The largest record for which the task has memory.
    pub fn record_bytes_max(&self) -> usize {
        self.record_bytes_max
    }

    pub(crate) fn open(
        client: &Client,
        piece: &Piece,
        record_bytes_max: usize,
        tally: Option<Tally>,
    ) -> Result<Source> {
        let planned = piece.file.clone().unwrap_or_default();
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
        reader.limit_read_ahead(piece.end);
        reader.seek(SeekFrom::Start(piece.start))?;
        let left = planned.length.saturating_sub(piece.start);
        let stored = Stored { reader, chunk: Bytes::new(), left, tally };
        let (piece, bytes): (_, Box<dyn BufRead>) = match Codec::of(path)?.filter(|_| left > 0) {
            None => (piece.start..piece.end, Box::new(stored)),
            Some(codec) => {
                let decoded = BufReader::with_capacity(DECODED_BYTES, codec.decoder(stored)?);
                (0..u64::MAX, Box::new(decoded))
            }
        };
        Ok(Source { path: path.into(), piece, record_bytes_max, bytes })
    }

    /// It yields three bytes at a time, so that records lie across reads.
    #[cfg(test)]
    pub(super) fn of(bytes: &[u8], piece: Range<usize>) -> Source {
        let bytes = BufReader::with_capacity(3, io::Cursor::new(bytes[piece.start..].to_vec()));
        let piece = piece.start as u64..piece.end as u64;
        Source { path: "/file".into(), piece, record_bytes_max: 100, bytes: Box::new(bytes) }
    }
}

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(out)
    }
}

impl BufRead for Source {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.consume(amount);
    }
}

impl Stored {
    fn fetch(&mut self) -> io::Result<()> {
        let short = || io::Error::other("the file is shorter than when the job was planned");
        self.chunk = self.reader.next_bytes()?.ok_or_else(short)?;
        self.chunk.truncate(self.left.try_into().unwrap_or(usize::MAX));
        self.left -= self.chunk.len() as u64;
        let Some(tally) = &self.tally else { return Ok(()) };
        for (node, bytes) in self.reader.take_bytes_by_node() {
            tally.all.add(bytes as i64);
            if node.host.eq_ignore_ascii_case(&tally.place.host) {
                tally.node.add(bytes as i64);
            } else if node.location == tally.place.rack {
                tally.rack.add(bytes as i64);
            }
        }
        Ok(())
    }
}

impl Read for Stored {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Stored {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() && self.left > 0 {
            self.fetch()?;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}
