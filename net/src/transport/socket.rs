//! A connection for threads. One may read while another writes, as a pipeline needs.

use std::io::{self, IoSlice, Read, Write};
use std::ops::Range;
use std::os::fd::AsFd;

use keelfs_os::tcp::TcpSocket;
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::SendFlags;

use super::ConnectionPermit;
use super::tls_error::tls_failure;

/// Four records of TLS: few system calls, and still within the processor's cache.
const STEP_BYTES: usize = 64 * 1024;

/// A blocking connection, with or without TLS. A write has reached the kernel when it returns.
#[derive(Debug)]
pub struct Socket {
    tcp: TcpSocket,
    tls: Option<Box<TlsSession>>,
    _permit: Option<ConnectionPermit>,
}

#[derive(Debug)]
struct TlsSession {
    /// Never locked during a wait for the network.
    session: Mutex<rustls::Connection>,
    /// What has arrived, and the part of it that the session has not seen.
    inbox: Mutex<(Vec<u8>, Range<usize>)>,
    /// Locked until its records are sent, so that they leave in order.
    outbox: Mutex<Vec<u8>>,
}

impl Socket {
    pub(super) fn new(
        tcp: TcpSocket,
        session: Option<rustls::Connection>,
        permit: Option<ConnectionPermit>,
    ) -> Socket {
        let tls = session.map(|mut session| {
            session.set_buffer_limit(None);
            let inbox = (vec![0; STEP_BYTES], 0..0).into();
            Box::new(TlsSession { session: session.into(), inbox, outbox: Mutex::default() })
        });
        Socket { tcp, tls, _permit: permit }
    }

    /// The TCP socket, for setting options and for shutting it down. Reading or writing it would
    /// bypass TLS.
    pub fn tcp(&self) -> &TcpSocket {
        &self.tcp
    }

    /// Sends `head`, and then a range of a file. `UnexpectedEof` means that the file is shorter.
    pub fn send_file(&self, mut head: &[u8], file: impl AsFd, range: Range<u64>) -> io::Result<()> {
        let (mut socket, mut position, mut buffer) = (self, range.start, Vec::new());
        if self.tls.is_some() || range.is_empty() {
            socket.write_all(std::mem::take(&mut head))?;
            buffer.resize(STEP_BYTES, 0);
        }
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
        while !head.is_empty() {
            head = &head[retry_on_intr(|| rustix::net::send(&self.tcp, head, flags))?..];
        }
        while position < range.end {
            let left = (range.end - position) as usize;
            let sent = if self.tls.is_some() {
                let part = &mut buffer[..left.min(STEP_BYTES)];
                let read = retry_on_intr(|| rustix::io::pread(&file, &mut *part, position))?;
                position += read as u64;
                socket.write_all(&part[..read]).map(|()| read)?
            } else {
                retry_on_intr(|| rustix::fs::sendfile(&self.tcp, &file, Some(&mut position), left))?
            };
            if sent == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}

impl Read for &Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&self.tcp).read(bytes) };
        let (inbox, unseen) = &mut *tls.inbox.lock();
        loop {
            let mut session = tls.session.lock();
            match session.reader().read(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
            if unseen.start < unseen.end {
                unseen.start +=
                    session.read_tls(&mut &inbox[unseen.clone()]).map_err(tls_failure)?;
                let invalid =
                    |error| tls_failure(io::Error::new(io::ErrorKind::InvalidData, error));
                session.process_new_packets().map_err(invalid)?;
                continue;
            }
            drop(session);
            // A TCP close without TLS's `close_notify` is accepted, since each protocol notices a
            // cut message by its own framing.
            *unseen = 0..(&self.tcp).read(inbox)?;
            if unseen.end == 0 {
                return Ok(0);
            }
        }
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&self.tcp).write(bytes) };
        let (bytes, mut outbox) = (&bytes[..bytes.len().min(STEP_BYTES)], tls.outbox.lock());
        let mut session = tls.session.lock();
        session.writer().write_all(bytes)?;
        outbox.clear();
        while session.wants_write() {
            session.write_tls(&mut *outbox)?;
        }
        drop(session);
        (&self.tcp).write_all(&outbox).map(|()| bytes.len())
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.tls {
            None => (&self.tcp).write_vectored(parts),
            Some(_) => {
                self.write(parts.iter().find(|part| !part.is_empty()).map_or(&[], |part| part))
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self).read(bytes)
    }
}
