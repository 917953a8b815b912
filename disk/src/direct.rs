//! Writes that bypass the page cache.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};

use crate::backend::Descriptor;
use crate::buffer::Buffer;
use crate::disk::Disk;
use crate::file::File;
use crate::monitor::CallKind;
use crate::operation::in_context;
use crate::ring::{RingFile, RingWrite};
use crate::types::OpenMode;

/// A second handle on a [`File`]. That file's sync covers the writes that have been waited for.
pub struct DirectFile {
    disk: Disk,
    path: Arc<Path>,
    backend: Backend,
}

enum Backend {
    Ring(RingFile),
    Plain(File),
}

/// A write on its way. It goes on if this is dropped, and keeps its buffer until it has ended.
#[must_use]
pub struct PendingWrite {
    disk: Disk,
    path: Arc<Path>,
    result: mpsc::Receiver<io::Result<()>>,
}

impl File {
    /// `None` if the file system refuses direct I/O.
    pub fn direct(&self) -> io::Result<Option<DirectFile>> {
        let open = || self.disk.backend.open(&self.path, OpenMode::Direct);
        let inner = match self.disk.monitored(open) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Ok(None),
            opened => opened.map_err(in_context("open", &self.path))?,
        };
        let ring = self.disk.ring.as_ref();
        #[cfg(feature = "faults")]
        let ring = ring.filter(|_| self.disk.faults.is_none());
        let backend = match (ring, inner) {
            (Some(ring), Descriptor::Real(file)) => Backend::Ring(ring.adopt(file)),
            (_, inner) => {
                Backend::Plain(File { disk: self.disk.clone(), path: self.path.clone(), inner })
            }
        };
        Ok(Some(DirectFile { disk: self.disk.clone(), path: self.path.as_path().into(), backend }))
    }
}

impl DirectFile {
    /// Starts to write the first `length` bytes of `buffer` at `offset`.
    pub fn submit(&self, buffer: Buffer, length: usize, offset: u64) -> PendingWrite {
        #[allow(clippy::disallowed_methods, reason = "without io_uring, nobody waits on it")]
        let (done, result) = mpsc::sync_channel(1);
        match &self.backend {
            Backend::Ring(file) => file.write(RingWrite { buffer, length, offset, done }),
            Backend::Plain(file) => drop(done.send(file.write_all_at(&buffer[..length], offset))),
        }
        PendingWrite { disk: self.disk.clone(), path: self.path.clone(), result }
    }
}

impl PendingWrite {
    pub fn wait(self) -> io::Result<()> {
        let gone =
            |_| Err(in_context("write", &self.path)(io::Error::other("io_uring has stopped")));
        self.disk.timed(CallKind::Write, || self.result.recv()).unwrap_or_else(gone)
    }
}

#[cfg(test)]
mod tests {
    use crate::{BufferPool, Disk, Engine};

    #[test]
    fn both_engines_write_the_bytes_and_return_the_buffers() {
        for engine in [Engine::Uring, Engine::Plain] {
            let dir = tempfile::tempdir().unwrap();
            let (disk, pool) = (Disk::new(engine), BufferPool::new(3, 8192));
            let file = disk.create(&dir.path().join("f")).unwrap();
            let direct = file.direct().unwrap().expect("TMPDIR must allow direct I/O");
            let buffers: Vec<_> = std::iter::from_fn(|| pool.try_take()).collect();
            let mut pending = Vec::new();
            for (n, mut buffer) in (0..).zip(buffers) {
                buffer.fill(n + 1);
                pending.push(direct.submit(buffer, 4096, u64::from(n) * 4096));
            }
            drop(direct);
            pending.into_iter().for_each(|write| write.wait().unwrap());
            assert_eq!(disk.read(file.path()).unwrap(), [[1; 4096], [2; 4096], [3; 4096]].concat());
            assert_eq!(std::iter::from_fn(|| pool.try_take()).collect::<Vec<_>>().len(), 3);
        }
    }
}
