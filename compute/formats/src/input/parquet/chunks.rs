//! An input file, as the Parquet library reads it.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use keelfs_job_protocol::error::BoxError;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::StoredFile;
use crate::input::source::undecodable;

#[derive(Clone)]
pub(super) struct Chunks {
    file: StoredFile,
    /// The last error in reading from the cluster. The Parquet library turns errors into text, but
    /// this error must keep its type: an outage is worth a retry, and a damaged file is not.
    outage: Arc<parking_lot::Mutex<Option<io::Error>>>,
}

impl Chunks {
    pub(super) fn new(file: StoredFile) -> Chunks {
        Chunks { file, outage: Arc::default() }
    }

    pub(super) fn uncounted(&self) -> Chunks {
        Chunks { file: self.file.uncounted(), ..self.clone() }
    }

    fn read(&self, start: u64, length: usize) -> io::Result<Bytes> {
        self.file.read_at(start..start.saturating_add(length as u64)).map_err(|error| {
            let copy = io::Error::other(error.to_string());
            *self.outage.lock() = Some(error);
            copy
        })
    }

    pub(super) fn failed(&self, error: impl ToString) -> BoxError {
        let damage = || undecodable(&self.file, "Parquet", io::Error::other(error.to_string()));
        self.outage.lock().take().unwrap_or_else(damage).into()
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.length
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Cursor>;

    /// The library calls this for the header of a page, which is small and is not counted as input.
    /// The page itself is then read, and counted, exactly.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Cursor { chunks: self.uncounted(), next: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = Some(self.read(start, length)?).filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| ParquetError::EOF("it is cut short".into()))
    }
}

pub(super) struct Cursor {
    chunks: Chunks,
    next: u64,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self.chunks.read(self.next, out.len())?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.next += bytes.len() as u64;
        Ok(bytes.len())
    }
}
