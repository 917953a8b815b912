//! The bytes of a file or a pipe, read in order until they end, and the ways in which that fails.
//!
//! Local reads run on the blocking pool, and their buffers are handed over rather than copied.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_client::{Client, Error, FileReader};

use crate::limits::SMALL_BYTES;

/// The size of a local read. A file that ends within its first chunk is thus a small one.
const CHUNK_BYTES: u64 = SMALL_BYTES;

/// Why one path could not be copied in process. The caller words the message, and decides from the
/// variant whether other paths are still worth trying.
#[derive(Debug)]
pub enum CopyFault {
    /// A call to the cluster failed.
    Cluster(Error),
    /// The bytes of one file in the cluster could not be read, which says nothing of other files.
    ClusterRead(Error),
    /// A call to the local system failed.
    Local(io::Error),
    /// The source is a directory, and a file or a link has the name of its copy.
    NotADirectory,
    /// A tree holds a pipe, a socket or a device.
    SpecialFile,
}

/// Which end failed while a file was being written.
pub(crate) enum PutError {
    Source(CopyFault),
    Target(Error),
}

impl From<Error> for PutError {
    fn from(error: Error) -> PutError {
        PutError::Target(error)
    }
}

/// Hears how far an in-process copy has come.
pub trait CopyProgress: Send + Sync {
    /// Adds to the total, which grows as a tree is discovered.
    fn expect(&self, bytes: u64);
    /// Counts bytes that have been taken from a source.
    fn advance(&self, bytes: u64);
    /// Counts a file that has been copied.
    fn file_done(&self);
}

/// An open source.
pub struct Contents {
    /// The first chunk. It is read on opening, so that opening many small files at once also reads
    /// them at once.
    first: Option<Bytes>,
    rest: Option<Reader>,
    progress: Option<Arc<dyn CopyProgress>>,
}

enum Reader {
    Local(File),
    Cluster(Box<FileReader>),
}

impl Contents {
    /// Opens a local file of about `length` bytes, or standard input for the path `-`.
    pub async fn local(path: &Path, length: u64) -> Result<Contents, CopyFault> {
        let (path, buffer) = (path.to_owned(), chunk_buffer(length));
        let start = blocking(move || {
            let file = match path.as_os_str() == "-" {
                true => io::stdin().as_fd().try_clone_to_owned()?.into(),
                false => File::open(path)?,
            };
            read_chunk(file, buffer)
        });
        let (first, rest) = start.await.map_err(CopyFault::Local)?;
        Ok(Contents { first: Some(first), rest, progress: None })
    }

    /// Opens a file in the cluster.
    pub async fn cluster(client: &Client, path: &Path) -> Result<Contents, CopyFault> {
        let reader = client.open(path).await.map_err(CopyFault::Cluster)?;
        let (first, rest) = if reader.length() < CHUNK_BYTES {
            (Some(reader.read_at(0, CHUNK_BYTES).await.map_err(CopyFault::ClusterRead)?), None)
        } else {
            (None, Some(Reader::Cluster(Box::new(reader))))
        };
        Ok(Contents { first, rest, progress: None })
    }

    /// Has every byte that is taken advance `progress`.
    #[must_use]
    pub fn counted(self, progress: Arc<dyn CopyProgress>) -> Contents {
        Contents { progress: Some(progress), ..self }
    }

    /// Whether the next chunk is all that is left.
    pub(crate) fn is_in_memory(&self) -> bool {
        self.rest.is_none()
    }

    /// Whether no bytes are left. Before the first chunk is taken, that means an empty source.
    pub fn is_empty(&self) -> bool {
        self.is_in_memory() && self.first.as_ref().is_none_or(Bytes::is_empty)
    }

    /// The next bytes, or `None` at the end. A chunk may be empty.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, CopyFault> {
        let chunk = match (self.first.take(), self.rest.take()) {
            (None, Some(Reader::Local(file))) => {
                let buffer = chunk_buffer(CHUNK_BYTES);
                let (chunk, rest) =
                    blocking(|| read_chunk(file, buffer)).await.map_err(CopyFault::Local)?;
                self.rest = rest;
                Some(chunk)
            }
            (None, Some(Reader::Cluster(mut reader))) => {
                let chunk = reader.next_bytes().await.map_err(CopyFault::ClusterRead)?;
                self.rest = chunk.is_some().then_some(Reader::Cluster(reader));
                chunk
            }
            (first, rest) => {
                self.rest = rest;
                first
            }
        };
        if let (Some(chunk), Some(progress)) = (&chunk, &self.progress) {
            progress.advance(chunk.len() as u64);
        }
        Ok(chunk)
    }
}

/// The buffer is allocated outside the blocking pool, since memory that a thread of the pool
/// allocates stays with that thread. The spare byte lets the read see the end of a small file
/// without growing the buffer.
fn chunk_buffer(length: u64) -> Vec<u8> {
    Vec::with_capacity(length.saturating_add(1).min(CHUNK_BYTES) as usize)
}

fn read_chunk(file: File, mut buffer: Vec<u8>) -> io::Result<(Bytes, Option<Reader>)> {
    let length = (&file).take(CHUNK_BYTES).read_to_end(&mut buffer)?;
    Ok((buffer.into(), (length as u64 == CHUNK_BYTES).then_some(Reader::Local(file))))
}

/// Runs `work` on the blocking pool.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
