//! One end of a TCP connection: the buffers between a process and its kernel, and the kernel's task
//! that moves their bytes through `turmoil`.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use keelfs_os::simulation::Connection;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use crate::trace;

/// The process's handle on a connection.
#[derive(Debug)]
pub(super) struct Socket {
    pub(super) buffers: Arc<Mutex<Buffers>>,
    pub(super) addresses: (SocketAddr, SocketAddr),
    pub(super) is_process_dead: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
pub(super) struct Buffers {
    /// A write takes no more than fills `outgoing` to this length.
    capacity: usize,
    incoming: BytesMut,
    outgoing: BytesMut,
    has_peer_closed: bool,
    is_reset: bool,
    is_read_shut: bool,
    is_write_shut: bool,
    has_sent_fin: bool,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
    kernel: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

impl Buffers {
    pub(super) fn new(capacity: usize) -> Buffers {
        Buffers { capacity, ..Buffers::default() }
    }

    /// Ends the connection at once, and drops what was not sent.
    pub(super) fn reset(&mut self) {
        self.is_reset = true;
        self.outgoing.clear();
        [&mut self.reader, &mut self.writer, &mut self.kernel].into_iter().for_each(wake);
    }

    pub(super) fn wake_kernel(&mut self) {
        wake(&mut self.kernel);
    }

    /// The kernel's work for this connection. It is ready when `stream` is to be closed.
    pub(super) fn pump(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut TcpStream,
        may_send: bool,
    ) -> Poll<()> {
        self.kernel = Some(context.waker().clone());
        if !self.is_reset {
            let sent = if may_send { self.send(context, stream) } else { Ok(()) };
            if self.receive(context, stream).and(sent).is_err() {
                self.reset();
            }
        }
        let is_over = self.is_reset || (self.is_closed && self.outgoing.is_empty());
        if is_over && may_send { Poll::Ready(()) } else { Poll::Pending }
    }

    fn send(&mut self, context: &mut Context<'_>, stream: &mut TcpStream) -> io::Result<()> {
        if !self.outgoing.is_empty()
            && let Poll::Ready(sent) = Pin::new(&mut *stream).poll_write(context, &self.outgoing)
        {
            self.outgoing.advance(sent?);
            wake(&mut self.writer);
        }
        if self.is_write_shut && self.outgoing.is_empty() && !self.has_sent_fin {
            self.has_sent_fin = Pin::new(stream).poll_shutdown(context)?.is_ready();
        }
        Ok(())
    }

    fn receive(&mut self, context: &mut Context<'_>, stream: &mut TcpStream) -> io::Result<()> {
        let mut room = [std::mem::MaybeUninit::uninit(); 16 * 1024];
        while !self.has_peer_closed {
            let mut buffer = ReadBuf::uninit(&mut room);
            if Pin::new(&mut *stream).poll_read(context, &mut buffer)?.is_pending() {
                break;
            }
            self.has_peer_closed = buffer.filled().is_empty();
            self.incoming.extend_from_slice(buffer.filled());
            wake(&mut self.reader);
        }
        Ok(())
    }
}

impl Connection for Socket {
    fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
        peek: bool,
    ) -> Poll<io::Result<()>> {
        let own = &mut *self.buffers.lock();
        if !own.incoming.is_empty() {
            let length = own.incoming.len().min(buffer.remaining());
            buffer.put_slice(&own.incoming[..length]);
            own.incoming.advance(if peek { 0 } else { length });
        } else if own.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        } else if !(own.has_peer_closed || own.is_read_shut) {
            own.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let own = &mut *self.buffers.lock();
        if own.is_reset || own.is_write_shut {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let before = own.outgoing.len();
        if before == own.capacity || self.is_process_dead.load(Ordering::Relaxed) {
            own.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        for part in parts {
            let room = own.capacity - own.outgoing.len();
            own.outgoing.extend_from_slice(&part[..part.len().min(room)]);
        }
        own.wake_kernel();
        let written = own.outgoing.len() - before;
        trace::absorb(written as u64);
        Poll::Ready(Ok(written))
    }

    fn shutdown(&self, how: Shutdown) {
        let own = &mut *self.buffers.lock();
        own.is_read_shut |= how != Shutdown::Write;
        own.is_write_shut |= how != Shutdown::Read;
        [&mut own.reader, &mut own.writer, &mut own.kernel].into_iter().for_each(wake);
    }

    fn has_hung_up(&self) -> bool {
        let own = self.buffers.lock();
        own.has_peer_closed || own.is_reset
    }

    fn addresses(&self) -> (SocketAddr, SocketAddr) {
        self.addresses
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let own = &mut *self.buffers.lock();
        own.is_closed = true;
        (own.reader, own.writer) = (None, None);
        own.wake_kernel();
    }
}
