//! The handle of a streaming writer. A task of its own drives the [`LeasedStream`], so that the
//! pipeline stays busy while the caller prepares more bytes, and alive while the caller is idle.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::{fmt, future, io};

use bytes::{Bytes, BytesMut};
use keelfs_net::data::Pipeline;
use keelfs_proto::{Error, ErrorKind, Result};
use tokio::io::AsyncWrite;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::PollSender;

use super::stream::{FlushTarget, LeasedStream};
use crate::error_context::in_context;

/// Writes at the end of a file, under an exclusive lease.
///
/// | Call | When it returns, the bytes so far are |
/// | --- | --- |
/// | `write` | accepted, and nothing more |
/// | [`flush`](FileWriter::flush) | visible to readers that open the file from then on |
/// | [`sync`](FileWriter::sync) | on the disk of every pipeline node, and part of the file's length |
/// | [`close`](FileWriter::close), `shutdown` | the same, and the lease is released |
///
/// The writer moves on to other nodes when a node fails. Once a call has failed, every later call
/// fails too. Dropping the writer without `close` keeps what was flushed, and may lose the rest.
pub struct FileWriter {
    path: PathBuf,
    position: u64,
    buffer: BytesMut,
    commands: PollSender<WriteCommand>,
    /// The flush target that was last asked for, if nothing has been written since, and its answer.
    awaited: Option<(FlushTarget, oneshot::Receiver<()>)>,
    failure: Arc<OnceLock<Error>>,
    closed: bool,
}

struct WriteCommand {
    data: Bytes,
    target: FlushTarget,
    reached: Option<oneshot::Sender<()>>,
}

impl FileWriter {
    pub(crate) fn spawn(path: &Path, stream: LeasedStream) -> FileWriter {
        let (commands, queue) = mpsc::channel(2);
        let (position, failure) = (stream.length(), Arc::<OnceLock<Error>>::default());
        stream.runtime().spawn(drive(stream, queue, failure.clone()));
        FileWriter {
            path: path.to_owned(),
            position,
            buffer: BytesMut::new(),
            commands: PollSender::new(commands),
            awaited: None,
            failure,
            closed: false,
        }
    }

    /// The offset in the file of the next byte to be written.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Writes all of `data`. Large pieces are sent without being copied.
    pub async fn write_bytes(&mut self, data: Bytes) -> Result<()> {
        if data.len() < Pipeline::PACKET_BYTES {
            return Ok(tokio::io::AsyncWriteExt::write_all(self, &data).await?);
        }
        if !self.buffer.is_empty() {
            future::poll_fn(|context| self.poll_send_buffer(context)).await?;
        }
        future::poll_fn(|context| self.poll_room(context)).await?;
        self.position += data.len() as u64;
        self.send(data, FlushTarget::Sent)
    }

    /// Makes everything so far visible to new readers. It may still be lost in a power cut.
    pub async fn flush(&mut self) -> Result<()> {
        future::poll_fn(|context| self.poll_target(context, FlushTarget::Visible)).await
    }

    /// Makes everything so far durable and commits it.
    pub async fn sync(&mut self) -> Result<()> {
        future::poll_fn(|context| self.poll_target(context, FlushTarget::Durable)).await
    }

    /// Makes everything durable, commits it and releases the lease.
    pub async fn close(mut self) -> Result<()> {
        future::poll_fn(|context| self.poll_close(context)).await
    }

    fn poll_close(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.closed {
            ready!(self.poll_target(context, FlushTarget::Closed))?;
            self.closed = true;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_target(&mut self, context: &mut Context<'_>, target: FlushTarget) -> Poll<Result<()>> {
        if !self.buffer.is_empty()
            || self.awaited.as_ref().is_none_or(|(asked, _)| *asked != target)
        {
            ready!(self.poll_room(context))?;
            let data = self.buffer.split().freeze();
            self.send(data, target)?;
        }
        let (_, answer) = self.awaited.as_mut().expect("a flush target was just sent");
        let answer = ready!(Pin::new(answer).poll(context));
        self.awaited = None;
        Poll::Ready(answer.map_err(|_| self.error()))
    }

    fn poll_send_buffer(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_room(context))?;
        let data = self.buffer.split().freeze();
        self.buffer.reserve(Pipeline::PACKET_BYTES);
        Poll::Ready(self.send(data, FlushTarget::Sent))
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.commands.poll_reserve(context).map_err(|_| self.error())
    }

    fn send(&mut self, data: Bytes, target: FlushTarget) -> Result<()> {
        let (reached, answer) = (target != FlushTarget::Sent).then(oneshot::channel).unzip();
        self.awaited = answer.map(|answer| (target, answer));
        self.commands.send_item(WriteCommand { data, target, reached }).map_err(|_| self.error())
    }

    /// Why the task has ended.
    fn error(&self) -> Error {
        let closed = || Error::new(ErrorKind::InvalidInput, "the file is closed");
        in_context(self.failure.get().cloned().unwrap_or_else(closed), "write", &self.path)
    }
}

async fn drive(
    mut stream: LeasedStream,
    mut queue: mpsc::Receiver<WriteCommand>,
    failure: Arc<OnceLock<Error>>,
) {
    loop {
        let (result, reached, target) =
            match tokio::time::timeout(stream.idle_max(), queue.recv()).await {
                Ok(Some(WriteCommand { data, target, reached })) => {
                    (stream.write(data, target).await, reached, target)
                }
                Ok(None) => return,
                Err(_) => (stream.heartbeat().await, None, FlushTarget::Sent),
            };
        // The error is stored before `reached` and `queue` are dropped, which wakes the handle.
        if let Err(error) = result {
            failure.get_or_init(|| error);
            return;
        }
        // The caller may have stopped waiting.
        reached.map(|reached| reached.send(()));
        if target == FlushTarget::Closed {
            return;
        }
    }
}

impl AsyncWrite for FileWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.closed || self.failure.get().is_some() {
            return Poll::Ready(Err(self.error().into()));
        }
        if self.buffer.len() == Pipeline::PACKET_BYTES {
            ready!(self.poll_send_buffer(context))?;
        }
        let taken = data.len().min(Pipeline::PACKET_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&data[..taken]);
        self.position += taken as u64;
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.closed {
            return Poll::Ready(Ok(()));
        }
        self.poll_target(context, FlushTarget::Visible).map_err(Into::into)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_close(context).map_err(Into::into)
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("FileWriter");
        f.field("path", &self.path).field("position", &self.position).finish_non_exhaustive()
    }
}
