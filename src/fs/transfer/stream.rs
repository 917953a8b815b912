//! The inputs and outputs of commands that move one stream of bytes, such as `cat` and
//! `appendToFile`. Each knows its pathname, so that an error names the end that failed.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use keelfs_client::{Client, FileWriter};
use keelfs_distcp::Contents;
use tokio::sync::mpsc;

use super::progress::Progress;
use crate::fs::failure::{At, Result};
use crate::fs::pathname::Pathname;

/// The size of the buffer for a filter's output, which is that of a pipe's buffer.
const FILTERED_BYTES: usize = 64 << 10;

/// The contents of a file, in order.
pub(in crate::fs) struct Input {
    pathname: Pathname,
    contents: Contents,
}

impl Input {
    /// Opens a local file of about `length` bytes, or standard input for `-`.
    pub(in crate::fs) async fn local(pathname: &Pathname, length: u64) -> Result<Input> {
        let contents = Contents::local(&pathname.path, length).await.at(pathname)?;
        Ok(Input { pathname: pathname.clone(), contents })
    }

    pub(in crate::fs) async fn cluster(client: &Client, pathname: &Pathname) -> Result<Input> {
        let contents = Contents::cluster(client, &pathname.path).await.at(pathname)?;
        Ok(Input { pathname: pathname.clone(), contents })
    }

    /// Has every byte that is taken advance `progress`.
    pub(in crate::fs) fn counted(self, progress: &Arc<Progress>) -> Input {
        Input { contents: self.contents.counted(progress.clone()), ..self }
    }

    pub(in crate::fs) fn pathname(&self) -> &Pathname {
        &self.pathname
    }

    pub(in crate::fs) fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        self.contents.next_chunk().await.at(&self.pathname)
    }

    /// Sends the rest to `writer`, which writes to `pathname`.
    pub(in crate::fs) async fn send(
        mut self,
        writer: &mut FileWriter,
        pathname: &Pathname,
    ) -> Result<()> {
        while let Some(piece) = self.next().await? {
            writer.write_bytes(piece).await.at(pathname)?;
        }
        Ok(())
    }
}

/// An open local file, pipe or device.
pub(in crate::fs) struct Output {
    pathname: Pathname,
    file: Arc<File>,
}

impl Output {
    pub(in crate::fs) fn new(pathname: &Pathname, file: Arc<File>) -> Output {
        Output { pathname: pathname.clone(), file }
    }

    /// Standard output, without the line buffer that the standard library puts in front of it.
    pub(in crate::fs) fn stdout() -> Result<Output> {
        let pathname = Pathname::local("stdout");
        Ok(Output::new(&pathname, duplicate(io::stdout()).at(&pathname)?.into()))
    }

    /// Opens a pipe or device that exists.
    pub(in crate::fs) async fn special(pathname: &Pathname) -> Result<Output> {
        let path = pathname.path.clone();
        let file = blocking(move || File::options().write(true).open(path)).await.at(pathname)?;
        Ok(Output::new(pathname, file.into()))
    }

    pub(in crate::fs) async fn write(&self, data: Bytes) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let file = self.file.clone();
        blocking(move || (&*file).write_all(&data)).await.at(&self.pathname)
    }

    pub(in crate::fs) async fn write_all(&self, mut input: Input) -> Result<()> {
        while let Some(piece) = input.next().await? {
            self.write(piece).await?;
        }
        Ok(())
    }

    /// Writes what `filter` makes of the input. The filter runs on the blocking pool. Its errors
    /// are reported under the input's name, unless a write has failed.
    pub(in crate::fs) async fn write_through(
        &self,
        mut input: Input,
        filter: impl FnOnce(Pieces, &mut BufWriter<Sink>) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let (pathname, sink) =
            (input.pathname.clone(), Sink { file: self.file.clone(), failed: false });
        let (sender, receiver) = mpsc::channel(1);
        let feed = async move {
            loop {
                let piece = input.next().await?;
                let is_last = piece.is_none();
                if sender.send(piece).await.is_err() || is_last {
                    return Ok(());
                }
            }
        };
        let run = blocking(move || {
            let mut out = BufWriter::with_capacity(FILTERED_BYTES, sink);
            let filtered = filter(Pieces { receiver, piece: Some(Bytes::new()) }, &mut out);
            Ok((out.flush().and(filtered), out.get_ref().failed))
        });
        let (fed, ran): (Result<()>, _) = tokio::join!(feed, run);
        let (filtered, is_output_at_fault) = ran.at(&pathname)?;
        fed?;
        filtered.at(if is_output_at_fault { &self.pathname } else { &pathname })
    }
}

/// An [`Input`] for a thread that may block.
pub(in crate::fs) struct Pieces {
    /// `None` marks the end. If the sender leaves without that, the input has failed.
    receiver: mpsc::Receiver<Option<Bytes>>,
    piece: Option<Bytes>,
}

impl BufRead for Pieces {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.piece.as_ref().is_some_and(Bytes::is_empty) {
            self.piece = self.receiver.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?;
        }
        Ok(self.piece.as_deref().unwrap_or_default())
    }

    fn consume(&mut self, count: usize) {
        self.piece.iter_mut().for_each(|piece| piece.advance(count));
    }
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

/// An [`Output`] for a thread that may block.
pub(in crate::fs) struct Sink {
    file: Arc<File>,
    failed: bool,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.file).write(bytes).inspect_err(|_| self.failed = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
